"""Which prompts of several runs are the same prompt, though each run may have worded it in its own way."""

from collections.abc import Sequence

import pandas as pd

from llmlab.errors import InputError
from llmlab.files.plain_columns import plain_values
from llmlab.files.templates import as_text
from llmlab.protocol.rows import RESERVED

Key = tuple[tuple[str, ...], int]  # what a prompt says, and which copy of that it is


def shared_prompts(frames: Sequence[pd.DataFrame], on: str | None) -> tuple[list[dict[str, str]], int]:
    """Each frame's ids of the prompts that all have, mapped to the first frame's; and the number of other prompts."""
    tables = [frame.drop_duplicates("prompt_id") for frame in frames]
    if on is not None:
        on = "prompt_id" if on == "id" else on
        if not all(on in table for table in tables):
            raise InputError(f"on={on!r} must name a column that every run has, such as 'prompt_id'.")
    candidates = [[[on]] * len(tables)] if on else _identifying_columns(tables)
    keyings = [[_keys(table, own) for table, own in zip(tables, columns, strict=True)] for columns in candidates]
    keys = max(keyings, key=lambda keying: len(_common(keying)))
    if not (common := _common(keys)):
        raise InputError(
            "These runs have no prompt in common, so they can't be compared. Sweep the same prompts. If they are the "
            "same in other words, name the column that identifies them, as in on='prompt_id'."
        )
    return [{own[key]: keys[0][key] for key in common} for own in keys], len(set().union(*keys)) - len(common)


def _identifying_columns(tables: Sequence[pd.DataFrame]) -> list[list[list[str]]]:
    """Ways to match, each with the columns for each table: the text, or the cells that were worded into it."""
    worded = [[name for name in table if _is_worded_in(table, str(name))] for table in tables]
    in_all = [str(name) for name in worded[0] if all(name in own for own in worded)]
    # A run that sent a cell as it stands has it as its prompt, and not as a column.
    in_some = dict.fromkeys(str(name) for own in worded for name in own if name not in in_all)
    ways = [[["prompt"]] * len(tables)]
    for columns in [in_all, *([name] for name in in_some)]:
        way = [columns if columns and set(columns) <= set(own) else ["prompt"] for own in worded]
        # A topic is in its prompts' text too, but it doesn't tell them apart.
        if all(_count(table, own) == _count(table, ["prompt"]) for table, own in zip(tables, way, strict=True)):
            ways.append(way)
    return ways


def _is_worded_in(table: pd.DataFrame, column: str) -> bool:
    if column in RESERVED or column == "expected" or table[column].dtype.kind in "bf":
        return False
    return all(cell in prompt for cell, prompt in zip(_texts(table, column), table["prompt"], strict=True))


def _keys(table: pd.DataFrame, columns: list[str]) -> dict[Key, str]:
    contents = pd.Series(list(zip(*(_texts(table, name) for name in columns), strict=True)), dtype=object)
    copies = contents.groupby(contents.factorize()[0]).cumcount()
    return dict(zip(zip(contents, copies, strict=True), table["prompt_id"], strict=True))


def _count(table: pd.DataFrame, columns: list[str]) -> int:
    return len({content for content, _ in _keys(table, columns)})


def _texts(table: pd.DataFrame, column: str) -> list[str]:
    return [as_text(cell) for cell in plain_values(table[column])]


def _common(keys: Sequence[dict[Key, str]]) -> set[Key]:
    return set(keys[0]).intersection(*keys[1:])
