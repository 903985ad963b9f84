"""Means with 95% intervals and p-values, for many groups at once. Knows nothing of texts or frames.

A few tame replies don't prove that no wild one exists. So each end of an interval comes from the replies that were
seen, plus a part of one unseen reply at the bound on that side, plus every missing row at that bound too. Giving these
random (Dirichlet) weights spreads their mean, and the interval ends at a quantile of that spread. With a whole unseen
reply this is Gaffke's interval, and for a rate it is Clopper and Pearson's.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from llmlab.analysis.words import Flags, Floats, Ints

ALPHA = 0.05
UNSEEN = 0.9  # of a reply: a little tighter than a whole one, and every rate is still covered at least 94% of the time
# With no bound, an unseen reply may lie this many standard deviations away, or this many times the mean's size.
_DEVIATIONS, _MEANS = 6, 3

Over = Literal["samples", "prompts"]


@dataclass(frozen=True)
class Scale:
    """What a metric's numbers can be."""

    low: float = 0
    high: float = math.inf
    rate: bool = False  # each is 0 or 1
    # How far one unseen reply pulls a prompt's mean, as a share of the way to each bound.
    reach: tuple[float, float] = (1, 1)
    rows_for_spread: int = 2  # how many of one prompt's rows it takes to see them vary


RATE = Scale(0, 1, rate=True)
SHARE = Scale(0, 1)
AMOUNT = Scale(0)


@dataclass(frozen=True)
class Means:
    """Each field has an entry per group. A draw is a row, or over prompts, a prompt's mean."""

    mean: Floats  # over prompts, equally weighted
    row_mean: Floats  # it differs only where rows are missing, and is what they would add to
    n: Ints  # rows
    size: Floats  # the number of independent draws that the mean is worth
    missing: Floats  # the share of the rows that should have a number and have none
    variance: Floats  # of one draw; NaN where it can't be told
    skewness: Floats
    freedom: Floats
    below: Floats  # how far under the mean an unseen draw may lie
    above: Floats
    floor: Floats
    ceiling: Floats
    unseen: float = 1  # a difference gets a whole unseen pair, which for rates is close to McNemar's exact test

    def interval(self, alpha: float | Floats = ALPHA) -> tuple[Floats, Floats]:
        low, high = self._spread(-self.below).quantile(alpha / 2), self._spread(self.above).quantile(1 - alpha / 2)
        return np.clip(low, self.floor, self.mean), np.clip(high, self.mean, self.ceiling)

    def p_value(self) -> Floats:
        """The least `alpha` at which the interval leaves out 0."""
        under, over = self._spread(-self.below).share_under(0), 1 - self._spread(self.above).share_under(0)
        p = np.minimum(2 * np.where(self.mean > 0, under, over), 1)
        return np.where((np.abs(self.mean) < 1e-12) & ~np.isnan(p), 1, p)

    def p_value_among_equals(self) -> Floats:
        """The t test of a difference. Between conditions that are alike, differences are symmetric, and it holds."""
        with np.errstate(divide="ignore", invalid="ignore"):
            p = 2 * special.stdtr(self.freedom, -np.abs(self.mean) * np.sqrt(self.size / self.variance))
        return np.where(np.isnan(self.variance), np.nan, np.where(np.abs(self.mean) < 1e-12, 1, p))

    def as_if_complete(self) -> "Means":
        return replace(self, row_mean=self.mean, missing=np.zeros_like(self.missing))

    def _spread(self, distance: Floats) -> "_Spread":
        """How the mean of the seen draws and of those at `distance` from them spreads under random weights."""
        with np.errstate(divide="ignore", invalid="ignore"):
            total = self.size / (1 - self.missing) + self.unseen
            far, gap = 1 - self.size / total, self.mean + distance - self.row_mean
            seen = self.variance * (1 - 1 / np.maximum(self.size, 1))
            variance = (1 - far) * (seen + far * gap**2)
            third = (1 - far) * (self.skewness * seen**1.5 - 3 * far * gap * seen + far * (1 - 2 * far) * gap**3)
            return _Spread.matching(self.row_mean + far * gap, variance, third, total)


