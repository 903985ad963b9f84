"""The Sweep tab's form, and the code that it stands for."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ipywidgets as w

import llmlab
from llmlab.analysis.answers import RULE_NAMES
from llmlab.analysis.scoring import check_scorer, free_score_name, majority, matches, pass_at, suggest_rule, valid_json
from llmlab.errors import InputError
from llmlab.files.prompt_files import SUFFIXES, prompt_set, prompt_set_files, read_prompts
from llmlab.protocol.tunings import DEFAULT_MARGIN, DEFAULT_MAX_ROWS
from llmlab.settings.stored import read_count, read_number
from llmlab.sweeps.meaning import semantic_diversity
from llmlab.views.html import render
from llmlab.widgets.ask_tab import PromptBoxes
from llmlab.widgets.calls import Call
from llmlab.widgets.factors import Factor
from llmlab.widgets.parts import checkbox, field, fold, group, on_change, row, set_visible, styled

if TYPE_CHECKING:
    from llmlab.lab import Lab

TYPED, FILE = "typed here", "from a file"
_QUICK_BYTES = 300_000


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
        self.swept, self.by = Factor(lab, is_swept=True), Factor(lab, is_swept=False)
        self.parameter, self.values = self.swept.choice, self.swept.values
        self.factor, self.levels = self.by.choice, self.by.values
        self.samples, self.tune = w.Text("8"), checkbox("Tune: stop once near enough the best")
        self.margin, self.max_rows = w.Text(f"{DEFAULT_MARGIN:g}"), w.Text(str(DEFAULT_MAX_ROWS))
        self.pass_at, self.majority = (w.Text(placeholder="tries", continuous_update=False) for _ in range(2))
        self.meaning, self.read = checkbox("Variety of meaning"), checkbox("Read replies that have no logprobs")
        self._samples = field("Samples", self.samples, "narrow")
        self._rounds = field("Margin", self.margin, "narrow"), field("Most rows", self.max_rows, "narrow")
        self.expected = w.Text(placeholder="found by its name")
        self.suggestion = w.HTML()
        hows = [(how, how) for how in RULE_NAMES]
        self.match = w.Dropdown(options=[("no", ""), *hows])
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
        tries = field("pass@k", self.pass_at, "narrow"), field("Vote of k", self.majority, "narrow")
        self.vary = [
            row(*self.swept.fields, self._samples),
            row(*self.by.fields),
            row(field("Match expected", self.match), self.valid_json, self.fresh),
            self.suggestion,
            row(self.tune, *self._rounds),
            fold("More metrics", row(*tries, self.meaning), self.read),
        ]
        self.scoring = [self.match, self.valid_json, self.pass_at, self.majority, self.meaning, self.read]
        self.controls = [
            *(self.source, *boxes.controls, self.path, self.column, self.sheet, self.template, self.expected),
            *(*self.swept.controls, *self.by.controls, self.samples, self.tune, self.margin, self.max_rows),
            *(self.fresh, *self.scoring),
        ]
        on_change(self._on_source, self.source)
        on_change(self._suggest, self.source, self.path, self.column, self.sheet, self.template, self.expected)
        self._on_source()

    def refresh(self) -> None:
        self.swept.refresh()
        self.by.refresh()
        set_visible(self._samples, not self.tune.value)
        for box in self._rounds:
            set_visible(box, self.tune.value)

    def sweep(self) -> Call:
        """A call of `sweep`, `compare` or `tune`."""
        parameter, variants = self.swept.name, {self.by.name: self.by.typed()} if self.by.name else None
        if not (parameter or variants):
            raise InputError("Choose a parameter, or something under A curve for each.")
        varied: list[Any] = [parameter, *filter(None, [self.swept.typed()])] if parameter else [variants]
        keywords = self._aim() if self.tune.value else {"samples": read_count("samples", self.samples.value)}
        keywords |= {"by": variants} if parameter and variants else {}
        keywords |= self.boxes.keywords() | ({"fresh": True} if self.fresh.value else {})
        method = self._lab.tune if self.tune.value else self._lab.sweep if parameter else self._lab.compare
        return Call(method, self._prompts(), *varied, **keywords)

    def scorers(self, columns: Collection[str] = ()) -> dict[str, Call]:
        """By names that none of these columns has."""
        chosen = {"correct": Call(matches, self.match.value)} if self.match.value else {}
        chosen |= {"valid_json": Call(valid_json)} if self.valid_json.value else {}
        named = {free_score_name(name, columns): scorer for name, scorer in chosen.items()}
        for name, counting, box in (("pass", pass_at, self.pass_at), ("vote", majority, self.majority)):
            if box.value.strip():
                if not chosen:
                    raise InputError("Tries count right answers, so choose Match expected or Score valid JSON too.")
                k = read_count("The number of tries", box.value)
                named[free_score_name(f"{name}_{k}", columns)] = Call(counting, k, next(iter(named)))
        return named | ({"semantic_diversity": Call(semantic_diversity)} if self.meaning.value else {})

    def checked_prompts(self) -> Any:
        """The prompts as they are now, once it is known that replies to them can be scored."""
        prompts = self._prompts()
        prompts = prompts.make() if isinstance(prompts, Call) else prompts
        self._learn(prompts)
        if self.match.value and "expected" not in self._columns:
            raise InputError("Match expected needs right answers. Name their column in the file, or match nothing.")
        if self.match.value:
            check_scorer(matches(self.match.value), prompts)
        self.scorers()
        return prompts

    def code(self) -> str:
        """Python that does the same, given `lab`."""
        scores = [f"{name}={scorer!r}" for name, scorer in self.scorers(self._columns).items()]
        lines = f"lab.settings = {self._lab.settings.in_words()!r}\n"
        if self.tune.value:
            lines, scores = f"{lines}best = lab.{self.sweep()!r}\nrun = best.run", scores[1:]
        else:
            lines += f"run = lab.{self.sweep()!r}"
        lines += f".score({', '.join(scores)})" if scores else ""
        lines += ".read()" if self.read.value else ""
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

    def _aim(self) -> dict[str, Any]:
        if not (self.match.value or self.valid_json.value):
            raise InputError("Tuning needs a score. Choose Match expected or Score valid JSON.")
        name, scorer = next(iter(self.scorers(self._columns).items()))
        margin = read_number("The margin", self.margin.value, float, "a number, such as 0.05")
        return {"score": {name: scorer}, "margin": margin, "max_rows": read_count("Most rows", self.max_rows.value)}

    def _on_source(self) -> None:
        source = self.source.value
        set_visible(self._typed, source == TYPED)
        set_visible(self._file, source == FILE)
        set_visible(self.boxes.raw, source in (TYPED, FILE))
        if source == FILE:
            self.path.options = sorted(path.name for path in Path().glob("*") if path.suffix.lower() in SUFFIXES)
        elif source != TYPED:
            self.boxes.raw.value = False  # a set knows whether it is raw
