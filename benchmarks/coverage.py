"""Do the 95% intervals cover the truth, and how often is chance called a finding or a winner?

Simulated sweeps with a known truth go through llmlab's own interval code. `--against` sets release 0.1.0 beside it.
"""

import argparse
import itertools
import subprocess
import sys
import types
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import tries
from benchmarks.worlds import WORLDS
from llmlab.analysis import intervals
from llmlab.analysis.intervals import ALPHA, holm
from llmlab.analysis.samples import FEWEST_PROMPTS

# Prompts, samples, and what the interval is about.
SHAPES = [
    *((prompts, samples, "samples") for prompts in (1, 3, 10) for samples in (4, 8, 32)),
    *((prompts, samples, "prompts") for prompts, samples in ((FEWEST_PROMPTS, 4), (40, 8), (100, 4))),
]
# Whether every prompt behaves the same, and the chance that a sample keeps its shared draw at a value.
SETTINGS = ((True, 0.8), (False, 0.8), (True, 0))
EFFECT = np.array([0, 0, 0, 0, 0, 1])[:, None]  # five values with the same truth, and one with a real effect
EQUALS = (2, 3, 7, 20, 50)
ROWS_AT_ONCE = 100_000
RELEASE = "75e2715"


def simulate(world, random, sweeps, effect, shape, setting):
    """Rows [sweep, value, prompt, sample], the truth [sweep, value], and what was drawn to get them."""
    (prompts, samples, over), (alike, coupling) = shape, setting
    size = sweeps, len(effect), prompts, samples
    luck = np.where(random.random(size) < coupling, random.random((sweeps, 1, prompts, samples)), random.random(size))
    difficulty = np.full((sweeps, 1, prompts), 0.4) if alike else random.random((sweeps, 1, prompts))
    rows, truth = world.draw(luck, difficulty, effect)
    if over == "prompts" and not alike:
        everywhere = (np.arange(400)[None, None] + 0.5) / 400
        truth = world.draw(np.full((1, len(effect), 400, 3), 0.5), everywhere, effect)[1]
    return rows, np.broadcast_to(truth.mean(axis=2), size[:2]), (luck, difficulty, effect)


def flat(rows):
    group, prompt, _ = np.indices((rows.shape[0] * rows.shape[1], *rows.shape[2:]))
    return rows.ravel(), group.ravel(), prompt.ravel()


class Today:
    def __init__(self, world, over):
        self.world, self.scale, self.over = world, world.scale, over

    def means(self, rows):
        wanted = np.full(rows[..., 0, 0].size, rows[0, 0].size)
        ceiling = np.full(len(wanted), float(self.world.limit)) if self.world.limit else None
        return intervals.estimate(*flat(rows), wanted, self.scale, over=self.over, ceiling=ceiling)

    def gaps(self, first, second):
        wanted = np.full(first[..., 0, 0].size, first[0, 0].size)
        sides = self.means(first + 0 * second), self.means(second + 0 * first)
        return intervals.paired(*flat(first - second), wanted, *sides, self.scale, self.over)

    def p_values(self, gaps, sweeps, *, picked=False):
        equals = holm(gaps.p_value_among_equals().reshape(sweeps, -1), picked=picked)
        return np.maximum(gaps.p_value().reshape(sweeps, -1), equals)


class Released(Today):
    """The intervals of 0.1.0, read from git."""

    code = None

    def __init__(self, world, over):
        super().__init__(world, over)
        if Released.code is None:
            source = subprocess.check_output(["git", "show", f"{RELEASE}:llmlab/analysis/intervals.py"], text=True)
            Released.code = sys.modules["released"] = types.ModuleType("released")
            exec(source.replace("analysis.samples import", "analysis.intervals import"), vars(Released.code))
        reach = (1, 1) if world.scale.rate else (0.25, 1) if world.scale.rows_for_spread == 3 else (0.5, 0.5)
        self.scale = replace(world.scale, reach=reach)

    def means(self, rows):
        ceiling = None
        if limit := self.world.limit:
            ceiling = np.where(np.isclose(rows, limit).any(axis=(2, 3)), limit, np.inf).ravel()
        return self.code.estimate(*flat(rows), rows[..., 0, 0].size, self.scale, over=self.over, ceiling=ceiling)

    def gaps(self, first, second):
        sides = self.means(first + 0 * second), self.means(second + 0 * first)
        return self.code.paired(*flat(first - second), *sides, self.scale, over=self.over)

    def p_values(self, gaps, sweeps, *, picked=False):
        return holm(gaps.p_value().reshape(sweeps, -1))


