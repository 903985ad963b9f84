"""A sweep's result: its summary, a plot, its outputs, what failed, the best value, and saving."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ipywidgets as w

from llmlab.analysis.breakdowns import UNCHECKED
from llmlab.analysis.failures import has_failures
from llmlab.analysis.lookup import metric_named
from llmlab.analysis.metrics import METRICS
from llmlab.analysis.samples import Samples
from llmlab.analysis.summary import has_figures
from llmlab.errors import InputError
from llmlab.protocol.notes import listed
from llmlab.settings import OFF, normalize
from llmlab.settings.catalogue import LISTINGS, sweepables
from llmlab.sweeps.best import best_html
from llmlab.sweeps.display.overview import overview_html
from llmlab.sweeps.display.provenance import differing
from llmlab.sweeps.display.replies import failures_html
from llmlab.widgets.activity import FIXES, Messages
from llmlab.widgets.factors import offer
from llmlab.widgets.parts import button, checkbox, field, group, on_change, row, set_visible, styled
from llmlab.widgets.refill import other_model

if TYPE_CHECKING:
    from llmlab.lab import Lab
    from llmlab.sweeps.best import Best
    from llmlab.sweeps.run import Run

PLOT, OUTPUTS, FAILURES, BEST, SAVE = "Plot", "Outputs", "Failures", "Best value", "Save"
_FIXES = FIXES | {UNCHECKED: "Tick Read replies, under More metrics."}


class RunView(w.VBox):  # type: ignore[misc]
    """Under the summary is one page at a time, and only that page is computed."""

    def __init__(self, lab: "Lab") -> None:
        self._lab = lab
        self._showing = self._can_generalise = False
        self._best: Best | None = None
        self._confirmed_write: Callable[[], None] | None = None
        self.run: Run | None = None
        self.summary, self.grid, self.failures, self.advice = (styled(w.HTML(), "scrolls") for _ in range(4))
        self.summary.layout.max_height = "none"  # its notes come last, and must not be scrolled out of sight
        self.page = styled(w.ToggleButtons(options=[PLOT, OUTPUTS, FAILURES, BEST, SAVE]), "tabs")
        self.over = w.Dropdown(options=[("prompts like these", "prompts"), ("these prompts alone", "samples")])
        self._over_row = row(field("Intervals are about", self.over, "short"))
        self.plot_choice, self.image = w.Dropdown(), styled(w.Image(format="png"), "plot")
        self.grid_prompt, self.failed_score, self.report_metric = w.Dropdown(), w.Dropdown(), w.Dropdown()
        self.grid_samples = w.Dropdown(options=[1, 3, 8, 32], value=3)
        self.metric, self.goal = w.Dropdown(), w.Dropdown(options=[("highest", False), ("lowest", True)])
        self.apply_button = button("Use this value", self._apply, tooltip="Put it in the lab's settings.")
        self.rows_path, self.report_path = w.Text("rows.jsonl"), w.Text("report.html")
        self.texts = checkbox("With prompts and replies", True)
        self.rows_button, self.report_button = button("Save rows", self._save), button("Save report", self._report)
        self.replace_button = button("Replace it", self._replace)
        self.messages = Messages()
        rows = row(field("Rows: .jsonl, .parquet, .csv or .xlsx", self.rows_path, "short"), self.rows_button)
        page = field("Report: one HTML page", self.report_path, "short")
        report = row(page, field("Ranked by", self.report_metric, "short"), self.report_button, self.texts)
        shown = field("Prompts", self.grid_prompt, "short"), field("Samples", self.grid_samples, "narrow")
        ranking = field("By", self.metric, "short"), field("Best is", self.goal, "narrow")
        self._pages = {
            PLOT: (group("", row(field("Show", self.plot_choice, "short")), self.image), self._draw_plot),
            OUTPUTS: (group("", row(*shown), self.grid), self._draw_grid),
            FAILURES: (group("", row(field("By", self.failed_score, "short")), self.failures), self._draw_failures),
            BEST: (group("", row(*ranking, self.apply_button), self.advice), self._draw_best),
            SAVE: (group("", rows, report), lambda run: None),
        }
        pages = (page for page, _ in self._pages.values())
        super().__init__(
            [group("Result", self._over_row, self.summary, self.page, *pages, self.messages, row(self.replace_button))]
        )
        styled(self, "result")
        set_visible(self, False)
        on_change(self._aim, self.metric)
        on_change(self._on_scope, self.over)
        on_change(self._draw, self.page, self.plot_choice, self.grid_prompt, self.grid_samples, self.metric, self.goal)
        on_change(self._clear, self.rows_path, self.report_path, self.report_metric, self.texts)
        on_change(self._draw, self.failed_score)

    def show(self, run: "Run") -> None:
        samples, scores = Samples(run.frame, run.info), run.info.scores
        new_scores = self.run is None or scores != self.run.info.scores
        metrics = [name for name in METRICS if has_figures(samples, name)]
        plots: list[tuple[str, Any]] = [(name, name) for name in [*scores, *metrics, "finish_reasons"]]
        plots += [(f"{name} against diversity", ("tradeoff", name)) for name in scores if "diversity" in metrics]
        counted = [name for name in scores if run.info.scorings[name].kind == "tries"]
        plots += [(f"{name} against the number of tries", ("tries", name)) for name in counted]
        if run.info.parameter and run.info.variants:
            plots += [(f"{name} as a heat map", ("heatmap", name)) for name in [*scores, *metrics]]
        prompts = run.frame.drop_duplicates("prompt_id").head(500)
        named = [(f"{key}: {text:.60}", key) for key, text in zip(prompts["prompt_id"], prompts["prompt"], strict=True)]
        self.run, self._showing, self._best = run, True, None
        self._can_generalise = samples.over == "prompts"
        set_visible(self._over_row, self._can_generalise)
        offer(self.plot_choice, [("overview", ""), *plots])
        offer(self.grid_prompt, [("the first five", 5), *named])
        rankings = [(name, name) for name in [*scores, *(name for name in metrics if METRICS[name].scale)]]
        offer(self.metric, rankings)
        offer(
            self.failed_score, [(name, name) for name in scores if has_failures(samples, name) and name not in counted]
        )
        # Looking at a ranking under Best value does not make it what the report recommends by.
        self.report_metric.options = rankings if scores else [("nothing", None), *rankings]
        self.report_metric.index = 0
        if new_scores and scores:
            self.metric.index = 0
        self._showing = False
        self._on_scope()
        set_visible(self, True)

    @property
    def _scope(self) -> Any:
        return self.over.value if self._can_generalise else "samples"

    def _on_scope(self) -> None:
        if self.run is not None:
            self.summary.value = overview_html(Samples(self.run.frame, self.run.info, self._scope), _FIXES)
            self._draw()

    def _aim(self) -> None:
        if self.run is not None and self.metric.value:
            self.goal.value = metric_named(self.metric.value, Samples(self.run.frame, self.run.info)).less_is_better

    def _draw(self) -> None:
        if self._showing or self.run is None:
            return
        self._clear()
        for name, (page, _) in self._pages.items():
            set_visible(page, name == self.page.value)
        with self.messages.catching():
            self._pages[self.page.value][1](self.run)

    def _draw_plot(self, run: "Run") -> None:
        from llmlab.sweeps.display.plots import Look, plot_heatmap, plot_run, plot_tradeoff
        from llmlab.sweeps.display.tries import plot_tries
        from llmlab.views.figures import png

        choice, image = self.plot_choice.value, b""
        kind, name = choice if isinstance(choice, tuple) else ("", choice or None)
        draw: Any = {"tradeoff": plot_tradeoff, "heatmap": plot_heatmap, "tries": plot_tries}.get(kind, plot_run)
        try:
            image = png(draw(Samples(run.frame, run.info, self._scope), name, Look()))
        finally:  # so that an error never stands beside the previous picture
            self.image.value = image
            set_visible(self.image, bool(image))

    def _draw_grid(self, run: "Run") -> None:
        self.grid.value = ""
        self.grid.value = run.grid(prompts=self.grid_prompt.value, samples=self.grid_samples.value).markup

    def _draw_failures(self, run: "Run") -> None:
        self.failures.value = ""
        if self.failed_score.value is None:
            raise InputError("Nothing says which replies fail. Choose Match expected or Score valid JSON.")
        self.failures.value = failures_html(Samples(run.frame, run.info), self.failed_score.value)

    def _draw_best(self, run: "Run") -> None:
        self.advice.value, self.apply_button.disabled = "", True
        if self.metric.value is None:
            raise InputError("No sample was answered, so there is no best value.")
        self._best = run.best(self.metric.value, minimize=self.goal.value, over=self._scope)
        self.advice.value, self.apply_button.disabled = best_html(self._best, _FIXES), self._best.withheld

    def _apply(self) -> None:
        if (best := self._best) is None or self.run is None:
            return
        self._clear()
        settings, info = self._lab.settings, self.run.info
        names = [*sweepables(self._lab.client.stages), *LISTINGS]
        then, tried = normalize(best.settings), [one.settings for one in info.conditions]
        for name in names:
            if name == best.parameter or any(one.get(name) != tried[0].get(name) for one in tried):
                setattr(settings, name, getattr(best.settings, name))
                self.messages.say(f"{name} is now {OFF if then.get(name) is None else then[name]}.")
        if best.parameter and best.parameter not in names:
            self.messages.say(f"{best.parameter} is not one of this Lab's settings. Give it {best.value} in code.")
        if models := other_model(self.run, self._lab):
            self.messages.say(f"This sweep was of {models}, so its result may not carry over to {self._lab.name}.")
        now = normalize(settings)
        if moved := [name for name in names if now.get(name) != then.get(name) and name != "max_tokens"]:
            self.messages.say(f"This sweep ran with another {listed(moved)}, so its result may not carry over.")
        if best.variant and (others := [name for name in differing(info) if name not in names]):
            self.messages.say(
                f"The winner also has its own {listed(others)}, which is not a setting: see {best.variant}."
            )

    def _save(self) -> None:
        self._write(self.rows_path.value, lambda run, path: run.save(path))

    def _report(self) -> None:
        self._write(
            self.report_path.value,
            lambda run, path: run.report(
                path, texts=self.texts.value, over=self._scope, metric=self.report_metric.value
            ),
        )

    def _write(self, name: str, write: "Callable[[Run, Path], object]") -> None:
        self._clear()
        with self.messages.catching():
            if not name.strip() or (run := self.run) is None:
                raise InputError("Name the file to save.")
            path = Path(name.strip()).expanduser()

            def confirmed() -> None:
                write(run, path)
                self.messages.say(f"Saved {path.absolute()}")

            if path.exists():
                self._confirmed_write = confirmed
                set_visible(self.replace_button, True)
                raise InputError(f"{path} exists, and nothing was saved. Choose another name, or replace it.")
            confirmed()

    def _replace(self) -> None:
        write = self._confirmed_write
        self._clear()
        with self.messages.catching():
            if write:
                write()

    def _clear(self) -> None:
        self.messages.clear()
        self._confirmed_write = None
        set_visible(self.replace_button, False)
