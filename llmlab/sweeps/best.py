"""The value or the variant to use."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import pandas as pd

from llmlab.analysis.notes import notes_about
from llmlab.analysis.samples import Samples
from llmlab.analysis.selection import choose
from llmlab.analysis.summary import require
from llmlab.protocol import ConditionInfo, Note, RunInfo
from llmlab.protocol.notes import worded
from llmlab.settings import Settings
from llmlab.sweeps.display.advice import advice, as_code
from llmlab.sweeps.display.captions import number
from llmlab.sweeps.display.tables import differences_table
from llmlab.views.html import render


@dataclass(frozen=True, repr=False, eq=False)
class Best:
    """What `run.best` found: the condition that came first, and how sure that is.

    Attributes:
        condition: All that made the winning rows, with the model, the system prompt and the template.
        ties: Those that can't be told from it: values, variants, or (variant, value) where both vary.
        passed_over: Likewise, those whose nonsense or loops the metric would have rewarded.
        withheld: There is no verdict, since missing rows or a change of model could have made this one first. The
            result says what would settle it.
        score, interval: The winner's own, which include its luck.
        held_out: What to expect of it. It chooses on half the samples (or prompts) and scores on the other half, both
            ways round. It is NaN with too few samples.
        differences: Every other condition against it.

    Example:
        best = run.best("right")
        best.variant, best.value, best.ties
        lab.settings = best.settings
    """

    metric: str
    condition: ConditionInfo
    ties: list[Any]
    passed_over: list[Any]
    withheld: bool
    score: float
    interval: tuple[float, float]
    held_out: float
    differences: pd.DataFrame
    headline: str
    reasons: list[str]
    notes: list[Note]

    @property
    def parameter(self) -> str | None:
        """The swept parameter, if there is one."""
        return self.condition.parameter

    @property
    def value(self) -> float | str | None:
        """Its value: a number, or a word such as "off"."""
        return _value(self.condition)

    @property
    def variant(self) -> str | None:
        """The variant's name, if the run has variants."""
        return self.condition.variant

    @property
    def settings(self) -> Settings:
        """Settings that send what the winning rows sent, a penalty of exactly 0 included."""
        return Settings.from_dict(self.condition.settings).in_words()

    @property
    def kwargs(self) -> dict[str, Any]:
        """What the winning rows sent besides the model, the messages and the seed, under the provider's own names.

        `client.chat.completions.create(model=..., messages=..., **best.kwargs)` repeats it. Where it has a field that
        the SDK lacks, such as `min_p`, pass it as `extra_body=best.kwargs`.
        """
        return deepcopy(self.condition.fields)

    def __str__(self) -> str:
        return "\n".join([f"{self.headline}.", *self.reasons, *self.notes])

    def __repr__(self) -> str:
        if self.withheld:
            return f"<Best: {self.headline}>"
        scores = f"{self.metric} {number(self.score)}, held out {number(self.held_out)}"
        return f"<Best {self.condition.title.replace(' = ', '=')}: {scores}, ties {self.ties}>"

    def _repr_html_(self) -> str:
        return best_html(self, {})


def best_html(best: Best, fixes: Mapping[str, str]) -> str:
    return render(
        "sweeps/result",
        title=best.headline,
        lines=best.reasons,
        code="" if best.withheld else as_code(best.condition),
        table=differences_table(best.differences, best.parameter),
        notes=[worded(note, fixes) for note in best.notes],
    )


def best(samples: Samples, metric: str, *, minimize: bool | None = None) -> Best:
    chosen, info = require(samples, metric), samples.info
    selection = choose(samples, chosen, minimize=minimize)
    point = selection.points.iloc[selection.winner]
    headline, reasons = advice(selection, chosen, samples)
    return Best(
        metric=metric,
        condition=info.conditions[selection.winner],
        ties=[_key(info.conditions[number], info) for number in selection.ties],
        passed_over=[_key(info.conditions[number], info) for number in selection.passed_over],
        withheld=selection.withheld,
        score=float(point["mean"]),
        interval=(float(point["low"]), float(point["high"])),
        held_out=selection.held_out,
        differences=selection.gaps.reset_index(drop=True),
        headline=headline,
        reasons=reasons,
        notes=notes_about(samples, metric),
    )


def _value(condition: ConditionInfo) -> float | str | None:
    return condition.label if condition.value is None else condition.value


def _key(condition: ConditionInfo, info: RunInfo) -> Any:
    if info.is_plain:
        return _value(condition)
    return (condition.variant, _value(condition)) if info.parameter else condition.title
