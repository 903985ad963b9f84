"""Plots of several runs: curves side by side, and parameters ranked by their effect."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter

from llmlab.analysis.differences import DIFFERS
from llmlab.sweeps.display.plots import plain_tick
from llmlab.sweeps.display.value_axis import ValueAxis
from llmlab.views.figures import BLUE, COLOURS, GREY, MARKERS, font, legend, literal


def draw_curves(ax: Axes, parameter: str, curves: dict[str, pd.DataFrame], hollow: dict[str, list[str]]) -> None:
    axis = ValueAxis(ax, parameter, list(dict.fromkeys(label for points in curves.values() for label in points.index)))
    # Nudged apart, so that one run's points and bars don't hide another's.
    nudges = (np.arange(len(curves)) - (len(curves) - 1) / 2) * min(0.05, 0.25 / len(curves))
    lines = {
        name: axis.curve(
            points,
            color=COLOURS[place % len(COLOURS)],
            marker=MARKERS[(place + place // len(COLOURS)) % len(MARKERS)],
            nudge=nudges[place],
            hollow=hollow[name],
        )
        for place, (name, points) in enumerate(curves.items())
    }
    legend(ax, lines, columns=2 if max(map(len, lines)) < 32 and ax.bbox.width / ax.figure.dpi > 5 else 1)


def draw_ranking(ax: Axes, ranking: pd.DataFrame, unit: str) -> None:
    """A row per parameter, the largest effect first."""
    kind = "ratio" if "ratio" in ranking else "difference"
    places, entries = -np.arange(len(ranking)), {}
    differs = (ranking["verdict"] == DIFFERS).to_numpy(bool)
    for name, chosen, color, face in (("differs", differs, BLUE, BLUE), ("could be chance", ~differs, GREY, "white")):
        if chosen.any():
            rows = ranking[chosen]
            ax.hlines(places[chosen], rows["low"], rows["high"], color=color, linewidth=2)
            (entries[name],) = ax.plot(rows[kind], places[chosen], "o", color=color, markerfacecolor=face, markersize=9)
    ax.axvline(float(kind == "ratio"), color=GREY, linewidth=1)
    if kind == "ratio":
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(FuncFormatter(plain_tick))
        ax.xaxis.set_minor_formatter(NullFormatter())
    moves = zip(ranking["parameter"], ranking["baseline"], ranking["label"], strict=True)
    ax.set_yticks(places, [f"{name}\n{literal(f'{start} → {end}')}" for name, start, end in moves])
    ax.set_ylim(-len(ranking) + 0.4, 0.6)
    ax.grid(False, axis="y")
    ax.grid(axis="x", color="#E6E6E6")
    ax.set_xlabel(f"{'ratio' if kind == 'ratio' else 'change'}: {unit}".replace("\n", " "), **font())
    legend(ax, entries)
