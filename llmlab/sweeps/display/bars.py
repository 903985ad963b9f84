"""Stacked bars, one for each swept value. Each function returns words for what it could not draw."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from llmlab.analysis.labels import in_axis_order
from llmlab.analysis.samples import Samples
from llmlab.protocol import RunInfo
from llmlab.sweeps.display.value_axis import label_ticks
from llmlab.views.figures import BLUE, GREEN, INK, ORANGE, PINK, SKY, font, legend, say

_REASONS = {"stop": ("stop", BLUE), "length": ("length (cut off)", ORANGE), "tool_calls": ("tool_calls", GREEN)}
_Layers = dict[str, tuple[np.typing.ArrayLike, str]]


def draw_finish_reasons(ax: Axes, samples: Samples, info: RunInfo) -> str:
    reasons = samples.frame["finish_reason"].where(samples.answered)
    counts = {
        name: (samples.count(reasons.isin([reason]).to_numpy()), color) for reason, (name, color) in _REASONS.items()
    }
    others = samples.answered & ~reasons.isin(list(_REASONS)).to_numpy()
    names = reasons[others].fillna("not reported").unique()
    counts[str(names[0])[:24] if len(names) == 1 else "other reasons"] = samples.count(others), PINK
    counts["failed"] = samples.count(~samples.answered), INK
    present = samples.count(np.ones(len(samples), bool))
    planned = np.maximum(present, max(info.planned // max(len(info.labels), 1), 1))
    counts["not run"] = planned - present, "#DDDDDD"
    _stack(ax, samples, info, {name: (n / planned, color) for name, (n, color) in counts.items()})
    ax.set_ylim(0, 1)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_ylabel("share of requests", **font())
    return ""


def draw_tokens(ax: Axes, samples: Samples, info: RunInfo) -> str:
    prompt, completion = samples.numbers("prompt_tokens"), samples.numbers("completion_tokens")
    reasoning = np.minimum(np.nan_to_num(samples.numbers("reasoning_tokens")), completion)
    known = samples.shared(~np.isnan(prompt + completion))
    tokens = pd.DataFrame({"prompt": prompt, "reasoning": reasoning, "reply": completion - reasoning})[known]
    per_prompt = tokens.groupby([samples.group[known], samples.prompt[known]]).mean()
    means = per_prompt.groupby(level=0).mean().reindex(range(len(samples.labels)), fill_value=0)
    colors = {"prompt": "#BBBBBB", "reasoning": SKY, "reply": BLUE}
    _stack(ax, samples, info, {name: (means[name].to_numpy(), color) for name, color in colors.items()})
    ax.set_ylabel("tokens per request", **font())
    if not known.any():
        say(ax, "Nothing to draw: no token counts were reported.")
        return ""
    unknown = (samples.answered & np.isnan(prompt + completion)).sum()
    return f"{unknown:,} without token counts" if unknown else ""


def _stack(ax: Axes, samples: Samples, info: RunInfo, layers: _Layers) -> None:
    order = in_axis_order(info.parameter, samples.labels)
    places, bottom, entries = np.arange(len(order), dtype=float), np.zeros(len(order)), {}
    for name, (amounts, color) in layers.items():
        heights = np.asarray(amounts, dtype=float)[order]
        if heights.any():
            entries[name] = ax.bar(places, heights, 0.72, bottom, color=color, edgecolor="white", linewidth=0.6)
            bottom = bottom + heights
    ax.set_xlim(-0.6, max(len(order), 1) - 0.4)
    label_ticks(ax, info.parameter, places, [samples.labels[place] for place in order])
    if entries:
        legend(ax, entries, columns=4 if len(entries) < 5 else 3)
