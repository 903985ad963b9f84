"""The best value, those that can't be told from it, and a score that the choosing hasn't flattered."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from llmlab.analysis.conditions import plainest
from llmlab.analysis.differences import DIFFERS, against
from llmlab.analysis.metrics import Metric
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import curve
from llmlab.errors import InputError


@dataclass(frozen=True)
class Selection:
    winner: int  # conditions go by their numbers
    points: pd.DataFrame  # the metric's curve
    gaps: pd.DataFrame  # every other value against the winner
    ties: list[int]
    beaten: list[int]
    held_out: float
    minimize: bool


def choose(samples: Samples, metric: Metric, *, minimize: bool | None = None, over: str = "samples") -> Selection:
    minimize = metric.less_is_better if minimize is None else minimize
    points = curve(samples, metric, over)
    winner = _winner(points, minimize)
    if winner is None:
        raise InputError(f"No prompt has a {metric.name} at every value, so they can't be compared. Finish the run.")
    winner = plainest(samples.info, list(points.index[points["mean"] == points["mean"].iloc[winner]]))
    baseline = winner, samples.info.labels[winner]
    gaps = against(samples, metric, {number: baseline for number in points.index if number != winner}, over)
    measured = gaps[points["mean"].notna()[gaps.index]]
    # Complete pairs can disagree with the means about who is ahead, and a value that is ahead there isn't beaten.
    lead = np.log(measured["ratio"]) if metric.in_logs else measured["difference"]
    beaten = (measured["verdict"] == DIFFERS) & ((lead > 0) == minimize)
    ties, losers = (measured.index[flags.to_numpy(bool)].tolist() for flags in (~beaten, beaten))
    held_out = _held_out(samples, metric, minimize, over)
    return Selection(winner, points, gaps, ties, losers, held_out, minimize)


def _winner(points: pd.DataFrame, minimize: bool) -> int | None:
    means = points["mean"].to_numpy()
    return None if np.isnan(means).all() else int(np.nanargmin(means if minimize else -means))


def _held_out(samples: Samples, metric: Metric, minimize: bool, over: str) -> float:
    """Choose on one half of the samples and score on the other, both ways round."""
    by_prompt = over == "prompts" or not samples.sample.any()
    odd = (samples.prompt if by_prompt else samples.sample) % 2 == 1
    halves = [curve(samples.take(np.flatnonzero(half)), metric) for half in (odd, ~odd)]
    scores = [
        np.nan if (winner := _winner(chooser, minimize)) is None else scorer["mean"].iloc[winner]
        for chooser, scorer in (halves, halves[::-1])
    ]
    return float(np.mean(scores))
