"""Do the preference score's intervals cover the truth, and how often is chance called a winner or a clear leader?

Simulated picks with a known truth go through llmlab's own pairing and statistics. Then the score is timed.
"""

import argparse
import itertools
import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from llmlab import Run
from llmlab.analysis.intervals import ALPHA, adjusted
from llmlab.analysis.pairs import LOST, WON, as_columns, rounds
from llmlab.analysis.preference import ABOUT, Standings
from llmlab.analysis.samples import FEWEST_PROMPTS
from llmlab.protocol import COLUMNS, ConditionInfo, RunInfo, ScoreInfo

CONDITIONS = (2, 3, 5, 10)
SHAPES = ((1, 8), (1, 64), (5, 8), (FEWEST_PROMPTS, 4), (100, 2))  # prompts and samples
PICKS = (3, 10, 30, 100, 400)
RETRIAL = 30  # times as many runs
NOISE = 0.5  # of the person, beside a spread of 1 among the replies of one prompt and condition


@dataclass(frozen=True)
class World:
    """A reply's worth is its condition's, plus what its prompt adds to that condition, plus its own luck."""

    lead: float = 0  # of the first condition
    slope: float = 0  # from the first condition down to the last
    by_prompt: float = 0
    tie: float = 0  # smaller gaps in worth are called ties
    circle: float = 0  # each condition's edge over the next, and the last one's over the first
    greedy: bool = False  # the first condition gives one reply to a prompt
    twins: bool = False  # the second condition is as good as the first
    play_off: bool = False  # every pair of the first two conditions is rated as well

    def worth(self, conditions):
        worth = -self.slope * np.linspace(0, 1, conditions)
        worth[: 1 + self.twins] += self.lead
        return worth

    def luck(self, conditions):
        return np.where(self.greedy & (np.arange(conditions) == 0), 0.0, 1.0)

    def edge(self, conditions):
        ahead = self.circle * np.roll(np.eye(conditions), 1, axis=1)
        return ahead - ahead.T

    def truth(self, worth, spread):
        """From each prompt's worth of each condition, and the spread of a reply's worth around that."""
        conditions = worth.shape[1]
        gap = worth[:, :, None] - worth[:, None, :] + self.edge(conditions)
        noise = np.sqrt(spread[:, None] ** 2 + spread**2 + NOISE**2)
        chances = (special.ndtr((gap - self.tie) / noise) + special.ndtr((gap + self.tie) / noise)) / 2
        return (chances.mean(axis=0).sum(axis=1) - 0.5) / (conditions - 1)


WORLDS = {
    "equal": World(),
    "graded": World(slope=2),
    "lopsided": World(lead=3.5),
    "many ties": World(slope=1.5, tie=2),
    "prompts differ": World(slope=1, by_prompt=3),
    "in a circle": World(circle=3),
    "one greedy": World(slope=1, by_prompt=1, greedy=True),
    "play-off": World(slope=2, play_off=True),
}
# In these no condition is better than all the others.
WITHOUT_A_WINNER = {
    "equal": World(),
    "equal, with ties": World(tie=1.5),
    "equal over prompts": World(by_prompt=3),
    "two share the lead": World(lead=3, twins=True),
}


def rows_of(conditions, prompts, samples, seed=0):
    prompt, condition, sample = np.indices((prompts, conditions, samples)).reshape(3, -1)
    columns = {"prompt_id": prompt, "prompt": prompt, "condition_id": condition, "sample_id": sample, "seed": seed}
    return pd.DataFrame(columns)


