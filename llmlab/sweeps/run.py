"""The result of a sweep or a comparison."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd

from llmlab.analysis.differences import differences
from llmlab.analysis.failures import failures
from llmlab.analysis.intervals import Over
from llmlab.analysis.notes import notes_on
from llmlab.analysis.samples import Samples
from llmlab.analysis.scoring import apply_scorers
from llmlab.analysis.summary import summary_by, summary_of
from llmlab.client.client import Client
from llmlab.client.connection import connect
from llmlab.client.jobs import Job
from llmlab.errors import InputError
from llmlab.explorer.branches import Branches
from llmlab.explorer.branching import branches
from llmlab.explorer.inspection import token_statistics
from llmlab.files.row_files import load_rows, save_rows
from llmlab.protocol import Note, RunInfo
from llmlab.store.store import Store
from llmlab.sweeps.best import Best, best
from llmlab.sweeps.display.grid import output_grid
from llmlab.sweeps.display.overview import overview_html
from llmlab.sweeps.display.provenance import what_varies
from llmlab.sweeps.judge import HasClient
from llmlab.sweeps.measuring import Named, measuring
from llmlab.sweeps.reading import read
from llmlab.sweeps.subsets import subset
from llmlab.views.console import watch
from llmlab.views.html import Html
from llmlab.writing import write_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from llmlab.widgets.rating import Rating


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Replies to some prompts under some conditions. Its methods return new Runs, and only `rate` changes this one.

    Attributes:
        frame: A plain DataFrame with a row per sample. `len(run)` counts them.
        info: All that made the rows: the conditions, the prompts' file, the scoring rules, the name and the date.

    Example:
        run = lab.sweep("Name a fish.", "temperature", [0, 1, 2], max_tokens=8)
        run.summary()
    """

    frame: pd.DataFrame
    info: RunInfo
    clients: tuple[Client, ...] = ()  # the models that wrote it, where they are at hand
    store: Store | bool = True  # where a person's picks are kept: True is the default store, and False is nowhere

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read what `save` wrote to `path` as JSON Lines or Parquet: `Run.load("rows.parquet")`."""
        return cls(*load_rows(path))

    @property
    def name(self) -> str:
        """The `name=` that it was given, or else its models."""
        return self.info.name or ", ".join(self.info.models)

    @property
    def notes(self) -> list[Note]:
        """What could mislead in these rows. Each note is a sentence, and has a `kind`."""
        return notes_on(Samples(self.frame, self.info))

    def score(self, **scorers: Any) -> Self:
        """A Run with a new column for each scorer. Its name then works wherever a metric's does.

        A built-in scorer also keeps what it read, in `NAME_answer`. A score of the same name is replaced, and a name
        is refused if `NAME` or `NAME_answer` is any other column.

        Args:
            scorers: By name: `matches(...)`, `valid_json(...)`, `judge(...)`, or any function of a row that returns
                True, False, a number, or None for no score. True and False make a pass rate, and numbers make a mean,
                even if they are all 0 or 1. The function reads `row.text`, `row.reasoning`, `row["Unit price"]` or an
                earlier score. If it raises, that row gets no score, and a note gives the error.

        Example:
            run = run.score(right=matches("contains"), short=lambda row: len(row.text) < 200)
        """
        frame, info = apply_scorers(self.frame, self.info, scorers)
        return replace(self, frame=frame, info=info)

    def query(self, expr: str, **options: Any) -> Self:
        """A Run of the rows for which `expr` holds. Its plots name the query, and warn if it picks by outcome.

        Args:
            expr: As for `DataFrame.query`, with `@name` for your variables.
            options: Passed on to it.

        Example:
            run.query("topic == 'billing' and value < 1").plot("right")
        """
        try:
            frame = self.frame.query(expr, level=options.pop("level", 0) + 1, **options)
        except (NameError, SyntaxError, TypeError, ValueError, KeyError) as error:
            columns = ", ".join(self.frame.columns)
            raise InputError(f"Can't query {expr!r}: {error}. The columns are: {columns}.") from None
        if frame.empty:
            raise InputError(f"No row has {expr}.")
        return type(self)(*subset(self.frame, self.info, frame, expr), self.clients, self.store)

    def inspect(self) -> Self:
        """A Run with each row's mean `entropy` and `kept` set size, from running its tokens through the model again.

        Both describe the distributions that its tokens were drawn from. It refuses a server's run, and one in which
        `response_format` or a required tool call also cut tokens.

        Example:
            run.inspect().plot("kept")
        """
        if not self.clients:
            raise InputError(
                f"inspect() needs the model. Open the run with Lab({self.info.models[0]!r}).open_run(...)."
            )
        statistics = watch(Job(partial(token_statistics, self.clients, self.frame, self.info)))
        return replace(self, frame=self.frame.assign(**{name: statistics[name] for name in statistics.columns}))

    def read(self, reader: HasClient | None = None) -> Self:
        """A Run with `coherence` for replies that came with no logprobs. The embedded model reads them, or `reader`.

        Args:
            reader: A Lab with another local model.

        Example:
            run.read().plot("coherence")
        """
        if reader is not None and not hasattr(reader, "client"):
            raise InputError(f"reader can't be {reader!r:.80}: give a Lab with a local model, or leave it out.")
        client = connect("local") if reader is None else reader.client
        frame, info = watch(Job(partial(read, client, self.frame, self.info)))
        return replace(self, frame=frame, info=info)

    def failures(self, score: Named | None = None) -> pd.DataFrame:
        """A row for each prompt that fails `score`, worst first: the expected answer, what was read, and the replies.

        `score`, `failing` and `n` are the prompt's mean score, its failing replies and its scored replies, over all the
        conditions. `read` counts each answer that was read in a failing reply, `conditions` counts the failing replies
        under each condition, and `replies` has the different ones, commonest first.

        Args:
            score: By default the first. Where it is a number, a reply fails by being worse than the run's mean.

        Example:
            run.failures("right").head()
        """
        samples, (name,) = measuring(self.frame, self.info, [score], None)
        return failures(samples, name)

    def branches(self, prompt_id: str | None = None, sample_id: int = 0) -> Branches:
        """Where each condition's text leaves its neighbour's, and the two tokens that competed there.

        It gives each token's final probability under both conditions, and `.frame` has the data. Without the model that
        wrote them, texts are compared by word and there are no probabilities. A server's texts may also part by chance.

        Args:
            prompt_id: By default the first prompt.
            sample_id: Which of its seeds.

        Example:
            run.branches(sample_id=2)
        """
        return Branches(watch(Job(lambda _: branches(self.clients, self.frame, self.info, prompt_id, sample_id))))

    def summary(
        self,
        metrics: Named | Sequence[Named] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        over: Over | None = None,
    ) -> pd.DataFrame:
        """A row per condition: each metric with its 95% interval, and n.

        Args:
            metrics: Metrics or scores, by name or as objects, or "all". By default the scores, `diversity`,
                `repetition`, `length` and `cut_off`, and where there are logprobs, `coherence` and `perplexity`.
            by: A column of the prompts, or several, to split the rows by.
            over: Whether an interval is about these prompts ("samples") or about the task: others like them
                ("prompts"). From 20 prompts up, the default is the task.

        Example:
            run.summary("right", by="topic")
        """
        several = None if isinstance(metrics, str) or not isinstance(metrics, Iterable) else list(metrics)
        samples, names = measuring(self.frame, self.info, [metrics] if several is None else several, over)
        wanted = names[0] if several is None else names
        return summary_of(samples, wanted) if by is None else summary_by(samples, by, wanted)

    def differences(
        self, metric: Named, *, baseline: float | str | None = None, over: Over | None = None
    ) -> pd.DataFrame:
        """Paired differences from a baseline, each with an interval and a verdict.

        Args:
            metric: A metric or a score.
            baseline: A value or a variant's name. By default the first variant, at each value that it has; in a plain
                sweep, `off` or the neutral value, or else the first. With variants, a value compares within each.
            over: As in `summary`.

        Example:
            run.differences("right", baseline=0)
        """
        samples, (name,) = measuring(self.frame, self.info, [metric], over)
        return differences(samples, name, baseline=baseline)

    def best(self, metric: Named, *, minimize: bool | None = None, over: Over | None = None) -> Best:
        """The winning condition, those that can't be told from it, and what it sent.

        Args:
            metric: A metric or a score.
            minimize: Whether the lowest wins. By default it does for `cost`, `tokens`, `reasoning_tokens`, `latency`,
                `repetition`, `cut_off`, `end_loop` and `perplexity`.
            over: As in `summary`.

        Example:
            run.best("right").kwargs
        """
        samples, (name,) = measuring(self.frame, self.info, [metric], over)
        return best(samples, name, minimize=minimize)

    def plot(
        self,
        what: Named | None = None,
        *,
        against: Literal["k"] | None = None,
        ax: "Axes | None" = None,
        title: str | None = None,
        color: Any = None,
        label: str | None = None,
        over: Over | None = None,
    ) -> Any:
        """Draw a curve per variant, or a ranking where no parameter is swept, and return the Axes.

        Plots are pyplot's, so they show in a notebook, and `plt.show()` and `plt.savefig()` work in a script.

        Args:
            what: A metric, a score, "finish_reasons" or "tokens". With none, it returns a Figure of several,
                such as the scores, diversity beside coherence, length, reasoning tokens and token usage.
            against: With "k", `pass_at` or `majority` is drawn against the number of tries, with a curve per condition.
            ax: Where to draw. By default the current axes if they are blank, and otherwise a new figure. Runs that
                share one get a colour each and a legend.
            title: In place of the metric's name.
            color: A matplotlib colour, or a list with one for each variant.
            label: This run's name in a legend.
            over: As in `summary`.

        Example:
            run.plot("diversity", title="My prompt", color="purple")
        """
        from llmlab.sweeps.display.plots import Look, plot_run
        from llmlab.sweeps.display.tries import plot_tries

        if against not in (None, "k"):
            raise InputError(f"against can't be {against!r:.80}: it takes 'k'. For two metrics, use tradeoff().")
        samples, (name,) = measuring(self.frame, self.info, [what], over)
        return (plot_tries if against else plot_run)(samples, name, Look(ax, title, color, label, shown=True))

    def heatmap(
        self,
        metric: Named,
        *,
        ax: "Axes | None" = None,
        title: str | None = None,
        color: Any = None,
        over: Over | None = None,
    ) -> "Axes":
        """Draw `metric` with a column per value and a row per variant. The rest is as in `plot`.

        Example:
            lab.sweep("Hi", "temperature", by={"top_p": [0.5, 0.9, 1]}).heatmap("diversity")
        """
        from llmlab.sweeps.display.plots import Look, plot_heatmap

        samples, (name,) = measuring(self.frame, self.info, [metric], over)
        return plot_heatmap(samples, name, Look(ax, title, color, shown=True))

    def tradeoff(
        self,
        quality: Named,
        against: Named = "diversity",
        *,
        ax: "Axes | None" = None,
        title: str | None = None,
        color: Any = None,
        label: str | None = None,
        over: Over | None = None,
    ) -> "Axes":
        """Draw one metric `against` another, with a point per condition. The rest is as in `plot`.

        Example:
            run.tradeoff("right", "tokens")
        """
        from llmlab.sweeps.display.plots import Look, plot_tradeoff

        samples, (up, across) = measuring(self.frame, self.info, [quality, against], over)
        return plot_tradeoff(samples, up, Look(ax, title, color, label, shown=True), against=across)

    def grid(self, *, prompts: int | str | Sequence[str] = 5, samples: int = 3, characters: int = 4000) -> Html:
        """Replies side by side, with a column per condition.

        Args:
            prompts: How many, or their ids.
            samples: How many of each.
            characters: The most to show of one text. A longer one loses its middle.

        Example:
            run.grid(prompts=["q7"], samples=8)
        """
        return output_grid(self.frame, self.info, prompts=prompts, samples=samples, characters=characters)

    def report(
        self,
        path: str | PathLike[str],
        *,
        metric: Named | None = None,
        minimize: bool | None = None,
        texts: bool = True,
        over: Over | None = None,
    ) -> Path:
        """Write one self-contained HTML page: what to use, how sure that is, and all that made the run.

        It has no scripts and fetches nothing. After the advice come the variants, notes, plots, tables, the ten prompts
        that fail most and some replies.

        Args:
            path: The file.
            metric: What to judge by. By default the first score. With neither, it only says what changed.
            minimize: As in `best`.
            texts: False leaves out prompts and their ids, system prompts, replies, error messages, stop strings, tools,
                schemas, templates, queries, scoring rules, the file's name and any text in `extra_body`. The names of
                the run, its models, its variants and its scores stay.
            over: As in `summary`.

        Example:
            run.report("report.html")
        """
        from llmlab.sweeps.display.report import report_page

        samples, (name,) = measuring(self.frame, self.info, [metric], over)
        page = report_page(samples, metric=name, minimize=minimize, texts=texts)
        return write_text(path, page, "write the report")

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the rows to `path`: .jsonl or .parquet, which `Run.load` reads back whole, or .csv or .xlsx.

        Example:
            run.save("rows.parquet")
        """
        save_rows(self.frame, self.info, path)
        return Path(path).expanduser()

    def rate(
        self,
        question: str = "Which reply is better?",
        *,
        name: str = "preference",
        store: str | PathLike[str] | bool | None = None,
    ) -> "Rating":
        """A widget in which you pick the better of two replies, blind. The picks become a score of this very run.

        The widget's `run` is that run, which helps after a call such as `run.query(...).rate()`.

        Args:
            question: What to pick by.
            name: The score's name. To ask another question of the same replies, or to start again, give another.
            store: The file that keeps the picks, or False to keep none. By default the store that the run came from.
                Another gets a copy of the picks that the run already has.

        Example:
            run.rate("Which is the better story?")  # and after some picks, run.best("preference")
        """
        from llmlab.widgets.rating import Rating

        return Rating(self, question, name, store)

    def __len__(self) -> int:
        return len(self.frame)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy or a pickle leaves out the clients, which hold keys and open connections.
        return type(self), (self.frame, self.info)

    def __repr__(self) -> str:
        return f"<Run of {self.name}: {what_varies(self.info)}; {len(self):,} rows>"

    def _repr_html_(self) -> str:
        return overview_html(Samples(self.frame, self.info))
