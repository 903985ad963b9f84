"""The prompts' expected answers, as text."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from llmlab.analysis.answers.fields import read_field
from llmlab.errors import InputError
from llmlab.files.templates import as_text
from llmlab.protocol import COLUMNS, Raw
from llmlab.protocol.thoughts import without_thoughts
from llmlab.settings.catalogue import suggest
from llmlab.tools.schemas import parse_json


@dataclass(frozen=True, eq=False)
class Question:
    prompt: str
    answers: tuple[str, ...]  # any of which is right


def questions_in(frame: pd.DataFrame, column: str, field: str | None = None) -> list[Question]:
    """One for each row, of a run or of a frame of prompts. Rows that ask the same share one object."""
    by_name: dict[str, Hashable] = {str(name).lower(): name for name in frame} | {str(name): name for name in frame}
    if column not in by_name:
        raise InputError(
            f"matches() needs the right answers in a column {column!r}, which the prompts didn't have. "
            f"Add it to them, or name another with column=.{_nearest(column, frame)}"
        )
    prompts = frame[by_name["prompt"]].tolist() if "prompt" in by_name else [""] * len(frame)
    known: dict[tuple[str, str], Question] = {}
    questions = []
    for prompt, cell in zip(prompts, frame[by_name[column]].tolist(), strict=True):
        key = (prompt if isinstance(prompt, str) else repr(prompt), repr(_listed(cell)))
        if key not in known:
            known[key] = question_of(prompt, cell, field)
        questions.append(known[key])
    return questions


def question_of(prompt: object, cell: object, field: str | None = None) -> Question:
    """An expected answer may be a whole model reply, with a thought in it or with JSON that has the field."""
    texts = [without_thoughts(_written(answer))[0] for answer in _listed(cell)]
    answers = [(read_field(text, field) or text) if field else text for text in texts]
    return Question(_asked(prompt), tuple(answer for answer in answers if answer.strip()))


def _listed(cell: Any) -> list[Any]:
    return list(cell) if isinstance(cell, list | tuple | np.ndarray) else [cell]


def _written(cell: Any) -> str:
    if isinstance(cell, str | dict | list):
        return as_text(cell)
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))  # a spreadsheet's whole number may have become a float
    return "" if pd.isna(cell) is True else str(cell)


def _asked(prompt: Any) -> str:
    """A prompt's text. A row holds a conversation as JSON."""
    if isinstance(prompt, str) and prompt.startswith("[{"):
        try:
            prompt = parse_json(prompt)
        except ValueError:
            return str(prompt)
    if isinstance(prompt, list | tuple | np.ndarray):
        return "\n".join(as_text(message.get("content")) for message in prompt if isinstance(message, dict))
    return prompt.text if isinstance(prompt, Raw) else _written(prompt)


def _nearest(column: str, frame: pd.DataFrame) -> str:
    own = [str(name) for name in frame if name not in COLUMNS]
    return f" {suggest(column, own)}" if own else ""
