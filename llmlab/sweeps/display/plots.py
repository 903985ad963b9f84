"""A run's plots: what each one draws, and the words around it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmlab.analysis.breakdowns import troubles
from llmlab.analysis.conditions import curves_of, in_axis_order
from llmlab.analysis.lookup import metric_named
from llmlab.analysis.measure import Measure
from llmlab.analysis.metrics import METRICS
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import curve, has_figures, length_metric, require, signs_of_sense
from llmlab.errors import InputError
from llmlab.sweeps.display import captions, marks
from llmlab.sweeps.display.bars import draw_finish_reasons, draw_tokens
from llmlab.sweeps.display.layers import Layer, Look, add_layer
from llmlab.sweeps.display.provenance import held_fixed
from llmlab.views.figures import BLUE, banner, heading, panels, say

__all__ = ["Look", "plot_effects", "plot_heatmap", "plot_one", "plot_overview", "plot_run", "plot_tradeoff"]

_BARS = {"finish_reasons": ("How replies ended", draw_finish_reasons), "tokens": ("Token usage", draw_tokens)}
_ROW_INCHES = 0.42


def plot_run(samples: Samples, what: str | None, look: Look) -> Figure | Axes:
    if what is not None:
        return plot_one(samples, what, look)
    if look.ax is not None:
        raise InputError(
            "The overview is a whole figure. To draw on ax, name one thing, as in plot('diversity', ax=ax)."
        )
    return plot_overview(samples, look)


def plot_one(samples: Samples, what: str, look: Look) -> Axes:
    if what != "finish_reasons":
        metric_named(what, samples, also=["finish_reasons"])
        require(samples, what)
    info = samples.info
    if info.parameter and (info.is_plain or what not in _BARS):
        ax = look.axes(height=5.2 + 0.2 * len(info.variants))
    else:
        ax = look.axes(width=9, height=3 + _ROW_INCHES * samples.groups)
    return _draw(ax, samples, what, look, alone=True)


def plot_overview(samples: Samples, look: Look, without: str | None = None) -> Figure:
    info = samples.info
    length, scores = length_metric(samples), [score for score in info.scores if score != without]
    variety = ["diversity" if has_figures(samples, "diversity") else "repetition", *signs_of_sense(samples)[:1]]
    rest = [length, *(["cut_off"] if info.parameter and info.variants else _BARS)]
    if (samples.numbers("reasoning_tokens") > 0).any():
        scores.append("reasoning_tokens")
    first = [*scores, *variety][0]
    mapped = first if info.factor and info.parameter and not without and has_figures(samples, first) else None
    if (bool(mapped) + len(scores) + len(variety) + len(rest)) % 2:
        spare = [*signs_of_sense(samples), "repetition", "end_loop"]
        rest.insert(0, next(name for name in spare if name not in variety))
    if len(variety) == 2 and (bool(mapped) + len(scores)) % 2:  # so that the two share a line
        scores.append(rest.pop(0))
    names = [*scores, *variety, *rest]
    rows = (len(names) + 1) // 2
    height = 3.7 + 0.25 * len(info.variants) if info.parameter else 1.8 + _ROW_INCHES * samples.groups
    figure, axes = panels(rows, 2, 11, height * rows, shown=look.shown)
    if mapped:
        _draw_heatmap(ax := axes.pop(0), samples, metric := metric_named(mapped, samples), look)
        heading(ax, info.marked(metric.name, metric.title))
    for ax, name in zip(axes, names, strict=True):
        _draw(ax, samples, name, Look(color=look.color), alone=False)
    for ax in () if info.parameter else axes[1::2]:
        ax.tick_params(labelleft=False)
    words = metric_named(length, samples)
    about = captions.about(samples, captions.interval_kind(samples, words, curve(samples, words)))
    title = look.title or info.name or (f"What {info.parameter} does" if info.parameter else "The conditions compared")
    banner(figure, title, captions.joined(*(phrase for phrase in about if phrase != title)), captions.warning(samples))
    return figure


def plot_tradeoff(samples: Samples, quality: str, look: Look, *, against: str = "diversity") -> Axes:
    metric, other, info = require(samples, quality), require(samples, against), samples.info
    points = _points(samples, metric).join(curve(samples, other).add_prefix("x_"))
    points["joined"] = points["value"].notna() & bool(info.parameter)
    title = f"{info.marked(metric.name, metric.title)} against {info.marked(other.name).replace('_', ' ')}"
    unplaced = [info.labels[number] for number in points.index[points["x_mean"].isna() | points["mean"].isna()]]
    layer = _layer(samples, metric, points, look, f"no point for {', '.join(unplaced)}" if unplaced else "")
    named = info.marked(other.name, other.title)
    across = other.unit if other.unit.startswith(named.lower()) else f"{named}: {other.unit}"
    layer = replace(layer, across=across, title=f"{title}, by {info.parameter}" if info.parameter else title)
    return add_layer(look.axes(height=5.2 + 0.2 * len(layer.points)), layer, partial(marks.draw_tradeoff, other))


def plot_heatmap(samples: Samples, name: str, look: Look) -> Axes:
    metric, info = require(samples, name), samples.info
    if not (info.parameter and info.variants):
        raise InputError(
            'A heat map needs two factors, as in lab.sweep(prompts, "temperature", by={"top_p": [0.5, 1]}).'
        )
    ax = look.axes(width=9, height=2.6 + 0.6 * len(info.variants))
    points = _draw_heatmap(ax, samples, metric, look)
    layer = _layer(samples, metric, points, look, _gaps(samples, metric, points).replace("hollow points", "some cells"))
    heading(ax, layer.title, captions.joined(*layer.about), layer.warning, look.title)
    return ax


def plot_effects(samples: Samples, name: str, effects: pd.DataFrame, look: Look) -> Axes:
    ax = look.axes(width=9, height=3.1 + _ROW_INCHES * len(effects))
    unit = metric_named(name, samples).unit
    marks.draw_effects(ax, effects, unit, [*look.colours(), BLUE][0])
    baseline = replace(samples.info, conditions=samples.info.conditions[:1])
    size = captions.sample_size(samples, list(effects["pairs"]))
    about = [
        *baseline.models,
        held_fixed(baseline).replace("held fixed", "baseline"),
        size,
        captions.interval_kind(samples, metric_named(name, samples), effects),
    ]
    heading(ax, "", captions.joined(*about), captions.warning(samples), look.title)
    return ax


def _draw(ax: Axes, samples: Samples, what: str, look: Look, *, alone: bool) -> Axes:
    """One panel. `alone`, it says all about the run; in the overview, only its own gaps."""
    info = samples.info
    if what in _BARS:
        title, draw = _BARS[what]
        gaps = draw(ax, samples)
        about, warning = (captions.about(samples), captions.warning(samples, what)) if alone else ([], "")
        heading(ax, title, captions.joined(*about), captions.joined(warning, gaps), look.title)
        return ax
    metric = metric_named(what, samples)
    points = _points(samples, metric)
    gaps = _gaps(samples, metric, points)
    layer = _layer(samples, metric, points, look, gaps)
    if not alone:
        layer = replace(layer, about=[], warning=gaps)
    elif not info.parameter:
        layer = replace(
            layer, points={"": layer.points[""].sort_values("mean", ascending=metric.less_is_better, kind="stable")}
        )
    add_layer(ax, layer, marks.draw_curves if info.parameter else marks.draw_ranking)
    if points["mean"].isna().all():
        say(ax, f"Nothing to draw: {metric.missing if samples.answered.any() else Measure.missing}.")
    return ax


def _draw_heatmap(ax: Axes, samples: Samples, metric: Measure, look: Look) -> pd.DataFrame:
    info, points = samples.info, _points(samples, metric)
    columns = points.drop_duplicates("name")
    labels = columns["name"].iloc[in_axis_order(info.parameter, list(columns["value"]))]
    cells = {name: own.reindex(labels) for name, own in _by_variant(samples, points).items()}
    if info.factor:
        levels = {condition.variant: condition.level for condition in info.conditions}
        names = [info.variants[n] for n in in_axis_order(info.factor, [levels[name] for name in info.variants])]
        cells = {name: cells[name] for name in reversed(names)}
    marks.draw_heatmap(ax, str(info.parameter), cells, metric, [*look.colours(), BLUE][0])
    return points


def _points(samples: Samples, metric: Measure) -> pd.DataFrame:
    """The metric's curve, with each point's name and value, and whether it lacks rows."""
    info, points = samples.info, curve(samples, metric)
    full = points["n"] if metric.estimator else points["n"].max() if metric.scale is None else samples.planned
    return points.assign(
        name=[str(one.label) for one in info.conditions] if info.parameter else info.labels,
        value=np.array([one.value for one in info.conditions], dtype=float),
        full=full,
        trouble=troubles(samples),
        hollow=(points["n"] > 0) & (points["n"] < full),
    )


def _by_variant(samples: Samples, points: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {name: points.iloc[numbers].set_index("name") for name, numbers in curves_of(samples.info).items()}


def _layer(samples: Samples, metric: Measure, points: pd.DataFrame, look: Look, gaps: str) -> Layer:
    info = samples.info
    title = info.marked(metric.name, metric.title)
    if metric is METRICS["cost"]:
        title += f": ${captions.number(float(np.nansum(metric.of(samples))))} in all"
    return Layer(
        across=info.parameter or "a row per variant",
        metric=metric,
        title=title,
        about=captions.about(samples, captions.interval_kind(samples, metric, points), list(points["n"])),
        warning=captions.joined(captions.warning(samples, metric.name), gaps),
        points=_by_variant(samples, points),
        look=look,
    )


def _gaps(samples: Samples, metric: Measure, points: pd.DataFrame) -> str:
    """Words for the points that are hollow or absent."""
    words = []
    if points["hollow"].any():
        fewest = points[points["hollow"]].nsmallest(1, "n").iloc[0]
        words.append(f"hollow points lack rows (n down to {fewest['n']:,} of {fewest['full']:,})")
    absent = [samples.info.labels[number] for number in points.index[points["mean"].isna()]]
    if 0 < len(absent) < len(points):
        words.append(f"no figure at {', '.join([*absent[:6], '…'] if len(absent) > 6 else absent)}")
    return captions.joined(*words)
