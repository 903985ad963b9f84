"""What every scorer declares and gives."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pandas as pd

from llmlab.analysis.words import Flags
from llmlab.protocol import Note
from llmlab.protocol.thoughts import without_thoughts


@dataclass(frozen=True)
class Scored:
    """A score, and perhaps an answer, for each row that has a reply."""

    scores: Sequence[float | None]
    answers: Sequence[str | None] | None = None
    notes: Sequence[Note] = ()
    pass_or_fail: bool = True
    exempt: Collection[str] = ()  # the ids of prompts that it has no verdict on, so that no failure counts there
    pairs: Sequence[str | None] | None = None  # with these, `scores` too has an entry for every row, failed or not
    about: Mapping[str, Any] = field(default_factory=dict)  # fields of its ScoreInfo, such as `kind` and `details`


class Scorer(ABC):
    """What `matches`, `valid_json`, `valid_tool_call`, `judge`, `prefer` and `bounded` return. Its repr is its rule.

    Attributes:
        name: If it has one, it can stand wherever the name of a metric does.
        low, high: The bounds that it declares.
        reads_answers: Whether it keeps what it read, in the column `NAME_answer`.
        makes_pairs: Whether it sets replies against each other, and keeps the outcomes in `NAME_pairs`.
        expected_column: What it compares that with.
        model_labelled: Whether a model gives its scores.

    Example:
        isinstance(matches("number"), Scorer)
    """

    name: str = ""
    low: float | None = 0
    high: float | None = 1
    reads_answers: ClassVar[bool] = True
    makes_pairs: ClassVar[bool] = False
    model_labelled: ClassVar[bool] = False

    @property
    def expected_column(self) -> str | None:
        return None

    def check(self, prompts: pd.DataFrame) -> None:
        """Raise InputError if replies to these prompts could not be scored. Most scorers need nothing of them."""
        return

    @abstractmethod
    def score(self, name: str, frame: pd.DataFrame, answered: Flags) -> Scored:
        """Score the answered rows. The frame's `text` has no thoughts in it."""


def answer_text(row: Any) -> str:
    """For a scorer that is called by itself, on a row or a Reply."""
    return without_thoughts(row.text)[0] if isinstance(row.text, str) else ""
