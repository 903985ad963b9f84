"""A user's own function as a scorer."""

import inspect
import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from llmlab.analysis.scoring.scorer import Scored, Scorer
from llmlab.analysis.scoring.source import rule_of
from llmlab.analysis.words import Flags
from llmlab.errors import InputError, frames_called_by_llmlab
from llmlab.protocol.notes import Note, counted
from llmlab.settings.catalogue import suggest


class Row(dict[str, Any]):
    """A frame's row, read as `row.text` or `row["text"]`."""

    def __getattribute__(self, name: str) -> Any:
        # Columns come first, since a prompt file may well have one called "items" or "values".
        if name in self:
            return self[name]
        if not hasattr(dict, name):
            raise AttributeError(f"The row has no column {name!r}. {suggest(name, map(str, self))}")
        return super().__getattribute__(name)


def each_row(rows: pd.DataFrame) -> Iterator[Row]:
    names = list(rows.columns)
    return (Row(zip(names, cells, strict=True)) for cells in rows.itertuples(index=False, name=None))


def bounded(function: Any, low: float | None = None, high: float | None = None) -> Scorer:
    """A scorer that declares the range of its numbers, which intervals and plots then keep within.

    Args:
        function: A function of a row that returns a number.
        low, high: The least and the most that it can return. Leave out one that it doesn't have.

    Example:
        run.score(stars=bounded(lambda row: min(row.text.count("*"), 5), 0, 5))
    """
    if isinstance(function, Scorer) or not is_function(function):
        raise InputError(f"bounded takes a function of a row first, not {function!r}.")
    return Function(function, *checked_bounds(low, high))


def checked_bounds(low: float | None, high: float | None) -> list[float | None]:
    ends = [end for end in (low, high) if end is not None]
    if not ends or not all(isinstance(end, Real) and math.isfinite(end) for end in ends) or sorted(set(ends)) != ends:
        raise InputError(f"The bounds can't be {low!r} and {high!r}. Give one or two finite numbers, the lower first.")
    return [None if end is None else float(end) for end in (low, high)]


def is_function(scorer: object) -> bool:
    """A function of a row, or an object whose `score_frame` takes all the answered rows at once."""
    return callable(scorer) or hasattr(scorer, "score_frame")


@dataclass(frozen=True, repr=False)
class Function(Scorer):
    function: Any
    low: float | None = None
    high: float | None = None
    reads_answers = False

    def __repr__(self) -> str:
        ends = [f"{name}={end:g}" for name, end in (("low", self.low), ("high", self.high)) if end is not None]
        return f"bounded({rule_of(self.function)}, {', '.join(ends)})" if ends else rule_of(self.function)

    def __call__(self, row: Any) -> Any:
        return self.function(row)

    def score(self, name: str, frame: pd.DataFrame, answered: Flags) -> Scored:
        rows = frame[answered]
        returned, errors = self._returned(rows)
        kinds = {isinstance(score, bool) for score in returned if score is not None}
        is_bounded = self.low is not None or self.high is not None
        pass_or_fail = not is_bounded and (kinds == {True} or (not kinds and self._declares_bool()))
        self._check_bounds(name, returned)
        has_verdict = np.array([score is not None or place in errors for place, score in enumerate(returned)], bool)
        exempt = set(rows["prompt_id"]) - set(rows["prompt_id"][has_verdict])
        notes = [_settle_errors(name, returned, errors, rows, pass_or_fail)] if errors else []
        return Scored(returned, notes=notes, pass_or_fail=pass_or_fail, exempt=exempt)

    def _returned(self, rows: pd.DataFrame) -> tuple[list[float | None], dict[int, str]]:
        """The scores, and by position the errors that the function raised."""
        if hasattr(self.function, "score_frame"):
            return list(map(as_score, self.function.score_frame(rows))), {}
        scores, errors = list[float | None](), dict[int, str]()
        for place, row in enumerate(each_row(rows)):
            try:
                scores.append(as_score(self.function(row)))
            except Exception as error:
                scores.append(None)
                where = "" if errors else _where(error)  # only the first is shown
                errors[place] = f"{type(error).__name__}: {str(error)[:400]}{where}"
        return scores, errors

    def _declares_bool(self) -> bool:
        return inspect.isfunction(self.function) and self.function.__annotations__.get("return") in (bool, "bool")

    def _check_bounds(self, name: str, scores: list[float | None]) -> None:
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        rounding = 1e-6 * max(abs(self.low or 0), abs(self.high or 0), 1)  # a cosine in float32 can be just over 1
        for place, score in enumerate(scores):
            if score is not None and not low <= score <= high:
                if not low - rounding <= score <= high + rounding:
                    raise InputError(f"The scorer {name} gave {score:g}, outside its bounds of {low:g} to {high:g}.")
                scores[place] = min(max(score, low), high)


def as_score(score: object) -> float | None:
    if isinstance(score, bool | np.bool_):
        return bool(score)
    if score is None or score is pd.NA:
        return None
    if not isinstance(score, Real):
        raise TypeError(f"a scorer must return a number, True, False or None, not a {type(score).__name__}")
    return None if math.isnan(score) else float(score)


def _where(error: Exception) -> str:
    frames = frames_called_by_llmlab(error)
    own = [frame for frame in frames if frame.filename == frames[0].filename]  # not the libraries that it called
    return f" (in {own[-1].name}, line {own[-1].lineno})" if own else ""


def _settle_errors(
    name: str, scores: list[float | None], errors: dict[int, str], rows: pd.DataFrame, pass_or_fail: bool
) -> Note:
    """Count unfinished replies that broke a pass-or-fail scorer as failing it, since leaving them out would flatter."""
    fact = f"The scorer {name} raised on {counted(len(errors), 'row')}."
    is_empty = rows["text"].fillna("").str.strip().eq("") & rows["tool_calls"].isna()
    is_unfinished = (is_empty | rows["finish_reason"].isin(["length"])).to_numpy(bool)
    if unfinished := [place for place in errors if pass_or_fail and is_unfinished[place]]:
        for place in unfinished:
            scores[place] = False
        fact += f" {len(unfinished):,} of them were cut off or empty, and count as not passing."
    return Note("scorer raised", fact, quote=f"The first error: {next(iter(errors.values()))}", score=name)
