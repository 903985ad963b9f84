"""The one way that text gets into HTML: through templates that escape it."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, PrefixLoader, StrictUndefined

_WHITESPACE_MARKS = str.maketrans({" ": "␣", "\n": "↵", "\r": "␍", "\t": "⇥"})
# Mixed from the text's own colour, so that they keep their contrast in any notebook and any theme.
_STYLES = {
    "MUTED": "color: color-mix(in srgb, currentColor 78%, transparent)",
    "WARNING": "color: color-mix(in srgb, #e65100 60%, currentColor)",
}


@dataclass(frozen=True, repr=False)
class Html:
    """Markup that shows itself in a notebook."""

    markup: str
    description: str

    def _repr_html_(self) -> str:
        return self.markup

    def __repr__(self) -> str:
        return f"<{self.description}>"


def render(template: str, **values: Any) -> str:
    """Fill in a template, inside an element that MathJax leaves alone. "chat/reply" is `chat/templates/reply.html`."""
    body = templates().get_template(f"{template}.html").render(**values)
    return f'<div class="llmlab mathjax_ignore tex2jax_ignore">{body}</div>'


def visible(token: str) -> str:
    """A token with its white space shown, since " the" and "the" are different tokens."""
    return token.translate(_WHITESPACE_MARKS)


@cache
def templates() -> Environment:
    folders = Path(__file__).parent.parent.glob("*/templates")
    environment = Environment(
        loader=PrefixLoader({folder.parent.name: FileSystemLoader(folder) for folder in folders}),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["visible"] = visible
    environment.globals.update(_STYLES)
    return environment
