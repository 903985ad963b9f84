"""What k tries at a prompt achieve: any one of them right (pass@k), or their commonest answer right (a vote).

A prompt's figure is the exact mean over every choice of k of its samples. That varies less than the mean over separate
blocks of k would (Hoeffding), so its interval is that of so many blocks, each of which passes or fails.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import special

from llmlab.analysis.intervals import Means
from llmlab.analysis.samples import Samples
from llmlab.analysis.words import Floats, Ints
from llmlab.protocol import RunInfo, ScoreInfo

_BEYOND_DOUBT = 0.002  # the chance, on each side, that any prompt's rate lies outside its own exact bound
_NEGLIGIBLE = 1e-13


@dataclass(frozen=True)
class Tries:
    k: int
    score: str
    answers: str | None = None  # the column to vote on. Without one, any right try is enough

    @classmethod
    def of(cls, scoring: ScoreInfo) -> "Tries | None":
        return cls(**scoring.details) if scoring.kind == "tries" else None

    @property
    def title(self) -> str:
        return f"Vote of {self.k} on {self.score}" if self.answers else f"pass@{self.k} on {self.score}"

    def values(self, samples: Samples) -> Floats:
        """For each scored row, its prompt's figure under its condition. NaN where that has under k scored rows."""
        right, n = self._counts(samples)
        figures = self._votes(samples) if self.answers else 1 - share_of_choices(n - right, n, self.k)
        scored = ~np.isnan(samples.numbers(self.score))
        return np.where(scored & (n >= self.k)[samples.cell], figures[samples.cell], np.nan)

    def means(self, of_prompts: Means, samples: Samples, values: Floats) -> Means:
        """From the means that take each prompt as one draw."""
        cells = _Cells(samples, values)
        found = self._in_blocks(of_prompts, samples, cells, planned_per_prompt(samples))
        if samples.over == "prompts":
            return found
        with np.errstate(divide="ignore", invalid="ignore"):
            mean, most = found.mean, found.mean * (1 - found.mean)
            # Prompts that are always or never solved add no chance, which shows once each has two blocks.
            within = cells.mean(np.where(cells.n >= 2 * self.k, 1, np.nan) * cells.spread / (1 - self.k / cells.n))
            variance = np.fmin(most * found.size / np.maximum(found.size - 1, 1e-9), within)
            skewness = np.where(most > 0, (1 - 2 * mean) / np.sqrt(most), 0)
            between = np.where(most > 0, np.clip(1 - variance / most, 0, 1), 0)
        below = mean + between * (cells.largest(cells.value) - mean)
        above = 1 - mean + between * (mean + cells.largest(-cells.value))
        floor, ceiling = (
            np.where(found.missing == 0, bound, end) for end, bound in enumerate(self._bounds(samples, cells))
        )
        certain = samples.greedy & (found.missing == 0) & (cells.mean(cells.spread) == 0)
        return replace(
            found,
            variance=variance,
            skewness=skewness,
            below=np.where(certain, 0, below),
            above=np.where(certain, 0, above),
            floor=np.where(certain, mean, np.minimum(floor, mean)),
            ceiling=np.where(certain, mean, np.maximum(ceiling, mean)),
        )

    def gaps(self, of_prompts: Means, first: Samples, gaps: Floats, sides: tuple[Means, Means], planned: Ints) -> Means:
        """Likewise for differences. Shared seeds make two conditions agree, if anything, so their variances add."""
        found = self._in_blocks(of_prompts, first, _Cells(first, gaps), planned)
        is_whole = found.missing == 0
        found = replace(found, floor=np.where(is_whole, found.floor, -1), ceiling=np.where(is_whole, found.ceiling, 1))
        if first.over == "prompts":
            return found
        one, other = sides
        variance, third = one.variance + other.variance, _third(one) - _third(other)
        skewness = third / np.maximum(variance, 1e-12) ** 1.5
        return replace(found, variance=variance, skewness=skewness, freedom=np.maximum(2 * found.size - 2, 1))

    def _in_blocks(self, found: Means, samples: Samples, cells: "_Cells", planned: Ints) -> Means:
        """One missing row could have decided every choice of k that it is in, so all those choices are missing."""
        is_whole = found.missing == 0
        wanted = np.where(is_whole[cells.group], cells.n, np.maximum(cells.n, planned[cells.group]))
        seen = share_of_choices(cells.n, wanted, self.k)
        with np.errstate(divide="ignore", invalid="ignore"):
            prompts = np.fmax(found.n / (1 - found.missing) / planned, cells.total(np.ones(len(seen))))
            blocks = 1 if samples.over == "prompts" else 1 / cells.mean(self.k / wanted)
            return replace(
                found,
                row_mean=cells.total(seen * cells.value) / cells.total(seen),
                size=cells.total(seen) * blocks,
                missing=np.where(is_whole, 0, np.fmin(1 - cells.total(seen) / prompts, 1 - 1e-12)),
            )

    def _bounds(self, samples: Samples, cells: "_Cells") -> tuple[Floats, Floats]:
        """20 right of 64 makes 16 failures in a row unlikely, though four blocks could not show it."""
        right, n = (counts[cells.number] for counts in self._counts(samples))
        agreed = right
        if self.answers:  # right answers that differ split the vote, but one that has over half of it wins
            ballots = self._ballots(samples)
            largest = ballots[ballots["right"]].groupby("cell")["votes"].max()
            agreed = largest.reindex(cells.number, fill_value=0).to_numpy()
        doubt = _BEYOND_DOUBT / np.bincount(cells.group)[cells.group]
        low = np.nan_to_num(special.betaincinv(agreed, n - agreed + 1, doubt)) * (agreed > 0)
        high = np.where(right < n, special.betaincinv(right + 1, n - right, 1 - doubt), 1)
        too_few = self.k // 2 if self.answers else 0
        return cells.mean(special.bdtrc(too_few, self.k, low)), cells.mean(special.bdtrc(0, self.k, high))

    def _counts(self, samples: Samples) -> tuple[Ints, Ints]:
        scores = samples.numbers(self.score)
        return np.bincount(samples.cell, scores == 1).astype(int), np.bincount(samples.cell, scores >= 0).astype(int)

    def _ballots(self, samples: Samples) -> pd.DataFrame:
        """The votes for each answer of each cell. A reply with no answer to read casts none."""
        scores, answers = samples.numbers(self.score), pd.factorize(samples.frame[str(self.answers)])[0]
        rows = pd.DataFrame({"cell": samples.cell, "answer": answers, "right": scores == 1})
        return rows[(scores >= 0) & (answers >= 0)].value_counts(sort=False).rename("votes").reset_index()

    def _votes(self, samples: Samples) -> Floats:
        ballots, (_, n) = self._ballots(samples), self._counts(samples)
        tallies: list[tuple[list[int], list[int]]] = [([], []) for _ in n]
        for cell, right, votes in zip(*(ballots[name].tolist() for name in ("cell", "right", "votes")), strict=True):
            tallies[cell][right].append(votes)
        return np.array(
            [
                vote_wins(tuple(sorted(right)), tuple(sorted(wrong)), size, self.k) if size >= self.k else np.nan
                for (wrong, right), size in zip(tallies, n.tolist(), strict=True)
            ]
        )


