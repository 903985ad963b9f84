"""Coverage of pass@k and of the vote. Simulated rows go through `Run.score` and the code behind `summary`."""

import itertools

import numpy as np
import pandas as pd
from scipy import stats

from llmlab import Run, majority, pass_at
from llmlab.analysis.differences import contrasts
from llmlab.analysis.lookup import metric_named
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import curve
from llmlab.protocol import COLUMNS, ConditionInfo, RunInfo, ScoreInfo

KINDS = np.linspace(0.0125, 0.9875, 40)
# Each kind of prompt's chance of a right reply, and the share of the wrong replies that get lost.
WORLDS = {
    "alike, 0.03": (0.03 + 0 * KINDS, 0),
    "alike, 0.35": (0.35 + 0 * KINDS, 0),
    "alike, 0.7": (0.7 + 0 * KINDS, 0),
    "mostly hard": (KINDS**4, 0),
    "never or nearly always": (np.where(KINDS < 0.3, 0.004, 0.95), 0),
    "a tenth of the wrong ones fail": (KINDS**2, 0.1),
}
WRONG = np.array([0.5, 0.3, 0.2])  # two wrong answers, and none
# Prompts, samples, k, and whether it is a vote. From 20 prompts up the interval is about the task.
SHAPES = [
    *((prompts, samples, k, False) for prompts in (1, 3, 10, 24) for samples, k in ((8, 2), (8, 8), (32, 8), (16, 12))),
    *((prompts, samples, k, True) for prompts in (1, 3, 10, 24) for samples, k in ((8, 5), (32, 5))),
]
LOWERED = 0.6  # the second condition's chances, as a share of the first's
ROWS_AT_ONCE = 200_000


def chances(right):
    return np.concatenate([right[..., None], (1 - right[..., None]) * WRONG], axis=-1)


def truth(right, k, vote):
    """By the definition, with every tally of k replies written out."""
    if not vote:
        return 1 - (1 - right) ** k
    tallies = np.array([tally for tally in itertools.product(range(k + 1), repeat=4) if sum(tally) == k])
    leaders = tallies[:, :3] == np.maximum(tallies[:, :3].max(axis=1, keepdims=True), 1)
    worth = leaders[:, 0] / np.maximum(leaders.sum(axis=1), 1)
    return np.array([stats.multinomial.pmf(tallies, k, own) @ worth for own in chances(right)])


def run_of(answers, lost):
    """`answers` is by condition, prompt and sample. Answer 0 is right, and 3 is none."""
    condition, prompt, sample = (place.ravel() for place in np.indices(answers.shape))
    answer, lost = answers.ravel(), lost.ravel()
    frame = pd.DataFrame({"condition_id": condition, "prompt_id": prompt, "sample_id": sample, "text": answer})
    frame = frame.assign(error=np.where(lost, "lost", None), cached=False).reindex(columns=list(COLUMNS))
    frame = frame.astype(COLUMNS).assign(right=np.where(lost, np.nan, answer == 0))
    frame["right_answer"] = frame["text"].where(~lost & (answer < 3))
    conditions = [ConditionInfo(provider="http", model="made-up", planned=answers[0].size)] * len(answers)
    scorings = {"right": ScoreInfo(pass_or_fail=True, answer_column="right_answer")}
    return Run(frame, RunInfo(conditions=conditions, samples=answers.shape[2], scorings=scorings))


def trial(random, world, shape, sweeps):
    """Each sweep has three conditions, of which the last has lowered chances. Half the sweeps share their seeds."""
    (right, lost_if_wrong), (prompts, samples, k, vote) = WORLDS[world], shape
    right, size = np.array([right, right, LOWERED * right]), (sweeps, 3, prompts, samples)
    kinds = random.integers(len(KINDS), size=(sweeps, prompts))
    shared = random.random(size) < 0.8 * (np.arange(sweeps) % 2)[:, None, None, None]
    luck = np.where(shared, random.random((sweeps, 1, prompts, samples)), random.random(size))
    edges = chances(right[:, kinds].swapaxes(0, 1)).cumsum(axis=-1)[..., None, :3]
    answers = (luck[..., None] > edges).sum(axis=-1).reshape(-1, prompts, samples)
    run = run_of(answers, (answers > 0) & (random.random(answers.shape) < lost_if_wrong))
    run = run.score(many=(majority if vote else pass_at)(k, "right"))

    rows, of_kinds = Samples(run.frame, run.info), np.array([truth(own, k, vote) for own in right])
    true = of_kinds[:, kinds].mean(axis=2).T if rows.over == "samples" else np.tile(of_kinds.mean(axis=1), (sweeps, 1))
    metric, first = metric_named("many", rows), 3 * np.arange(sweeps)
    points = curve(rows, metric)
    equal, changed = (contrasts(rows, metric, list(zip(first + step, first, strict=True))) for step in (1, 2))

    def covers(table, wanted):
        return ~((wanted < table["low"] - 1e-9) | (table["high"] + 1e-9 < wanted)).to_numpy()

    covered = covers(points, true.ravel()).reshape(sweeps, 3)
    return {
        "coverage": covered[:, :2].mean(),
        "lowered": covered[:, 2].mean(),
        "difference": covers(changed, true[:, 2] - true[:, 0]).mean(),
        "false": 1 - covers(equal, 0).mean(),
        "width": (points["high"] - points["low"]).mean(),
        "power": (changed["high"] < 0).mean(),
    }


def cell(world, shape, sweeps):
    random = np.random.default_rng([list(WORLDS).index(world), *map(int, shape)])
    batches = -(-sweeps * 3 * shape[0] * shape[1] // ROWS_AT_ONCE)
    return pd.DataFrame(trial(random, world, shape, -(-sweeps // batches)) for _ in range(batches)).mean()


def holds(sweeps):
    lines = {(world, *shape): cell(world, shape, sweeps) for world, shape in itertools.product(WORLDS, SHAPES)}
    table = pd.DataFrame(lines).T.rename_axis(["world", "prompts", "samples", "k", "vote"])
    print(table.round(3).to_string())
    for vote, own in table.groupby("vote"):
        lowest = own[["coverage", "lowered"]].min(axis=None)
        print(
            f"{'The vote' if vote else 'pass@k'}: lowest coverage {lowest:.1%}, and "
            f"of a real difference {own['difference'].min():.1%}; most false findings {own['false'].max():.1%}"
        )
    return table[["coverage", "lowered", "difference"]].min(axis=None) >= 0.93 and table["false"].max() <= 0.05
