"""Do the 95% intervals cover the truth, and how often is chance called a finding?

Simulated sweeps with a known truth go through llmlab's own interval code, beside a plain t interval.
"""

import argparse
import itertools
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
from scipy import special

from llmlab.analysis.intervals import ALPHA, RATE, estimate, holm, paired
from llmlab.analysis.metrics import METRICS
from llmlab.analysis.variety import pairwise_distance, pseudo_values
from llmlab.analysis.words import Corpus

PROMPTS = (1, 2, 3, 10, 30)
SAMPLES = (4, 8, 32)
VALUES = 6  # the first five have the same truth; the last has a real effect
TOKEN_LIMIT = 96
ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class World:
    alike: bool  # every prompt behaves the same, which is hardest for a rate's few possible outcomes
    coupling: float  # the chance that a sample keeps its shared draw at a value


WORLDS = (World(alike=True, coupling=0.8), World(alike=False, coupling=0.8), World(alike=True, coupling=0))


@dataclass(frozen=True)
class Sweeps:
    rows: np.ndarray  # [sweep, value, prompt, sample]
    truth: np.ndarray  # [sweep, value]
    ceiling: np.ndarray | None = None  # [sweep, value]
    picks: np.ndarray | None = None  # which of `replies()` each row is


def draws(random, shape, world):
    """Uniform numbers, coupled across values as seeds are, and a difficulty from 0 to 1 for each prompt."""
    sweeps, _, prompts, samples = shape
    shared = random.random((sweeps, 1, prompts, samples))
    luck = np.where(random.random(shape) < world.coupling, shared, random.random(shape))
    return luck, np.full((sweeps, 1, prompts), 0.5) if world.alike else random.random((sweeps, 1, prompts))


def effect(before, after):
    return np.array([before] * (VALUES - 1) + [after])[:, None]


def rate(mean, lowered):
    def simulate(luck, difficulty):
        chance = 1 - (1 - mean) * 2 * difficulty
        chance = chance * effect(1, lowered / mean)
        return Sweeps((luck < chance[..., None]).astype(float), chance.mean(axis=2))

    return simulate


def length(luck, difficulty):
    """Log-normal and capped: from prompts that never reach the limit to those that mostly do. The effect is +40%."""
    centre, sigma, cap = np.log(15 * 12**difficulty * effect(1, 1.4)), 0.6, np.log(TOKEN_LIMIT)
    rows = np.minimum(np.exp(centre[..., None] + sigma * special.ndtri(luck)), TOKEN_LIMIT)
    under = np.exp(centre + sigma**2 / 2) * special.ndtr((cap - centre) / sigma - sigma)
    truth = under + TOKEN_LIMIT * special.ndtr((centre - cap) / sigma)
    return Sweeps(rows, truth.mean(axis=2), np.where((rows == TOKEN_LIMIT).any(axis=(2, 3)), TOKEN_LIMIT, np.inf))


def replies():
    """32 replies that branch like continuations: some part at the first word, and some only near the end."""
    paths = ["".join(turns) for turns in itertools.product("ab", repeat=5)]
    return [" ".join(f"{path[:depth]}{word}" for depth in range(1, 6) for word in "xyz") for path in paths]


