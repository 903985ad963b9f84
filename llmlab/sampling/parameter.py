"""What a user can set of a stage: a number with its range and grid, or a list with its reader."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Parameter:
    name: str
    help: str = ""
    kind: type[int] | type[float] = float
    initial: float | None = None  # what a new Settings() stores
    default: float | None = None  # the system default; None is "off"
    neutral: float | None = None  # the value that changes nothing, if there is one
    minimum: float = -math.inf
    above_minimum: bool = False  # the minimum itself is not allowed
    maximum: float = math.inf
    slider: tuple[float, float, float]  # low, high, step
    usual: tuple[float, float] | None = None
    grid: tuple[float, ...]
    follows_rule: bool = True  # a stored 0 means the default, and a negative number means disabled
    always_sent: bool = False  # not set means the default
    folded: bool = False  # kept out of sight until it is used

    def accepts(self, number: float) -> bool:
        """Whether `number` could be sent as it stands."""
        high_enough = number > self.minimum if self.above_minimum else number >= self.minimum
        return high_enough and number <= self.maximum

    @property
    def allowed(self) -> str:
        words = ["a whole number" if self.kind is int else "a number"]
        if math.isfinite(self.minimum):
            words.append(f"{'above' if self.above_minimum else 'from'} {self.minimum:g}")
        if math.isfinite(self.maximum):
            words.append(f"up to {self.maximum:g}")
        return " ".join(words)


@dataclass(frozen=True, kw_only=True)
class Listing:
    """A setting that is a list. It is outside the stored-value rule, and can be typed as JSON."""

    name: str
    help: str
    example: str  # as it is typed
    read: Callable[[Any], list[Any]]  # gives JSON data, or raises ValueError with the reason
    default: list[Any] | None = None
    folded: bool = True
