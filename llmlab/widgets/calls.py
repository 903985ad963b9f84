"""A call that can be both made and shown as code, so that the code shown is what a button does."""

from collections.abc import Callable
from typing import Any


class Call:
    """`Call(matches, "exact")` reads as `matches('exact')`. Its arguments may be Calls, or dicts of them."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        self.function, self.arguments, self.keywords = function, arguments, keywords

    def make(self, **more: Any) -> Any:
        """Make the call, with `more` keywords."""
        keywords = {name: _made(value) for name, value in self.keywords.items()}
        return self.function(*map(_made, self.arguments), **keywords, **more)

    def __repr__(self) -> str:
        written = [*map(repr, self.arguments), *(f"{name}={value!r}" for name, value in self.keywords.items())]
        return f"{self.function.__name__}({', '.join(written)})"


def _made(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _made(inner) for key, inner in value.items()}
    return value.make() if isinstance(value, Call) else value
