"""A sweep's result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from llmlab.analysis.differences import differences
from llmlab.analysis.intervals import Over
from llmlab.analysis.notes import notes_on
from llmlab.analysis.scoring import apply_scorers
from llmlab.analysis.summary import summarize
from llmlab.client.client import Client
from llmlab.client.jobs import Job
from llmlab.errors import InputError
from llmlab.explorer.branches import Branches
from llmlab.explorer.branching import branches
from llmlab.explorer.inspection import token_statistics
from llmlab.files.row_files import load_rows, save_rows
from llmlab.protocol import RunInfo
from llmlab.sweeps.judge import Judge
from llmlab.views.console import watch
from llmlab.views.html import Html

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from llmlab.sweeps.best import Best


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """`frame` has a row per sample. Methods that add columns return a new Run."""

    frame: pd.DataFrame
    info: RunInfo
    client: Client | None = None

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a run that `save` wrote as JSON Lines or Parquet."""
        return cls(*load_rows(path))

    @property
    def notes(self) -> list[str]:
        """What could mislead in these rows."""
        return notes_on(self.frame, self.info)

    def score(self, **scorers: Any) -> Self:
        """Add a column per scorer: `run.score(right=matches("contains"), short=lambda row: len(row.text) < 200)`."""
        frame, notes = apply_scorers(self.frame, scorers)
        judged = [name for name in self.info.model_labelled if name not in scorers]
        outdated = tuple(f"The scorer {name} raised" for name in scorers)
        info = replace(
            self.info,
            notes=[note for note in self.info.notes if not note.startswith(outdated)] + notes,
            scores=list(dict.fromkeys([*self.info.scores, *scorers])),
            model_labelled=judged + [name for name, scorer in scorers.items() if isinstance(scorer, Judge)],
        )
        return replace(self, frame=frame, info=info)

    def inspect(self) -> Self:
        """Add each row's mean `entropy` and `kept` set size, by running its tokens through the local model again."""
        if self.client is None:
            raise InputError(f"inspect() needs the model. Open the run with Lab({self.name!r}).open_run(...).")
        statistics = watch(Job(partial(token_statistics, self.client, self.frame, self.info)))
        return replace(self, frame=self.frame.assign(**{name: statistics[name] for name in statistics.columns}))

    def branches(self, prompt_id: str | None = None, sample_id: int = 0) -> Branches:
        """For one seed, where each value's text leaves its neighbour's, and the two tokens that competed there."""
        return Branches(watch(Job(lambda _: branches(self.client, self.frame, self.info, prompt_id, sample_id))))

    def summary(self, metrics: str | Sequence[str] | None = None, *, over: Over = "samples") -> pd.DataFrame:
        """A row per value: each metric with its 95% interval, and n."""
        return summarize(self.frame, metrics, scores=self.info.scores, over=over)

    def differences(self, metric: str, *, baseline: float | str | None = None, over: Over = "samples") -> pd.DataFrame:
        """Paired differences in one metric from a baseline value, with a verdict for each."""
        return differences(self.frame, metric, baseline=baseline, over=over)

    def best(self, metric: str, *, minimize: bool | None = None, over: Over = "samples") -> "Best":
        """The winning value, those that can't be told from it, and its Settings."""
        from llmlab.sweeps.best import best

        return best(self.frame, self.info, metric, minimize=minimize, over=over)

    def plot(self, what: str | None = None, *, ax: "Axes | None" = None, over: Over = "samples") -> Any:
        """An overview Figure, or the Axes of one metric, score, "finish_reasons", "tokens" or "cost"."""
        from llmlab.sweeps.display.plots import plot_run

        return plot_run(self.frame, self.info, what, ax=ax, over=over)

    def tradeoff(self, quality: str, *, ax: "Axes | None" = None, over: Over = "samples") -> "Axes":
        """Plot a score against diversity, with a point per value."""
        from llmlab.sweeps.display.plots import plot_tradeoff

        return plot_tradeoff(self.frame, self.info, quality, ax=ax, over=over)

    def grid(self, **choices: Any) -> Html:
        """Outputs side by side, with a column per value."""
        from llmlab.sweeps.display.grid import output_grid

        return output_grid(self.frame, self.info, **choices)

    def report(
        self,
        path: str | PathLike[str],
        *,
        metric: str | None = None,
        minimize: bool | None = None,
        texts: bool = True,
        over: Over = "samples",
    ) -> Path:
        """Write one self-contained HTML page. `texts=False` leaves out every prompt and reply."""
        from llmlab.sweeps.display.report import report_page

        page = report_page(self.frame, self.info, metric=metric, minimize=minimize, texts=texts, over=over)
        file = Path(path).expanduser()
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(page, encoding="utf-8", errors="replace")
        except OSError as error:
            raise InputError(f"Can't write the report to {path}: {error}") from None
        return file

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the rows as .jsonl or .parquet, which `Run.load` reads back whole, or as .csv or .xlsx."""
        save_rows(self.frame, self.info, path)
        return Path(path).expanduser()

    @property
    def name(self) -> str:
        return f"{self.info.provider}/{self.info.model}"

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy or a pickle leaves out the client, which holds a key and open connections.
        return type(self), (self.frame, self.info)

    def __repr__(self) -> str:
        info = self.info
        return f"<Run of {self.name}: {info.parameter} at {', '.join(info.labels)}; {len(self.frame):,} rows>"

    def _repr_html_(self) -> str:
        from llmlab.sweeps.display.overview import overview_html

        return overview_html(self.frame, self.info)
