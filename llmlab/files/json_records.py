"""JSON and JSON Lines as records, in the shapes that people give a list of prompts."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from llmlab.errors import InputError
from llmlab.files.conversations import is_conversation
from llmlab.files.layouts import CONTEXT, INSTRUCTION, SYSTEM, paths_inside
from llmlab.files.tables import Entry, dug, refuse_rows, spelling

_GAP = re.compile(r"[\s\ufeff]*")  # files joined end to end keep their byte-order marks
# Beside a list of prompts, these hold for each.
_SHARED = {spelling(name) for name in (*SYSTEM, *INSTRUCTION, *CONTEXT, "instructions")}
_NESTED = {"paragraphs": "qas", "qas": "question"}  # SQuAD's lists within lists, each with a key that its items have


def json_records(text: str, names: Sequence[str]) -> list[Entry]:
    """`names` are those that a prompt's column may have. A prompt with no name gets the first."""
    values = _values(text)
    if len(values) == 1:
        values = [(f"item {number}", item) for number, item in enumerate(_items(values[0][1], names), start=1)]
    return [(place, record) for place, item in values for record in _flattened(_record(item, names))]


def _record(item: Any, names: Sequence[str]) -> dict[str, Any]:
    if isinstance(item, dict):
        return item
    return {"messages" if "messages" in names and is_conversation(item) else names[0]: item}


def _flattened(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for key, mark in _NESTED.items():
        items = record.get(key)
        if isinstance(items, list) and items and all(isinstance(item, dict) and mark in item for item in items):
            outer = {name: value for name, value in record.items() if name != key}
            for item in items:
                yield from _flattened(outer | item)
            return
    yield record


def _values(text: str) -> list[tuple[str, Any]]:
    """The JSON values that follow one another: one in a JSON file, one per line in JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    values, line, start, end = [], 1, 0, 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            found = text[error.pos : error.pos + 30].partition("\n")[0]
            raise InputError(
                f"line {error.lineno} is not valid JSON at {found!r} ({error.msg}). JSON takes straight double "
                "quotation marks, and no comments or trailing commas."
            ) from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"the value that starts on line {line} can't be read: {error}.") from None
        values.append((f"line {line}", value))
        refuse_rows(len(value if isinstance(value, list) else values))
    return values


def _items(whole: Any, names: Sequence[str]) -> list[Any]:
    if isinstance(whole, list) and ("content" in names or not is_conversation(whole)):
        return whole
    if not isinstance(whole, dict):
        return [whole]
    by_spelling = {spelling(key): value for key, value in whole.items()}
    shared = {key: value for key, value in whole.items() if spelling(key) in _SHARED and isinstance(value, str)}
    wraps = any(isinstance(dug(whole, f"{key}.0"), dict) for key in ("examples", "data", "prompts", "questions"))
    own = [name for name in names if not (wraps and spelling(name) in map(spelling, shared))]
    paths = [path for name in own for path in (*paths_inside(name), name)]
    found = (by_spelling.get(spelling(path), dug(whole, path)) for path in paths)
    prompts = next((value for value in found if value is not None), None)
    if isinstance(prompts, str) or is_conversation(prompts):
        return [whole]
    if isinstance(prompts, dict) and all(isinstance(column, dict) for column in whole.values()):
        return [{name: column.get(row) for name, column in whole.items()} for row in prompts]  # as pandas writes
    lists = {key: value for key, value in whole.items() if isinstance(value, list)}
    tables = [value for value in lists.values() if value and all(isinstance(item, dict) for item in value)]
    if prompts is None and len(tables or lists) == 1:  # a list of records, beside lists of keywords and the like
        prompts = (tables or list(lists.values()))[0]
    elif isinstance(prompts, list) and len(lists) > 1 and all(len(each) == len(prompts) for each in lists.values()):
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if not isinstance(prompts, list):
        raise InputError(
            f"it is one object with the keys {list(whole)[:20]}, and which holds the prompts can't be told. "
            'Name it with column=, or make the file a list: [{"prompt": "..."}, ...].'
        )
    return [shared | _record(item, names) for item in _items(prompts, names)]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    unique = dict(pairs)
    if len(unique) < len(pairs):
        raise ValueError(f"an object has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return unique