def picks_in(world, random, conditions, prompts, samples, most):
    """The arguments of `Standings.of` for up to `most` picks, and the truth."""
    frame = rows_of(conditions, prompts, samples, int(random.integers(2**31)))
    pairs = np.array(list(itertools.islice(itertools.chain.from_iterable(rounds(frame)), most)))
    prompt, condition, sample = (frame[name].to_numpy() for name in ("prompt_id", "condition_id", "sample_id"))
    if world.play_off:
        finalists = np.column_stack([np.flatnonzero(condition == 0), np.flatnonzero(condition == 1)])
        pairs = np.unique(np.concatenate([pairs, finalists]), axis=0)
    worth = world.worth(conditions) + world.by_prompt * random.standard_normal((prompts, conditions))
    replies = worth[prompt, condition] + world.luck(conditions)[condition] * random.standard_normal(len(frame))
    sides = condition[pairs]
    gap = replies[pairs] @ [1, -1] + world.edge(conditions)[tuple(sides.T)] + NOISE * random.standard_normal(len(pairs))
    shares = np.where(np.abs(gap) < world.tie, 0.5, gap > 0)
    if prompts < FEWEST_PROMPTS:
        truth, draw = world.truth(worth, world.luck(conditions)), prompt * samples + sample
    else:
        truth = world.truth(world.worth(conditions)[None], np.hypot(world.luck(conditions), world.by_prompt))
        draw = prompt
    return (sides, shares, draw[pairs[:, 0]]), truth


def misses(world, random, runs, conditions, shape, picks):
    """The share of intervals that miss the truth: for scores or for differences, whichever is greater."""
    scores, gaps = [], []
    for _ in range(runs):
        picked, truth = picks_in(world, random, conditions, *shape, picks)
        found = Standings.of(*picked, conditions)
        sides = np.array([(other, 0) for other in range(1, conditions)])
        for hits, means, true in ((scores, found.means(), truth), (gaps, found.gaps(sides), truth[1:] - truth[0])):
            low, high = means.interval()
            hits += list(((low <= true + 1e-9) & (true - 1e-9 <= high))[~np.isnan(means.mean)])
    return 1 - min(np.mean(scores), np.mean(gaps))


def names_a_winner(found):
    """As `best` does."""
    leader = np.nanargmax(found.score)
    sides = np.array([(other, leader) for other in range(len(found.score)) if other != leader])
    return bool((adjusted(found.gaps(sides), picked=True) <= ALPHA).all())


def winners(world, random, runs, conditions, shape, picks):
    trials = (picks_in(world, random, conditions, *shape, picks)[0] for _ in range(runs))
    return np.mean([names_a_winner(Standings.of(*picked, conditions)) for picked in trials])


def picks_until_clear(picked, conditions):
    sides, shares, _ = picked
    gains = (np.eye(conditions)[sides[:, 0]] - np.eye(conditions)[sides[:, 1]]) * (shares[:, None] - 0.5)
    # A clear leader is some three standard errors ahead of every other, so it saves time not to look below two.
    leads = gains[:, :, None] - gains[:, None, :]
    is_ahead = (leads.cumsum(axis=0) >= 2 * np.sqrt((leads**2).cumsum(axis=0))).all(axis=2).any(axis=1)
    for n in np.flatnonzero(is_ahead) + 1:
        if Standings.of(*(part[:n] for part in picked), conditions).clear_leader() is not None:
            return n
    return np.inf


def shapes_for(world):
    """Among a few prompts that differ, one condition really is the best."""
    return [shape for shape in SHAPES if shape[0] >= FEWEST_PROMPTS or not world.by_prompt]


def worst_of(measure, designs, runs):
    """The mean over the designs, and the worst. The worst of many noisy figures is bad luck, so it is measured anew."""
    first = {design: measure(runs, *design) for design in designs}
    again = {design: measure(RETRIAL * runs, *design) for design in sorted(first, key=first.get)[-2:]}
    worst = max(again, key=again.get)
    return f"{np.mean(list(first.values())):5.1%} {again[worst]:5.1%}   of {len(designs)} designs, at {worst}"


def report_coverage(random, runs):
    print("Intervals that miss the truth, on average and at worst (conditions, prompts and samples, picks)")
    designs = [
        (conditions, shape, picks)
        for conditions, shape, picks in itertools.product(CONDITIONS, SHAPES, PICKS)
        if picks < 3 * np.prod(shape) * conditions * (conditions - 1) / 2
    ]
    for name, world in WORLDS.items():
        print(f"  {name:20}{worst_of(partial(misses, world, random), designs, runs)}", flush=True)


