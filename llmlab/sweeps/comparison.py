"""The same sweep on several models or providers."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from llmlab.analysis.across_runs import Pooled, RunLike, differing_settings
from llmlab.analysis.differences import contrasts
from llmlab.analysis.labels import numbers_of
from llmlab.analysis.notes import caveats, counted
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import curve, require, summary_of
from llmlab.errors import InputError
from llmlab.settings import OFF, PARAMETERS
from llmlab.sweeps.display import captions
from llmlab.sweeps.display.tables import summary_table
from llmlab.views.html import render

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COUNTED_IN_TOKENS = ("length", "tokens", "perplexity", "entropy", "kept")


def compare(*runs: RunLike, names: Sequence[str] | None = None) -> "Comparison":
    """Set runs of one parameter side by side, on the prompts that they share."""
    if len(runs) == 1 and isinstance(runs[0], list | tuple):
        runs = tuple(runs[0])
    if len(runs) < 2 or not all(hasattr(run, "frame") and hasattr(run, "info") for run in runs):
        raise InputError("compare() takes two or more runs, as in compare(run_a, run_b).")
    if len(swept := dict.fromkeys(run.info.parameter for run in runs)) > 1:
        raise InputError(
            f"These runs sweep different parameters ({', '.join(swept)}), so they share no axis. "
            "To rank parameters, use lab.sensitivity()."
        )
    if names is not None and (isinstance(names, str) or not len(set(names)) == len(names) == len(runs)):
        raise InputError(f"names must be a list of {len(runs)} different names, one for each run.")
    return Comparison(runs, list(map(str, names or _names(runs))))


class Comparison:
    def __init__(self, runs: Sequence[RunLike], names: list[str]) -> None:
        self.runs, self.names, self.parameter = list(runs), names, runs[0].info.parameter
        self._samples = Pooled(runs)
        self._scores = list(dict.fromkeys(score for run in runs for score in run.info.scores))
        self._model_labelled = [score for run in runs for score in run.info.model_labelled]
        self._differing = differing_settings([run.info for run in runs]) + self._samples.differing_context()

    @property
    def frame(self) -> pd.DataFrame:
        """Every run's rows, with a `run` column."""
        frames = [run.frame.assign(run=name) for name, run in zip(self.names, self.runs, strict=True)]
        return pd.concat(frames, ignore_index=True)

    @property
    def notes(self) -> list[str]:
        """How the runs are not alike, then what would mislead in each."""
        own = [
            f"{name}: {note}"
            for name, run in zip(self.names, self.runs, strict=True)
            for note in [*run.info.notes, *caveats(Samples(run.frame, run.info.labels), run.info)]
        ]
        return [f"{flag[0].upper()}{flag[1:]}." for flag in self._unlike("length")] + own

    def summary(self, metrics: str | Sequence[str] | None = None, *, over: str = "samples") -> pd.DataFrame:
        """A row for each run and value."""
        table = summary_of(self._samples, metrics, scores=self._scores, over=over)
        labels = [label for _, label in self._samples.places]
        table = table.assign(label=labels, value=numbers_of(labels))
        table.insert(0, "run", [self.names[run] for run, _ in self._samples.places])
        return table

    def differences(self, metric: str, *, over: str = "samples") -> pd.DataFrame:
        """Each later run minus the first, at the values that both have."""
        groups = {place: group for group, place in enumerate(self._samples.places)}
        places = [(run, label) for run, label in groups if run and (0, label) in groups]
        if not places:
            raise InputError("The runs have no value in common, so there is nothing to subtract. Use plot().")
        pairs = [(groups[place], groups[0, place[1]]) for place in places]
        labels = [label for _, label in places]
        keys = {"run": [self.names[run] for run, _ in places], "baseline": self.names[0], "label": labels}
        table = contrasts(self._samples, require(self._samples, metric, over), pairs, over)
        return pd.DataFrame(keys).assign(value=numbers_of(labels)).join(table)

    def plot(self, metric: str | None = None, *, ax: "Axes | None" = None, over: str = "samples") -> "Axes":
        """A curve for each run: of `metric`, or else of the first score that all have, or else of diversity."""
        from llmlab.sweeps.display import across_runs, plots
        from llmlab.views import figures

        shared = (score for score in self._scores if all(score in run.info.scores for run in self.runs))
        usual = "diversity" if all(run.info.samples > 1 for run in self.runs) else "words"
        chosen = require(self._samples, metric or next(shared, usual), over)
        points = curve(self._samples, chosen, over)
        curves, hollow, warnings = {}, {}, self._unlike(chosen.name)
        for number, (name, run) in enumerate(zip(self.names, self.runs, strict=True)):
            curves[name] = points[[place[0] == number for place in self._samples.places]].set_axis(run.info.labels)
            hollow[name], gaps = plots.incomplete(curves[name], chosen, self._samples.prompts * run.info.samples)
            gaps = gaps if curves[name]["n"].any() else f"no {chosen.name}"
            if own := captions.joined(captions.warning(Samples(run.frame, run.info.labels), run.info), gaps):
                warnings.append(f"{name}: {own.replace(' · ', ', ')}")
        ax = figures.styled(ax, height=5.4 + 0.3 * len(self.runs))
        across_runs.draw_curves(ax, self.parameter, curves, hollow)
        plots.metric_axis(ax, chosen, self._samples)
        models = dict.fromkeys(f"{run.info.provider}/{run.info.model}" for run in self.runs)
        subtitle = captions.joined(
            ", ".join(model for model in models if not any(model in name for name in self.names)),
            captions.held_fixed(self.runs[0].info, without=self._differing),
            captions.sample_size(self._samples, list(points["n"])),
            captions.interval_kind(chosen, points, over),
        )
        figures.heading(ax, captions.title_of(chosen, self._model_labelled), subtitle, captions.joined(*warnings))
        return ax

    def __repr__(self) -> str:
        return f"<Comparison of {self.parameter}: {', '.join(self.names)}>"

    def _repr_html_(self) -> str:
        table = summary_table(self.summary(), self.parameter, self._model_labelled)
        title = f"{self.parameter} in {counted(len(self.runs), 'run')}"
        window = captions.window_note(self._samples)
        return render("sweeps/result", title=title, lines=[], table=table, small_print=window, notes=self.notes)

    def _unlike(self, metric: str) -> list[str]:
        flags = []
        if self._differing:
            flags.append(f"the runs also differ in {captions.listed(self._differing)}")
        if self._samples.unshared:
            flags.append(f"left out: {counted(self._samples.unshared, 'prompt')} that not every run has")
        if metric in _COUNTED_IN_TOKENS and len({run.info.model for run in self.runs}) > 1:
            flags.append("each model counts in its own tokens")
        return flags


def _names(runs: Sequence[RunLike]) -> list[str]:
    """Each run's model, and where that doesn't tell them apart, what it held fixed or its place in the list."""
    names = [f"{run.info.provider}/{run.info.model}" for run in runs]
    if len(set(names)) == len(names):
        return names
    differing = [
        name for name in differing_settings([run.info for run in runs]) if name in PARAMETERS or name == "max_tokens"
    ]
    models = names if len(set(names)) > 1 else [""] * len(runs)
    names = [
        ", ".join(filter(None, [model, *(f"{name}={_sent(run.info.held.get(name))}" for name in differing)]))
        for model, run in zip(models, runs, strict=True)
    ]
    copies = Counter(names)
    return [name if copies[name] == 1 else f"{name} run {place}".strip() for place, name in enumerate(names, start=1)]


def _sent(value: float | None) -> str:
    return OFF if value is None else f"{value:g}"
