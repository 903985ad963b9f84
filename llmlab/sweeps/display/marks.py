"""The marks of each kind of plot: curves, a ranking, a trade-off, a heat map and effects."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm, Normalize
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from llmlab.analysis.differences import DIFFERS
from llmlab.analysis.measure import Measure
from llmlab.sweeps.display.captions import number, span
from llmlab.sweeps.display.layers import Layer, Series
from llmlab.sweeps.display.value_axis import ValueAxis, label_ticks, name_rows
from llmlab.views.figures import GREY, INK, SMALL, TEXT, WARNING, font, legend, literal

_MOST_WRITTEN_CELLS = 12  # across a heat map


def draw_curves(ax: Axes, series: list[Series], layers: list[Layer]) -> None:
    values = pd.concat([one.points["value"] for one in series])
    axis = ValueAxis(ax, layers[0].across, values[~values.index.duplicated()])
    # Nudged apart, so that one curve's points and bars don't hide another's.
    nudges = (np.arange(len(series)) - (len(series) - 1) / 2) * min(0.05, 0.25 / len(series))
    lines = [axis.curve(one.points, one.color, one.marker, nudge) for one, nudge in zip(series, nudges, strict=True)]
    metric_axis(ax, "y", layers)
    for one, nudge in zip(series, nudges, strict=True):
        _ring_broken(ax, axis.placed(one.points, nudge).assign(y=one.points["mean"]))
    name_series(ax, series, lines)


def _ring_broken(ax: Axes, points: pd.DataFrame) -> None:
    """A ring around each point whose text falls apart or loops, and the word beside the first of each kind."""
    broken = points[(points["trouble"] != "") & points["mean"].notna()]
    if broken.empty:
        return
    ax.scatter(broken["x"], broken["y"], s=260, facecolors="none", edgecolors=WARNING, linewidths=1.6, clip_on=False)
    to_fraction = (ax.transScale + ax.transLimits).transform
    for trouble, x, y in broken.drop_duplicates("trouble")[["trouble", "x", "y"]].itertuples(index=False):
        across, up = to_fraction((x, y))
        offset, outline = -20 if up > 0.5 else 20, [withStroke(linewidth=3, foreground="white")]
        side = "right" if across > 0.97 else "left" if across < 0.03 else "center"  # so that it stays in the picture
        place: dict[str, Any] = {"textcoords": "offset points", "ha": side, "va": "center", "in_layout": False}
        ax.annotate(trouble, (x, y), (0, offset), **place, path_effects=outline, **font(SMALL, WARNING))


def draw_ranking(ax: Axes, series: list[Series], layers: list[Layer]) -> None:
    """A row for each condition, in the order given."""
    names, lines = list[str](), []
    for one in series:
        points, places = one.points, len(names) + np.arange(len(one.points))
        style: dict[str, Any] = {"color": one.color, "markersize": 9, "clip_on": False, "in_layout": False}
        ax.hlines(places, points["low"], points["high"], color=one.color, linewidth=2.2, alpha=0.6)
        lines += ax.plot(points["mean"], places, one.marker, **style)
        if (hollow := points["hollow"].to_numpy()).any():
            ax.plot(points["mean"][hollow], places[hollow], one.marker, markerfacecolor="white", **style)
        names += list(points.index)
    name_rows(ax, names)
    metric_axis(ax, "x", layers)
    name_series(ax, series, lines)


def draw_tradeoff(across: Measure, ax: Axes, series: list[Series], layers: list[Layer]) -> None:
    lines = []
    for one in series:
        points, path = one.points, one.points[one.points["joined"]]
        ax.hlines(points["mean"], points["x_low"], points["x_high"], color=one.color, alpha=0.3)
        ax.vlines(points["x_mean"], points["low"], points["high"], color=one.color, alpha=0.3)
        ax.plot(path["x_mean"], path["mean"], color=one.color, linewidth=1.5)
        style: dict[str, Any] = {"color": one.color, "markersize": 8, "clip_on": False, "in_layout": False}
        lines += ax.plot(points["x_mean"], points["mean"], one.marker, **style)
    metric_axis(ax, "x", [replace(layers[0], metric=replace(across, unit=layers[0].across))])
    metric_axis(ax, "y", layers)
    for one in series:
        _ring_broken(ax, one.points.assign(x=one.points["x_mean"], y=one.points["mean"]).dropna(subset="x"))
        _name_points(ax, one.points, one.color if len(series) > 1 else INK)
    name_series(ax, series, lines)


def draw_heatmap(ax: Axes, parameter: str, cells: dict[str, pd.DataFrame], metric: Measure, color: Any) -> None:
    """`cells` has each row's points, all with the same labels."""
    means = np.array([points["mean"] for points in cells.values()])
    low, high = np.nanmin(means), np.nanmax(means)
    if metric.log_axis and low > 0:
        norm: Normalize = LogNorm(low, max(high, 2 * low))
    else:  # from 0, so that a small effect looks small
        norm = Normalize(min(low, 0), 1 if metric.scale and metric.scale.high == 1 else high or 1)
    shades = LinearSegmentedColormap.from_list("", ["#F7F7F7", color])
    image = ax.imshow(means, cmap=shades, norm=norm, aspect="auto")
    labels = list(next(iter(cells.values())).index)
    name_rows(ax, list(cells))
    label_ticks(ax, parameter, np.arange(len(labels), dtype=float), labels)
    ax.grid(False)
    if len(labels) > _MOST_WRITTEN_CELLS:
        ax.figure.colorbar(image, ax=ax)
        return
    has_room = ax.bbox.width / ax.figure.dpi / len(labels) > 0.6
    for row, points in enumerate(cells.values()):
        for column, point in enumerate(points.to_dict("records")):
            is_dark = np.isfinite(point["mean"]) and np.dot(shades(norm(point["mean"]))[:3], (0.3, 0.59, 0.11)) < 0.52
            interval = span(point["low"], point["high"]).replace(" to ", "–") if has_room else ""
            place: dict[str, Any] = {"xy": (column, row), "textcoords": "offset points", "ha": "center", "va": "center"}
            ink = "white" if is_dark else INK
            ax.annotate(number(point["mean"]), xytext=(0, 7 if interval else 0), **place, **font(TEXT, ink))
            ax.annotate(interval, xytext=(0, -8), **place, **font(SMALL - 2, ink))


