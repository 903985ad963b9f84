"""The words around a figure or a table. None of them is a prompt's, a reply's or a stop string's text."""

import math
from collections.abc import Sequence

import pandas as pd

from llmlab.analysis.measure import Measure
from llmlab.analysis.metrics import METRICS
from llmlab.analysis.notes import notes_about
from llmlab.analysis.samples import Samples
from llmlab.protocol import RunInfo
from llmlab.protocol.notes import counted
from llmlab.sweeps.display.provenance import held_fixed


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
    if abs(low) < min(abs(high) / 100, 1):  # digits that small would only be noise beside the other end
        low = round(low, 2 - math.floor(math.log10(abs(high))) - (abs(high) < 1))
    return f"{number(low)} to {number(high)}"


def scope(samples: Samples) -> str:
    about = "prompts like these" if samples.over == "prompts" else "these prompts alone"
    return f"95% intervals are in brackets, and are about {about}."


def sample_size(samples: Samples, n: Sequence[int] | None = None) -> str:
    """Such as `n = 24 per value, 3 prompts`."""
    counts = [count for count in (samples.count(samples.answered) if n is None else n) if count] or [0]
    each = "value" if samples.info.is_plain else "condition"
    return f"n = {_range(min(counts), max(counts))} per {each}, {counted(samples.prompts, 'prompt')}"


def interval_kind(samples: Samples, metric: Measure, points: pd.DataFrame) -> str:
    if points["low"].isna().all():
        return "no interval" if metric.scale else "no interval, as it depends on n"
    return "95% intervals" + (" over prompts" if samples.over == "prompts" else "")


def chosen_rows(info: RunInfo) -> str:
    return f"where {' and '.join(info.queries)}" if info.queries else ""


def about(samples: Samples, intervals: str = "", n: Sequence[int] | None = None) -> list[str]:
    """The phrases of a subtitle."""
    info = samples.info
    are_named = all(one.model_name in (one.variant or "") for one in info.conditions)
    models = [] if are_named else info.models
    if len(models) > 1:
        models = [model.rpartition("/")[2] for model in models]
    held = held_fixed(info) or ("nothing else sent" if info.is_plain else "")
    phrases = [info.name or "", ", ".join(models), held, chosen_rows(info), sample_size(samples, n), intervals]
    return list(filter(None, phrases))


def warning(samples: Samples, metric: str = "") -> str:
    briefs = [note.brief for note in notes_about(samples, metric)]
    if metric in METRICS and METRICS[metric].in_tokens and len({one.model for one in samples.info.conditions}) > 1:
        briefs.append("each model counts in its own tokens")
    return joined(*dict.fromkeys(briefs))


def joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def _range(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,}–{high:,}"
