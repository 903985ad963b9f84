"""JSON and JSON Lines as records, in the shapes that people give a list of prompts."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from llmlab.errors import InputError
from llmlab.files.tables import Entry, refuse_rows, spelling

_GAP = re.compile(r"[\s\ufeff]*")  # files joined end to end keep their byte-order marks


def json_records(text: str, names: Sequence[str]) -> list[Entry]:
    """`names` are those that a prompt's column may have. A prompt with no name gets the first."""
    values = _values(text)
    if len(values) == 1:
        values = [(f"item {number}", item) for number, item in enumerate(_items(values[0][1], names), start=1)]
    return [(place, item if isinstance(item, dict) else {names[0]: item}) for place, item in values]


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
    if isinstance(whole, list) and ("content" in names or not _is_conversation(whole)):
        return whole
    if not isinstance(whole, dict):
        return [whole]
    by_spelling = {spelling(key): value for key, value in whole.items()}
    prompts = next((by_spelling[name] for name in map(spelling, names) if name in by_spelling), None)
    if isinstance(prompts, str) or _is_conversation(prompts):
        return [whole]
    if isinstance(prompts, dict) and all(isinstance(column, dict) for column in whole.values()):
        return [{name: column.get(row) for name, column in whole.items()} for row in prompts]  # as pandas writes
    lists = {key: value for key, value in whole.items() if isinstance(value, list)}
    if prompts is None and len(lists) == 1:
        prompts = next(iter(lists.values()))
    elif isinstance(prompts, list) and len(lists) > 1 and all(len(each) == len(prompts) for each in lists.values()):
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if not isinstance(prompts, list):
        raise InputError(
            f"it is one object with the keys {list(whole)[:20]}, and which holds the prompts can't be told. "
            'Name it with column=, or make the file a list: [{"prompt": "..."}, ...].'
        )
    shared = {key: value for key, value in whole.items() if spelling(key) in ("system", "systemprompt")}
    return [shared | (item if isinstance(item, dict) else {names[0]: item}) for item in _items(prompts, names)]


def _is_conversation(value: object) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(item, dict) and "role" in item and item.keys() & {"content", "tool_calls"} for item in value)
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    unique = dict(pairs)
    if len(unique) < len(pairs):
        raise ValueError(f"an object has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return unique
