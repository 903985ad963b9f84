"""Templates such as "Answer: {Body}", whose fields name columns."""

import json
import re
from collections.abc import Mapping

from llmlab.errors import InputError

_FIELD = r'\{(?P<name>[^{}":\n]*\w[^{}":\n]*)\}'


def fields_of(template: object) -> list[str]:
    if not isinstance(template, str):
        raise InputError(f'A template is text, such as "Answer: {{Body}}", not {template!r:.60}.')
    names = [found["name"] for found in re.finditer(_pattern(template), template) if found["name"]]
    if not names:
        raise InputError('the template names no column. Put one in single braces: template="Answer: {Body}".')
    return list(dict.fromkeys(names))


def filled(template: str, cells: Mapping[str, object]) -> str:
    return re.sub(_pattern(template), lambda at: as_text(cells[at["name"]]) if at["name"] else at[0][0], template)


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int | float | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def as_answer(value: object) -> str:
    """A column of whole numbers becomes floats if it has a gap, and nobody answers "12.0"."""
    return as_text(int(value) if isinstance(value, float) and value.is_integer() else value)


def _pattern(template: str) -> str:
    # As in str.format, doubled braces stand for single ones. A template with no "{{" may hold plain JSON, "}}" and all.
    return r"\{\{|\}\}|" + _FIELD if "{{" in template else _FIELD
