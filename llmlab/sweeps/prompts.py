"""A run's prompts, from any of the forms that users give them in, and as each condition words them."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from llmlab.errors import InputError
from llmlab.files.conversations import without_gaps
from llmlab.files.drafts import Draft
from llmlab.files.file_names import ends_as_a_file, names_a_file
from llmlab.files.layouts import CONVERSATION, SOURCE
from llmlab.files.plain_columns import as_json, plain_rows
from llmlab.files.prompt_frames import assembled, prompt_frame
from llmlab.files.source_table import SourceTable, without_arrays
from llmlab.files.tables import column_called
from llmlab.files.templates import fields_of, filled
from llmlab.protocol import Note, Prompt, Raw
from llmlab.protocol.prompts import check_sendable, prompt_columns
from llmlab.protocol.rows import free_name
from llmlab.settings.catalogue import suggest

Prompts = Prompt | Iterable[Prompt] | pd.DataFrame
Worded = tuple[Prompt, str | None]  # a prompt and its system prompt


@dataclass(frozen=True)
class Wording:
    """How a condition puts the user's prompts."""

    template: str | None = None
    system: str | None = None
    replaces_system: bool = False  # a variant's system prompt wins over a prompt's own, or the variant would do nothing


class PromptTable:
    def __init__(self, prompts: Prompts) -> None:
        table, self._unclear = _as_table(prompts)
        self._table = table
        self.ids = _ids(table)
        self._prompts = [_checked(prompt, number) for number, prompt in enumerate(table.get("prompt", ()), 1)]
        self._systems = list(table["system"].astype("string[python]").fillna("")) if "system" in table else None
        self.source: dict[str, str] = dict(table.attrs.get(SOURCE, {}))
        if "template" in self.source and not self._follows(self.source["template"]):
            del self.source["template"]
        if "expected" not in table:
            self.source.pop("expected", None)
        self.notes = [] if self._unclear else _notes(self._prompts, self.source)

    def __len__(self) -> int:
        return len(self.ids)

    def worded(self, wording: Wording) -> list[Worded]:
        if wording.template is None and self._unclear:
            raise InputError(f"Can't make prompts of this frame: {self._unclear}")
        prompts = self._prompts if wording.template is None else self._filled(wording.template)
        systems = [wording.system] * len(self)
        if wording.replaces_system:
            prompts = [_without_system(prompt) for prompt in prompts]
        elif self._systems:
            systems = [own or wording.system for own in self._systems]
        check_sendable("A system prompt", systems)
        return list(zip(prompts, systems, strict=True))

    def identities(self, wording: Wording) -> list[str]:
        """What each prompt's seeds derive from: its content before any variant, and which copy of that it is."""
        if wording.template or not self._unclear:
            contents = [json.dumps(_columns(worded)) for worded in self.worded(wording)]
        else:
            contents = [as_json(row) for row in plain_rows(self._table)]
        # A prompt listed twice gets new samples: the same ones again would pass for independent evidence.
        copies: Counter[str] = Counter()
        identities = []
        for content in contents:
            identities.append(f"{content}{copies[content]}")
            copies[content] += 1
        return identities

    def columns(self, wordings: Mapping[Wording, list[Worded]]) -> pd.DataFrame:
        """What rows take from their prompt: a line for each prompt, in one wording after another."""
        own = self._table.drop(columns=["prompt", "id", "system"], errors="ignore")
        if self._prompts and any(wording.template for wording in wordings):
            name = self.source.get("column", "prompt")
            own.insert(0, "prompt" if name in own else name, [prompt_columns(one)["prompt"] for one in self._prompts])
        own = own.rename(columns=lambda name: free_name(name, own.columns))
        sent = (pd.DataFrame(map(_columns, worded)).assign(prompt_id=self.ids) for worded in wordings.values())
        return pd.concat([pd.concat([part, own], axis=1) for part in sent], ignore_index=True)

    def _filled(self, template: str) -> list[Prompt]:
        cells = {field: self._cells(field) for field in fields_of(template)}
        texts = [filled(template, dict(zip(cells, row, strict=True))) for row in zip(*cells.values(), strict=True)]
        is_raw = [isinstance(prompt, Raw) for prompt in self._prompts] or [False] * len(self)
        return [_checked(Raw(text) if is_raw[place] else text, place + 1) for place, text in enumerate(texts)]

    def _cells(self, field: str) -> list[Any]:
        """A field is a column, by its name in the frame or by the name that it had in its file."""
        names = {name: name for name in self._table.columns}
        for key, name in {"column": "prompt", "id": "id", "system": "system", "expected": "expected"}.items():
            if key in self.source and name in self._table:
                names.setdefault(self.source[key], name)
        table, found = SourceTable(self._table), column_called(list(names), [field])
        if (path := names[found] if found else table.find([field])) is None:
            raise InputError(f"The template names {{{field}}}, but no column is called that. {suggest(field, names)}")
        if path != "prompt":
            return table.cells(path)
        if any(isinstance(prompt, list) for prompt in self._prompts):
            raise InputError("A template can't reword a conversation. Vary system= instead, or give plain prompts.")
        return [prompt_columns(prompt)["prompt"] for prompt in self._prompts]

    def _follows(self, template: str) -> bool:
        """The prompts may have been edited since they were read."""
        try:
            return self._filled(template) == self._prompts
        except InputError:
            return False