def trial(method, rows, truth):
    sweeps = len(rows)
    low, high = np.reshape(method.means(rows).interval(), (2, sweeps, -1))
    first = np.broadcast_to(rows[:, :1], rows[:, 1:].shape)
    gaps, gap = method.gaps(rows[:, 1:], first), truth[:, -1] - truth[:, 0]
    gap_low, gap_high = np.reshape(gaps.interval(), (2, sweeps, -1))[..., -1]
    # No interval makes no claim.
    covered = ~((truth < low - 1e-9) | (high + 1e-9 < truth))
    return {
        "coverage": covered[:, :-1].mean(axis=1),
        "changed": covered[:, -1],
        "difference": ~((gap < gap_low) | (gap_high < gap)),
        "false": (method.p_values(method.gaps(rows[:, 1:-1], first[:, 1:]), sweeps) <= ALPHA).any(axis=1),
        "width": (high - low)[:, 0],
        "power": method.p_values(gaps, sweeps)[:, -1] <= ALPHA,
    }


def names_a_winner(method, rows, truth):
    """As `best` does: the highest mean against each of the others."""
    order = np.argsort(-np.nan_to_num(method.means(rows).mean, nan=-np.inf).reshape(len(rows), -1), kind="stable")
    ranked = np.take_along_axis(rows, order[..., None, None], axis=1)
    gaps = method.gaps(ranked[:, 1:], np.broadcast_to(ranked[:, :1], ranked[:, 1:].shape))
    beaten = (method.p_values(gaps, len(rows), picked=True) <= ALPHA) & (gaps.mean.reshape(len(rows), -1) < 0)
    return {"winner": beaten.any(axis=1)}


def by_setting(measure, name, shape, effect, sweeps, method=Today):
    """The mean of each of `measure`'s figures, in each setting."""
    world, (prompts, samples, over) = WORLDS[name], shape
    random = np.random.default_rng([list(WORLDS).index(name), prompts, samples, len(effect)])
    batches = -(-sweeps * len(effect) * prompts * samples // ROWS_AT_ONCE)

    def batch(setting):
        rows, truth, _ = simulate(world, random, -(-sweeps // batches), effect, shape, setting)
        return pd.DataFrame(measure(method(world, over), rows, truth))

    return pd.DataFrame(pd.concat(batch(setting) for _ in range(batches)).mean() for setting in SETTINGS)


def cell(name, shape, sweeps, method=Today):
    """Coverage and false findings in the worst setting; width and power in the mean of the coupled ones."""
    found = by_setting(trial, name, shape, EFFECT, sweeps, method)
    return {
        "coverage": found[["coverage", "changed"]].min(axis=None),
        "difference": found["difference"].min(),
        "false": found["false"].max(),
        **found.loc[[coupling > 0 for _, coupling in SETTINGS], ["width", "power"]].mean(),
    }


def winners(name, shape, equals, sweeps, method=Today):
    return by_setting(names_a_winner, name, shape, np.zeros((equals, 1), int), sweeps, method)["winner"].max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=2000, help="simulated sweeps in each cell and setting")
    parser.add_argument(
        "--against", action="store_true", help="also run 0.1.0's intervals, which needs the git history"
    )
    parser.add_argument("--worlds", default="", help="only those whose name has this in it, or 'tries'")
    given = parser.parse_args()
    tries_hold = given.worlds not in "tries" or tries.holds(given.sweeps)
    if names := [name for name in WORLDS if given.worlds in name]:
        means(names, given)
    if not tries_hold:
        raise SystemExit("The intervals of pass@k and the vote don't hold.")


def means(names, given):
    methods = {"": Today} | ({" 0.1.0": Released} if given.against else {})

    lines = {}
    for name, shape in itertools.product(names, SHAPES):
        found = {suffix: cell(name, shape, given.sweeps, method) for suffix, method in methods.items()}
        lines[name, *shape] = {figure + suffix: own[figure] for figure in found[""] for suffix, own in found.items()}
    table = pd.DataFrame(lines).T.rename_axis(["world", "prompts", "samples", "over"])
    print(table.round(3).to_string(), flush=True)

    shapes = [(1, 8, "samples"), (1, 32, "samples"), (10, 4, "samples"), (20, 4, "prompts")]
    lines = {
        (name, *shape): {
            f"{n}{suffix}": winners(name, shape, n, given.sweeps, method)
            for suffix, method in methods.items()
            for n in EQUALS
        }
        for name, shape in itertools.product(names, shapes)
    }
    picks = pd.DataFrame(lines).T.rename_axis(table.index.names)
    print(f"\nShare of sweeps that name a winner, by the number of equal conditions\n{picks.round(3).to_string()}\n")

    coverage, false = table[["coverage", "difference"]].min(), table["false"].max()
    winner, error = picks[list(map(str, EQUALS))].max(axis=None), np.sqrt(ALPHA * (1 - ALPHA) / given.sweeps)
    print(f"Lowest coverage: {coverage['coverage']:.1%}, and of a real difference {coverage['difference']:.1%}")
    print(f"Most sweeps with a false finding: {false:.1%}, and with a false winner {winner:.1%}")
    print(f"The simulation's standard error is {error:.1%}.")
    if coverage.min() < 0.93 or max(false, winner) > ALPHA + 2 * error:
        raise SystemExit("The intervals don't hold.")


if __name__ == "__main__":
    main()
