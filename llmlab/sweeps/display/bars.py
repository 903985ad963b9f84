"""Stacked bars, one for each condition. Each function returns words for what it could not draw."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from llmlab.analysis.conditions import in_display_order
from llmlab.analysis.samples import Samples
from llmlab.sweeps.display.value_axis import label_ticks, name_rows
from llmlab.views.figures import BLUE, GREEN, INK, ORANGE, PINK, SKY, font, legend, say

_REASONS = {"stop": ("stop", BLUE), "length": ("length (cut off)", ORANGE), "tool_calls": ("tool_calls", GREEN)}
_Layers = dict[str, tuple[np.typing.ArrayLike, str]]


def draw_finish_reasons(ax: Axes, samples: Samples) -> str:
    reasons = samples.frame["finish_reason"].where(samples.answered)
    counts = {
        name: (samples.count(reasons.isin([reason]).to_numpy()), color) for reason, (name, color) in _REASONS.items()
    }
    others = samples.answered & ~reasons.isin(list(_REASONS)).to_numpy()
    names = reasons[others].fillna("not reported").unique()
    counts[str(names[0])[:24] if len(names) == 1 else "other reasons"] = samples.count(others), PINK
    counts["failed"] = samples.count(~samples.answered), INK
    present = samples.count(np.ones(len(samples), bool))
    planned = np.maximum(present, [max(one.planned, 1) for one in samples.info.conditions])
    counts["not run"] = planned - present, "#DDDDDD"
    axis = _stack(ax, samples, {name: (n / planned, color) for name, (n, color) in counts.items()})
    ax.set(**{f"{axis.axis_name}lim": (0, 1)})
    axis.set_major_formatter(PercentFormatter(1))
    axis.set_label_text("share of requests", **font())
    return ""


def draw_tokens(ax: Axes, samples: Samples) -> str:
    prompt, completion = samples.numbers("prompt_tokens"), samples.numbers("completion_tokens")
    reasoning = np.minimum(np.nan_to_num(samples.numbers("reasoning_tokens")), completion)
    known = ~np.isnan(prompt + completion)
    tokens = pd.DataFrame({"prompt": prompt, "reasoning": reasoning, "reply": completion - reasoning})[known]
    per_prompt = tokens.groupby([samples.group[known], samples.prompt[known]]).mean()
    means = per_prompt.groupby(level=0).mean().reindex(range(samples.groups), fill_value=0)
    colors = {"prompt": "#BBBBBB", "reasoning": SKY, "reply": BLUE}
    axis = _stack(ax, samples, {name: (means[name].to_numpy(), color) for name, color in colors.items()})
    axis.set_label_text("tokens per request", **font())
    if not known.any():
        say(ax, "Nothing to draw: no token counts were reported.")
        return ""
    unknown = (samples.answered & np.isnan(prompt + completion)).sum()
    return f"{unknown:,} without token counts" if unknown else ""


def _stack(ax: Axes, samples: Samples, layers: _Layers) -> Any:
    """Upright for values, and on their sides for names, which are longer. Returns the axis that they grow along."""
    info, order = samples.info, in_display_order(samples.info)
    places, start, entries = np.arange(len(order), dtype=float), np.zeros(len(order)), {}
    bar = ax.bar if info.is_plain else ax.barh
    for name, (amounts, color) in layers.items():
        lengths = np.asarray(amounts, dtype=float)[order]
        if lengths.any():
            entries[name] = bar(places, lengths, 0.72, start, color=color, edgecolor="white", linewidth=0.6)
            start = start + lengths
    labels = info.labels
    if info.is_plain:
        ax.set_xlim(-0.6, len(order) - 0.4)
        label_ticks(ax, str(info.parameter), places, [labels[number] for number in order])
    else:
        name_rows(ax, [labels[number] for number in order])
    if entries:
        legend(ax, entries, columns=4 if len(entries) < 5 else 3)
    return ax.yaxis if info.is_plain else ax.xaxis
