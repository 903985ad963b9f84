"""How often the check of `--baseline` fails a run in which nothing changed, and how often it finds a real drop.

Each run draws the baseline and the new rows from the same chances, on a server that ignores seeds. Where seeds are
honoured, an unchanged run repeats its baseline and can raise no alarm.
"""

import argparse
import itertools

import numpy as np

from llmlab.analysis.drops import p_of_drops
from llmlab.analysis.intervals import ALPHA

WORLDS = {
    "rate 0.5": lambda chance, shape: np.full(shape, 0.5),
    "rate 0.95": lambda chance, shape: np.full(shape, 0.95),
    "easy and hard prompts": lambda chance, shape: chance.beta(0.9, 0.3, shape),
}


def alarms(world, conditions, prompts, samples, runs, drop=0):
    """The share of runs that fail the check, where the first condition loses `drop` of its passes."""
    chance = np.random.default_rng(0)
    rates = world(chance, (runs, conditions, prompts, 1))
    lower = rates * np.r_[1 - drop, np.ones(conditions - 1)][:, None, None]
    then, now = (chance.random((runs, conditions, prompts, samples), np.float32) < own for own in (rates, lower))
    worse, better = (then & ~now).sum(axis=(2, 3)), (now & ~then).sum(axis=(2, 3))
    return (p_of_drops(worse, better) <= ALPHA).any(axis=1).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4000)
    runs = parser.parse_args().runs
    print(f"{'world':24}{'conditions':>11}{'prompts':>9}{'samples':>9}{'false alarms':>14}{'finds a fifth lost':>20}")
    shapes = (3, 8), (24, 1), (24, 8), (100, 4)
    for (name, world), conditions, shape in itertools.product(WORLDS.items(), (1, 7, 20), shapes):
        false, found = (alarms(world, conditions, *shape, runs, drop) for drop in (0, 0.2))
        print(f"{name:24}{conditions:11}{shape[0]:9}{shape[1]:9}{false:14.1%}{found:20.0%}", flush=True)


if __name__ == "__main__":
    main()
