"""The value to use."""

from dataclasses import dataclass

import pandas as pd

from llmlab.analysis.labels import settings_at, value_at
from llmlab.analysis.notes import caveats
from llmlab.analysis.samples import Samples
from llmlab.analysis.selection import choose
from llmlab.analysis.summary import require
from llmlab.protocol import RunInfo
from llmlab.settings import Settings
from llmlab.sweeps.display.advice import advice
from llmlab.sweeps.display.captions import number
from llmlab.sweeps.display.tables import differences_table
from llmlab.views.html import render


@dataclass(frozen=True, repr=False, eq=False)
class Best:
    parameter: str
    metric: str
    value: float | str  # a number, or "off"
    ties: list[float | str]  # the other values that can't be told from it
    settings: Settings
    score: float
    interval: tuple[float, float]
    held_out: float  # what to expect of it, since `score` includes a winner's luck; NaN with too few samples
    differences: pd.DataFrame  # every other value against it
    headline: str
    reasons: list[str]
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join([f"{self.headline}.", *self.reasons, *self.notes])

    def __repr__(self) -> str:
        scores = f"{self.metric} {number(self.score)}, held out {number(self.held_out)}"
        return f"<Best {self.parameter}={self.value}: {scores}, ties {self.ties}>"

    def _repr_html_(self) -> str:
        table = differences_table(self.differences, self.parameter)
        return render("sweeps/result", title=self.headline, lines=self.reasons, table=table, notes=self.notes)


def best(
    frame: pd.DataFrame, info: RunInfo, metric: str, *, minimize: bool | None = None, over: str = "samples"
) -> Best:
    """The value with the highest mean `metric`, or the lowest for a cost. On a draw, `off` or the neutral one wins."""
    samples = Samples(frame, info.labels)
    chosen = require(samples, metric, over)
    choice = choose(samples, chosen, minimize=minimize, over=over)
    point = choice.points.loc[choice.label].to_dict()
    headline, reasons = advice(choice, chosen, info, over=over)
    return Best(
        parameter=info.parameter,
        metric=metric,
        value=value_at(info, choice.label),
        ties=[value_at(info, label) for label in choice.ties],
        settings=settings_at(info, choice.label),
        score=point["mean"],
        interval=(point["low"], point["high"]),
        held_out=choice.held_out,
        differences=choice.gaps,
        headline=headline,
        reasons=reasons,
        notes=[str(caveat) for caveat in caveats(samples, info) if caveat.brief or caveat.score == metric],
    )
