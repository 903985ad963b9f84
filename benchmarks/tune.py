"""Rows and seconds to choose a temperature on the embedded model: the default sweep, and `tune` with a margin of 0.05.

The rows that `tune` draws depend on luck, so it runs with the default seed and the next few, and their mean counts.
The default sweep of 1,000 prompts has 56,000 rows, so its seconds are scaled up from those of every 100th prompt.
"""

import argparse
import itertools
import time

import numpy as np
import pandas as pd

from llmlab import Lab, matches, prompt_set

PAIRS = (
    "hot cold, big small, up down, day night, fast slow, happy sad, open closed, wet dry, old young, light dark, "
    "rich poor, full empty, strong weak, early late, hard soft, high low, left right, good bad, long short, win lose"
)
OPPOSITES = pd.DataFrame(
    [(f"What is the opposite of {word}?", other) for word, other in map(str.split, PAIRS.split(","))],
    columns=["prompt", "expected"],
)
# Sorted from easy to hard, as a file may be.
SUMS = pd.DataFrame(
    [(f"What is {a} + {b}?", a + b) for a, b in itertools.product(range(1, 41), range(1, 26))],
    columns=["prompt", "expected"],
)
# The prompts, the rule, max_tokens, and how many prompts each one that the sweep is timed on stands for.
TASKS = {
    "facts": (prompt_set("facts"), "contains", 32, 1),
    "opposites": (OPPOSITES, "contains", 16, 1),
    "sums": (SUMS, "number", 14, 100),
}


def timed(call, *arguments, **keywords):
    start = time.perf_counter()
    return call(*arguments, "temperature", progress=False, **keywords), time.perf_counter() - start


def warm_lab():
    lab = Lab("local", store=False)
    lab.ask("Hello", max_tokens=2)
    return lab


def tuned(lab, task, seeds):
    """Prints a line for each seed, and gives the mean rows and seconds."""
    prompts, rule, max_tokens, _ = TASKS[task]
    figures = []
    for seed in range(seeds):
        best, seconds = timed(lab.tune, prompts, score=matches(rule), margin=0.05, max_tokens=max_tokens, seed=seed)
        print(f"  tune, seed {seed}  {len(best.run):7,} rows {seconds:7.1f} s: {best.headline}", flush=True)
        figures.append((len(best.run), seconds))
    return np.mean(figures, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TASKS)
    parser.add_argument("--seeds", type=int, default=8)
    arguments, lab = parser.parse_args(), warm_lab()
    for name in [arguments.only] if arguments.only else TASKS:
        prompts, _, max_tokens, stride = TASKS[name]
        run, sweep_s = timed(lab.sweep, prompts[stride // 2 :: stride], max_tokens=max_tokens)
        rows, sweep_s = len(run) * stride, sweep_s * stride
        print(f"{name}, {len(prompts):,} prompts")
        print(f"  default sweep {rows:7,} rows {sweep_s:7.1f} s{' (scaled)' if stride > 1 else ''}")
        tune_rows, tune_s = tuned(lab, name, arguments.seeds)
        print(f"  tune's share  {tune_rows / rows:12.0%} {tune_s / sweep_s:9.0%}", flush=True)


if __name__ == "__main__":
    main()