def _columns(worded: Worded) -> dict[str, Any]:
    prompt, system = worded
    return prompt_columns(prompt) | {"system": system}


def _without_system(prompt: Prompt) -> Prompt:
    return prompt[1:] if isinstance(prompt, list) and prompt[0].get("role") == "system" else prompt


def _as_table(prompts: Prompts) -> tuple[pd.DataFrame, str | None]:
    """The prompts as a frame, and why only a template can say what to send, if that is so."""
    if isinstance(prompts, pd.Series) and prompts.name in CONVERSATION:
        prompts = prompts.to_frame()
    is_frame = isinstance(prompts, pd.DataFrame)
    table = prompts if isinstance(prompts, pd.DataFrame) else _listed(prompts)
    known = ("prompt", "id", "system", "expected")
    table = table.rename(columns=lambda name: str(name).lower() if str(name).lower() in known else str(name))
    if table.columns.has_duplicates:
        raise InputError(f"A frame of prompts needs a 'prompt' column and no name twice. It has {list(table)}.")
    if table.empty:
        raise InputError("There are no prompts to sweep.")
    table = table.reset_index(drop=True)
    if not is_frame or (SOURCE in table.attrs and "prompt" in table):
        return table, None
    try:
        return prompt_frame(SourceTable(table)), None
    except InputError as error:
        return assembled(Draft(SourceTable(table))), str(error)


def _listed(prompts: Any) -> pd.DataFrame:
    is_one = isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable)
    listed = [prompts] if is_one else list(prompts)
    if listed and all(map(names_a_file, listed)):
        raise InputError(
            f"To sweep the prompts in a file, pass read_prompts({str(listed[0])!r}), or --prompts on the command line. "
            "If that name is itself the prompt, end it with a full stop."
        )
    is_conversation = bool(listed) and all(isinstance(item, Mapping) for item in listed)
    return pd.DataFrame({"prompt": pd.Series([listed] if is_conversation else listed, dtype=object)})


def _notes(prompts: list[Prompt], source: Mapping[str, str]) -> list[Note]:
    notes = []
    if not source and all(map(ends_as_a_file, prompts)):
        fact = "The prompt ends as a file's name does. No such file was found, so the name itself was sent."
        notes.append(Note("file name", fact))
    if "not sent" in source:
        notes.append(Note("not sent", f"These parts of the prompts' rows were not sent: {source['not sent']}."))
    return notes


def _checked(prompt: Any, number: int) -> Prompt:
    prompt = without_arrays(prompt)
    if isinstance(prompt, list) and prompt and all(isinstance(message, dict) for message in prompt):
        prompt = list(map(without_gaps, prompt))
    elif not (isinstance(prompt, Raw) or (isinstance(prompt, str) and prompt.strip())):
        raise InputError(f"Prompt {number} is {prompt!r:.80}. A prompt is some text, raw(text) or a list of messages.")
    checked: Prompt = prompt
    check_sendable(f"Prompt {number}", checked.text if isinstance(checked, Raw) else checked)
    return checked


def _ids(table: pd.DataFrame) -> list[str]:
    if "id" not in table:
        return [str(position) for position in range(len(table))]
    ids = table["id"].astype("string")
    if (bad := ids.isna() | ids.duplicated()).any():
        first = int(bad.to_numpy().argmax())
        raise InputError(f"Prompt {first + 1} has the id {ids[first]!r}. Each prompt needs an id of its own.")
    return list(ids)
