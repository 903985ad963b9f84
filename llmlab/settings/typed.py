"""Values as people type them."""

import json
import re
from typing import Any

from llmlab.errors import InputError
from llmlab.settings.catalogue import LISTINGS, sweepables
from llmlab.settings.extra import Extra, as_named, as_typed

_DECIMAL_COMMAS = re.compile(r"(-?\d+(,\d+)?[\s;]+)+-?\d+(,\d+)?")


def split_values(name: str, text: str) -> list[Any]:
    """Numbers, words and models are separated by commas or spaces. Any other text is one value."""
    is_extra = isinstance(as_named(name), Extra)
    if (is_extra or name in LISTINGS) and isinstance(values := as_typed(f"[{text}]"), list):
        return values
    if not is_extra and name not in (*sweepables(), "model", "seed"):
        return [text]
    if "," in text and _DECIMAL_COMMAS.fullmatch(text.strip()):
        raise InputError(f"{text!r} may hold decimal commas. Write decimals with a point, as in 0.7, 1.2.")
    words = re.findall(r"[^\s,;，]+", text)
    return list(map(as_typed, words)) if is_extra else words


def stop_strings(text: str) -> list[Any]:
    """One string as it stands, or quoted strings as in JSON, which can hold commas, tabs and backslashes."""
    if not text.lstrip().startswith(('"', '["')) or text.count('"') == 1:
        # Nobody who types \n means a backslash and an n, and that string would silently never match.
        return [text.replace("\\n", "\n")]
    try:
        return list(json.loads(text if text.lstrip().startswith("[") else f"[{text}]", strict=False))
    except ValueError:
        raise InputError(f'stop can\'t be {text}: write quoted strings with commas, as in "\\n", "END".') from None
