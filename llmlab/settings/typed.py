"""Lists of values as people type them."""

import re

from llmlab.errors import InputError
from llmlab.settings.catalogue import sweepables

_DECIMAL_COMMAS = re.compile(r"(-?\d+(,\d+)?[\s;]+)+-?\d+(,\d+)?")


def split_values(name: str, text: str) -> list[str]:
    """Numbers and models are separated by commas or spaces. Any other text is one value."""
    if name not in (*sweepables(), "model", "seed"):
        return [text]
    if "," in text and _DECIMAL_COMMAS.fullmatch(text.strip()):
        raise InputError(f"{text!r} may hold decimal commas. Write decimals with a point, as in 0.7, 1.2.")
    return re.findall(r"[^\s,;，]+", text)
