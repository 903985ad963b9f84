"""Parameters ranked by how far each moves a metric from one baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from llmlab.analysis.across_runs import Pooled, RunLike
from llmlab.analysis.differences import contrasts
from llmlab.analysis.intervals import ALPHA
from llmlab.analysis.metrics import Metric
from llmlab.analysis.notes import caveats
from llmlab.analysis.samples import Samples
from llmlab.analysis.scoring import Scorer
from llmlab.analysis.summary import require
from llmlab.errors import InputError
from llmlab.sweeps.display import captions
from llmlab.sweeps.display.tables import differences_table
from llmlab.views.html import render

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Sensitivity:
    """`runs` has a sweep for each parameter, which includes its baseline. `skipped` says why others have none."""

    def __init__(
        self,
        runs: Sequence[RunLike],
        baselines: Mapping[str, str],
        skipped: Mapping[str, str],
        metric: str = "diversity",
    ) -> None:
        if not runs:
            reasons = " ".join(f"{name}: {reason}" for name, reason in skipped.items())
            raise InputError(f"No parameter could be swept. {reasons}".strip())
        self.runs: dict[str, Any] = {run.info.parameter: run for run in runs}
        self.baselines, self.skipped, self.metric = dict(baselines), dict(skipped), metric
        self._samples = Pooled(runs)

    def by(self, metric: str) -> "Sensitivity":
        """The same runs ranked by another metric, with no new request."""
        require(self._samples, metric)
        return Sensitivity(list(self.runs.values()), self.baselines, self.skipped, metric)

    def score(self, **scorers: Scorer) -> "Sensitivity":
        """Score every run, and rank by the first of these scores."""
        runs = [run.score(**scorers) for run in self.runs.values()]
        return Sensitivity(runs, self.baselines, self.skipped, next(iter(scorers), self.metric))

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Every value against its parameter's baseline.

        A parameter's intervals hold all at once, so that the one picked for being largest can be trusted too.
        """
        parameters = list(self.runs)
        groups = {(parameters[run], label): group for group, (run, label) in enumerate(self._samples.places)}
        moves = [(name, self.baselines[name], label) for name, label in groups if label != self.baselines[name]]
        keys = pd.DataFrame(moves, columns=["parameter", "baseline", "label"])
        pairs = [(groups[name, label], groups[name, baseline]) for name, baseline, label in moves]
        alpha = ALPHA / keys.groupby("parameter")["label"].transform("size").to_numpy(float)
        return keys.join(contrasts(self._samples, self._metric, pairs, alpha=alpha))

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row per parameter: its value that moved the metric furthest. The largest effect comes first."""
        table = self.differences
        sizes = np.abs(np.log(table["ratio"]) if "ratio" in table else table["difference"])
        return table.iloc[np.argsort(-sizes, kind="stable")].drop_duplicates("parameter").reset_index(drop=True)

    @property
    def notes(self) -> list[str]:
        skipped = [f"{name} was not swept: {reason}" for name, reason in self.skipped.items()]
        own = [
            f"{name}: {caveat}"
            for name, run in self.runs.items()
            for caveat in caveats(Samples(run.frame, run.info.labels), run.info)
            if caveat.brief or caveat.score == self.metric
        ]
        return [*skipped, *own]

    def plot(self, metric: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        from llmlab.sweeps.display import across_runs
        from llmlab.views import figures

        if metric is not None and metric != self.metric:
            return self.by(metric).plot(ax=ax)
        ax = figures.styled(ax, height=2.9 + 0.55 * len(self.frame), width=9)
        across_runs.draw_ranking(ax, self.frame, captions.unit_of(self._metric, self._samples))
        infos = [run.info for run in self.runs.values()]
        pooled = replace(infos[0], planned=sum(info.planned for info in infos), held=self._held())
        size = captions.sample_size(self._samples, list(self.frame["pairs"]))
        skipped = f"not swept: {', '.join(self.skipped)}" if self.skipped else ""
        subtitle = captions.subtitle(pooled, size, "95% intervals").replace("held fixed", "baseline")
        figures.heading(ax, self._title(), subtitle, captions.joined(captions.warning(self._samples, pooled), skipped))
        return ax

    def __repr__(self) -> str:
        return f"<Sensitivity of {self.metric} to {', '.join(self.runs)}>"

    def __str__(self) -> str:
        return "\n".join([str(differences_table(self.frame, "parameter")), *self.notes])

    def _repr_html_(self) -> str:
        lines = ["Each parameter's largest effect over the values tried, with the others at the baseline."]
        table = differences_table(self.frame, "parameter")
        return render("sweeps/result", title=self._title(), lines=lines, table=table, notes=self.notes)

    @cached_property
    def _metric(self) -> Metric:
        return require(self._samples, self.metric)

    def _title(self) -> str:
        judged = any(self.metric in run.info.model_labelled for run in self.runs.values())
        return f"What moves {self.metric}{' (model-labelled)' * judged} most"

    def _held(self) -> dict[str, Any]:
        return {name: value for run in self.runs.values() for name, value in run.info.held.items()}
