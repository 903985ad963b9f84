"""From the outcomes of pairs to a score for each condition: its chance of being preferred to one of the others.

The chances are those of a Bradley-Terry fit in which every two conditions that met weigh the same. Once all have met,
that is the mean of a condition's win rates against each of the others, so the intervals need not trust the model.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from llmlab.analysis.answerers import other_model_answered
from llmlab.analysis.intervals import ALPHA, UNSEEN, Means, adjusted, combined
from llmlab.analysis.measure import Estimator, Measure
from llmlab.analysis.pairs import CHOSEN, OPEN, ORDER, SAME, SHARES, Outcomes, as_columns, outcomes_in
from llmlab.analysis.samples import Samples
from llmlab.analysis.words import Flags, Floats, Ints
from llmlab.protocol import Note
from llmlab.protocol.notes import counted

ABOUT: dict[str, Any] = {"kind": "preference", "unit": "chance of being preferred"}  # for its ScoreInfo
FEWEST_DRAWS = 10  # even an unbeaten leader is not clear from fewer
_RIDGE = 1e-3  # keeps the strength of an unbeaten condition finite
_MOST_STEPS = 100
_PRIOR_PICKS = 2  # the boundary for repeated looks is tightest at some ten times this many picks


@dataclass(frozen=True)
class Standings:
    """Each condition's score, and how much each independent draw of replies has pulled on it."""

    score: Floats  # NaN for a condition that met no other
    inferred: Floats  # how far the fit has moved that from the win rate against those that it met
    n: Ints  # pairs
    size: Floats  # the number of independent draws that the score is worth
    missing: Floats  # the share of its pairs that could have gone either way
    pulls: sparse.csr_array  # [condition, draw]

    @classmethod
    def of(cls, sides: Ints, share: Floats, draw: Ints, groups: int) -> Self:
        """From each pair's two conditions, the first one's share of the win or NaN, and the draw that it is from."""
        own, other = np.concatenate([sides, sides[:, ::-1]]).T
        share, draw = np.concatenate([share, 1 - share]), np.tile(draw, 2)
        decided = ~np.isnan(share)
        n = np.bincount(own[decided], minlength=groups)
        # A condition with no outcome at all has no score, and so is not among those that the others are set against.
        undecided = np.bincount(own[~decided & ((n[other] > 0) | (n[own] == 0))], minlength=groups)
        own, other, share, draw = own[decided], other[decided], share[decided], draw[decided]

        meetings, wins = np.zeros((2, groups, groups))
        np.add.at(meetings, (own, other), 1)
        np.add.at(wins, (own, other), share)
        met, rates = meetings > 0, wins / np.maximum(meetings, 1)
        unmet = np.outer(n > 0, n > 0) & ~met & ~np.eye(groups, dtype=bool)
        fitted = np.where(unmet, _chances(met, rates), rates) if unmet.any() else rates
        opponents, strangers = met.sum(axis=1), unmet.sum(axis=1)

        def by_draw(values: Floats) -> sparse.csr_array:
            return sparse.csr_array((values, (own, draw)), shape=(groups, int(draw.max(initial=0)) + 1))

        with np.errstate(divide="ignore", invalid="ignore"):
            weight = 1 / (meetings[own, other] * opponents[own])
            observed = rates.sum(axis=1) / opponents
            pulls = by_draw(weight * (share - observed[own]))
            # The interval's one unseen draw weighs as much as all the conditions that this one never met.
            size = np.minimum(1 / by_draw(weight).power(2).sum(axis=1), np.maximum(opponents / strangers, 1))
            score = fitted.sum(axis=1) / (opponents + strangers)
            return cls(score, score - observed, n, np.nan_to_num(size), undecided / np.maximum(n + undecided, 1), pulls)

    def means(self) -> Means:
        return _means(self.score, self.inferred, self.pulls, self.n, self.size, self.missing, floor=0, unseen=UNSEEN)

    def gaps(self, sides: Ints) -> Means:
        """For each two conditions, the first one's score minus the second's."""
        first, second = sides.T
        n, size, missing = self.n[sides].min(axis=1), self.size[sides].min(axis=1), self.missing[sides].max(axis=1)
        gap, pulls = self.score[first] - self.score[second], self.pulls[first] - self.pulls[second]
        return _means(gap, self.inferred[first] - self.inferred[second], pulls, n, size, missing, floor=-1, unseen=1)

    def clear_leader(self) -> int | None:
        """The condition that beats all the others, by a test that may be repeated after every pick.

        It asks what `best` does, and that each lead pass Robbins' normal-mixture boundary. Chance alone ever crosses
        that at most 5% of the time, however long it is watched.
        """
        if np.isnan(self.score).any():
            return None
        leader = int(np.argmax(self.score))
        gaps = self.gaps(np.array([(leader, other) for other in range(len(self.score)) if other != leader]))
        growth = 1 + gaps.size / _PRIOR_PICKS
        boundary = np.sqrt(growth / (growth - 1) * np.log(growth / ALPHA**2))
        is_beaten = (gaps.p_value() <= 2 * special.ndtr(-boundary)) & (adjusted(gaps, picked=True) <= ALPHA)
        return leader if is_beaten.all() else None


