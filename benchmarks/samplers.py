"""Tokens a second in a sweep of each sampler over its default grid, beside a sweep of top_p.

Rows that have written the same are computed once, and some samplers part them sooner. So that the figure is the
sampler's own cost, every row is also computed on its own. Sweeps take turns, and the medians of the rounds are given.
"""

import os
import statistics
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from llmlab import Lab, prompt_set

ROUNDS = 3
SWEEPS = {
    "top_p": None,
    "typical_p": None,
    "top_n_sigma": None,
    "xtc_probability": None,
    "dry_multiplier": None,
    "logit_bias": [{" the": bias, " and": bias} for bias in (-8, -4, -2, -1, 1, 2)],
}


def tokens_a_second(lab: Lab, name: str) -> float:
    prompts = prompt_set("stories").head(3)
    started = time.perf_counter()
    run = lab.sweep(prompts, name, SWEEPS[name], temperature=1, samples=6, max_tokens=32, progress=False)
    return float(run.frame["completion_tokens"].sum()) / (time.perf_counter() - started)


def main() -> None:
    labs = {"as it is": Lab(store=False), "every row on its own": Lab(store=False, share=False)}
    for title, lab in labs.items():
        lab.ask("Hi", max_tokens=2)
        rounds = [{name: tokens_a_second(lab, name) for name in SWEEPS} for _ in range(ROUNDS)]
        speeds = {name: statistics.median(one[name] for one in rounds) for name in SWEEPS}
        print(title)
        for name, speed in speeds.items():
            print(f"  {name:16} {speed:6.0f} tokens/s  {speed / speeds['top_p']:.0%} of top_p")


if __name__ == "__main__":
    main()
