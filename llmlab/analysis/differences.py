"""Paired differences between conditions, each with a verdict."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from llmlab.analysis.answerers import other_model_answered
from llmlab.analysis.conditions import baselines, keys_of
from llmlab.analysis.intervals import ALPHA, Means, Scale, adjusted, combined, paired
from llmlab.analysis.measure import Measure
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import draws_of, exempt, means_of, require
from llmlab.analysis.tries import planned_per_prompt
from llmlab.analysis.words import Flags, Floats, Ints
from llmlab.errors import InputError

DIFFERS = "differs"
SAME, NEARLY_SAME = "same replies", "almost the same replies"
MISSING_ROWS, OTHER_MODEL = "missing rows could change it", "different models answered"
TOO_FEW = "too few samples"
NEARLY_ALL = 0.95


def differences(samples: Samples, metric: str, *, baseline: float | str | None = None) -> pd.DataFrame:
    """Each condition minus its baseline, over the samples that both have. Perplexity gives a ratio instead."""
    chosen = require(samples, metric)
    found = baselines(samples.info, baseline, samples.count(samples.answered) > 0)
    return against(samples, chosen, found).reset_index(drop=True)


def against(
    samples: Samples, metric: Measure, others: Mapping[int, tuple[int, str]], *, picked: bool = False
) -> pd.DataFrame:
    """A line for each condition in `others`, which has the number and the name of the one to subtract."""
    table = contrasts(samples, metric, [(group, baseline) for group, (baseline, _) in others.items()], picked=picked)
    keys = keys_of(samples.info).iloc[list(others)].assign(baseline=[name for _, name in others.values()])
    return keys.join(table.set_axis(keys.index))


def contrasts(
    samples: Samples,
    metric: Measure,
    pairs: Sequence[tuple[int, int]],
    alpha: float | Floats = ALPHA,
    *,
    picked: bool = False,
) -> pd.DataFrame:
    """A row for each pair of groups, the first minus the second. `picked` says that the second was picked as best."""
    if metric.scale is None:
        raise InputError(
            f"{metric.name} depends on the number of samples and has no interval, so no verdict can rest on it. "
            "Use 'diversity', or read it in summary()."
        )
    sides = np.array(pairs, int).reshape(-1, 2)
    if not metric.estimator:
        found, mixed, alike = _paired_rows(samples, metric, metric.scale, sides)
    else:
        found, mixed, alike = metric.estimator.gaps(samples, sides), np.zeros(len(sides), bool), np.zeros(len(sides))
    looks = samples.info.tuning.rounds if samples.info.tuning else 1  # any of them could have been the last
    low, high = found.interval(alpha / looks)
    table = pd.DataFrame({"difference": found.mean, "low": low, "high": high}).round(14) + 0.0
    if metric.in_logs:
        table = table.clip(upper=700).apply(np.exp).rename(columns={"difference": "ratio"})
    p_holm = np.minimum(adjusted(found, picked=picked) * looks, 1)
    verdicts = _verdicts(found, metric, p_holm, mixed, alike, picked, ALPHA / looks)
    return table.assign(pairs=found.n, p_holm=p_holm, verdict=pd.array(verdicts, dtype="string"))


def _paired_rows(samples: Samples, metric: Measure, scale: Scale, sides: Ints) -> tuple[Means, Flags, Floats]:
    """For each pair of groups: the mean gap, whether other models answered, and the share of replies that are alike."""
    values = metric.of(samples)
    pair, left, right = _partners(samples, ~np.isnan(values) | exempt(samples, metric), sides)
    wanted = samples.planned[sides].min(axis=1) - np.bincount(pair, np.isnan(values[left] + values[right]), len(sides))
    unlike = other_model_answered(samples, sides, pair, left, right)
    usable = ~np.isnan(values[left] + values[right]) & ~unlike
    mixed = np.bincount(pair, unlike, len(sides)) > 0
    pair, left, right = pair[usable], left[usable], right[usable]

    first, second = samples.take(left, pair, len(sides)), samples.take(right, pair, len(sides))
    # A row's diversity or perplexity depends on its neighbours, so it is measured again without the unpaired ones.
    complete = 2 * len(pair) == samples.count(~np.isnan(values))[sides].sum()
    ours, theirs = (values[left], values[right]) if complete else (metric.of(first), metric.of(second))
    means = means_of(first, metric, ours), means_of(second, metric, theirs)
    found = paired(ours - theirs, pair, first.prompt, wanted, *means, scale, draws_of(samples, metric))
    if metric.tries and metric.of_prompt:
        found = metric.tries.gaps(found, first, ours - theirs, means, planned_per_prompt(samples)[sides].min(axis=1))
    alike = np.bincount(pair, (samples.reply[left] == samples.reply[right]) & np.isclose(ours, theirs), len(sides))
    return found, mixed, alike / np.maximum(wanted, 1)


def _partners(samples: Samples, usable: Flags, sides: Ints) -> tuple[Ints, Ints, Ints]:
    """For rows with the same prompt and sample number: their pair of groups, and both row numbers."""
    rows = pd.DataFrame(
        {"group": samples.group, "draw": combined(samples.prompt, samples.sample), "row": np.arange(len(samples))}
    )[usable]
    if rows.duplicated(["group", "draw"]).any():
        raise InputError("The frame has two rows for one prompt, condition and sample. To compare runs, use compare().")
    wanted = pd.DataFrame(sides, columns=["group", "other"]).rename_axis("pair").reset_index()
    joined = wanted.merge(rows).merge(rows.rename(columns={"group": "other", "row": "partner"}))
    return joined["pair"].to_numpy(), joined["row"].to_numpy(), joined["partner"].to_numpy()


def _verdicts(
    found: Means, metric: Measure, p_holm: Floats, mixed: Flags, alike: Floats, picked: bool, alpha: float
) -> list[str]:
    seen = found.as_if_complete()
    (low, high), (seen_low, seen_high) = found.interval(alpha), seen.interval(alpha)
    # The missing rows matter if they undo a finding, leave more open than chance does, or are most of the rows.
    is_open = (adjusted(seen, picked=picked) <= alpha) | (high - low > 2 * (seen_high - seen_low))
    is_open = (found.missing > 0) & (is_open | (found.missing >= 0.5))
    sign = "" if metric.in_logs else "±"
    within = [f"within {sign}{margin_in_words(margin, metric)}" for margin in np.nan_to_num(np.maximum(-low, high))]
    cases = {
        DIFFERS: p_holm <= ALPHA,
        OTHER_MODEL: is_open & mixed,
        MISSING_ROWS: is_open,
        SAME: alike == 1,
        NEARLY_SAME: alike >= NEARLY_ALL,
        TOO_FEW: np.isnan(p_holm),
    }
    return list(map(str, np.select(list(cases.values()), list(cases), np.array(within, dtype=str))))


def margin_in_words(margin: float, metric: Measure) -> str:
    if metric.in_logs:
        return f"a factor of {1 + _rounded_up(np.expm1(min(margin, 700))):g}"
    return f"{_rounded_up(margin):g}"


def _rounded_up(margin: float) -> float:
    """To two significant digits, never claiming more than the interval does."""
    step = 10 ** (np.floor(np.log10(margin or 1)) - 1)
    return float(np.ceil(margin / step - 1e-9) * step)