@dataclass(frozen=True)
class _Spread:
    """A beta distribution, stretched."""

    start: Floats
    width: Floats
    a: Floats
    b: Floats

    @classmethod
    def matching(cls, mean: Floats, variance: Floats, third: Floats, weight: Floats) -> "_Spread":
        """Two points can match any three moments, and the randomly weighted mean of two points is a beta."""
        deviation = np.sqrt(np.where(variance < 1e-24, 0, variance))
        skewness = np.where(deviation > 0, third / deviation**3, 0)
        upper = np.clip((1 - skewness / np.sqrt(skewness**2 + 4)) / 2, 1e-12, 1 - 1e-12)
        width = deviation / np.sqrt(upper * (1 - upper))
        return cls(mean - upper * width, width, weight * upper, weight * (1 - upper))

    def quantile(self, share: float | Floats) -> Floats:
        return np.asarray(self.start + self.width * special.betaincinv(self.a, self.b, share))

    def share_under(self, value: float) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(special.betainc(self.a, self.b, np.clip((value - self.start) / self.width, 0, 1)))


def estimate(
    values: Floats,
    group: Ints,
    prompt: Ints,
    wanted: Floats | Ints,
    scale: Scale,
    *,
    over: Over = "samples",
    ceiling: Floats | None = None,
    greedy: Flags | None = None,
) -> Means:
    """Each group's mean, from its own rows alone. NaN values are left out.

    `wanted` has the number of values that each group should have. A `greedy` group has no unseen replies.
    """
    found = _observed(values, group, prompt, wanted, scale.rows_for_spread, over)
    least, rows = np.full(len(wanted), np.nan), np.maximum(found.n, 1)
    np.fmin.at(least, group, values)
    floor = np.full(len(wanted), float(scale.low))
    ceiling = np.full(len(wanted), float(scale.high)) if ceiling is None else ceiling
    mean = np.clip(found.mean, floor, ceiling)
    deviation = np.sqrt(np.bincount(group, np.nan_to_num(values - mean[group]) ** 2, len(wanted)) / rows)
    stand_in = np.maximum(_MEANS * np.abs(mean), _DEVIATIONS * deviation)
    stand_in = np.where(stand_in == 0, 1, stand_in)
    below = np.where(np.isfinite(floor), mean - floor, np.where(least >= 0, mean, stand_in))
    above = np.where(np.isfinite(ceiling), ceiling - mean, stand_in)
    if over == "samples":
        # A right reply to the prompt that is always wrong would be a greater surprise than the overall mean suggests.
        lowest, highest = _prompt_range(values, group, prompt, mean, 1 - found.variance / np.fmax(deviation**2, 1e-24))
        unseen_share = UNSEEN / (UNSEEN + np.maximum(wanted - found.n, 0))  # missing rows stay at the bound itself
        below, above = below + unseen_share * (highest - mean), above + unseen_share * (mean - lowest)
    down, up = scale.reach if over == "samples" else np.minimum(scale.reach, 1)
    below, above = below * down, above * up
    if greedy is not None and over == "samples":
        certain = greedy & (found.variance < 1e-18) & (found.missing == 0)
        below, above = np.where(certain, 0, below), np.where(certain, 0, above)
        floor, ceiling = np.where(certain, mean, floor), np.where(certain, mean, ceiling)
    row_mean = np.clip(found.row_mean, floor, ceiling)
    return replace(
        found, mean=mean, row_mean=row_mean, below=below, above=above, floor=floor, ceiling=ceiling, unseen=UNSEEN
    )


def paired(
    gaps: Floats,
    group: Ints,
    prompt: Ints,
    wanted: Floats | Ints,
    first: Means,
    second: Means,
    scale: Scale,
    over: Over,
) -> Means:
    """Each group's mean of `gaps`, which are the rows of `first` minus their partners in `second`."""
    found = _observed(gaps, group, prompt, wanted, scale.rows_for_spread, over)
    # An unseen pair may pass on one side and fail on the other. One reply at a true bound is wild enough by itself.
    is_bounded = np.isfinite(first.ceiling + second.ceiling) & (not scale.rate)

    def together(one: Floats, other: Floats) -> Floats:
        return np.where(is_bounded, np.maximum(one, other), one + other)

    return replace(
        found,
        below=np.minimum(together(first.below, second.above), 1 + found.mean if scale.rate else np.inf),
        above=np.minimum(together(first.above, second.below), 1 - found.mean if scale.rate else np.inf),
        floor=first.floor - second.ceiling,
        ceiling=first.ceiling - second.floor,
    )


