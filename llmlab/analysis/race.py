"""Whether a leader is within a margin of the best condition, by a test that holds however often it is looked at.

A pair is two replies to one prompt with one seed, and its gap is a rival's score less the leader's. The test bets a
share of its wealth on each gap falling short of the margin. If the rival is truly ahead by the margin, the bets are
unfavourable, and the chance that the wealth ever grows c-fold is at most 1/c (Ville's inequality).

A rival's doubt is one over that wealth, and a leader is settled once its rivals' doubts add up to the error rate at
most. So one that is far behind leaves its share to the close ones, as in the rule of Bechhofer, Kiefer and Sobel.

A bad value must win against the truly best one, so the inequality bounds its chance of being settled on. That holds as
it stands after each whole pass through the prompts, and for prompts that are independent draws from a task. A
simulation covers the rest: many bad values together, and a look partway through a pass.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize

from llmlab.analysis.intervals import ALPHA, combined
from llmlab.analysis.words import Flags, Floats, Ints

LEAST_STEP = 24  # rows that a round adds to a condition
LEAST_GROWTH = 1.1
_STAKES, _BOLDEST = 8, 0.97


@dataclass(frozen=True)
class Race:
    """Scores with a line per condition and a column per draw, which is one prompt with one seed."""

    scores: Floats  # from 0 to 1, where more is better; NaN where there is none
    drawn: Flags  # a row that was drawn and has no score counts against the leader
    prompt: Ints  # of each draw
    margin: float  # on the scale of `scores`
    certain: Flags  # for each condition: it has replied to every prompt, and would reply the same again
    undrawn: Ints  # for each condition, the rows that a round was broken off without

    @property
    def even_alpha(self) -> float:
        return ALPHA / (len(self.scores) - 1)

    def duels(self, leader: int) -> dict[int, "Duel"]:
        duels = {rival: self._duel(rival, leader) for rival in range(len(self.scores)) if rival != leader}
        alpha = _share([duel.doubt for duel in duels.values()])
        return {rival: replace(duel, alpha=alpha) for rival, duel in duels.items()}

    def _duel(self, rival: int, leader: int) -> "Duel":
        both, is_exact = self.drawn[rival] & self.drawn[leader], bool(self.certain[[rival, leader]].all())
        if is_exact:  # one pair for each prompt, however many samples other conditions have
            both &= np.isin(np.arange(len(both)), np.unique(self.prompt, return_index=True)[1])
        lacking = np.full(self.undrawn[[rival, leader]].max(), np.nan)
        theirs, ours = (np.append(self.scores[side, both], lacking) for side in (rival, leader))
        return Duel(theirs, ours, self.prompt[both], self, is_exact)


@dataclass(frozen=True)
class Duel:
    """A rival's scores beside the leader's."""

    theirs: Floats
    ours: Floats
    prompt: Ints
    race: Race
    is_exact: bool
    alpha: float = ALPHA  # its share of the error rate

    @cached_property
    def gaps(self) -> Floats:
        """Of the pairs that have both scores."""
        gaps = self.theirs - self.ours
        return gaps[~np.isnan(gaps)]

    @cached_property
    def high(self) -> float:
        """The most that the rival can be ahead by, on these prompts."""
        return self._bound(_at_best(self.theirs, self.ours), self.alpha)

    @cached_property
    def low(self) -> float:
        return -self._bound(_at_best(self.ours, self.theirs), self.race.even_alpha)

    @cached_property
    def high_on_task(self) -> float:
        """The same for other prompts like these, of which each prompt is one draw however many samples it has."""
        place = np.unique(self.prompt, return_inverse=True)[1]
        gaps = _at_best(self.theirs, self.ours)[: len(place)]
        pairs = np.bincount(place)
        alpha = self.alpha if (pairs == 1).all() and not self.is_exact else self.race.even_alpha
        return upper_bound(np.bincount(place, gaps) / pairs, alpha, self.race.margin)

    @cached_property
    def doubt(self) -> float:
        """A p-value for the rival being ahead by the margin."""
        if self.is_exact:
            return float(self.high >= self.race.margin)
        return math.exp(-max(self._evidence(self.race.margin), 0))

    @property
    def is_settled(self) -> bool:
        """Whether `high` is under the margin, which is quicker to tell than `high` is to find."""
        return self.doubt < self.alpha

    @property
    def pairs_lacking(self) -> float:
        """To be settled, with luck: if all further pairs agree, or go on as before where that is quicker."""
        evidence = -math.log(self.doubt)
        return (-math.log(self.alpha) - evidence) / max(self.race.margin, evidence / max(len(self.ours), 1))

    @property
    def is_blocked(self) -> bool:
        """Whether it is the rows with no score that keep it open, and more rows like these would not help."""
        missing = 1 - len(self.gaps) / max(len(self.ours), 1)
        if self.is_settled or not missing:
            return False
        return self.is_exact or missing >= 0.5 or (missing >= self.race.margin > self._bound(self.gaps, self.alpha))

    @cached_property
    def p_behind(self) -> float:
        """A p-value for the rival being behind at all, which allows for any pair of conditions having come up."""
        if self.is_exact:
            return float(self.high >= 0)
        return math.exp(min(math.log(math.perm(len(self.race.scores), 2)) - self._evidence(0), 0))

    def _evidence(self, mean: float) -> float:
        return _log_wealth(*np.unique(_at_best(self.theirs, self.ours), return_counts=True), mean, self.race.margin)

    def _bound(self, gaps: Floats, alpha: float) -> float:
        return round(float(gaps.mean()), 12) if self.is_exact else upper_bound(gaps, alpha, self.race.margin)


def _share(doubts: list[float]) -> float:
    """The doubt that each rival must get under: those that are under it already leave the rest to the others."""
    taken = np.append(0, np.sort(doubts)[:-1].cumsum())
    return float(((ALPHA - taken) / np.arange(len(doubts), 0, -1)).max())


def upper_bound(gaps: Floats, alpha: float, margin: float) -> float:
    """The least mean that bets on these gaps, each from -1 to 1, rule out. The stakes are chosen to suit `margin`."""
    distinct, counts = np.unique(gaps, return_counts=True)

    def surplus(mean: float) -> float:
        return _log_wealth(distinct, counts, mean, margin) + math.log(alpha)

    almost_one = 1 - 1e-9
    return 1.0 if surplus(almost_one) < 0 else float(optimize.brentq(surplus, -1, almost_one, xtol=1e-9))


def _log_wealth(gaps: Floats, counts: Ints, mean: float, margin: float) -> float:
    """Bold stakes win soonest where the pairs agree, and small ones where they don't, so the wealth is split."""
    stakes = np.linspace(min(margin, _BOLDEST), _BOLDEST, _STAKES)[:, None]
    return float(np.logaddexp.reduce(np.log1p(stakes * (mean - gaps) / (1 - mean)) @ counts)) - math.log(_STAKES)


