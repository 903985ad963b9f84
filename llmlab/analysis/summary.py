"""A row per condition: each metric with its 95% interval, and how many replies it rests on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmlab.analysis.conditions import KEYS, keys_of
from llmlab.analysis.intervals import Means, Over, Scale, estimate
from llmlab.analysis.lookup import metric_named
from llmlab.analysis.measure import Measure
from llmlab.analysis.metrics import METRICS
from llmlab.analysis.race import levelling
from llmlab.analysis.samples import Samples
from llmlab.analysis.words import Flags, Floats
from llmlab.errors import InputError
from llmlab.protocol import COLUMNS
from llmlab.settings.catalogue import suggest


def summary_of(samples: Samples, metrics: str | Sequence[str] | None = None) -> pd.DataFrame:
    """The scores and the usual metrics, or those named in `metrics`, or "all" that the run has figures for.

    `n` counts the answered rows. A metric that rests on fewer has a count of its own, such as `diversity_n`.
    """
    answered = samples.count(samples.answered)
    columns = {
        "n": answered,
        "failed": samples.count(~samples.answered),
        "empty": samples.count(samples.empty),
    }
    for name in _names(samples, metrics):
        metric = metric_named(name, samples)
        points = curve(samples, metric)
        columns[name] = points["mean"].to_numpy()
        if metric.scale:
            columns |= {f"{name}_{side}": points[side].to_numpy() for side in ("low", "high")}
        if (points["n"] != answered).any():
            columns[f"{name}_n"] = points["n"].to_numpy()
    table = keys_of(samples.info).join(pd.DataFrame(columns))
    table.attrs["over"] = samples.over
    return table


def summary_by(samples: Samples, by: str | Sequence[str], metrics: str | Sequence[str] | None) -> pd.DataFrame:
    """A summary of the prompts at each value of these columns."""
    frame, columns = samples.frame, [by] if isinstance(by, str) else list(by)
    for column in columns:
        if column not in frame:
            own = ["prompt_id", *(name for name in frame.columns if name not in COLUMNS)]
            raise InputError(f"The rows have no column {column!r}. {suggest(column, own)}")
        if column in KEYS or frame[column].astype(str).groupby(samples.cell).nunique().max() > 1:
            raise InputError(f"by= takes a column of the prompts, and {column} is not one. Use query() to pick rows.")
    names = _names(samples, metrics)
    topics = frame[columns].reset_index(drop=True).groupby(columns, dropna=False, sort=False, observed=True)
    parts = []
    for _, rows in topics:
        part = summary_of(samples.take(rows.index.to_numpy()), names)
        parts.append(rows.iloc[[0] * len(part)].reset_index(drop=True).join(part))
    table = pd.concat(parts, ignore_index=True)
    table.attrs["over"] = samples.over
    return table


def curve(samples: Samples, metric: Measure) -> pd.DataFrame:
    """One metric's `mean`, `low`, `high` and `n` for each condition."""
    found = metric.estimator.means(samples) if metric.estimator else means_of(samples, metric, metric.of(samples))
    low, high = found.interval() if metric.scale else np.full((2, samples.groups), np.nan)
    points = pd.DataFrame({"mean": found.mean, "low": low, "high": high})
    if samples.info.tuning and not metric.estimator and len(samples):
        shift = levelling(metric.of(samples), samples.group, samples.prompt, samples.groups)
        points = points.add(shift, axis=0).clip(pd.Series(found.floor), pd.Series(found.ceiling), axis=0)
    if metric.in_logs:
        points = points.clip(upper=700).apply(np.exp)
    return points.round(14).assign(n=found.n)


def means_of(samples: Samples, metric: Measure, values: Floats) -> Means:
    ceiling = None
    if metric.ceiling:
        limits = metric.ceiling(samples)
        ceiling = np.nan_to_num(samples.largest(np.maximum(limits, values)), nan=np.inf)
    wanted = samples.planned - samples.count(exempt(samples, metric))
    scale = metric.scale or Scale(-np.inf)
    over = draws_of(samples, metric)
    found = estimate(
        values, samples.group, samples.prompt, wanted, scale, over=over, ceiling=ceiling, greedy=samples.greedy
    )
    return metric.tries.means(found, samples, values) if metric.tries and metric.of_prompt else found


def draws_of(samples: Samples, metric: Measure) -> Over:
    """One number for all of a prompt's rows shows nothing of its own spread, but the prompts' spread includes it."""
    return "prompts" if metric.of_prompt else samples.over


def exempt(samples: Samples, metric: Measure) -> Flags:
    """Rows that rightly have no figure: empty ones where it needs text, and prompts that a score doesn't apply to."""
    name = metric.tries.score if metric.tries else metric.name
    if metric.needs_text or name not in samples.info.scorings:
        return samples.empty if metric.needs_text else np.zeros(len(samples), bool)
    scored, answered = (
        np.bincount(samples.prompt, flags) > 0 for flags in (~np.isnan(samples.numbers(name)), samples.answered)
    )
    return np.asarray((answered & ~scored)[samples.prompt])


def has_figures(samples: Samples, name: str) -> bool:
    return bool((~np.isnan(metric_named(name, samples).of(samples))).any())


def require(samples: Samples, name: str) -> Measure:
    """The metric of that name, or an error that says why the run has no figures for it."""
    metric = metric_named(name, samples)
    if not has_figures(samples, name):
        raise InputError(f"This run has no {name}: {metric.missing if samples.answered.any() else Measure.missing}.")
    return metric


def usual_metrics(samples: Samples) -> list[str]:
    return ["diversity", *signs_of_sense(samples), "repetition", length_metric(samples), "cut_off"]


def signs_of_sense(samples: Samples) -> list[str]:
    return [name for name in ("coherence", "perplexity") if has_figures(samples, name)]


def length_metric(samples: Samples) -> str:
    return "words" if samples.answered.any() and not has_figures(samples, "length") else "length"


def _names(samples: Samples, metrics: str | Sequence[str] | None) -> list[str]:
    scores = samples.info.scores
    if metrics is None:
        return [*scores, *usual_metrics(samples)]
    if not isinstance(metrics, str):
        return list(metrics)
    return [*scores, *(name for name in METRICS if has_figures(samples, name))] if metrics == "all" else [metrics]
