"""The words around a figure or a table. None of them is a prompt's, a reply's or a stop string's text."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmlab.analysis.metrics import Metric
from llmlab.analysis.notes import caveats, counted
from llmlab.analysis.samples import Samples
from llmlab.protocol import RunInfo


def number(value: float) -> str:
    """About three significant digits, with no exponent for everyday sizes."""
    if pd.isna(value):
        return "–"
    if value and not 1e-9 <= abs(value) < 1e9:
        return f"{value:.3g}"
    if abs(value) >= 100:
        return f"{value:,.0f}"
    digits = 3 if abs(value) >= 1 else 2
    places = digits - 1 - math.floor(math.log10(abs(value) or 1))
    return f"{value + 0.0:.{places}f}" if value else "0"


def span(low: float, high: float) -> str:
    if pd.isna(low):
        return ""
    if low == high:
        return "exact"
    if low > 0 and high - low < 0.05 * high:  # enough digits to tell the ends apart
        places = max(0, -math.floor(math.log10(high - low)))
        return f"{low:,.{places}f} to {high:,.{places}f}"
    return f"{number(low)} to {number(high)}"


def listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def title_of(metric: Metric, model_labelled: Sequence[str]) -> str:
    return metric.title + (" (model-labelled)" if metric.name in model_labelled else "")


def unit_of(metric: Metric, samples: Samples) -> str:
    if not metric.windowed or not samples.has_text.any():
        return metric.unit
    return f"{metric.unit}\n({_window(samples)})"


def window_note(samples: Samples) -> str:
    if not samples.has_text.any():
        return ""
    return f"Diversity and repetition read each reply's {_window(samples)}, so that length can't sway them."


def held_fixed(info: RunInfo, without: Sequence[str] = ()) -> str:
    held = {name: value for name, value in info.held.items() if value is not None and name not in ("seed", *without)}
    parts = [
        counted(len(np.atleast_1d(value)), "stop string") if name == "stop" else f"{name}={value:g}"
        for name, value in held.items()
        if name == "stop" or isinstance(value, int | float)
    ]
    parts += [f"{name} set" for name, value in info.options.items() if value and name not in without]
    return f"held fixed: {', '.join(parts)}" if parts else ""


def sample_size(samples: Samples, n: Sequence[int] | None = None) -> str:
    """Such as `n = 24 per value, 3 prompts`."""
    counts = [count for count in (samples.count(samples.answered) if n is None else n) if count] or [0]
    return f"n = {_range(min(counts), max(counts))} per value, {counted(samples.prompts, 'prompt')}"


def interval_kind(metric: Metric, points: pd.DataFrame, over: str) -> str:
    if points["low"].isna().all():
        return "no interval" if metric.scale else "no interval, as it depends on n"
    return "95% intervals" + (" over prompts" if over == "prompts" else "")


def subtitle(info: RunInfo, *parts: str) -> str:
    return joined(f"{info.provider}/{info.model}", held_fixed(info) or "nothing else sent", *parts)


def warning(samples: Samples, info: RunInfo) -> str:
    return joined(*(caveat.brief for caveat in caveats(samples, info)))


def joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def _window(samples: Samples) -> str:
    windows = samples.window[samples.has_text]
    return f"first {_range(windows.min(), windows.max())} words"


def _range(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,}–{high:,}"
