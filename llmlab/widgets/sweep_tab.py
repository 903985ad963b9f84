"""The Sweep tab: plan, estimate, run, tune and reopen sweeps by mouse."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ipywidgets as w
import pandas as pd

from llmlab.client.jobs import Job
from llmlab.client.prices import FREE
from llmlab.client.running import Work
from llmlab.errors import LabError
from llmlab.files.plain_columns import as_json, plain_rows
from llmlab.protocol.notes import counted, listed
from llmlab.sweeps.tuning import Tuned
from llmlab.views.html import render
from llmlab.widgets.activity import Activity
from llmlab.widgets.calls import Call
from llmlab.widgets.parts import button, field, group, on_change, row, set_visible, styled
from llmlab.widgets.refill import held_settings, mismatches, other_model, refill
from llmlab.widgets.run_view import BEST, RunView
from llmlab.widgets.sweep_form import SweepForm

if TYPE_CHECKING:
    from llmlab.lab import Lab
    from llmlab.sweeps.estimate import Estimate
    from llmlab.sweeps.run import Run


@dataclass(frozen=True)
class _Offer:
    """An estimate that may be confirmed once."""

    plan: tuple[object, ...]  # all that it depends on
    estimate: "Estimate"


class SweepTab:
    """`run` is the result on show, scores included."""

    def __init__(self, lab: "Lab", require_model: Callable[[], None]) -> None:
        self._lab, self._require_model = lab, require_model
        self._unscored: Run | None = None
        self._offer: _Offer | None = None
        self.form = form = SweepForm(lab)
        self.view = RunView(lab)
        self.run_button = button("Run sweep", self._run, primary=True)
        self.estimate_button = button("Estimate", self._estimate, tooltip="Count requests, tokens and cost.")
        self.open_button = button("Open…", self._list_runs, tooltip="Reopen a sweep from the store.")
        self.confirm_button = button("Send", self._confirm, primary=True)
        self.settings_button = button("Use its settings", self._use_settings)
        self.stored = w.Dropdown()
        starters = self.run_button, self.estimate_button, self.confirm_button, self.open_button, self.stored
        self.activity = Activity(*starters, *form.scoring)
        self.code = styled(w.HTML(), "request")
        self._stored_field = field("Stored sweeps", self.stored)
        set_visible(self._stored_field, False)
        buttons = row(self.run_button, self.activity.stop_button, self.estimate_button, self.open_button)
        self.beside = [
            form.what,
            group("What to vary", *form.vary),
            group("", buttons, self._stored_field, self.activity, row(self.confirm_button, self.settings_button)),
        ]
        self.below = [group("The same in code", self.code), self.view]
        self._withdraw()
        set_visible(self.settings_button, False)
        on_change(self.refresh, *form.controls)
        on_change(self._rescore, *form.scoring)
        on_change(self._open, self.stored)

    @property
    def run(self) -> "Run | None":
        return self.view.run

    def adopt(self, work: Work) -> None:
        """Show the rows of a run that this Lab has finished elsewhere."""
        run = self._lab.last_run
        if work.owner is self._lab and run and run is not self._unscored and not self.activity.busy:
            with self.activity.messages.catching():
                self._show(run)

    def refresh(self) -> None:
        self._withdraw()
        self.form.refresh()
        self.run_button.description = "Tune" if self.form.tune.value else "Run sweep"
        try:
            self.code.value = render("widgets/code", code=self.form.code())
        except LabError as error:
            self.code.value = render("widgets/hint", text=f"Nothing yet. {error}")

    def _plan(self, prompts: Any) -> tuple[object, ...]:
        content = list(plain_rows(prompts)) if isinstance(prompts, pd.DataFrame) else prompts
        return repr(self.form.sweep()), repr(self._lab.settings), id(self._lab.client), as_json(content)

    def _may_charge(self) -> bool:
        return self._lab.client.tariff is not FREE or self.form.factor.value == "model"

    def _start(self, prompts: Any, **more: Any) -> "Job[Any]":
        self._require_model()
        call = self.form.sweep()
        starter = getattr(self._lab, f"start_{call.function.__name__}")
        job: Job[Any] = Call(starter, prompts, *call.arguments[1:], **call.keywords).make(**more)
        return job

    def _estimate(self, first: str = "") -> None:
        plan: tuple[object, ...] = ()

        def begin() -> "Job[Estimate]":
            nonlocal plan
            prompts = self.form.checked_prompts()
            plan = self._plan(prompts)
            return self._start(prompts, dry_run=True)

        def show(estimate: "Estimate") -> None:
            for line in filter(None, [first, estimate.headline, *estimate.notes]):
                self.activity.messages.say(line)
            if self._may_charge():
                self.activity.messages.say("Nothing has been spent.")
                self._offer = _Offer(plan, estimate)
                at_most = "up to " if self.form.tune.value else ""
                self.confirm_button.description = f"Send {at_most}{counted(estimate.requests, 'request')}"
                set_visible(self.confirm_button, True)

        if not self.activity.busy:  # or a double click could withdraw the offer that its first half made
            self._withdraw()
            self.activity.start(begin, show)

    def _run(self) -> None:
        if self._may_charge():
            self._estimate()
        else:
            self._draw(lambda: self._start(self.form.checked_prompts()))

    def _confirm(self) -> None:
        if (offer := self._withdraw()) is None:
            return
        with self.activity.messages.catching():
            prompts = self.form.checked_prompts()
            if self._plan(prompts) == offer.plan:
                self._draw(lambda: self._start(prompts, within=offer.estimate))
            else:
                self._estimate("The prompts or the plan have changed since that estimate, so here is a new one.")

    def _withdraw(self) -> _Offer | None:
        offer, self._offer = self._offer, None
        set_visible(self.confirm_button, False)
        return offer

    def _draw(self, begin: Callable[[], Job[Any]]) -> None:
        earlier = self._lab.last_run

        def keep_rows() -> None:
            run = self._lab.last_run
            if run and run is not earlier:
                self.activity.messages.say(f"{len(run):,} of {run.info.planned:,} rows are finished and kept.")
                self._show(run)

        def show(result: "Run | Tuned") -> None:
            if not isinstance(result, Tuned):
                self._show(result)
            elif unscored := self._lab.last_run:
                self.activity.messages.say(f"{result.headline}.")
                self._show(unscored)
                self.view.page.value = BEST

        self.activity.start(begin, show, broken_off=keep_rows)

    def _show(self, run: "Run") -> None:
        self._unscored = run
        set_visible(self.settings_button, False)
        self.view.show(self._scored(run))

    def _scored(self, run: "Run") -> "Run":
        """Each score by itself, so that one that can't apply hides neither the rows nor the others."""
        catching = self.activity.messages.catching
        with catching():
            for name, scorer in self.form.scorers(run.frame.columns).items():
                with catching():
                    run = run.score(**{name: scorer.make()})
        if self.form.read.value:
            with catching():
                return run.read()
        return run

    def _rescore(self) -> None:
        if (run := self._unscored) is None:
            return
        if self.form.meaning.value or self.form.read.value:  # a model has to read every reply
            self.activity.start(lambda: Job(lambda _: asyncio.to_thread(self._scored, run)), self.view.show)
            return
        self.activity.messages.clear()
        with self.activity.messages.catching():
            self._show(run)

    def _list_runs(self) -> None:
        self.activity.messages.clear()
        with self.activity.messages.catching():
            runs = self._lab.runs().iloc[::-1]
            choices = [(f"{number}: {_described(run)}", number) for number, run in runs.to_dict("index").items()]
            self.stored.options = [(f"choose from {len(choices)}", 0), *choices]
            self.stored.index = 0
            set_visible(self._stored_field, True)

    def _open(self) -> None:
        if self.stored.value:
            set_visible(self._stored_field, False)
            with self.activity.messages.catching():
                run = self._lab.open_run(self.stored.value)
                unheld = refill(self.form, run)
                self._show(run)
                self._tell_apart(run, unheld)

    def _tell_apart(self, run: "Run", unheld: list[str]) -> None:
        """Say why running the form again would not go on with this run, if that is so."""
        say = self.activity.messages.say
        if unheld:
            say(f"The form can't hold this run's {listed(unheld)}. To go on with it, run its code again.")
        if models := other_model(run, self._lab):
            say(f"This run is of {models}, and the panel is on {self._lab.name}.")
        if names := list(mismatches(run, self._lab)):
            say(f"This run had another {listed(names)} than the panel has now.")
            set_visible(self.settings_button, True)

    def _use_settings(self) -> None:
        if (run := self._unscored) is not None:
            with self.activity.messages.catching():
                names, held = list(mismatches(run, self._lab)), held_settings(run).in_words()
                for name in names:
                    setattr(self._lab.settings, name, getattr(held, name))
                self.activity.messages.say(f"Now {listed(names) or 'everything'} is as it was in this run.")
        set_visible(self.settings_button, False)


def _described(run: Mapping[Any, Any]) -> str:
    """A line of `lab.runs()`."""
    name = run["name"] if isinstance(run["name"], str) else ""
    values = f"{run['parameter']} {', '.join(run['values'])}" if run["parameter"] else ""
    rows = (
        f"{run['rows']:,} rows"
        if run["rows"] == run["planned"]
        else f"unfinished, {run['rows']:,} of {run['planned']:,}"
    )
    parts = [name, f"{run['created']:%Y-%m-%d}", values, ", ".join(run["variants"]), run["model"], rows, run["prompt"]]
    return " · ".join(f"{part:.48}" for part in parts if part)