@cache
def distances():
    pairs = Corpus.of(text for pair in itertools.product(replies(), repeat=2) for text in pair)
    return pairwise_distance(pairs, np.arange(len(pairs)) // 2)[::2].reshape(32, 32)


def diversity(luck, difficulty):
    """Replies by Zipf's law: from prompts with nearly one reply to those with many. The effect halves the exponent."""
    exponent = (0.4 + 3.2 * difficulty) * effect(1, 0.5)
    chances = (1.0 + np.arange(32) * 13 % 32) ** -exponent[..., None]
    chances /= chances.sum(axis=-1, keepdims=True)
    cells = np.repeat(np.arange(exponent.size), luck.shape[-1])
    edges = (chances.cumsum(axis=-1).reshape(-1, 32).clip(max=1) + np.arange(exponent.size)[:, None]).ravel()
    picks = np.searchsorted(edges, luck.ravel() + cells)
    to_others = (np.bincount(picks, minlength=edges.size).reshape(-1, 32) @ distances()).ravel()[picks]
    truth = ((chances @ distances()) * chances).sum(axis=-1).mean(axis=2)
    return Sweeps(pseudo_values(to_others, cells).reshape(luck.shape), truth, picks=picks.reshape(luck.shape) % 32)


KINDS = {
    "rate 0.5": (rate(0.5, lowered=0.25), RATE),
    "rate 0.95": (rate(0.95, lowered=0.7), RATE),
    "length": (length, METRICS["length"].scale),
    "diversity": (diversity, METRICS["diversity"].scale),
}


def analyse(sweeps, scale):
    """llmlab's intervals for each value, and its intervals and adjusted p-values for each value against the first."""
    count = len(sweeps.rows)

    def keys(rows):
        group, prompt, _ = np.indices((rows.shape[0] * rows.shape[1], *rows.shape[2:]))
        return rows.ravel(), group.ravel(), prompt.ravel()

    ceiling = None if sweeps.ceiling is None else sweeps.ceiling.ravel()
    found = estimate(*keys(sweeps.rows), count * VALUES, scale, ceiling=ceiling)

    def side(values):
        arrays = {name: field for name, field in vars(found).items() if isinstance(field, np.ndarray)}
        return replace(found, **{name: field.reshape(count, -1)[:, values].ravel() for name, field in arrays.items()})

    later, first = list(range(1, VALUES)), [0] * (VALUES - 1)
    gaps = paired(*keys(sweeps.rows[:, later] - sweeps.rows[:, first]), side(later), side(first), scale)
    means = np.reshape(found.interval(), (2, count, VALUES))
    return means, np.reshape(gaps.interval(), (2, count, -1)), gaps.p_value().reshape(count, -1)


def trial(kind, prompts, samples, world, sweeps, random):
    simulate, scale = KINDS[kind]
    drawn = simulate(*draws(random, (sweeps, VALUES, prompts, samples), world))
    (low, high), (gap_low, gap_high), p = analyse(drawn, scale)
    gap = drawn.truth[:, 1:] - drawn.truth[:, :1]
    rows = drawn.rows.reshape(sweeps, VALUES, -1)
    plain = (
        special.stdtrit(prompts * samples - 1, 1 - ALPHA / 2) * rows.std(axis=2, ddof=1) / np.sqrt(prompts * samples)
    )
    return pd.DataFrame(
        {
            "coverage": ((low <= drawn.truth) & (drawn.truth <= high))[:, :-1].mean(axis=1),
            "plain t": (np.abs(rows.mean(axis=2) - drawn.truth) <= plain)[:, :-1].mean(axis=1),
            "difference": (gap_low[:, -1] <= gap[:, -1]) & (gap[:, -1] <= gap_high[:, -1]),
            "false": (holm(p[:, :-1]) <= ALPHA).any(axis=1),
            "false of two": (p[:, :-1] <= ALPHA).mean(axis=1),
            "width": (high - low)[:, 0],
            "power": holm(p)[:, -1] <= ALPHA,
        }
    )


def cell(kind, prompts, samples, sweeps):
    """Coverage and false findings in the worst world; width and power in the mean of the coupled ones.

    False findings are those of a sweep of five equal values or of two, whichever has more.
    """
    random = np.random.default_rng([list(KINDS).index(kind), prompts, samples])
    batches = -(-sweeps * VALUES * prompts * samples // ROWS_AT_ONCE)
    worlds = pd.DataFrame(
        pd.concat(trial(kind, prompts, samples, world, -(-sweeps // batches), random) for _ in range(batches)).mean()
        for world in WORLDS
    )
    coupled = worlds[[world.coupling > 0 for world in WORLDS]]
    worst = worlds[["coverage", "plain t", "difference"]].min().to_dict() | {
        "false": worlds[["false", "false of two"]].max(axis=None)
    }
    return worst | coupled[["width", "power"]].mean().to_dict()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=2000, help="simulated sweeps in each cell and world")
    sweeps = parser.parse_args().sweeps
    grid = list(itertools.product(KINDS, PROMPTS, SAMPLES))
    index = pd.MultiIndex.from_tuples(grid, names=["metric", "prompts", "samples"])
    table = pd.DataFrame([cell(*place, sweeps) for place in grid], index=index)
    print(table.round(3).to_string())
    print(f"\nLowest coverage: {table['coverage'].min():.1%} (a plain t interval: {table['plain t'].min():.1%})")
    print(f"Lowest coverage of a real difference: {table['difference'].min():.1%}")
    print(f"Most sweeps with a false finding: {table['false'].max():.1%}")
    if table["coverage"].min() < 0.9 or table["false"].max() > 0.06:
        raise SystemExit("The intervals don't hold.")


if __name__ == "__main__":
    main()
