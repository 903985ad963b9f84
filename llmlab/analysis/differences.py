"""Paired differences between conditions, each with a verdict."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from llmlab.analysis.conditions import baselines, keys_of
from llmlab.analysis.intervals import ALPHA, holm, paired
from llmlab.analysis.metrics import Metric
from llmlab.analysis.samples import Samples, combined
from llmlab.analysis.summary import estimate_of, require
from llmlab.analysis.words import Flags, Floats, Ints
from llmlab.errors import InputError

DIFFERS = "differs"


def differences(
    samples: Samples, metric: str, *, baseline: float | str | None = None, over: str = "samples"
) -> pd.DataFrame:
    """Each condition minus its baseline, over the samples that both have. Perplexity gives a ratio instead."""
    chosen = require(samples, metric, over)
    found = baselines(samples.info, baseline, samples.count(samples.answered) > 0)
    return against(samples, chosen, found, over).reset_index(drop=True)


def against(samples: Samples, metric: Metric, others: Mapping[int, tuple[int, str]], over: str) -> pd.DataFrame:
    """A line for each condition in `others`, which has the number and the name of the one to subtract."""
    table = contrasts(samples, metric, [(group, baseline) for group, (baseline, _) in others.items()], over)
    keys = keys_of(samples.info).iloc[list(others)].assign(baseline=[name for _, name in others.values()])
    return keys.join(table.set_axis(keys.index))


def contrasts(
    samples: Samples,
    metric: Metric,
    pairs: Sequence[tuple[int, int]],
    over: str = "samples",
    alpha: float | Floats = ALPHA,
) -> pd.DataFrame:
    """A row for each pair of groups, the first minus the second. Holm's correction runs over them all."""
    if metric.scale is None:
        raise InputError(
            f"{metric.name} depends on the number of samples and has no interval, so no verdict can rest on it. "
            "Use 'diversity', or read it in summary()."
        )
    values = metric.of(samples)
    pair, left, right, complete = _partners(samples, ~np.isnan(values), pairs)
    first, second = samples.take(left, pair, len(pairs)), samples.take(right, pair, len(pairs))
    # A row's diversity or perplexity depends on its neighbours, so it is measured again without the unpaired ones.
    ours, theirs = (values[left], values[right]) if complete else (metric.of(first), metric.of(second))
    sides = estimate_of(first, metric, ours, over), estimate_of(second, metric, theirs, over)
    found = paired(ours - theirs, pair, first.prompt, *sides, metric.scale, over=over)
    low, high = found.interval(alpha)
    table = pd.DataFrame({"difference": found.mean, "low": low, "high": high}).round(14) + 0.0
    margins = table[["low", "high"]].abs().max(axis=1)
    if metric.in_logs:
        table = table.clip(upper=700).apply(np.exp).rename(columns={"difference": "ratio"})
    p_holm = holm(found.p_value())
    verdicts = [_verdict(p, margin, metric) for p, margin in zip(p_holm, margins, strict=True)]
    return table.assign(pairs=found.n, p_holm=p_holm, verdict=pd.array(verdicts, dtype="string"))


def _partners(samples: Samples, usable: Flags, pairs: Sequence[tuple[int, int]]) -> tuple[Ints, Ints, Ints, bool]:
    """For rows with the same prompt and sample number: their pair, both row numbers, and whether none was left over."""
    rows = pd.DataFrame(
        {"group": samples.group, "draw": combined(samples.prompt, samples.sample), "row": np.arange(len(samples))}
    )[usable]
    if rows.duplicated(["group", "draw"]).any():
        raise InputError("The frame has two rows for one prompt, condition and sample. To compare runs, use compare().")
    wanted = pd.DataFrame(pairs, columns=["group", "other"], dtype=int).rename_axis("pair").reset_index()
    joined = wanted.merge(rows).merge(rows.rename(columns={"group": "other", "row": "partner"}))
    complete = 2 * len(joined) == samples.count(usable)[wanted[["group", "other"]].to_numpy()].sum()
    return joined["pair"].to_numpy(), joined["row"].to_numpy(), joined["partner"].to_numpy(), bool(complete)


def _verdict(p: float, margin: float, metric: Metric) -> str:
    if np.isnan(p):
        return "too few samples"
    if p <= ALPHA:
        return DIFFERS
    return f"within {'' if metric.in_logs else '±'}{margin_in_words(margin, metric)}"


def margin_in_words(margin: float, metric: Metric) -> str:
    if metric.in_logs:
        return f"a factor of {1 + _rounded_up(np.expm1(min(margin, 700))):g}"
    return f"{_rounded_up(margin):g}"


def _rounded_up(margin: float) -> float:
    """To two significant digits, never claiming more than the interval does."""
    step = 10 ** (np.floor(np.log10(margin or 1)) - 1)
    return float(np.ceil(margin / step - 1e-9) * step)
