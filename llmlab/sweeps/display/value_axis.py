"""The x axis of a sweep, and a curve drawn along it."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from llmlab.analysis.conditions import off_comes_first
from llmlab.analysis.words import Floats
from llmlab.views.figures import GREY, font, literal

_MOST_TICKS, _MOST_TIERS = 12, 4
_NUMBER = re.compile(r"[-+.\de]+|off|default \(.*\)")


class ValueAxis:
    """Values stand at their own numbers, so that a user can draw on the axes. Words stand apart, unjoined."""

    def __init__(self, ax: Axes, parameter: str, values: "pd.Series[float]") -> None:
        """`values` is by label, and missing for a word such as `off`."""
        self.ax, self.numbers = ax, values
        numbers = np.unique(self.numbers.dropna())
        spacing = self._choose_scale(numbers)
        forward, back = ax.xaxis.get_transform().transform, ax.xaxis.get_transform().inverted().transform
        drawn = forward(numbers) if len(numbers) else np.zeros(1)
        low, high = drawn.min(), drawn.max()
        self._step = (high - low) / min(len(numbers) - 1, 6) if high > low else 1.0
        words = self.numbers.index[self.numbers.isna()]
        side = -1 if off_comes_first(parameter) else 1
        edge = low if side < 0 else high
        apart = np.sort(edge + side * self._step * (np.arange(len(words)) + bool(len(numbers))))
        low, high = apart.min(initial=low), apart.max(initial=high)
        if len(words) and len(numbers):
            ax.axvline(back(np.array([edge + side * self._step / 2]))[0], color=GREY, linestyle=":", linewidth=1)
        self.positions = self.numbers.fillna(pd.Series(back(apart), index=words))
        ax.set_xlim(*back(np.array([low - 0.35 * self._step, high + 0.35 * self._step])))
        ticks = self.positions.sort_values().drop_duplicates()
        label_ticks(ax, parameter + spacing, ticks.to_numpy(), list(ticks.index))

    def placed(self, points: pd.DataFrame, nudge: float) -> pd.DataFrame:
        """The points with their `x`."""
        scale = self.ax.xaxis.get_transform()
        moved = scale.transform(self.positions[points.index].to_numpy()) + nudge * self._step
        return points.assign(x=scale.inverted().transform(moved))

    def curve(self, points: pd.DataFrame, color: Any, marker: str, nudge: float) -> Any:
        """Draw `mean`, `low` and `high`, indexed by label, and return the line. A missing mean leaves a gap."""
        points = self.placed(points, nudge).sort_values("x")
        joined = points[self.numbers[points.index].notna()]
        style: dict[str, Any] = {"color": color, "marker": marker, "markersize": 7 if len(points) < 25 else 3}
        style |= {"clip_on": False, "in_layout": False, "zorder": 3}  # a point at 0 or 100% is drawn whole
        (line,) = self.ax.plot(joined["x"], joined["mean"], linewidth=2.2, **style)
        self.ax.fill_between(joined["x"], joined["low"], joined["high"], color=color, alpha=0.15, linewidth=0)
        self.ax.vlines(points["x"], points["low"], points["high"], color=color, alpha=0.55, linewidth=1.4)
        for dots, face in ((points.drop(joined.index), color), (points[points["hollow"]], "white")):
            if len(dots):
                self.ax.plot(dots["x"], dots["mean"], linestyle="", markerfacecolor=face, **style)
        return line

    def _choose_scale(self, numbers: Floats) -> str:
        """Linear if that leaves the values room, else logarithmic, else evenly spaced. Returns words for the label."""
        if _has_room(numbers):
            self.ax.set_xscale("linear")
            return ""
        if numbers[0] > 0 and _has_room(np.log(numbers)):
            self.ax.set_xscale("log")
            return " (log scale)"
        ranks = np.arange(len(numbers), dtype=float)
        self.ax.set_xscale(
            "function", functions=(lambda x: _stretched(x, numbers, ranks), lambda x: _stretched(x, ranks, numbers))
        )
        return " (evenly spaced, not to scale)"


def label_ticks(ax: Axes, name: str, positions: Floats, labels: Sequence[str]) -> None:
    inches = ax.bbox.width / ax.figure.dpi
    texts = [literal(label, 20).replace("default (", "default\n(") for label in labels]
    widest = max((len(line) for text in texts for line in text.split("\n")), default=1)
    room = min(_MOST_TICKS, max(2, int(inches / (0.1 * widest + 0.08))))
    every = max(1, -(-len(texts) // room))
    if every <= _MOST_TIERS and not all(map(_NUMBER.fullmatch, labels)):
        # A number that is left out can be told from its neighbours. A word can't, so they take turns on lower lines.
        tier = "\n" * max((text.count("\n") + 1 for text in texts), default=1)
        texts, every = [tier * (place % every) + text for place, text in enumerate(texts)], 1
    shown = [place for place, text in enumerate(texts) if place % every == 0 or text == "off"]
    ax.set_xticks(positions[shown], [texts[place] for place in shown])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlabel(name, **font())


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """Make the y axis a list, with the first name at the top."""
    shortened = (name if len(name) <= 80 else f"{name[:79]}…" for name in names)
    ax.set_yticks(
        np.arange(len(names)), [literal(name.replace("/", "/ "), 30).replace("/ ", "/") for name in shortened], **font()
    )
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(False, axis="y")
    ax.grid(axis="x", color="#E6E6E6")


def _has_room(numbers: Floats) -> bool:
    gaps = np.diff(numbers)
    return len(numbers) < 3 or bool(gaps.min() >= min(0.08, 0.45 / len(gaps)) * gaps.sum())


def _stretched(x: Floats, source: Floats, target: Floats) -> Floats:
    """Straight lines through the points, carried on past both ends."""
    piece = np.clip(np.searchsorted(source, x) - 1, 0, len(source) - 2)
    return np.asarray(target[piece] + (x - source[piece]) * np.diff(target)[piece] / np.diff(source)[piece])
