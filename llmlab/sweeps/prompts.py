"""A run's prompts, from any of the forms that users give them in, and as each condition words them."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import pandas as pd

from llmlab.errors import InputError
from llmlab.files.plain_columns import as_json, plain_rows, plain_values
from llmlab.files.prompt_files import SOURCE, SUFFIXES, column_called
from llmlab.files.templates import fields_of, filled
from llmlab.protocol import Prompt, Raw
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
        self._table = table = _as_table(prompts)
        self.ids = _ids(table)
        self._prompts = [_checked(prompt, number) for number, prompt in enumerate(table.get("prompt", ()), 1)]
        self._systems = list(table["system"].astype("string[python]").fillna("")) if "system" in table else None
        self.source: dict[str, str] = dict(table.attrs.get(SOURCE, {}))
        if "template" in self.source and not self._follows(self.source["template"]):
            del self.source["template"]

    def __len__(self) -> int:
        return len(self.ids)

    def worded(self, wording: Wording) -> list[Worded]:
        prompts = self._prompts if wording.template is None else self._filled(wording.template)
        if not prompts:
            raise InputError(f"A frame of prompts needs a 'prompt' column, or template=. It has {list(self._table)}.")
        systems = [wording.system] * len(self)
        if wording.replaces_system:
            prompts = [_without_system(prompt) for prompt in prompts]
        elif self._systems:
            systems = [own or wording.system for own in self._systems]
        check_sendable("A system prompt", systems)
        return list(zip(prompts, systems, strict=True))

    def identities(self, wording: Wording) -> list[str]:
        """What each prompt's seeds derive from: its content before any variant, and which copy of that it is."""
        if self._prompts or wording.template:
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
        """A field is a column, or the name that the prompts' column had in their file."""
        names = {name: name for name in self._table.columns}
        if "column" in self.source and self._prompts:
            names.setdefault(self.source["column"], "prompt")
        if (found := column_called(list(names), [field])) is None:
            raise InputError(f"The template names {{{field}}}, but no column is called that. {suggest(field, names)}")
        if names[found] != "prompt":
            return plain_values(self._table[found])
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


def _as_table(prompts: Prompts) -> pd.DataFrame:
    if _names_a_file(prompts):
        raise InputError(
            f"To sweep the prompts in a file, pass read_prompts({str(prompts)!r}), or --prompts on the command line."
        )
    if not isinstance(prompts, pd.DataFrame):
        is_one = isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable)
        listed: list[Any] = [prompts] if is_one else list(prompts)  # type: ignore[arg-type]
        is_conversation = bool(listed) and all(isinstance(item, Mapping) for item in listed)
        prompts = pd.DataFrame({"prompt": pd.Series([listed] if is_conversation else listed, dtype=object)})
    known = ("prompt", "id", "system", "expected")
    table = prompts.rename(columns=lambda name: str(name).lower() if str(name).lower() in known else str(name))
    if table.columns.has_duplicates:
        raise InputError(f"A frame of prompts needs a 'prompt' column and no name twice. It has {list(table)}.")
    if table.empty:
        raise InputError("There are no prompts to sweep.")
    return table.reset_index(drop=True)


def _names_a_file(prompts: Prompts) -> bool:
    if isinstance(prompts, str) and prompts.lower().endswith(SUFFIXES):
        return os.path.isfile(os.path.expanduser(prompts))  # noqa: PTH111, PTH113, since Path's raise for odd text
    return isinstance(prompts, PurePath)


def _checked(prompt: Any, number: int) -> Prompt:
    if isinstance(prompt, list | tuple) and prompt and all(isinstance(message, Mapping) for message in prompt):
        prompt = [dict(message) for message in prompt]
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
