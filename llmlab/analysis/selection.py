"""The best value, those that can't be told from it, and a score that the choosing hasn't flattered."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from llmlab.analysis.conditions import plainest
from llmlab.analysis.differences import DIFFERS, MISSING_ROWS, OTHER_MODEL, against
from llmlab.analysis.measure import Measure
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import curve, draws_of


@dataclass(frozen=True)
class Selection:
    winner: int  # conditions go by their numbers
    points: pd.DataFrame  # the metric's curve
    gaps: pd.DataFrame  # every other condition against the winner
    beaten: list[int]
    ties: list[int]  # all the others
    held_out: float
    minimize: bool

    def with_verdict(self, *verdicts: str) -> list[int]:
        return list(self.gaps.index[self.gaps["verdict"].isin(verdicts)])

    @property
    def withheld(self) -> bool:
        """Whether something other than the conditions could have made the winner."""
        return bool(self.with_verdict(MISSING_ROWS, OTHER_MODEL))


def choose(samples: Samples, metric: Measure, *, minimize: bool | None = None) -> Selection:
    minimize = metric.less_is_better if minimize is None else minimize
    if minimize and metric.name in samples.info.scorings and metric.scale and metric.scale.rate:
        # A failed reply scores 0 as the worst that it could be, which is 1 where less is better.
        scores = samples.frame[metric.name]
        worst = {metric.name: scores.where(samples.answered | scores.isna(), 1.0)}
        samples = Samples(samples.frame.assign(**worst), samples.info, samples.over)
    points = curve(samples, metric)
    top = points["mean"].min() if minimize else points["mean"].max()
    winner = plainest(samples.info, list(points.index[points["mean"] == top]))
    baseline = winner, samples.info.labels[winner]
    gaps = against(samples, metric, {number: baseline for number in points.index if number != winner}, picked=True)
    # Complete pairs can disagree with the means about who is ahead, and a condition that is ahead there isn't beaten.
    is_ahead = gaps["ratio"] > 1 if metric.in_logs else gaps["difference"] > 0
    beaten = ((gaps["verdict"] == DIFFERS) & (is_ahead == minimize)).to_numpy(bool)
    losers, ties = (gaps.index[flags].tolist() for flags in (beaten, ~beaten))
    return Selection(winner, points, gaps, losers, ties, _held_out(samples, metric, minimize), minimize)


def _held_out(samples: Samples, metric: Measure, minimize: bool) -> float:
    """Choose on one half of the samples and score on the other, both ways round."""
    by_prompt = draws_of(samples, metric) == "prompts" or not samples.sample.any()
    odd = (samples.prompt if by_prompt else samples.sample) % 2 == 1
    halves = [curve(samples.take(np.flatnonzero(half)), metric)["mean"].to_numpy() for half in (odd, ~odd)]
    if any(np.isnan(half).all() for half in halves):
        return np.nan
    return float(
        np.mean([scorer[np.nanargmin(chooser if minimize else -chooser)] for chooser, scorer in (halves, halves[::-1])])
    )
