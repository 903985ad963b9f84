"""Values as people type them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from llmlab.errors import InputError
from llmlab.settings.catalogue import LISTINGS, sweepables
from llmlab.settings.extra import Extra, as_named, as_typed

_DECIMAL_COMMAS = re.compile(r"(?=.*\d,\d)(-?\d+(,\d+)?,?[\s;]+)+-?\d+(,\d+)?")
_WORD = re.compile(r"[^\s,;，]+")


def split_values(name: str, text: str) -> list[Any]:
    """Numbers, words, models and pieces of JSON are separated by commas or spaces. Any other text is one value."""
    is_extra = isinstance(as_named(name), Extra)
    if not is_extra and name not in (*sweepables(), *LISTINGS, "model", "seed"):
        return [text]
    if _DECIMAL_COMMAS.fullmatch(text.strip()):
        raise InputError(f"{text!r} may hold decimal commas. Write decimals with a point, as in 0.7, 1.2.")
    return list(_pieces_of_json(name, text)) if is_extra or name in LISTINGS else _WORD.findall(text)


def _pieces_of_json(name: str, text: str) -> Iterator[Any]:
    """A plain word needs no quotes."""
    end = 0
    while word := _WORD.search(text, end):
        value, end = as_typed(word[0]), word.end()
        if word[0][0] in '{["':
            try:
                value, end = json.JSONDecoder(parse_constant=str).raw_decode(text, word.start())
            except ValueError as error:
                raise InputError(f"The values of {name} can't be {text}: they are not JSON. {error}.") from None
        yield value


def stop_strings(text: str) -> list[Any]:
    """One string as it stands, or quoted strings as in JSON, which can hold commas, tabs and backslashes."""
    if not text.lstrip().startswith(('"', '["')) or not text.strip('"'):
        # Nobody who types \n means a backslash and an n, and that string would silently never match.
        return [text.replace("\\n", "\n")]
    try:
        return list(json.loads(text if text.lstrip().startswith("[") else f"[{text}]", strict=False))
    except ValueError:
        raise InputError(f'stop can\'t be {text}: write quoted strings with commas, as in "\\n", "END".') from None
