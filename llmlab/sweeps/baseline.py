"""Check a run against an earlier one, and against a floor. What could not be checked never counts as passed."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from llmlab.analysis.drops import fewest_pairs, p_of_drops
from llmlab.analysis.intervals import ALPHA
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import curve, exempt, require
from llmlab.errors import InputError
from llmlab.protocol.notes import counted, listed
from llmlab.settings.catalogue import is_certain
from llmlab.sweeps.comparison import compare
from llmlab.sweeps.display.tables import Table
from llmlab.sweeps.run import Run

_MOST_NAMED = 5


@dataclass(frozen=True)
class Findings:
    """Each is a sentence. The check has passed only if there are neither failures nor obstacles."""

    failures: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(self.failures + other.failures, self.obstacles + other.obstacles, self.shown + other.shown)


def score_in(baseline: Run, rule: str) -> str:
    """The name of the baseline's score by this rule. It raises if the baseline can't be one."""
    scorings = baseline.info.scorings
    if baseline.info.tuning:
        raise InputError("The baseline was tuned, so its leader's score includes its luck. Make one with sweep.")
    if not (names := [name for name, scoring in scorings.items() if scoring.rule == rule]):
        rules = listed([scoring.rule or "a rule that was not recorded" for scoring in scorings.values()])
        has = f"was scored by {rules}" if scorings else "has no score"
        raise InputError(f"The baseline {has}, and this run is scored by {rule}. Make a new baseline by that rule.")
    return names[0]


def against_floor(run: Run, score: str, floor: float) -> Findings:
    samples = Samples(run.frame, run.info)
    means = curve(samples, require(samples, score))["mean"]
    failures = [
        f"{condition.title} scores {mean:.4g} on {score}, under the floor of {floor:g}."
        for condition, mean in zip(run.info.conditions, means, strict=True)
        if mean < floor
    ]
    return Findings(failures, _gaps(run, score, "This run"))


def against_baseline(run: Run, baseline: Run, score: str, on: str | None = None) -> Findings:
    """Each condition against the baseline's of the same name, reply by reply on the prompts that they share."""
    both = compare(run, baseline, names=["this run", "the baseline"], on=on)
    samples, ours = Samples(both.frame, both.info), len(run.info.conditions)
    scores = require(samples, score).of(samples)
    obstacles = [*_gaps(run, score, "This run"), *_gaps(baseline, score, "The baseline")]
    theirs = {condition.title: ours + number for number, condition in enumerate(baseline.info.conditions)}
    titles = [condition.title for condition in run.info.conditions]
    if new := [title for title in titles if title not in theirs]:
        obstacles.append(f"The baseline has no rows for {listed(new)}. It has {listed(list(theirs))}.")
    rows = pd.Series(scores, pd.MultiIndex.from_frame(both.frame[["prompt_id", "sample_id"]]))
    changes = {
        title: _Change(rows[samples.group == now], rows[samples.group == theirs[title]], samples, [now, theirs[title]])
        for now, title in enumerate(titles)
        if title in theirs
    }
    if not changes:
        return Findings(obstacles=obstacles)

    worse, better = np.array([(change.worse, change.better) for change in changes.values()]).T
    failures, lines, fewest = [], [], fewest_pairs(len(changes))
    for (title, change), p in zip(changes.items(), p_of_drops(worse, better), strict=True):
        verdict = "no drop" if change.worse <= change.better else f"within chance, p = {p:.2g}"
        if change.worse > change.better and (change.is_exact or p <= ALPHA):
            verdict = "dropped, with no chance involved" if change.is_exact else f"dropped, p = {p:.2g}"
            failures.append(f"{title} dropped from {change.then:.2f} to {change.now:.2f}. {change.worst_prompts()}")
        elif len(change.draws) < (1 if change.is_exact else fewest):
            verdict, more = "too few to tell", "prompts" if change.is_greedy else "prompts or samples"
            obstacles.append(f"{title} has too few replies to show any drop: it takes {fewest}. Use more {more}.")
        cells = title, f"{change.then:.2f}", f"{change.now:.2f}", f"{change.worse:,}", f"{change.better:,}", verdict
        lines.append([(cell, "") for cell in cells])
    table = Table([score, "baseline", "now", "worse", "better", "verdict"], lines)
    notes = [f"Note: {note}" for note in both.info.notes if note.kind in ("unlike", "unshared prompts")]
    return Findings(failures, obstacles, [f"On {counted(samples.prompts, 'prompt')} in common:", str(table), *notes])


class _Change:
    """One condition's scores now and then, paired by prompt and sample."""

    def __init__(self, now: "pd.Series[float]", then: "pd.Series[float]", samples: Samples, sides: list[int]) -> None:
        pairs = pd.DataFrame({"now": now, "then": then}).dropna()
        self.now, self.then = pairs["now"].mean(), pairs["then"].mean()
        gaps = pairs["now"] - pairs["then"]
        self.by_prompt = gaps.groupby("prompt_id").mean()
        self.is_exact = bool(samples.greedy[sides].all())
        # A server's greedy replies to one prompt tend to change all together, so they count once.
        self.is_greedy = all(is_certain(samples.info.conditions[side].sent) for side in sides)
        self.draws = self.by_prompt if self.is_greedy else gaps
        self.worse, self.better = int((self.draws < 0).sum()), int((self.draws > 0).sum())

    def worst_prompts(self) -> str:
        worst = self.by_prompt[self.by_prompt < 0].sort_values(kind="stable").index
        more = f" and {len(worst) - _MOST_NAMED:,} more" if len(worst) > _MOST_NAMED else ""
        return f"Prompts that did worse: {', '.join(map(str, worst[:_MOST_NAMED]))}{more}."


def _gaps(run: Run, score: str, whose: str) -> list[str]:
    samples = Samples(run.frame, run.info)
    metric = require(samples, score)
    missing = samples.planned.sum() - (~np.isnan(metric.of(samples)) | exempt(samples, metric)).sum()
    return [f"{whose} has no {score} for {missing:,} of its {counted(run.info.planned, 'row')}."] if missing else []
