"""The Sweep tab's form, and the code that it stands for."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ipywidgets as w

import llmlab
from llmlab.analysis.answers import RULE_NAMES
from llmlab.analysis.scoring import check_scorer, free_score_name, matches, suggest_rule, valid_json
from llmlab.errors import InputError
from llmlab.files.prompt_files import SUFFIXES, prompt_set, prompt_set_files, read_prompts
from llmlab.providers import drop_reason, in_range
from llmlab.settings import sweepable
from llmlab.settings.catalogue import sweepables
from llmlab.settings.stored import read_count, read_stored
from llmlab.settings.typed import split_values
from llmlab.views.html import render
from llmlab.widgets.ask_tab import PromptBoxes
from llmlab.widgets.calls import Call
from llmlab.widgets.parts import checkbox, field, group, on_change, row, set_visible, styled

if TYPE_CHECKING:
    from llmlab.lab import Lab

TYPED, FILE = "typed here", "from a file"
_QUICK_BYTES = 300_000
# The factors that aren't numbers, each with a hint.
_TEXTS = {
    "model": "provider/model, one on each line",
    "system": "a system prompt on each line",
    "template": "one on each line, such as Answer: {prompt}",
}


class SweepForm:
    def __init__(self, lab: "Lab") -> None:
        self._lab = lab
        self._columns: list[str] = []  # of the prompts, when they were last read
        sources = [(TYPED, TYPED), (FILE, FILE), *((f"set: {name}", name) for name in prompt_set_files())]
        self.source = w.Dropdown(options=sources)
        self.boxes = boxes = PromptBoxes()
        boxes.text.rows = 2
        self.path = w.Combobox(placeholder="prompts.xlsx")
        self.column, self.sheet = w.Text(placeholder="prompt"), w.Text(placeholder="first")
        self.template = w.Text(placeholder="Answer: {Body}")
        self.parameter = w.Dropdown(options=list(sweepables()))
        self.values, self.samples = w.Text(), w.Text("8")
        self.factor = w.Dropdown(options=[("nothing", ""), *((name, name) for name in [*sweepables(), *_TEXTS])])
        self.levels = w.Textarea(rows=2)
        self._levels = field("Its values", self.levels, "wide")
        self.expected = w.Text(placeholder="found by its name")
        self.suggestion = w.HTML()
        hows = [(how, how) for how in RULE_NAMES]
        self.match = w.Dropdown(options=[("no", ""), *hows], tooltip="Score against the prompts' `expected` column.")
        self.valid_json = checkbox("Score valid JSON")
        self.fresh = checkbox("Ask again", tooltip="Send every request, even those whose replies are in the store.")
        self._typed = field("Prompt", boxes.text)
        table = field("Column", self.column), field("Sheet", self.sheet), field("or template", self.template, "wide")
        self._file = styled(
            w.VBox([row(field("File", self.path, "wide"), field("Right answers' column", self.expected)), row(*table)]),
            "group",
        )
        self.what = group(
            "What to say",
            row(field("Prompts", self.source), field("System prompt", boxes.system, "wide"), boxes.raw),
            self._typed,
            self._file,
        )
        self.vary = [
            row(
                field("Parameter", self.parameter, "wide"),
                field("Values", self.values, "wide"),
                field("Samples", self.samples, "narrow"),
            ),
            row(field("A curve for each", self.factor), self._levels),
            row(field("Match expected", self.match), self.valid_json, self.fresh),
            self.suggestion,
        ]
        self.scoring = [self.match, self.valid_json]
        self.controls = [
            *(self.source, *boxes.controls, self.path, self.column, self.sheet, self.template, self.expected),
            *(self.parameter, self.values, self.samples, self.factor, self.levels, self.fresh, *self.scoring),
        ]
        on_change(self._on_source, self.source)
        # One parameter's values would mostly be accepted for the next, and mean nothing there.
        on_change(lambda: setattr(self.values, "value", ""), self.parameter)
        on_change(self._on_factor, self.factor)
        on_change(self._suggest, self.source, self.path, self.column, self.sheet, self.template, self.expected)
        self._on_source()
        self._on_factor()

    def refresh(self) -> None:
        parameter, target = sweepable(self.parameter.value), self._lab.client.target
        grid = (f"{number:g}" for number in parameter.grid if in_range(target, parameter.name, number))
        self.values.placeholder = (
            "not sent by this provider" if drop_reason(target, parameter.name) else ", ".join(grid)
        )

    def sweep(self) -> Call:
        parameter = sweepable(self.parameter.value)
        values = [read_stored(parameter, word) for word in split_values(parameter.name, self.values.value)]
        keywords: dict[str, Any] = {"samples": read_count("samples", self.samples.value)}
        if self.factor.value:
            keywords["by"] = {self.factor.value: self._typed_levels()}
        keywords |= self.boxes.keywords() | ({"fresh": True} if self.fresh.value else {})
        return Call(self._lab.sweep, self._prompts(), parameter.name, *([values] if values else []), **keywords)

    def scorers(self, columns: Collection[str] = ()) -> dict[str, Call]:
        """By names that none of these columns has."""
        chosen = {"correct": Call(matches, self.match.value)} if self.match.value else {}
        chosen |= {"valid_json": Call(valid_json)} if self.valid_json.value else {}
        return {free_score_name(name, columns): scorer for name, scorer in chosen.items()}

    def checked_prompts(self) -> Any:
        """The prompts as they are now, once it is known that replies to them can be scored."""
        prompts = self._prompts()
        prompts = prompts.make() if isinstance(prompts, Call) else prompts
        self._learn(prompts)
        if self.match.value and "expected" not in self._columns:
            raise InputError("Match expected needs right answers. Name their column in the file, or match nothing.")
        if self.match.value:
            check_scorer(matches(self.match.value), prompts)
        return prompts

    def code(self) -> str:
        """Python that does the same, given `lab`."""
        scores = ", ".join(f"{name}={scorer!r}" for name, scorer in self.scorers(self._columns).items())
        lines = f"lab.settings = {self._lab.settings.in_words()!r}\nrun = lab.{self.sweep()!r}"
        lines += f".score({scores})" if scores else ""
        names = [name for name in llmlab.__all__ if re.search(rf"(?<![\w.]){name}\(", lines)]
        return f"from llmlab import {', '.join(names)}\n{lines}"

    def _prompts(self) -> Any:
        if self.source.value == TYPED:
            return self.boxes.prompt()
        if self.source.value != FILE:
            return Call(prompt_set, self.source.value)
        if not self.path.value.strip():
            raise InputError(f"Name a prompt file: {', '.join(SUFFIXES)}.")
        boxes = {"column": self.column, "sheet": self.sheet, "template": self.template}
        boxes |= {"expected": self.expected, "raw": self.boxes.raw}
        return Call(
            read_prompts, self.path.value.strip(), **{key: box.value for key, box in boxes.items() if box.value}
        )

    def _suggest(self) -> None:
        """This runs at each keystroke, so a large file waits for Run."""
        self._learn(None)
        with suppress(InputError, OSError, RuntimeError):
            if self.source.value != FILE or Path(self.path.value.strip()).expanduser().stat().st_size < _QUICK_BYTES:
                prompts = self._prompts()
                self._learn(prompts.make() if isinstance(prompts, Call) else None)

    def _learn(self, prompts: Any) -> None:
        self._columns = list(getattr(prompts, "columns", ()))
        rule = suggest_rule(prompts) if "expected" in self._columns else None
        hint = f"The rule that fits these prompts' right answers is “{rule}”."
        self.suggestion.value = render("widgets/hint", text=hint) if rule else ""

    def _typed_levels(self) -> list[Any]:
        name, lines = self.factor.value, filter(str.strip, self.levels.value.splitlines())
        if not (words := [word for line in lines for word in split_values(name, line)]):
            raise InputError(f"Type the values of {name} under Its values.")
        return words if name in _TEXTS else [read_stored(sweepable(name), word) for word in words]

    def _on_factor(self) -> None:
        name = self.factor.value
        set_visible(self._levels, bool(name))
        self.levels.value, self.levels.placeholder = "", _TEXTS.get(name, "such as 0.5, 0.9, off")

    def _on_source(self) -> None:
        source = self.source.value
        set_visible(self._typed, source == TYPED)
        set_visible(self._file, source == FILE)
        set_visible(self.boxes.raw, source in (TYPED, FILE))
        if source == FILE:
            self.path.options = sorted(path.name for path in Path().glob("*") if path.suffix.lower() in SUFFIXES)
        elif source != TYPED:
            self.boxes.raw.value = False  # a set knows whether it is raw
