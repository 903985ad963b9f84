"""How often `tune` picks a value that is worse than the best by more than the margin, in worlds with a known truth.

Each world gives every value's chance of passing on every prompt. The rounds, the leader and the test are the
product's own, on arrays in place of requests. The hardest worlds have losers that are behind by just over the margin.
"""

import argparse

import numpy as np

from llmlab.analysis.race import Race, levelling, next_count, next_round
from llmlab.protocol.tunings import DEFAULT_MARGIN, DEFAULT_MAX_ROWS

BEHIND = DEFAULT_MARGIN + 0.001


def alike(*rates):
    return lambda chance, prompts: np.tile(np.array(rates)[:, None], prompts)


def near_ties(values, best):
    return alike(*[best - BEHIND] * (values - 1), best)


def split(chance, prompts):
    """Each value is always right on prompts of its own, and nearly always wrong on the others."""
    rates = np.array([chance.permutation(np.arange(prompts) % 2) for _ in range(4)]) * 0.9
    rates[-1] += BEHIND
    return rates


def rare_wins(chance, prompts):
    """The best value differs from the others only on a few prompts, where they always fail."""
    rates, lost = np.full((4, prompts), 0.98), BEHIND * prompts
    rates[:-1] = np.maximum(rates[:-1] - np.clip(lost - 0.98 * np.arange(prompts), 0, 0.98), 0)
    return rates


def easy_and_hard(chance, prompts):
    """A curve that falls with heat, on prompts of very different difficulty, each with a taste of its own."""
    odds = chance.normal(1, 2.5, prompts) + chance.normal(0, 0.7, (7, prompts))
    return 1 / (1 + np.exp(-odds + np.array([0.45, 0, 0.45, 0.5, 1.2, 2.5, 4])[:, None]))


WORLDS = {
    "2 values near 0.5": near_ties(2, 0.5),
    "7 values near 0.5": near_ties(7, 0.5),
    "7 values near 0.95": near_ties(7, 0.97),
    "20 values near 0.9": near_ties(20, 0.92),
    "20 values near 1": near_ties(20, 0.995),
    "a few close, many far behind": alike(*[0.97 - BEHIND] * 3, 0.97, *np.linspace(0.1, 0.7, 8)),
    "a ladder": alike(*(0.8 - BEHIND / 2 * np.arange(7))),
    "prompts differ in the winner": split,
    "the best wins on few prompts": rare_wins,
    "easy and hard prompts": easy_and_hard,
}


def tune(rates, chance, *, coupled, max_rows=DEFAULT_MAX_ROWS):
    """The pick, whether it is settled, and the rows. Coupled values share their luck, as they do a seed."""
    values, prompts = rates.shape
    prompt = np.resize(chance.permutation(prompts), max_rows)
    scores = (chance.random(max_rows if coupled else (values, max_rows)) < rates[:, prompt]).astype(float)
    counts, never = [next_count(0, prompts)] * values, np.zeros(values, int)
    while True:
        drawn = np.arange(max(counts)) < np.array(counts)[:, None]
        race = Race(scores[:, : max(counts)], drawn, prompt[: max(counts)], DEFAULT_MARGIN, never > 0, never)
        leader = int(figures(race).argmax())
        duels = race.duels(leader)
        after = next_round(counts, [max_rows] * values, leader, duels, prompts, max_rows)
        if after == counts or sum(after) > max_rows:
            return leader, all(duel.is_settled for duel in duels.values()), sum(counts)
        counts = after


def figures(race):
    """Each value's mean over its prompts, levelled as in a summary."""
    value, draw = np.nonzero(race.drawn)
    scores, prompt, values = race.scores[value, draw], race.prompt[draw], len(race.scores)
    cell = value * (prompt.max() + 1) + prompt
    weights = 1 / np.bincount(cell)[cell]
    return np.bincount(value, scores * weights) / np.bincount(value, weights) + levelling(scores, value, prompt, values)


def trial(world, prompts, runs, *, coupled, max_rows=DEFAULT_MAX_ROWS):
    """The shares of runs with a bad pick, with a bad pick that was called settled, and that settled; the mean rows."""
    chance, outcomes = np.random.default_rng(0), []
    for _ in range(runs):
        rates = chance.permutation(world(chance, prompts))  # a tie goes to the first value
        pick, settled, rows = tune(rates, chance, coupled=coupled, max_rows=max_rows)
        is_bad = rates.mean(axis=1).max() - rates[pick].mean() > DEFAULT_MARGIN
        outcomes.append((is_bad, is_bad and settled, settled, rows))
    return np.mean(outcomes, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs = parser.parse_args().runs
    print(f"{'world':30}{'prompts':>8}{'seeds':>9}{'bad pick':>10}{'and settled':>13}{'settled':>9}{'rows':>7}")
    for name, world in WORLDS.items():
        for prompts, coupled in ((24, False), (24, True), (100, False), (1000, False)):
            bad, wrong, settled, rows = trial(world, prompts, runs, coupled=coupled)
            seeds = "shared" if coupled else "ignored"
            print(f"{name:30}{prompts:8}{seeds:>9}{bad:10.1%}{wrong:13.1%}{settled:9.0%}{rows:7,.0f}", flush=True)


if __name__ == "__main__":
    main()
