"""Lists of values as people type them."""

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
