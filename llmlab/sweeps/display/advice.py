"""Which condition to use and how sure that is, in sentences."""

from typing import Any

import numpy as np

from llmlab.analysis.breakdowns import troubles
from llmlab.analysis.differences import MISSING_ROWS, NEARLY_SAME, OTHER_MODEL, SAME, margin_in_words
from llmlab.analysis.measure import Measure
from llmlab.analysis.metrics import NONSENSE
from llmlab.analysis.samples import Samples
from llmlab.analysis.selection import Selection, halved_by
from llmlab.analysis.summary import draws_of, exempt
from llmlab.protocol import ConditionInfo, RunInfo
from llmlab.protocol.notes import listed
from llmlab.sweeps.display.captions import number, span
from llmlab.sweeps.display.tuned import tuned_advice

_MOST_IN_A_HEADLINE = 60  # characters of ties
_MOST_IN_A_SENTENCE = 160
_OBSTACLES = {
    OTHER_MODEL: (
        "No verdict: the model changed along with the conditions",
        "But the server answered {} with another model, so a difference may be the model's.",
    ),
    MISSING_ROWS: (
        "No verdict: missing rows could change it",
        "But rows that failed, were never drawn or have no figure leave open how it stands to {}.",
    ),
}


def advice(selection: Selection, metric: Measure, samples: Samples) -> tuple[str, list[str]]:
    """A headline, and the sentences that back it."""
    headline, (standing, *lines) = _verdict(selection, metric, samples)
    info, trouble = samples.info, troubles(samples)
    if own := trouble[selection.winner]:
        if selection.beaten and not selection.withheld:
            headline = f"{info.conditions[selection.winner].title} comes first, but its text {own}"
        return headline, [standing, f"But its text {own}, so read its replies before you use it.", *lines]
    if metric.fooled and np.isnan(NONSENSE.of(samples)[samples.group == selection.winner]).all():
        lines.insert(0, f"Nonsense can do well on {metric.name}, so read its replies before you use it.")
    if selection.passed_over:
        standing = f"Where the text holds together, {standing}"
        means = selection.points["mean"]
        others = [f"{info.labels[n]} ({number(means[n])}, but its text {trouble[n]})" for n in selection.passed_over]
        lines.insert(0, f"That passes over {_named(others)}.")
        if selection.gaps.empty:
            headline = f"Use {info.conditions[selection.winner].title}: only there does the text hold together"
    elif not selection.duels and (broken := [info.labels[n] for n in selection.ties if trouble[n]]):
        lines.insert(0, f"Among its ties, the text falls apart or loops for {_named(broken)}.")
    return headline, [standing, *lines]


def _verdict(selection: Selection, metric: Measure, samples: Samples) -> tuple[str, list[str]]:
    info = samples.info
    labels, standing = info.labels, _standing(selection, metric, info)
    for verdict, (headline, cause) in _OBSTACLES.items():
        if unsettled := selection.with_verdict(verdict):
            remedies = _remedies(samples, metric) if verdict == MISSING_ROWS else ["Draw all the rows afresh."]
            return headline, [standing, cause.format(_named([labels[number] for number in unsettled])), *remedies]
    if selection.duels:
        headline, lines = tuned_advice(selection, metric, samples)
        return headline, [standing, *lines]
    ties, beaten = ([labels[number] for number in numbers] for numbers in (selection.ties, selection.beaten))
    if ties and len(selection.with_verdict(SAME, NEARLY_SAME)) == len(selection.gaps):
        how = "the same" if len(selection.with_verdict(SAME)) == len(ties) else "almost the same"
        return f"Every {_noun(info)} gave {how} replies", [standing, "So these rows give no reason to choose one."]
    lines = [standing]
    if beaten:
        lines.append(f"It is better than {_named(beaten)} by more than chance would explain.")
    if ties:
        lines.append(f"These samples can't tell it from {_named(ties)}.{_stakes(selection, metric, samples)}")
    if np.isfinite(selection.held_out) and (ties or beaten):
        lines.append(
            f"Expect about {number(selection.held_out)}: that is what the winner of half the "
            f"{halved_by(samples, metric)} scored on the other half. A winner's own score includes its luck."
        )
    scope = "prompts like these" if samples.over == "prompts" else "these prompts; others may behave differently"
    return _headline(info, selection.winner, ties, beaten), [*lines, f"This describes {scope}."]


def as_code(condition: ConditionInfo, *, texts: bool = True) -> str:
    """What it sent, as keywords for an SDK."""
    fields = condition.fields if texts else _numbers_in(condition.fields)
    code = ", ".join(f"{name}={value!r}" for name, value in ({"model": condition.model} | fields).items())
    hidden = [
        f"more of {name}" if name in fields else name
        for name, value in condition.fields.items()
        if name not in fields or fields[name] != value
    ]
    return f"{code}  # and {listed(hidden)}" if hidden else code


def _numbers_in(fields: dict[str, Any]) -> dict[str, Any]:
    """With those of `options`, where Ollama has its settings. The keys of any other table could be the user's text."""
    numbers: dict[str, Any] = {name: value for name, value in fields.items() if isinstance(value, int | float)}
    return numbers | ({"options": _numbers_in(fields["options"])} if isinstance(fields.get("options"), dict) else {})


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


def _remedies(samples: Samples, metric: Measure) -> list[str]:
    lacks_figure = np.isnan(metric.of(samples)) & ~exempt(samples, metric)
    is_final = samples.frame["error_kind"].notna().to_numpy()
    causes = {
        "Running it again draws only the rows that are missing.": len(samples) < samples.info.planned
        or (~samples.answered & ~is_final).any(),
        "Invalid, filtered and timed-out replies have no figure, but a pass-or-fail score counts them.": (
            lacks_figure & is_final
        ).any(),
        "Give every reply a score: one that can't be read should fail, and not be passed over.": metric.name
        in samples.info.scorings
        and (lacks_figure & samples.answered).any(),
    }
    return [remedy for remedy, applies in causes.items() if applies]


def _named(names: list[str]) -> str:
    return listed(names) if len(listed(names)) <= _MOST_IN_A_SENTENCE else f"{len(names)} others"


def _standing(selection: Selection, metric: Measure, info: RunInfo) -> str:
    point = selection.points.iloc[selection.winner]
    interval = f"95% interval {span(point['low'], point['high'])}" if np.isfinite(point["low"]) else "no interval"
    if point["low"] == point["high"]:
        interval = "no chance is involved"
    rank = "lowest" if selection.minimize else "highest"
    if (selection.points["mean"] == point["mean"]).sum() > 1:
        rank = f"joint {rank}"
    figures = f"{number(point['mean'])} ({interval}, n = {point['n']:,.0f})"
    return f"{info.conditions[selection.winner].title} comes {rank} on {info.marked(metric.name)}: {figures}."


def _stakes(selection: Selection, metric: Measure, samples: Samples) -> str:
    """How much a tie could still lose by."""
    tied = selection.gaps.loc[selection.ties]
    worst = tied["high"].max() if selection.minimize else tied["low"].min()
    if not np.isfinite(worst):
        return " Take more samples to compare them."
    margin = abs(np.log(worst) if metric.in_logs else worst)
    loss = margin_in_words(margin, metric)
    return (
        f" A tied {_noun(samples.info)} could still be worse by up to {loss}; "
        f"more {draws_of(samples, metric)} would narrow that."
        if margin
        else ""
    )


def _noun(info: RunInfo) -> str:
    if info.is_plain:
        return "value"
    return "condition" if any(condition.parameter for condition in info.conditions) else "variant"