def _at_best(theirs: Floats, ours: Floats) -> Floats:
    return np.nan_to_num(theirs, nan=1) - np.nan_to_num(ours, nan=0)


def next_count(count: int, prompts: int, lacking: float = 0) -> int:
    """How many rows a condition has after its next round. A few prompts are always gone through whole."""
    wanted = math.ceil(max(count + LEAST_STEP, count + lacking, count * LEAST_GROWTH))
    return wanted if prompts > 2 * LEAST_STEP else max(round(wanted / prompts), count // prompts + 1) * prompts


def next_round(
    counts: list[int], most: list[int], leader: int, duels: dict[int, Duel], prompts: int, max_rows: int
) -> list[int]:
    """Each condition's rows after a round that gives the leader more pairs with each rival that is still open.

    A dropped one comes back if it turns out to lead, or to be open against a new leader. One that has its `most` is
    certain, and its rows pair with any sample's.
    """
    reach = [count if count < cap else math.inf for count, cap in zip(counts, most, strict=True)]

    def grown(most_growth: int) -> list[int]:
        after = list(counts)
        for rival, duel in duels.items():
            if (pairs := min(reach[rival], reach[leader])) < math.inf and not (duel.is_settled or duel.is_blocked):
                wanted = next_count(int(pairs), prompts, min(duel.pairs_lacking, most_growth * pairs))
                for side in (rival, leader):
                    after[side] = max(after[side], min(wanted, most[side]))
        return after

    # No round more than triples the pairs, since the lead may change. Near the limit, the smallest one may still fit.
    usual = grown(2)
    return usual if sum(usual) <= max_rows else grown(0)


def levelling(values: Floats, group: Ints, prompt: Ints, groups: int) -> Floats:
    """What to add to each group's mean to make it what it would be on all the prompts, where it has only some.

    The groups that have the most prompts show how hard each one is. Any other's mean is moved by how much easier its
    own prompts were, as far as its values follow theirs: the regression estimate of two-phase sampling.
    """
    known = ~np.isnan(values)
    cell = combined(group[known], prompt[known])
    table = np.full((groups, prompt.max() + 1), np.nan)
    table[group[known], prompt[known]] = (np.bincount(cell, values[known]) / np.bincount(cell))[cell]
    sizes, shifts = (~np.isnan(table)).sum(axis=1), np.zeros(groups)
    guide = np.ma.masked_invalid(table[sizes == sizes.max()]).mean(axis=0).filled(np.nan)
    for number in np.flatnonzero(sizes < sizes.max()):
        shared = ~np.isnan(table[number] + guide)
        own, theirs = table[number, shared], guide[shared]
        if len(own) and np.ptp(theirs) > 1e-12:
            slope = np.clip(np.cov(own, theirs)[0, 1] / theirs.var(ddof=1), 0, 1)
            shifts[number] = slope * (np.nanmean(guide) - theirs.mean())
    return shifts
