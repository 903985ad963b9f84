"""JSON in a reply."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from llmlab.tools.schemas import parse_json

_MOST_TRIES = 50
_FENCED = re.compile(r"\s*```[\w-]*\s(.*)```\s*", re.DOTALL)
_OBJECT = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(strict=False)  # models put line breaks inside strings


def read_field(reply: str, field: str) -> str | None:
    """One key's value as text, from the last object that has it. Dots go deeper, as in "items.0.name"."""
    values = [value for data in _objects(reply) if (value := _at(data, field)) is not None]
    if not values:
        return None
    return values[-1] if isinstance(values[-1], str) else as_canonical_json(values[-1])


def canonical_json(reply: str) -> str | None:
    """A reply that is an object or a list, in one spelling."""
    text = unfenced(reply).strip()
    try:
        return as_canonical_json(parse_json(text)) if text.startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def as_canonical_json(value: object) -> str:
    # Half of a surrogate pair has no UTF-8 form, and its backslash escape is also JSON's.
    return json.dumps(value, ensure_ascii=False, sort_keys=True).encode(errors="backslashreplace").decode()


def unfenced(reply: str) -> str:
    return fenced[1] if "```" in reply and (fenced := _FENCED.fullmatch(reply)) else reply


def _objects(reply: str) -> Iterator[Any]:
    """The outermost ones, wherever they are."""
    end = 0
    for start in islice((found.start() for found in _OBJECT.finditer(reply) if found.start() >= end), _MOST_TRIES):
        try:
            data, end = _DECODER.raw_decode(reply, start)
            yield data
        except json.JSONDecodeError as error:
            end = error.pos  # an object inside a broken one is not the reply
        except (ValueError, RecursionError):
            return


def _at(data: Any, field: str) -> Any:
    for key in [field] if field in data else field.split("."):
        if isinstance(data, list):
            data = data[int(key)] if key.isdecimal() and int(key) < len(data) else None
        else:
            data = data.get(key) if isinstance(data, dict) else None
    return data.encode(errors="replace").decode() if isinstance(data, str) else data
