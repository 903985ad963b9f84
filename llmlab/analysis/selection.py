"""The best value, those that can't be told from it, and a score that the choosing hasn't flattered."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from llmlab.analysis.breakdowns import troubles
from llmlab.analysis.conditions import plainest
from llmlab.analysis.differences import DIFFERS, MISSING_ROWS, OTHER_MODEL, against
from llmlab.analysis.intervals import Over
from llmlab.analysis.measure import Measure
from llmlab.analysis.race import Duel
from llmlab.analysis.samples import Samples
from llmlab.analysis.standings import duels_with, raced
from llmlab.analysis.summary import curve, draws_of
from llmlab.analysis.words import Flags
from llmlab.protocol import ScoreInfo


@dataclass(frozen=True)
class Selection:
    winner: int  # conditions go by their numbers
    points: pd.DataFrame  # the metric's curve
    gaps: pd.DataFrame  # every other condition against the winner
    beaten: list[int]
    ties: list[int]  # all the others
    held_out: float
    minimize: bool
    passed_over: list[int]  # their text breaks down, which this metric would reward
    duels: dict[int, Duel]  # every other condition against the winner, if the run was tuned for this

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
    unfit = np.array([bool(trouble) for trouble in troubles(samples)]) if metric.fooled else np.zeros(len(points), bool)
    if minimize != metric.less_is_better or points["mean"][~unfit].isna().all():
        unfit[:] = False
    means = points["mean"][~unfit]
    winner = plainest(samples.info, list(means.index[means == (means.min() if minimize else means.max())]))
    baseline = winner, samples.info.labels[winner]
    gaps = against(samples, metric, {number: baseline for number in means.index if number != winner}, picked=True)
    if duels := duels_with(winner, samples, metric, minimize=minimize):
        gaps = raced(gaps, duels, metric, minimize=minimize)
    # Complete pairs can disagree with the means about who is ahead, and a condition that is ahead there isn't beaten.
    is_ahead = gaps["ratio"] > 1 if metric.in_logs else gaps["difference"] > 0
    beaten = ((gaps["verdict"] == DIFFERS) & (is_ahead == minimize)).to_numpy(bool)
    losers, ties = (gaps.index[flags].tolist() for flags in (beaten, ~beaten))
    held_out = _held_out(samples, metric, minimize, unfit)
    return Selection(winner, points, gaps, losers, ties, held_out, minimize, points.index[unfit].tolist(), duels)


def halved_by(samples: Samples, metric: Measure) -> Over:
    """A stored distance was measured against all of a prompt's samples, so those can't be parted."""
    is_distance = samples.info.scorings.get(metric.name, ScoreInfo()).kind == "distance"
    return "prompts" if is_distance or not samples.sample.any() else draws_of(samples, metric)


def _held_out(samples: Samples, metric: Measure, minimize: bool, unfit: Flags) -> float:
    """Choose on one half of the samples and score on the other, both ways round."""
    by_prompt = halved_by(samples, metric) == "prompts"
    odd = (samples.prompt if by_prompt else samples.sample) % 2 == 1
    halves = [curve(samples.take(np.flatnonzero(half)), metric)["mean"].to_numpy()[~unfit] for half in (odd, ~odd)]
    if any(np.isnan(half).all() for half in halves):
        return np.nan
    return float(
        np.mean([scorer[np.nanargmin(chooser if minimize else -chooser)] for chooser, scorer in (halves, halves[::-1])])
    )
