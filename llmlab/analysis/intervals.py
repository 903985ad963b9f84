"""Means with 95% intervals and p-values, for many groups at once. Knows nothing of texts or frames.

An interval holds every true mean that the samples don't rule out. To test a mean below the observed one, imagine
that just enough unseen replies lie lower, and use the variance that they would bring. For a rate this is Wilson's
interval. It never has zero width, because a few equal samples don't prove that no other reply exists.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import special

from llmlab.analysis.samples import combined
from llmlab.analysis.words import Flags, Floats, Ints
from llmlab.errors import InputError

ALPHA = 0.05
FEWEST_PROMPTS = 20
_FEWEST_FOR_WILSON = 5  # with four samples it covers a rate of 0.5 only 87.5% of the time

Over = Literal["samples", "prompts"]


@dataclass(frozen=True)
class Scale:
    """What a metric's numbers can be."""

    low: float = 0
    high: float = math.inf
    rate: bool = False  # each is 0 or 1
    reach: tuple[float, float] = (0.5, 0.5)  # unseen replies may lie this share of the way to each bound
    rows_for_spread: int = 2  # how many of one prompt's rows it takes to see them vary


RATE = Scale(0, 1, rate=True, reach=(1, 1))
SHARE = Scale(0, 1)
AMOUNT = Scale(0)


@dataclass(frozen=True)
class Means:
    """Each field has an entry per group."""

    mean: Floats  # over prompts, equally weighted
    n: Ints  # rows
    size: Floats  # the number of independent draws that the mean is worth
    variance: Floats  # of one such draw; NaN where it can't be told
    freedom: Floats
    between: Floats  # the variance of the prompts' means
    below: Floats  # how far under the mean an unseen reply may lie
    above: Floats
    floor: Floats
    ceiling: Floats
    rate: bool = False
    discordant: Floats | None = None  # for the difference of two rates, the share of pairs that disagree

    def p_value(self, truth: Floats | float = 0.0) -> Floats:
        """The two-sided p-value of each group's true mean being `truth`."""
        gap = np.abs(self.mean - truth)
        with np.errstate(divide="ignore", invalid="ignore"):
            p = self._score_test(truth)
            if not self.rate:
                p = np.maximum(p, 2 * special.stdtr(self.freedom, -gap * np.sqrt(self.size / self.variance)))
        return np.where(np.isnan(self.variance), np.nan, np.where(gap < 1e-12, 1, p))

    def interval(self, alpha: float | Floats = ALPHA) -> tuple[Floats, Floats]:
        """The means whose p-value is above `alpha`: for anything but a rate, never narrower than the t interval."""
        with np.errstate(divide="ignore", invalid="ignore"):
            error = np.sqrt(self.variance / self.size)
            least = error * (0 if self.rate else special.stdtrit(self.freedom, 1 - alpha / 2))
            down, up = (np.maximum(least, self._furthest(side, error, alpha)) for side in (-1, 1))
        return np.maximum(self.mean - down, self.floor), np.minimum(self.mean + up, self.ceiling)

    def _furthest(self, side: int, error: Floats, alpha: float | Floats) -> Floats:
        """How far to one side the score test allows the truth to be, by bisection."""
        room = self.ceiling - self.mean if side > 0 else self.mean - self.floor
        near, far = np.zeros_like(room), np.minimum(room, 8 * (self.below + self.above + error))
        for _ in range(48):
            middle = (near + far) / 2
            inside = self._score_test(self.mean + side * middle) > alpha
            near, far = np.where(inside, middle, near), np.where(inside, far, middle)
        return near

    def _score_test(self, truth: Floats | float) -> Floats:
        gap = np.abs(self.mean - truth)
        if self.discordant is not None:
            # Tango's test for paired rates. A quarter of a pair comes off the gap, as few pairs make a coarse scale.
            losses = (self.discordant - self.mean) / 2
            slope = (2 - self.mean) * truth - self.discordant
            likeliest = (np.sqrt(np.maximum(slope**2 + 8 * losses * truth * (1 - truth), 0)) - slope) / 4
            variance = np.maximum(2 * likeliest + truth * (1 - truth), 1e-30)
            gap = np.maximum(gap - 0.25 / self.size, 0)
        else:
            reach = np.where(truth < self.mean, self.below, self.above)
            unseen = gap / reach
            # Only a rate's reach is a true bound, at which the variance may vanish.
            seen = np.maximum(1 - unseen, 0 if self.rate else 0.7)
            from_unseen = gap * reach + (unseen * self.between if self.rate else 0)
            variance = seen * (self.variance * (1 - 1 / self.size) + from_unseen)
        p: Floats = 2 * special.ndtr(-gap * np.sqrt(self.size / variance))
        if self.rate and self.discordant is None and (few := self.size < _FEWEST_FOR_WILSON - 1e-9).any():
            return np.where(few, self._exact_binomial(truth), p)
        return p

    def _exact_binomial(self, truth: Floats | float) -> Floats:
        hits, misses = self.mean * self.size, (1 - self.mean) * self.size
        tail = np.where(
            truth < self.mean, special.betainc(hits, misses + 1, truth), special.betainc(misses, hits + 1, 1 - truth)
        )
        return np.asarray(np.minimum(2 * tail, 1))


