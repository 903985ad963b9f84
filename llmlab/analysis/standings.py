"""How the conditions of a tuned run stand. They have unequal rows, and were stopped for what those showed."""

import numpy as np
import pandas as pd

from llmlab.analysis.differences import DIFFERS, MISSING_ROWS, OTHER_MODEL
from llmlab.analysis.intervals import ALPHA, combined
from llmlab.analysis.measure import Measure
from llmlab.analysis.race import Duel, Race
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import exempt


def width_of(metric: Measure) -> float:
    """From the lowest score to the highest. It is infinite for anything but a bounded score of single replies."""
    is_of_rows = not (metric.of_prompt or metric.estimator or metric.tries or metric.needs_text)
    return metric.scale.high - metric.scale.low if metric.scale and is_of_rows else np.inf


def duels_with(leader: int, samples: Samples, metric: Measure, *, minimize: bool) -> dict[int, Duel]:
    """Each other condition against the leader, if the run was tuned for this very aim."""
    tuning, width = samples.info.tuning, width_of(metric)
    if not (tuning and metric.scale and (tuning.score, tuning.minimize) == (metric.name, minimize)):
        return {}
    if not tuning.margin < width < np.inf:
        return {}
    shares = (metric.of(samples) - metric.scale.low) / width
    rows = ~exempt(samples, metric)
    group, draw = samples.group[rows], combined(samples.prompt[rows], samples.sample[rows])
    prompt = np.zeros(draw.max() + 1, int)
    prompt[draw] = samples.prompt[rows]
    scores, drawn = np.full((samples.groups, len(prompt)), np.nan), np.zeros((samples.groups, len(prompt)), bool)
    scores[group, draw], drawn[group, draw] = (1 - shares if minimize else shares)[rows], True

    has_all = samples.count(samples.sample == 0) == samples.prompts
    certain = samples.greedy & has_all & (not tuning.untried)
    for number in np.flatnonzero(certain):  # its one reply to a prompt is what any seed would give
        by_prompt = np.full(samples.prompts, np.nan)
        by_prompt[prompt[drawn[number]]] = scores[number, drawn[number]]
        scores[number], drawn[number] = by_prompt[prompt], True
    undrawn = samples.planned - np.bincount(samples.group, minlength=samples.groups)
    return Race(scores, drawn, prompt, tuning.margin / width, certain, undrawn).duels(leader)


def raced(gaps: pd.DataFrame, duels: dict[int, Duel], metric: Measure, *, minimize: bool) -> pd.DataFrame:
    """A table of differences from the leader, with figures and verdicts that allow for every look at them."""
    unit, lines = -width_of(metric) if minimize else width_of(metric), {}
    for number, duel in duels.items():
        low, high = sorted((duel.low * unit, duel.high * unit))
        margin = f"{duel.race.margin * abs(unit):g}"
        cases = {
            OTHER_MODEL: gaps["verdict"][number] == OTHER_MODEL,
            DIFFERS: duel.p_behind <= ALPHA,
            f"not better by {margin}": duel.is_settled,
            MISSING_ROWS: duel.is_blocked or duel.race.undrawn.any(),
            f"may be better by {margin}": True,
        }
        lines[number] = {
            "difference": duel.gaps.mean() * unit + 0.0 if len(duel.gaps) else np.nan,
            "low": low,
            "high": high,
            "pairs": len(duel.gaps),
            "p_holm": duel.p_behind,
            "verdict": next(verdict for verdict, holds in cases.items() if holds),
        }
    table = pd.DataFrame.from_dict(lines, orient="index").astype({"verdict": "string"})
    return gaps.assign(**{str(name): column for name, column in table.items()})
