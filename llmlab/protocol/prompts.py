"""What to say: a string, a list of messages, or raw text to continue."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Message = dict[str, Any]


@dataclass(frozen=True)
class Raw:
    text: str

    def __repr__(self) -> str:
        return f"raw({self.text!r})"


Prompt = str | Raw | Sequence[Message]


def raw(text: str) -> Raw:
    """A prompt that the model continues as it stands, with no chat template."""
    return Raw(text)