def estimate(
    values: Floats,
    group: Ints,
    prompt: Ints,
    groups: int,
    scale: Scale,
    *,
    over: str = "samples",
    ceiling: Floats | None = None,
    greedy: Flags | None = None,
) -> Means:
    """Each group's mean. NaN values are left out. A `greedy` group has no unseen replies."""
    found = _observed(values, group, prompt, groups, scale.rows_for_spread, over)
    floor = np.full(groups, float(scale.low))
    ceiling = np.full(groups, float(scale.high)) if ceiling is None else ceiling
    mean = np.clip(found.mean, floor, ceiling)
    # With no bound on a side, the mean's own size stands in for the room there.
    typical = np.where(mean == 0, np.abs(np.nan_to_num(mean)).max(initial=0), np.abs(mean))
    below = scale.reach[0] * np.where(np.isfinite(floor), mean - floor, typical)
    above = scale.reach[1] * np.where(np.isfinite(ceiling), ceiling - mean, typical)
    if not scale.rate:
        below, above = np.maximum(below, found.below), np.maximum(above, found.above)
    if greedy is not None and over == "samples":
        certain = greedy & (found.variance < 1e-18)
        below, above = np.where(certain, 0, below), np.where(certain, 0, above)
        floor, ceiling = np.where(certain, mean, floor), np.where(certain, mean, ceiling)
    return replace(found, mean=mean, below=below, above=above, floor=floor, ceiling=ceiling, rate=scale.rate)


def paired(
    gaps: Floats, group: Ints, prompt: Ints, first: Means, second: Means, scale: Scale, *, over: str = "samples"
) -> Means:
    """Each group's mean of `gaps`, which are the rows of `first` minus their partners in `second`."""
    groups = len(first.mean)
    found = replace(
        _observed(gaps, group, prompt, groups, scale.rows_for_spread, over),
        floor=first.floor - second.ceiling,
        ceiling=first.ceiling - second.floor,
    )
    below = np.maximum.reduce([found.below, first.below, second.above])
    above = np.maximum.reduce([found.above, first.above, second.below])
    found = replace(found, below=below, above=above)
    if scale.rate and over == "samples":
        return replace(found, rate=True, discordant=_observed(np.abs(gaps), group, prompt, groups, 2, over).mean)
    return found


def holm(p_values: Floats) -> Floats:
    """Holm's adjustment along the last axis. Missing p-values are not counted as tests."""
    order = np.argsort(p_values, axis=-1)
    remaining = (~np.isnan(p_values)).sum(axis=-1, keepdims=True) - np.arange(p_values.shape[-1])
    ranked = np.maximum.accumulate(np.take_along_axis(p_values, order, -1) * remaining, axis=-1)
    return np.take_along_axis(np.minimum(ranked, 1), np.argsort(order, axis=-1), -1)


def check_over(over: str, prompts: int) -> None:
    if over not in ("samples", "prompts"):
        raise InputError(
            f"over can't be {over!r}: it must be 'samples' (these prompts) or 'prompts' (others like them)."
        )
    if over == "prompts" and prompts < FEWEST_PROMPTS:
        raise InputError(
            f"over='prompts' needs {FEWEST_PROMPTS} or more prompts to generalise from, and this run has {prompts}. "
            "Add prompts, or leave it out for intervals that describe these prompts."
        )


def _observed(values: Floats, group: Ints, prompt: Ints, groups: int, rows_for_spread: int, over: str) -> Means:
    """What the rows themselves show, before any bound or unseen reply is allowed for."""
    known = ~np.isnan(values)
    values, group, cell = values[known], group[known], combined(group[known], prompt[known])
    n = np.bincount(cell)
    owner = np.zeros(len(n), int)
    owner[cell] = group

    def total(per_cell: Floats | Ints) -> Floats:
        return np.bincount(owner, per_cell, groups).astype(float)

    with np.errstate(divide="ignore", invalid="ignore"):
        means = np.bincount(cell, values) / n
        prompts = total(np.ones(len(n)))
        mean = total(means) / prompts
        between = total((means - mean[owner]) ** 2) / prompts
        if over == "prompts":
            residuals, residual_group = means - mean[owner], owner
            size, freedom = prompts, prompts - 1
            variance = np.where(prompts >= FEWEST_PROMPTS, between * prompts / freedom, np.nan)
            between = np.zeros(groups)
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
    below, above = np.zeros((2, groups))
    np.maximum.at(below, residual_group, -residuals)
    np.maximum.at(above, residual_group, residuals)
    unbounded = np.full(groups, np.inf)
    rows = np.bincount(group, minlength=groups)
    return Means(mean, rows, size, variance, freedom, between, below, above, -unbounded, unbounded)
