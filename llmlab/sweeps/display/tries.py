"""pass@k or a vote against the number of tries, with a curve per condition."""

from dataclasses import replace

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from llmlab.analysis.conditions import in_display_order
from llmlab.analysis.lookup import counting
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import curve, require
from llmlab.analysis.tries import planned_per_prompt
from llmlab.errors import InputError
from llmlab.sweeps.display import captions
from llmlab.sweeps.display.layers import Layer, Look, Series, add_layer
from llmlab.sweeps.display.marks import metric_axis, name_series
from llmlab.views.figures import font

_MOST_VOTES = 128  # beyond it a vote is settled, and counting every choice is slow


def plot_tries(samples: Samples, name: str | None, look: Look) -> Axes:
    """The number of tries doubles from 1 to the run's samples, and takes in the score's own."""
    if name is None or (tries := (metric := require(samples, name)).tries) is None:
        raise InputError('against="k" needs pass_at or majority, as in plot(pass_at(8, "right"), against="k").')
    info, most = samples.info, int(planned_per_prompt(samples).max())
    most = min(most, _MOST_VOTES) if tries.answers else most
    ks = sorted({tries.k, most, *(2**power for power in range(most.bit_length()))})
    curves = {k: curve(samples, counting(replace(metric, name=f"{name} of {k}"), replace(tries, k=k))) for k in ks}
    points, conditions = pd.concat(curves), in_display_order(info)
    names = [one.title for one in info.conditions]
    layer = Layer(
        across="k, the number of tries",
        metric=metric,
        title=f"{'Vote of k' if tries.answers else 'pass@k'} on {info.marked(tries.score)}",
        about=captions.about(samples, captions.interval_kind(samples, metric, points)),
        warning=captions.warning(samples, name),
        points={names[number]: pd.DataFrame(points.xs(number, level=1)) for number in conditions},
        look=look,
    )
    return add_layer(look.axes(height=5.4 + 0.1 * len(conditions)), layer, _draw)


def _draw(ax: Axes, series: list[Series], layers: list[Layer]) -> None:
    lines = []
    for place, one in enumerate(series):
        # Nudged apart, so that one curve's bars don't hide another's.
        ks = one.points.index.to_numpy(float) * 2 ** ((place - (len(series) - 1) / 2) * min(0.04, 0.25 / len(series)))
        ax.vlines(ks, one.points["low"], one.points["high"], color=one.color, alpha=0.4)
        lines += ax.plot(ks, one.points["mean"], color=one.color, marker=one.marker, clip_on=False, in_layout=False)
    ticks = sorted({k for one in series for k in one.points.index})
    ticks = [k for k, following in zip(ticks, [*ticks[1:], 2 * ticks[-1]], strict=True) if following > 1.2 * k]
    ax.set_xscale("log")
    ax.set_xticks(ticks, map(str, ticks))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlabel(f"{layers[0].across} (log scale)", **font())
    metric_axis(ax, "y", layers)
    name_series(ax, series, lines)
