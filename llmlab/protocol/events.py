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


Event = Delta | Waiting | Notice | Progress
Emit = Callable[[Event], None]  # safe to call from any thread


def ignore(event: Event) -> None:
    """The Emit of a caller that paints nothing."""
