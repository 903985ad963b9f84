"""Which value to use and how sure that is, in sentences."""

import numpy as np

from llmlab.analysis.differences import margin_in_words
from llmlab.analysis.metrics import Metric
from llmlab.analysis.selection import Selection
from llmlab.protocol import RunInfo
from llmlab.sweeps.display.captions import listed, number, span


def advice(choice: Selection, metric: Metric, info: RunInfo, *, over: str) -> tuple[str, list[str]]:
    """A headline, and the sentences that back it."""
    setting, point = f"{info.parameter} = {choice.label}", choice.points.loc[choice.label].to_dict()
    name = metric.name + " (model-labelled)" * (metric.name in info.model_labelled)
    interval = f"95% interval {span(point['low'], point['high'])}" if np.isfinite(point["low"]) else "no interval"
    if point["low"] == point["high"]:
        interval = "no chance is involved"
    joint = "joint " * int((choice.points["mean"] == point["mean"]).sum() > 1)
    rank = f"{joint}{'lowest' if choice.minimize else 'highest'} on {name}"
    lines = [f"{setting} comes {rank}: {number(point['mean'])} ({interval}, n = {point['n']:,.0f})."]
    if choice.beaten:
        headline = f"Use {setting}"
        lines.append(f"It is better than {listed(choice.beaten)} by more than chance would explain.")
    elif not choice.ties:
        headline = f"Only {setting} was measured"
    else:
        headline = (
            f"No {info.parameter} value is measurably better than {'another' if len(choice.ties) > 1 else 'the other'}"
        )
    if choice.ties:
        headline += f", or {'any of ' * (len(choice.ties) > 1)}{', '.join(choice.ties)}" * bool(choice.beaten)
        lines.append(f"These samples can't tell it from {listed(choice.ties)}.{_stakes(choice, metric)}")
    if unmeasured := list(choice.points.index[choice.points["mean"].isna()]):
        lines.append(f"There is no figure for {listed(unmeasured)}, which could be better.")
    if np.isfinite(choice.held_out) and (choice.ties or choice.beaten):
        lines.append(
            f"Expect about {number(choice.held_out)}: that is what the winner of half the samples scored on the "
            "other half. A winner's own score includes its luck."
        )
    scope = "prompts like these" if over == "prompts" else "these prompts; others may behave differently"
    return headline, [*lines, f"This describes {scope}."]


def _stakes(choice: Selection, metric: Metric) -> str:
    """How much a tied value could still lose by."""
    tied = choice.gaps[choice.gaps["label"].isin(choice.ties)]
    worst = tied["high"].max() if choice.minimize else tied["low"].min()
    if not np.isfinite(worst):
        return " Take more samples to compare them."
    margin = abs(np.log(worst) if metric.in_logs else worst)
    loss = margin_in_words(margin, metric)
    return f" A tied value could still be worse by up to {loss}; more samples would narrow that." if margin else ""