def standings(samples: Samples, outcomes: Outcomes) -> Standings:
    rows = np.array(list(outcomes), int).reshape(-1, 2)
    # Pairs that share a reply or a seed are not independent, nor over prompts are those that share a prompt.
    draw = samples.prompt if samples.over == "prompts" else combined(samples.prompt, samples.sample)
    shares = np.array([SHARES[outcome] for outcome in outcomes.values()], float)
    found = Standings.of(samples.group[rows], shares, draw[rows[:, 0]], samples.groups)
    drawn = np.bincount(samples.group, minlength=samples.groups) / np.maximum(samples.planned, 1)
    return replace(found, missing=1 - (1 - found.missing) * drawn)


def comparable(samples: Samples, outcomes: Outcomes) -> Outcomes:
    """A pair is left open if a change of model, and not the conditions, may have decided it."""
    rows = np.array(list(outcomes), int).reshape(-1, 2)
    sides, pair = np.unique(samples.group[rows], axis=0, return_inverse=True)
    unlike = other_model_answered(samples, sides, pair.ravel(), rows[:, 0], rows[:, 1])
    return outcomes | dict.fromkeys(compress(outcomes, unlike), OPEN)


def outcomes_of(samples: Samples, name: str) -> Outcomes:
    return outcomes_in(samples.frame[str(samples.info.scorings[name].pairs_column)])


def as_preference(plain: Measure) -> Measure:
    name = plain.name
    estimator = Estimator(
        means=lambda samples: standings(samples, outcomes_of(samples, name)).means(),
        gaps=lambda samples, sides: standings(samples, comparable(samples, outcomes_of(samples, name))).gaps(sides),
        relative=True,
    )
    return replace(
        plain,
        compute=lambda samples: as_columns(outcomes_of(samples, name), len(samples))[0],
        estimator=estimator,
        missing="no pair with an outcome has both its replies among these rows",
    )


def preference_notes(samples: Samples, name: str) -> Iterator[Note]:
    counts = Counter(outcomes_of(samples, name).values())
    chosen = sum(counts[outcome] for outcome in CHOSEN)
    by_model = samples.info.scorings[name].model_labelled
    fact = f"{name} is the chance of being preferred to another of these conditions, from "
    fact += f"{counted(chosen, 'pair')} that a model judged" if by_model else counted(chosen, "blind pick")
    fact += f" and {counted(counts[SAME], 'pair')} of identical replies, which tie." if counts[SAME] else "."
    yield Note("pairs", fact, score=name)
    if by_model and chosen:
        yield order_note(name, counts)
    if counts[OPEN]:
        fact = f"{name} has no outcome for {counted(counts[OPEN], 'pair')}. The intervals allow for any."
        yield Note("unscored", fact, score=name)


def order_note(name: str, counts: Counter[str]) -> Note:
    chosen = sum(counts[outcome] for outcome in CHOSEN)
    fact = (
        f"In {name}, the order decided {counts[ORDER]:,} of {counted(chosen, 'pair')} ({counts[ORDER] / chosen:.0%}): "
        "the judge's answer changed when the replies changed places. Such a pair counts as a tie."
    )
    if 2 * counts[ORDER] < chosen:
        return Note("order", fact, score=name)
    brief = f"the order decided {counts[ORDER] / chosen:.0%} of pairs"
    return Note("order", fact, fix="Use a stronger judge, or a sharper question.", brief=brief, score=name)


def _chances(met: Flags, rates: Floats) -> Floats:
    """The chance that each condition beats each other, by Newton's method on the Bradley-Terry likelihood."""
    strength = np.zeros(len(met))
    for _ in range(_MOST_STEPS):
        chances = np.asarray(special.expit(strength[:, None] - strength))
        slope = (met * (rates - chances)).sum(axis=1) - _RIDGE * strength
        curvature = met * chances * (1 - chances)
        step = np.linalg.solve(np.diag(curvature.sum(axis=1) + _RIDGE) - curvature, slope)
        if (longest := np.abs(step).max()) < 1e-9:
            break
        strength += step * math.log1p(longest) / longest  # a whole step can overshoot where the curvature is slight
    return chances


def _means(
    mean: Floats,
    inferred: Floats,
    pulls: sparse.csr_array,
    n: Ints,
    size: Floats,
    missing: Floats,
    *,
    floor: float,
    unseen: float,
) -> Means:
    """As if `mean` were that of `size` equal draws from `floor` to 1, which spread as the pulls on it do."""
    squares, cubes = (pulls.power(power).sum(axis=1) for power in (2, 3))
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = np.where(size > 1 + 1e-9, size**2 * squares / (size - 1), 0)
        skewness = np.where(squares > 1e-24, cubes * np.sqrt(size) / squares**1.5, 0)
    return Means(
        mean=mean,
        row_mean=mean,
        n=n,
        size=size,
        missing=missing,
        variance=np.where(n, variance, np.nan),
        skewness=skewness,
        freedom=size - 1,
        # Each end reaches as far as it would from the observed rate, should the fit be wrong.
        below=mean - floor + size * np.maximum(inferred, 0),
        above=1 - mean + size * np.maximum(-inferred, 0),
        floor=np.full(len(mean), float(floor)),
        ceiling=np.ones(len(mean)),
        unseen=unseen,
    )