class _Cells:
    """The prompts that have a figure in each group."""

    def __init__(self, samples: Samples, values: Floats) -> None:
        rows = np.flatnonzero(~np.isnan(values))
        self.number, first, self.n = np.unique(samples.cell[rows], return_index=True, return_counts=True)
        self.group, self.value, self._groups = samples.group[rows[first]], values[rows[first]], samples.groups
        self.spread = self.value * (1 - self.value)

    def total(self, figures: Floats) -> Floats:
        return np.bincount(self.group, figures, self._groups).astype(float)

    def mean(self, figures: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            return self.total(figures) / np.bincount(self.group, minlength=self._groups)

    def largest(self, figures: Floats) -> Floats:
        return pd.Series(figures).groupby(self.group).max().reindex(range(self._groups)).to_numpy(float)


def share_of_choices(some: Ints, n: Ints, k: int) -> Floats:
    """The share of the choices of k out of n that lie within `some` of them: C(some, k) / C(n, k)."""
    enough, n = np.maximum(some, k), np.maximum(n, k)
    logs = [special.gammaln(count + 1) - special.gammaln(count - k + 1) for count in (enough, n)]
    return np.where(some >= k, np.exp(logs[0] - logs[1]), 0)


@lru_cache(maxsize=100_000)
def vote_wins(right: tuple[int, ...], wrong: tuple[int, ...], n: int, k: int) -> float:
    """The chance that a right answer leads among k of n replies, given each answer's votes. A tie is drawn by lot.

    Taking each reply with chance k/n makes the answers' counts independent, so the ways to fill the other places are a
    product of polynomials. A tie with t rivals is worth 1/(t+1), the integral of y^t, which Gauss's rule gives exactly.
    """
    answers, total = Counter(right + wrong), 0.0
    for votes, copies in Counter(right).items():
        rivals = list((answers - Counter([votes])).items())
        for lead, chance in enumerate(_taken(votes, n, k)):
            if lead == 0 or chance < _NEGLIGIBLE:
                continue
            threats = [(size, count) for size, count in rivals if min(size, k - lead) >= lead]
            harmless = _taken(n - votes - sum(size * count for size, count in threats), n, k)
            ties = min(sum(count for _, count in threats), k // lead - 1)
            for y, weight in _gauss(ties // 2 + 1):
                ways = harmless
                for size, count in threats:
                    behind = _taken(size, n, k)[: lead + 1].copy()
                    behind[lead] *= y
                    ways = _times_power(ways, behind, count, k - lead + 1)
                total += copies * chance * weight * ways[k - lead : k - lead + 1].sum()
    return round(float(total / _taken(n, n, k)[k]), 10)


@lru_cache(maxsize=4096)
def _taken(size: int, n: int, k: int) -> Floats:
    """The binomial chances that 0, 1, ... k of `size` replies are taken."""
    taken = np.arange(min(size, k) + 1)
    ways = special.gammaln(size + 1) - special.gammaln(taken + 1) - special.gammaln(size - taken + 1)
    return np.asarray(np.exp(ways + special.xlogy(taken, k / n) + special.xlog1py(size - taken, -k / n)))


@lru_cache(maxsize=256)
def _gauss(points: int) -> list[tuple[float, float]]:
    return list(zip(*special.roots_sh_legendre(points), strict=True))


def _times_power(product: Floats, factor: Floats, power: int, terms: int) -> Floats:
    while power:
        if power % 2:
            product = np.convolve(product, factor)[:terms]
        if power := power // 2:
            factor = np.convolve(factor, factor)[:terms]
    return product


def _third(means: Means) -> Floats:
    return np.asarray(means.skewness * means.variance**1.5)


def planned_per_prompt(samples: Samples) -> Ints:
    return np.asarray(np.clip(-(-samples.planned // max(samples.prompts, 1)), 1, samples.info.samples))


def recounted(frame: pd.DataFrame, info: RunInfo) -> pd.DataFrame:
    """The rows, with each column that counts tries brought up to date with the score that it counts."""
    counting = {name: tries for name, scoring in info.scorings.items() if (tries := Tries.of(scoring))}
    if not counting or frame.empty:
        return frame
    samples = Samples(frame, info)
    return frame.assign(**{name: tries.values(samples) for name, tries in counting.items()})
