"""Tokens put together into whole characters, since a token may hold only some of a character's bytes."""

import codecs
import re
from collections.abc import Sequence

_STRAY_BYTE = re.compile(rb"\\x([89a-f][0-9a-f])")  # as a token's text shows one


def whole_characters(tokens: Sequence[str]) -> list[tuple[str, range]]:
    """Pieces of readable text, each with the places of the tokens that spell it."""
    decoder, pieces = codecs.getincrementaldecoder("utf-8")("replace"), []
    text, start = "", 0
    for end, token in enumerate(tokens, 1):
        spelt = _STRAY_BYTE.sub(lambda found: bytes.fromhex(found[1].decode()), token.encode(errors="replace"))
        text += decoder.decode(spelt, final=end == len(tokens))
        if not decoder.getstate()[0]:
            pieces.append((text, range(start, end)))
            text, start = "", end
    return pieces
