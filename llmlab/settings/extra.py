"""A field of the request's body that llmlab has no name for."""

import json
from collections.abc import Mapping
from typing import Any

from llmlab.bodies import at, with_field
from llmlab.errors import InputError

TYPED_AS = "extra:"  # where a name can only be text
NOT_SENT = "not sent"


class Extra(str):
    """Its name, with a dot for each step into a table."""

    __slots__ = ()

    def body(self, value: object) -> dict[str, Any]:
        """The `extra_body` that sends this value. None sends nothing."""
        if value is None:
            return {}
        plain: Any = value.item() if hasattr(value, "item") else value  # NumPy's numbers are not JSON
        return with_field({}, self, round(plain, 12) if isinstance(plain, float) else plain)

    def within(self, body: Mapping[str, Any] | None) -> Any:
        """Its value there, or None."""
        return at(body or {}, self)


def extra(name: str) -> Extra:
    """Any field of the request's body, to sweep or to vary with `by=`. Its values may be numbers, words or any JSON.

    A value of None leaves the field out.

    Args:
        name: The provider's name for it. A dot goes into a table, as in "thinking.budget_tokens".

    Example:
        lab.sweep(prompts, extra("reasoning_effort"), ["low", "medium", "high"])
    """
    if not isinstance(name, str) or not all(key.strip() for key in name.split(".")):
        raise InputError(f"extra() takes the name of a field, such as 'reasoning_effort', not {name!r:.60}.")
    return Extra(name)


def as_named(name: Any) -> Any:
    """`extra("x")` for "extra:x", and any other name as it is."""
    return extra(name.removeprefix(TYPED_AS)) if isinstance(name, str) and name.startswith(TYPED_AS) else name


def as_typed(word: str) -> Any:
    """The JSON value that a word spells, or else the word."""
    try:
        return json.loads(word, parse_constant=str)
    except ValueError:
        return word


def label_of_json(value: object) -> str:
    """How it reads on an axis. A word is quoted only where it would pass for something else."""
    if isinstance(value, str) and value.strip() and as_typed(value) == value:
        return value
    return f"{value:.12g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
