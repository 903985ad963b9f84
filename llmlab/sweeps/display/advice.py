"""Which condition to use and how sure that is, in sentences."""

import numpy as np

from llmlab.analysis.differences import margin_in_words
from llmlab.analysis.metrics import Metric
from llmlab.analysis.selection import Selection
from llmlab.protocol import ConditionInfo, RunInfo
from llmlab.protocol.notes import listed
from llmlab.sweeps.display.captions import number, span

_MOST_IN_A_HEADLINE = 60  # characters of ties
_MOST_IN_A_SENTENCE = 160


def advice(selection: Selection, metric: Metric, info: RunInfo, *, over: str) -> tuple[str, list[str]]:
    """A headline, and the sentences that back it."""
    labels, points = info.labels, selection.points
    ties, beaten = ([labels[number] for number in numbers] for numbers in (selection.ties, selection.beaten))
    lines = [_standing(selection, metric, info)]
    if beaten:
        lines.append(f"It is better than {_named(beaten)} by more than chance would explain.")
    if ties:
        lines.append(f"These samples can't tell it from {_named(ties)}.{_stakes(selection, metric, info)}")
    if unmeasured := [labels[number] for number in points.index[points["mean"].isna()]]:
        lines.append(f"There is no figure for {listed(unmeasured)}, which could be better.")
    if np.isfinite(selection.held_out) and (ties or beaten):
        lines.append(
            f"Expect about {number(selection.held_out)}: that is what the winner of half the samples scored on the "
            "other half. A winner's own score includes its luck."
        )
    scope = "prompts like these" if over == "prompts" else "these prompts; others may behave differently"
    return _headline(info, selection.winner, ties, beaten), [*lines, f"This describes {scope}."]


def as_code(condition: ConditionInfo, *, texts: bool = True) -> str:
    """What it sent, as keywords for an SDK."""
    fields = {name: value for name, value in condition.fields.items() if texts or isinstance(value, int | float)}
    code = ", ".join(f"{name}={value!r}" for name, value in ({"model": condition.model} | fields).items())
    hidden = [name for name in condition.fields if name not in fields]
    return f"{code}  # and {listed(hidden)}" if hidden else code


def _headline(info: RunInfo, winner: int, ties: list[str], beaten: list[str]) -> str:
    title = info.conditions[winner].title
    if not beaten and not ties:
        return f"Only {title} was measured"
    if not beaten:
        what = f"{info.parameter} value" if info.is_plain else _noun(info)
        return f"No {what} is measurably better than {'another' if len(ties) > 1 else 'the other'}"
    if len(ties) <= 1:
        return ", or ".join([f"Use {title}", *ties])
    others = ", ".join(ties)
    return f"Use {title}, or any of {others if len(others) <= _MOST_IN_A_HEADLINE else f'its {len(ties)} ties'}"


def _named(names: list[str]) -> str:
    return listed(names) if len(listed(names)) <= _MOST_IN_A_SENTENCE else f"{len(names)} others"


def _standing(selection: Selection, metric: Metric, info: RunInfo) -> str:
    point = selection.points.iloc[selection.winner]
    interval = f"95% interval {span(point['low'], point['high'])}" if np.isfinite(point["low"]) else "no interval"
    if point["low"] == point["high"]:
        interval = "no chance is involved"
    rank = "lowest" if selection.minimize else "highest"
    if (selection.points["mean"] == point["mean"]).sum() > 1:
        rank = f"joint {rank}"
    figures = f"{number(point['mean'])} ({interval}, n = {point['n']:,.0f})"
    return f"{info.conditions[selection.winner].title} comes {rank} on {info.marked(metric.name)}: {figures}."


def _stakes(selection: Selection, metric: Metric, info: RunInfo) -> str:
    """How much a tie could still lose by."""
    tied = selection.gaps.loc[selection.ties]
    worst = tied["high"].max() if selection.minimize else tied["low"].min()
    if not np.isfinite(worst):
        return " Take more samples to compare them."
    margin = abs(np.log(worst) if metric.in_logs else worst)
    loss = margin_in_words(margin, metric)
    return (
        f" A tied {_noun(info)} could still be worse by up to {loss}; more samples would narrow that." if margin else ""
    )


def _noun(info: RunInfo) -> str:
    if info.is_plain:
        return "value"
    return "condition" if any(condition.parameter for condition in info.conditions) else "variant"