def adjusted(gaps: Means, *, picked: bool = False) -> Floats:
    """P-values for a table of differences: each must leave 0 out of its interval, and stand out among so many."""
    return np.maximum(gaps.p_value(), holm(gaps.p_value_among_equals(), picked=picked))


def holm(p_values: Floats, *, picked: bool = False) -> Floats:
    """Holm's adjustment along the last axis. Missing p-values are not counted as tests.

    Where the baseline was `picked` for being best, any pair of the conditions still in the running could have come up.
    """
    order = np.argsort(p_values, axis=-1)
    remaining = (~np.isnan(p_values)).sum(axis=-1, keepdims=True) - np.arange(p_values.shape[-1])
    tests = remaining * (remaining + 1) / 2 if picked else remaining
    ranked = np.maximum.accumulate(np.take_along_axis(p_values, order, -1) * tests, axis=-1)
    return np.take_along_axis(np.minimum(ranked, 1), np.argsort(order, axis=-1), -1)


def combined(first: Ints, second: Ints) -> Ints:
    """A number from 0 for each different pair."""
    return pd.factorize(first.astype(np.int64) * (int(second.max(initial=0)) + 1) + second)[0]


def _observed(
    values: Floats, group: Ints, prompt: Ints, wanted: Floats | Ints, rows_for_spread: int, over: Over
) -> Means:
    """What the rows themselves show, before any bound or unseen reply is allowed for."""
    known, groups = ~np.isnan(values), len(wanted)
    values, group, cell = values[known], group[known], combined(group[known], prompt[known])
    n, rows = np.bincount(cell), np.bincount(group, minlength=groups)
    owner = np.zeros(len(n), int)
    owner[cell] = group

    def total(per_cell: Floats | Ints) -> Floats:
        return np.bincount(owner, per_cell, groups).astype(float)

    with np.errstate(divide="ignore", invalid="ignore"):
        missing = np.maximum(1 - rows / wanted, 0)
        means = np.bincount(cell, values) / n
        prompts = total(np.ones(len(n)))
        mean = total(means) / prompts
        if over == "prompts":
            residuals, residual_group = means - mean[owner], owner
            # Missing rows take their weight from the prompts, so that the whole stays as many as were asked.
            size, freedom = rows / np.maximum(_largest(n, owner, groups), 1), prompts - 1
            variance = total(residuals**2) / np.where(freedom > 0, freedom, np.nan)
        else:
            residuals, residual_group = values - means[cell], group
            squares = np.bincount(cell, residuals**2)
            spare = np.where(n >= rows_for_spread, n - 1, 0)
            # A prompt with too few rows to show its own spread borrows that of the others.
            pooled = total(np.where(spare, squares, 0)) / total(spare)
            shares = np.where(spare, squares / spare, pooled[owner]) / n
            size = prompts**2 / total(1 / n)
            variance = total(shares) / total(1 / n)
            # Satterthwaite's degrees of freedom, since prompts vary by different amounts.
            freedom = np.fmin(total(shares) ** 2 / total(np.where(spare, shares**2 / spare, 0)), total(spare))
            freedom /= rows_for_spread - 1  # a figure about pairs of rows has half as many independent draws
        count, second, third = (np.bincount(residual_group, residuals**power, groups) for power in (0, 2, 3))
        skewness = np.where(second > 1e-24, third * np.sqrt(count) / second**1.5, 0)
        row_mean = np.bincount(group, values, groups) / rows
    unknown = np.full(groups, np.nan)
    return Means(mean, row_mean, rows, size, missing, variance, skewness, freedom, unknown, unknown, unknown, unknown)


def _prompt_range(values: Floats, group: Ints, prompt: Ints, mean: Floats, between: Floats) -> tuple[Floats, Floats]:
    """Each group's lowest and highest prompt, believed as far as the variance lies `between` prompts and not within."""
    known = ~np.isnan(values)
    cell = combined(group[known], prompt[known])
    own = (np.bincount(cell, values[known]) / np.bincount(cell))[cell]
    lowest, highest = mean.copy(), mean.copy()
    np.fmin.at(lowest, group[known], own)
    np.fmax.at(highest, group[known], own)
    trust = np.clip(between, 0, 1)
    return mean + trust * (lowest - mean), mean + trust * (highest - mean)


def _largest(values: Ints, group: Ints, groups: int) -> Ints:
    largest = np.zeros(groups, int)
    np.maximum.at(largest, group, values)
    return largest
