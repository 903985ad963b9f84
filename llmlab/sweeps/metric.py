"""A metric of the user's own."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from llmlab.analysis.scoring.functions import Function, Row, as_score, checked_bounds, each_row
from llmlab.analysis.scoring.scorer import Scored, Scorer
from llmlab.analysis.words import Flags
from llmlab.errors import InputError
from llmlab.protocol import Progress
from llmlab.views.console import Painter


class Metric(Scorer):
    """A metric of your own. It works wherever the name of a metric does, and `run.score` keeps its numbers.

    Until then it is computed at each call, and an error in its function stops the call.

    Args:
        name: Its column in a summary.
        function: It returns a number, True or False, or None for no figure.
        level: With "row", the function takes a row. With "prompt", it takes a DataFrame of the replies to one prompt
            under one condition.
        low, high: The least and the most that it can return, which keep its intervals honest.
        less_is_better: Whether `best` looks for the lowest.
        title, unit: For a plot's heading and axis.

    Example:
        marks = Metric("marks", lambda row: row.text.count("!"), low=0, less_is_better=True)
        openings = Metric("openings", lambda rows: rows.text.str[:10].nunique(), level="prompt", low=1)
        run.summary([marks, openings])
    """

    reads_answers = False

    def __init__(
        self,
        name: str,
        function: Callable[[Any], Any],
        *,
        level: Literal["row", "prompt"] = "row",
        low: float | None = None,
        high: float | None = None,
        less_is_better: bool = False,
        title: str = "",
        unit: str = "",
    ) -> None:
        if not (isinstance(name, str) and name and callable(function)):
            raise InputError('Metric takes a name and a function, as in Metric("size", lambda row: len(row.text)).')
        if level not in ("row", "prompt"):
            raise InputError(f"level can't be {level!r}: it must be 'row' or 'prompt'.")
        self.name, self.function, self.level = name, function, level
        self.low, self.high = (None, None) if low is None and high is None else checked_bounds(low, high)
        self.less_is_better, self.title, self.unit = bool(less_is_better), str(title), str(unit)

    def __repr__(self) -> str:
        return f"Metric of a {self.level}: {Function(self.function, self.low, self.high)}"

    def score(self, name: str, frame: pd.DataFrame, answered: Flags) -> Scored:
        about = {"kind": self.level, "less_is_better": self.less_is_better, "title": self.title, "unit": self.unit}
        scored = Function(_Calls(name, self), self.low, self.high).score(name, frame, answered)
        if self.level == "prompt" and scored.pass_or_fail:  # the verdict is the prompt's, so no one reply fails it
            return replace(scored, pass_or_fail=False, about=about | {"low": 0, "high": 1})
        return replace(scored, about=about)


class _Calls:
    """Calls the function for each row or each prompt. An error ends it, since a table has no place for a note."""

    def __init__(self, name: str, metric: Metric) -> None:
        self._name, self._metric = name, metric

    def score_frame(self, rows: pd.DataFrame) -> list[float | None]:
        scores, done = np.full(len(rows), None), 0
        with closing(Painter()) as painter:
            for places, argument in self._arguments(rows):
                try:
                    scores[places] = as_score(self._metric.function(argument))
                except Exception as error:
                    raise InputError(f"The metric {self._name} raised {type(error).__name__}: {error}") from error
                done += len(places)
                painter(Progress(done, len(rows), "row"))
        return list(scores)

    def _arguments(self, rows: pd.DataFrame) -> Iterator[tuple[Any, Row | pd.DataFrame]]:
        if self._metric.level == "row":
            return (([place], row) for place, row in enumerate(each_row(rows)))
        cells = rows.groupby(["condition_id", "prompt_id"], dropna=False).indices.values()
        return ((places, rows.iloc[places].reset_index(drop=True)) for places in cells)