def report_winners(random, runs):
    print("False winners from best(), on average and at worst")
    for name, world in WITHOUT_A_WINNER.items():
        designs = list(itertools.product(CONDITIONS, shapes_for(world), (30, 400)))
        print(f"  {name:20}{worst_of(partial(winners, world, random), designs, 2 * runs)}", flush=True)


def report_leaders(random, runs):
    print(f"A leader is falsely called clear, looking after each of up to 200 picks, of {runs} runs each")
    for name, world in WITHOUT_A_WINNER.items():
        rates = {}
        for k, shape in ((2, (20, 10)), (2, (200, 1)), (3, (20, 2)), (5, (100, 2))):
            stops = [picks_until_clear(picks_in(world, random, k, *shape, 200)[0], k) for _ in range(runs)]
            rates[k, shape] = np.isfinite(stops).mean()
        print(f"  {name:20}" + "   ".join(f"{design}: {rate:.1%}" for design, rate in rates.items()), flush=True)
    print("Median picks until a true leader is clear, with 10 prompts and 16 samples")
    for world in (World(lead=3.5), World(lead=1.3)):
        medians = {}
        for k in CONDITIONS[:3]:
            stops = [picks_until_clear(picks_in(world, random, k, 10, 16, 400)[0], k) for _ in range(runs // 10)]
            medians[k] = np.median(stops)
        wins = world.truth(world.worth(2)[None], np.ones(2))[0]
        print(f"  it wins {wins:.0%} of its pairs: " + ", ".join(f"{n:.0f} for {k}" for k, n in medians.items()))


def report_times(random):
    print("CPU seconds, for five conditions with every row in a pair")
    widgets = []
    for prompts, samples in ((5, 4), (2_500, 8)):
        frame = rows_of(5, prompts, samples).assign(cached=False, finish_reason="stop")
        frame = frame.assign(text="Reply " + frame.index.astype(str)).reindex(columns=list(COLUMNS)).astype(COLUMNS)
        condition = ConditionInfo(provider="http", model="m", planned=prompts * samples)
        info = RunInfo(conditions=[replace(condition, variant=name) for name in "abcde"], samples=samples)
        start = time.process_time()
        outcomes = {pair: WON if random.random() < 0.6 else LOST for pair in next(rounds(frame))}
        shares, pairs = as_columns(outcomes, len(frame))
        times = {"pairing": time.process_time() - start}
        scorings = {"liked": ScoreInfo(pass_or_fail=False, low=0, high=1, pairs_column="liked_pairs", **ABOUT)}
        run = Run(frame.assign(liked=shares, liked_pairs=pd.array(pairs, "string")), replace(info, scorings=scorings))
        steps = {
            "summary": lambda run=run: run.summary("liked"),
            "best": lambda run=run: run.best("liked"),
            "rate": lambda run=run: widgets.append(run.rate(store=False)),
            "a pick": lambda: widgets[-1].left.click(),
        }
        for name, step in steps.items():
            start = time.process_time()
            step()
            times[name] = time.process_time() - start
        print(f"  {len(frame):>7,} rows: " + ", ".join(f"{name} {seconds:.3f}" for name, seconds in times.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.preference", description=__doc__)
    parser.add_argument("--runs", type=int, default=60, help="for each design")
    parser.add_argument("--only", choices=["coverage", "winners", "leaders", "times"])
    arguments, generator = parser.parse_args(), np.random.default_rng(0)
    reports = {
        "coverage": lambda: report_coverage(generator, arguments.runs),
        "winners": lambda: report_winners(generator, arguments.runs),
        "leaders": lambda: report_leaders(generator, 5 * arguments.runs),
        "times": lambda: report_times(generator),
    }
    for report in [reports[arguments.only]] if arguments.only else reports.values():
        report()
