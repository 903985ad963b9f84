"""A run's plots. Each takes `ax`, draws only there and returns it."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from llmlab.analysis.intervals import check_over
from llmlab.analysis.labels import in_axis_order
from llmlab.analysis.metrics import METRICS, Metric, metric_named
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import curve, has_figures, require, usual_metrics
from llmlab.errors import InputError
from llmlab.protocol import RunInfo
from llmlab.sweeps.display import captions
from llmlab.sweeps.display.bars import draw_finish_reasons, draw_tokens
from llmlab.sweeps.display.value_axis import ValueAxis
from llmlab.views.figures import BLUE, TEXT, banner, font, heading, literal, panels, say, styled

_BARS = {"finish_reasons": ("How replies ended", draw_finish_reasons), "tokens": ("Token usage", draw_tokens)}


def plot_run(
    frame: pd.DataFrame, info: RunInfo, what: str | None = None, *, ax: Axes | None = None, over: str = "samples"
) -> Figure | Axes:
    """A metric, a score, "finish_reasons", "tokens" or "cost" against the swept value. With none, an overview."""
    samples = Samples(frame, info.labels)
    if what is not None:
        return plot_one(samples, info, what, ax=ax, over=over)
    if ax is not None:
        raise InputError(
            "The overview is a whole figure. To draw on ax, name one thing, as in plot('diversity', ax=ax)."
        )
    return plot_overview(samples, info, over=over)


def plot_one(samples: Samples, info: RunInfo, what: str, *, ax: Axes | None = None, over: str = "samples") -> Axes:
    if what != "finish_reasons":
        metric_named(what, samples.frame, also=["finish_reasons"])
        require(samples, what, over)
    ax = styled(ax)
    title, size, gaps = _draw(ax, samples, info, what, over)
    heading(ax, title, captions.subtitle(info, size), captions.joined(captions.warning(samples, info), gaps))
    return ax


def plot_overview(samples: Samples, info: RunInfo, *, over: str = "samples", without: str | None = None) -> Figure:
    check_over(over, samples.prompts)
    diversity, repetition, length, _ = usual_metrics(samples)
    scores = [score for score in info.scores if score != without]
    names = [*scores, diversity if has_figures(samples, diversity) else repetition, length, *_BARS]
    if len(names) % 2:
        names.insert(-3, "end_loop" if repetition in names else repetition)
    figure, axes = panels(len(names) // 2, 2, 11, 3.7 * len(names) / 2)
    for ax, name in zip(axes, names, strict=True):
        title, _, gaps = _draw(ax, samples, info, name, over)
        heading(ax, title, warning=gaps)
    words = metric_named(length, samples.frame)
    kind = captions.interval_kind(words, curve(samples, words, over), over)
    subtitle = captions.subtitle(info, captions.sample_size(samples), kind)
    banner(figure, f"What {info.parameter} does", subtitle, captions.warning(samples, info))
    return figure


def plot_tradeoff(
    frame: pd.DataFrame, info: RunInfo, quality: str, *, ax: Axes | None = None, over: str = "samples"
) -> Axes:
    """A score against diversity, with a point for each value."""
    return tradeoff_of(Samples(frame, info.labels), info, quality, ax=ax, over=over)


def tradeoff_of(
    samples: Samples, info: RunInfo, quality: str, *, ax: Axes | None = None, over: str = "samples"
) -> Axes:
    metric, diversity = require(samples, quality, over), require(samples, "diversity", over)
    order = in_axis_order(info.parameter, samples.labels)
    x, y = curve(samples, diversity, over).iloc[order], curve(samples, metric, over).iloc[order]
    ax = styled(ax)
    ax.hlines(y["mean"], x["low"], x["high"], color=BLUE, alpha=0.3)
    ax.vlines(x["mean"], y["low"], y["high"], color=BLUE, alpha=0.3)
    ax.plot(x["mean"].drop("off", errors="ignore"), y["mean"].drop("off", errors="ignore"), color=BLUE, linewidth=1.5)
    ax.plot(x["mean"], y["mean"], "o", color=BLUE, markersize=8, clip_on=False, in_layout=False)
    ax.set_xlim(-0.03, 1.03)
    ax.set_xlabel("Diversity: " + captions.unit_of(diversity, samples).replace("\n", " "), **font())
    metric_axis(ax, metric, samples)
    _name_points(ax, x["mean"], y["mean"])
    size = captions.joined(captions.sample_size(samples, list(y["n"])), captions.interval_kind(metric, y, over))
    title = f"{captions.title_of(metric, info.model_labelled)} against diversity, by {info.parameter}"
    unplaced = list(x.index[x["mean"].isna() | y["mean"].isna()])
    gaps = f"no point for {', '.join(unplaced)}" if unplaced else ""
    heading(ax, title, captions.subtitle(info, size), captions.joined(captions.warning(samples, info), gaps))
    return ax


def metric_axis(ax: Axes, metric: Metric, samples: Samples) -> None:
    """Scale and label the y axis after drawing. It starts at 0 where it can, so that a small effect looks small."""
    ax.set_ylabel(captions.unit_of(metric, samples), **font())
    low, high = ax.dataLim.intervaly
    if not np.isfinite(high):
        return
    ax.yaxis.set_major_formatter(FuncFormatter(plain_tick))
    if metric.log_axis and low > 0 and high > 10 * low:
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 1000 * low else (1,)))
        ax.yaxis.set_major_formatter(FuncFormatter(plain_tick))
        ax.yaxis.set_minor_formatter(NullFormatter())
        ax.set_ylabel(f"{metric.unit}\n(log scale)", **font())
    elif metric.scale and metric.scale.high == 1 and (metric.scale.rate or high > 0.4):
        ax.set_ylim(0, 1.03)
        if metric.scale.rate:
            ax.yaxis.set_major_formatter(PercentFormatter(1))
    elif low >= 0:
        ax.set_ylim(0, 1.08 * high or 1)


def plain_tick(value: float, _: Any = None) -> str:
    return f"{value:,.10f}".rstrip("0").rstrip(".") if abs(value) < 1e9 else f"{value:.0e}"


def incomplete(points: pd.DataFrame, metric: Metric, planned: float) -> tuple[list[str], str]:
    """The labels whose points rest on fewer rows than were planned, and words that explain their hollow markers."""
    full = points["n"].max() if metric.scale is None else planned
    partial = list(points.index[points["n"].between(1, full - 1)])
    absent = list(points.index[points["mean"].isna()])
    words = f"no figure at {', '.join(absent[:6])}{', …' * (len(absent) > 6)}" if 0 < len(absent) < len(points) else ""
    fewest = f"hollow points lack rows (n down to {points['n'][partial].min():,} of {full:,.0f})" if partial else ""
    return partial, captions.joined(fewest, words)


def _draw(ax: Axes, samples: Samples, info: RunInfo, what: str, over: str) -> tuple[str, str, str]:
    """Draw one panel, and return its title, its sample size and its gaps in words."""
    if what in _BARS:
        title, draw = _BARS[what]
        return title, captions.sample_size(samples), draw(ax, samples, info)
    metric = metric_named(what, samples.frame)
    points = curve(samples, metric, over)
    hollow, gaps = incomplete(points, metric, info.planned / max(len(info.labels), 1))
    ValueAxis(ax, info.parameter, samples.labels).curve(points, hollow=hollow)
    metric_axis(ax, metric, samples)
    if points["mean"].isna().all():
        reason = "no prompt has it at every value" if has_figures(samples, what) else metric.missing
        say(ax, f"Nothing to draw: {reason if samples.answered.any() else Metric.missing}.")
    title = captions.title_of(metric, info.model_labelled)
    if metric is METRICS["cost"]:
        title += f": ${captions.number(float(np.nansum(metric.of(samples))))} in all"
    kind = captions.interval_kind(metric, points, over)
    return title, captions.joined(captions.sample_size(samples, list(points["n"])), kind), gaps


def _name_points(ax: Axes, x: "pd.Series[float]", y: "pd.Series[float]") -> None:
    """Label each point. Those that nearly coincide share a label."""
    names: dict[tuple[float, float], list[str]] = {}
    to_fraction = (ax.transScale + ax.transLimits).transform
    for label in x.index[x.notna() & y.notna()]:
        point = (x[label], y[label])
        near = (other for other in names if np.all(np.abs(to_fraction(other) - to_fraction(point)) < (0.06, 0.05)))
        names.setdefault(next(near, point), []).append(label)
    for point, labels in names.items():
        across, up = to_fraction(point)
        text = ", ".join(labels) if len(labels) < 5 else f"{labels[0]} … {labels[-1]}"
        offset = (-7 if across > 0.92 else 7, -16 if up > 0.92 else 7)
        side = "right" if across > 0.92 else "left"
        ax.annotate(literal(text), point, offset, textcoords="offset points", ha=side, **font(TEXT))
