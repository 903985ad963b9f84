"""What work in progress reports. The core emits these, and the caller paints them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Delta:
    """A piece of a streamed reply. `chunk` is its form on the wire."""

    text: str
    reasoning: str = ""
    chunk: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Waiting:
    """A pause before another attempt."""

    seconds: float
    reason: str


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that the user should be told now."""

    text: str


@dataclass(frozen=True, slots=True)
class Progress:
    done: int
    total: int
    unit: str = "sample"  # "B" for a download
    underway: float = 0  # the finished shares of those that aren't done, added up
    tokens: int = 0  # that a local model has read and written so far


@dataclass(frozen=True, slots=True)
class Advance:
    """A local model has read or written `tokens` more for a request, and has at most `left` to go.

    Requests whose prompts are read together each get an equal share of those tokens.
    """

    tokens: float
    left: float


Event = Delta | Waiting | Notice | Progress | Advance
Emit = Callable[[Event], None]  # safe to call from any thread


def ignore(event: Event) -> None:
    """The Emit of a caller that paints nothing."""
