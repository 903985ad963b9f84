"""The stored-value rule: null is not set, a negative number is disabled, 0 is the default, the rest is itself."""

import contextlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Final, Literal

from llmlab.errors import InputError
from llmlab.sampling.parameter import Listing, Parameter

OFF: Final = "off"
DEFAULT: Final = "default"


@dataclass(frozen=True)
class Exact:
    value: float

    def __repr__(self) -> str:
        return f"exact({self.value!r})"


Stored = float | Exact | Literal["off", "default"] | None
State = Literal["not set", "disabled", "default", "custom"]


def exact(value: float) -> Exact:
    """This very `value`, where the stored-value rule would read it as "default" or "disabled".

    Example:
        Settings(frequency_penalty=exact(0))
    """
    return Exact(value)


def read_number(name: str, value: object, kind: type[int] | type[float], allowed: str) -> float:
    """`value` as a finite number of this kind, with float noise rounded away. It may be written as a string."""
    number: Any = value
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            number = float(value)
            number = int(value)
    if _is_number(number) and abs(number) < 2**63:
        if kind is int and isinstance(number, Integral):
            return int(number)
        # Through str, so that a float32's 0.3 stays 0.3; rounded to places, so that a grid's 5.6e-17 becomes 0.
        tidy = round(float(str(number)), 12) + 0.0
        if kind is float or tidy == math.floor(tidy):
            return kind(tidy)
    raise InputError(f"{name} can't be {value!r}: it must be {allowed}.")


def read_count(name: str, value: object, minimum: int = 1) -> int:
    allowed = f"a whole number from {minimum}"
    count = int(read_number(name, value, int, allowed))
    if count < minimum:
        raise InputError(f"{name} can't be {value!r}: it must be {allowed}.")
    return count


def read_stored(parameter: Parameter, value: object) -> Stored:
    """Check a value on its way into storage."""
    if value is None:
        return None
    if isinstance(value, str) and value.strip().lower() in (OFF, DEFAULT):
        word: Stored = OFF if value.strip().lower() == OFF else DEFAULT
        return word
    if isinstance(value, Mapping) and [str(key).lower() for key in value] == ["exact"]:
        value = Exact(*value.values())
    given = value.value if isinstance(value, Exact) else value
    number = read_number(parameter.name, given, parameter.kind, parameter.allowed)
    read_by_rule = parameter.follows_rule and number <= 0 and not isinstance(value, Exact)
    if not (read_by_rule or parameter.accepts(number)):
        raise InputError(f"{parameter.name} can't be {value!r}: it must be {parameter.allowed}.")
    return Exact(number) if isinstance(value, Exact) else number


def read_listing(listing: Listing, value: object) -> list[Any] | None:
    if isinstance(value, str) and value.strip().lower() in (OFF, DEFAULT, ""):
        return None
    try:
        return listing.read(json.loads(value) if isinstance(value, str) else value) or None
    except json.JSONDecodeError:
        raise InputError(f"{listing.name} can't be {value!r:.80}: write it as JSON, as in {listing.example}.") from None
    except ValueError as error:
        raise InputError(f"{listing.name} can't be {value!r:.80}: {error}.") from None


def stored_as_written(parameter: Parameter, value: object) -> Stored:
    """What to store so that a number given to a call is sent as written, if it can be."""
    stored = read_stored(parameter, value)
    if isinstance(stored, int | float) and state_of(parameter, stored) != "custom" and parameter.accepts(stored):
        return Exact(stored)
    return stored


def state_of(parameter: Parameter, stored: Stored) -> State:
    if stored is None:
        return "not set"
    if isinstance(stored, str):
        return "disabled" if stored == OFF else "default"
    if isinstance(stored, Exact) or not parameter.follows_rule or stored > 0:
        return "custom"
    return "disabled" if stored < 0 else "default"


def resolve(parameter: Parameter, stored: Stored) -> float | None:
    """The number that a stored value stands for, or None where nothing is to be sent."""
    state = state_of(parameter, stored)
    if state == "default" or (state == "not set" and parameter.always_sent):
        return parameter.default
    if isinstance(stored, Exact):
        return stored.value
    return stored if state == "custom" and not isinstance(stored, str) else None


def label_of(parameter: Parameter, stored: Stored) -> str:
    """How a value reads on an axis: `0.5`, `off` or `default (50)`."""
    number = resolve(parameter, stored)
    if number is None:
        return OFF
    return f"{number:.12g}" if state_of(parameter, stored) == "custom" else f"default ({number:g})"


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