def draw_effects(ax: Axes, effects: pd.DataFrame, unit: str, color: Any) -> None:
    """A row per parameter, with its change from the baseline."""
    kind = "ratio" if "ratio" in effects else "difference"
    places, entries = np.arange(len(effects)), {}
    differs = (effects["verdict"] == DIFFERS).to_numpy(bool)
    for name, chosen, ink, face in (("differs", differs, color, color), ("could be chance", ~differs, GREY, "white")):
        if chosen.any():
            rows = effects[chosen]
            ax.hlines(places[chosen], rows["low"], rows["high"], color=ink, linewidth=2)
            (entries[name],) = ax.plot(rows[kind], places[chosen], "o", color=ink, markerfacecolor=face, markersize=9)
    ax.axvline(float(kind == "ratio"), color=GREY, linewidth=1)
    if kind == "ratio":
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(FuncFormatter(_plain_tick))
        ax.xaxis.set_minor_formatter(NullFormatter())
    moves = zip(effects["parameter"], effects["baseline"], effects["label"], strict=True)
    name_rows(ax, [f"{name}: {start} → {end}" for name, start, end in moves])
    ax.set_xlabel(f"{'ratio' if kind == 'ratio' else 'change'}: {unit}".replace("\n", " "), **font())
    legend(ax, entries)


def metric_axis(ax: Axes, side: Literal["x", "y"], layers: list[Layer]) -> None:
    """Scale and label it after drawing. It starts at 0 where it can, so that a small effect looks small."""
    axis, metrics = ax.xaxis if side == "x" else ax.yaxis, [layer.metric for layer in layers]
    unit = "; ".join(dict.fromkeys(metric.unit for metric in metrics))
    low, high = axis.get_data_interval()
    is_log = all(metric.log_axis for metric in metrics) and low > 0 and high > 10 * low
    ax.set(**{f"{side}scale": "log" if is_log else "linear"})
    unit += "\n(log scale)" if is_log else ""
    axis.set_label_text(unit.replace("\n", " ") if side == "x" else unit, **font())
    if not np.isfinite(high):
        return
    is_rate = all(metric.scale and metric.scale.rate for metric in metrics)
    axis.set_major_formatter(PercentFormatter(1) if is_rate else FuncFormatter(_plain_tick))
    if is_log:
        axis.set_major_locator(LogLocator(subs=(1, 3) if high < 1000 * low else (1,)))
        axis.set_minor_formatter(NullFormatter())
        ax.autoscale(axis=side)
    elif all(metric.scale and metric.scale.high == 1 for metric in metrics) and (is_rate or high > 0.4):
        ax.set(**{f"{side}lim": (0, 1.03)})
    elif low >= 0:
        ax.set(**{f"{side}lim": (0, 1.08 * high or 1)})
    else:
        ax.autoscale(axis=side)


def _plain_tick(value: float, _: Any = None) -> str:
    return f"{value:,.10f}".rstrip("0").rstrip(".") if abs(value) < 1e9 else f"{value:.0e}"


def name_series(ax: Axes, series: list[Series], lines: list[Any]) -> None:
    named = {one.name: line for one, line in zip(series, lines, strict=True) if one.name}
    for name, line in named.items():
        line.set_label(literal(name))
    if named:
        inches = ax.bbox.width / ax.figure.dpi
        legend(ax, named, columns=int(np.clip(inches // (0.5 + 0.08 * max(map(len, named))), 1, 4)))


def _name_points(ax: Axes, points: pd.DataFrame, ink: Any) -> None:
    """Label each point. Those that nearly coincide share a label."""
    names: dict[tuple[float, float], list[str]] = {}
    to_fraction = (ax.transScale + ax.transLimits).transform
    for label, x, y in points[["x_mean", "mean"]].dropna().itertuples():
        near = (other for other in names if np.all(np.abs(to_fraction(other) - to_fraction((x, y))) < (0.06, 0.05)))
        names.setdefault(next(near, (x, y)), []).append(label)
    for point, labels in names.items():
        text = ", ".join(labels) if len(labels) < 5 else f"{labels[0]} … {labels[-1]}"
        # Level with its point, or it could be taken for a neighbour's.
        offset, side = (-9, "right") if to_fraction(point)[0] > 0.95 - 0.015 * len(text) else (9, "left")
        place: dict[str, Any] = {"textcoords": "offset points", "ha": side, "va": "center"}
        outline = [withStroke(linewidth=3, foreground="white")]
        ax.annotate(literal(text), point, (offset, 0), **place, path_effects=outline, **font(TEXT, ink))
