"""A sweep's prompts, from any of the forms that users give them in."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import pandas as pd

from llmlab.errors import InputError
from llmlab.protocol import COLUMNS, Prompt, Raw
from llmlab.protocol.prompts import check_sendable, prompt_columns

Prompts = Prompt | Iterable[Prompt] | pd.DataFrame
RESERVED = {*COLUMNS, "entropy", "kept"}
FILE_ENDINGS = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".xlsx")


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    prompt: Prompt
    system: str | None
    identity: str  # its content, and which copy of that content it is; seeds derive from this


def cases_of(prompts: Prompts, system: str | None) -> tuple[list[Case], pd.DataFrame]:
    """The cases, and a frame of the columns that each one's rows will carry."""
    table = as_table(prompts)
    contents = [_checked(prompt, number) for number, prompt in enumerate(table["prompt"], 1)]
    ids = _ids(table)
    given = table["system"].astype("string[python]").fillna("") if "system" in table else [""] * len(table)
    systems = [own or system for own in given]
    check_sendable("A system prompt", systems)
    columns = [prompt_columns(prompt) | {"system": own} for prompt, own in zip(contents, systems, strict=True)]

    # A prompt listed twice gets new samples: the same ones again would pass for independent evidence.
    copies: Counter[str] = Counter()
    cases = []
    for case_id, prompt, own in zip(ids, contents, columns, strict=True):
        content = json.dumps(own)
        cases.append(Case(case_id, prompt, own["system"], f"{content}{copies[content]}"))
        copies[content] += 1

    extras = table.drop(columns=["prompt", "id", "system"], errors="ignore")
    extras = extras.rename(columns=lambda name: _free_name(name, extras.columns))
    return cases, pd.concat([pd.DataFrame(columns).assign(prompt_id=ids), extras], axis=1)


def as_table(prompts: Prompts) -> pd.DataFrame:
    """A frame with a `prompt` column."""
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
    if "prompt" not in table or table.columns.has_duplicates:
        raise InputError(f"A frame of prompts needs a 'prompt' column and no name twice. It has {list(table)}.")
    if table.empty:
        raise InputError("There are no prompts to sweep.")
    return table.reset_index(drop=True)


def _names_a_file(prompts: Prompts) -> bool:
    if isinstance(prompts, str) and prompts.lower().endswith(FILE_ENDINGS):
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


def _free_name(name: str, taken: Iterable[str]) -> str:
    """The user's column keeps its name unless a result column has it."""
    if name not in RESERVED:
        return name
    while name in RESERVED or name in taken:
        name = f"input_{name}"
    return name
