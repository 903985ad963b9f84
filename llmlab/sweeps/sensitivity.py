"""Parameters ranked by how far each moves a metric from one baseline."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from llmlab.analysis.differences import contrasts
from llmlab.analysis.intervals import ALPHA, Over
from llmlab.analysis.notes import notes_about
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import require
from llmlab.errors import InputError, SweepRefused
from llmlab.protocol import Emit, Note
from llmlab.settings import OFF, sweepable
from llmlab.sweeps.display.tables import differences_table
from llmlab.sweeps.drawing import Draw
from llmlab.sweeps.estimate import Estimate
from llmlab.sweeps.measuring import Named, measuring
from llmlab.sweeps.plan import Design
from llmlab.sweeps.run import Run
from llmlab.sweeps.runner import decided
from llmlab.views.html import render

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OF_THE_RUN = ("summary", "best", "grid", "tradeoff", "report", "save", "query", "failures", "info")


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity:
    """A view of `run`, which holds the baseline and each parameter's moves from it.

    `summary`, `best`, `grid`, `tradeoff`, `report`, `save`, `query` and `failures` are the run's own.

    Each parameter moves to the ends and the middle of its grid. The ranking is for those values and that baseline, and
    shows no interaction between parameters. `skipped` says why any parameter could not be swept.

    Example:
        study = lab.sensitivity("Name a fish.", ["temperature", "top_k"], temperature=1, max_tokens=8)
        study.plot()
    """

    run: Run
    skipped: dict[str, str]
    metric: str = "diversity"
    over: Over | None = None

    def by(self, metric: Named, *, over: Over | None = None) -> "Sensitivity":
        """The same rows ranked by another metric, with no new request: `study.by("length")`."""
        samples, (name,) = measuring(self.run.frame, self.run.info, [metric], over)
        require(samples, name)
        return replace(self, run=replace(self.run, frame=samples.frame, info=samples.info), metric=name, over=over)

    def score(self, **scorers: Any) -> "Sensitivity":
        """Score the rows as `Run.score` does, and rank by the first score: `study.score(right=matches())`."""
        return replace(self, run=self.run.score(**scorers), metric=next(iter(scorers), self.metric))

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Every value against the baseline.

        A parameter's intervals hold all at once, so that the one picked for being largest can be trusted too.
        """
        samples, moves = self._samples, self.run.info.conditions[1:]
        lines = [(move.parameter, self._baseline(str(move.parameter)), move.label) for move in moves]
        keys = pd.DataFrame(lines, columns=["parameter", "baseline", "label"])
        alpha = ALPHA / keys.groupby("parameter")["label"].transform("size").to_numpy(float)
        pairs = [(number, 0) for number in range(1, samples.groups)]
        return keys.join(contrasts(samples, require(samples, self.metric), pairs, alpha))

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row per parameter: its value that moved the metric furthest. The largest effect comes first."""
        table = self.differences
        sizes = np.abs(np.log(table["ratio"]) if "ratio" in table else table["difference"])
        return table.iloc[np.argsort(-sizes, kind="stable")].drop_duplicates("parameter").reset_index(drop=True)

    @property
    def notes(self) -> list[Note]:
        """What was not swept, and what could mislead in the ranking."""
        return notes_about(self._samples, self.metric)

    def plot(
        self, metric: Named | None = None, *, ax: "Axes | None" = None, title: str | None = None, color: Any = None
    ) -> "Axes":
        """Draw `frame`, or the ranking by another `metric`: `study.plot("length")`. The rest is as in `Run.plot`."""
        from llmlab.sweeps.display.layers import Look
        from llmlab.sweeps.display.plots import plot_effects

        study = self if metric is None else self.by(metric, over=self.over)
        look = Look(ax, title or study._title(), color, shown=True)
        return plot_effects(study._samples, study.metric, study.frame, look)

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_THE_RUN:
            raise AttributeError(f"A Sensitivity has no {name!r}. Its rows are a Run, in .run.")
        return getattr(self.run, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_OF_THE_RUN]

    def __repr__(self) -> str:
        parameters = dict.fromkeys(str(move.parameter) for move in self.run.info.conditions[1:])
        return f"<Sensitivity of {self.metric} to {', '.join(parameters)}>"

    def __str__(self) -> str:
        return "\n".join([str(differences_table(self.frame)), *self.notes])

    def _repr_html_(self) -> str:
        lines = ["Each parameter's largest effect over the values tried, with the others at the baseline."]
        table = differences_table(self.frame)
        return render("sweeps/result", title=self._title(), lines=lines, table=table, notes=self.notes)

    @cached_property
    def _samples(self) -> Samples:
        return Samples(self.run.frame, self.run.info, self.over)

    def _baseline(self, name: str) -> str:
        sent = self.run.info.conditions[0].sent.get(name)
        return f"{sent:.12g}" if sent is not None and sweepable(name).accepts(sent) else OFF

    def _title(self) -> str:
        return f"What moves {self.run.info.marked(self.metric)} most"


async def study(design: Design, draw: Draw, emit: Emit) -> Sensitivity | Estimate:
    """Draw the design, without each parameter that is refused."""
    design = await decided(design, emit)  # once, so that every try shares one budget
    skipped: dict[str, str] = {}
    while len(design.conditions) > 1:
        try:
            result = await draw(design, emit)
            return Sensitivity(result, skipped) if isinstance(result, Run) else result
        except SweepRefused as refusal:
            if (name := refusal.parameter) is None:
                raise
            skipped[name] = str(refusal)
            note = Note("skipped", f"{name} was not swept.", quote=str(refusal), brief=f"not swept: {name}")
            others = [condition for condition in design.conditions if condition.parameter != name]
            design = replace(design, conditions=others, notes=(*design.notes, note))
    raise InputError(f"No parameter could be swept. {' '.join(f'{name}: {why}' for name, why in skipped.items())}")
