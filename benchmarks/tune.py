"""Rows and seconds to choose a temperature on the embedded model: the default sweep, and `tune` with a margin of 0.05.

The default sweep of 1,000 prompts has 56,000 rows, so its seconds are scaled up from those of every 100th prompt.
"""

import argparse
import itertools
import time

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TASKS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    lab = Lab("local", store=False)
    lab.ask("Hello", max_tokens=2)  # loads the model
    for name in [arguments.only] if arguments.only else TASKS:
        prompts, rule, max_tokens, stride = TASKS[name]
        held = {"max_tokens": max_tokens, "seed": arguments.seed}
        run, sweep_s = timed(lab.sweep, prompts[stride // 2 :: stride], **held)
        best, tune_s = timed(lab.tune, prompts, score=matches(rule), margin=0.05, **held)
        rows, sweep_s = len(run) * stride, sweep_s * stride
        print(f"{name}, {len(prompts):,} prompts")
        print(f"  default sweep {rows:7,} rows {sweep_s:7.1f} s{' (scaled)' if stride > 1 else ''}")
        print(f"  tune          {len(best.run):7,} rows {tune_s:7.1f} s: {best.headline}")
        print(f"  tune's share  {len(best.run) / rows:12.0%} {tune_s / sweep_s:9.0%}", flush=True)


if __name__ == "__main__":
    main()
