"""The front door."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from llmlab.chat.preview import Preview
from llmlab.chat.reply import Reply, Stream
from llmlab.chat.turn import answer
from llmlab.client.budget import Budget
from llmlab.client.connection import OwnProfile, connect
from llmlab.client.jobs import Job
from llmlab.client.prices import Price
from llmlab.errors import InputError, StoreError
from llmlab.protocol import Emit, Options, Prompt
from llmlab.settings import PARAMETERS, Settings, sweepable
from llmlab.store.store import Store
from llmlab.tools.tools import call_options
from llmlab.views.console import watch

if TYPE_CHECKING:  # these bring pandas, matplotlib or ipywidgets, which a single ask does without
    import pandas as pd

    from llmlab.chat.chat import Chat
    from llmlab.probe.report import ProbeReport
    from llmlab.sweeps.cases import Prompts
    from llmlab.sweeps.estimate import Estimate
    from llmlab.sweeps.run import Run
    from llmlab.sweeps.sensitivity import Sensitivity
    from llmlab.sweeps.sweep import Sweep
    from llmlab.widgets.explorer import Explorer
    from llmlab.widgets.panel import Panel


class Lab:
    """A model and the settings to try on it: `Lab()`, `Lab("groq/llama-3.3-70b-versatile")`.

    Each call that takes a prompt also takes `system`, `tools`, `tool_choice`, `response_format` and `logprobs`, and
    any setting as a keyword, which holds for that call alone and is sent as written.
    """

    def __init__(
        self,
        model: Any = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        settings: Settings | None = None,
        store: str | PathLike[str] | bool = True,
        budget: Budget | None = None,
        prices: Price | Mapping[str, Price] | None = None,
        fallback: str | None = None,
        concurrency: int | None = None,
        timeout: float | None = None,
        context: int | None = None,
        profile: OwnProfile = None,
        extra_body: dict[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        order: str | None = None,
        tokenizer: Any = None,
        share: bool = True,
    ) -> None:
        if not isinstance(store, str | PathLike | bool | None) or store == "":
            raise InputError(f"store can't be {store!r:.80}: give a file's path, or False to keep nothing.")
        self._settings = Settings() if settings is None else _as_settings(settings)
        self.last_run: Run | None = None
        self._observers: list[Callable[[], None]] = []
        # What stays when `use` moves to another model. The rest describes one server, and a key is for it alone.
        self._anywhere: dict[str, Any] = {
            "store": Store(None if store is True else store) if store else None,
            "budget": budget,
            "concurrency": concurrency,
            "timeout": timeout,
            "order": order,
            "share": share,
        }
        self._here: dict[str, Any] = {
            "base_url": base_url,
            "api_key": api_key,
            "headers": headers,
            "profile": profile,
            "extra_body": extra_body,
        }
        this_model: dict[str, Any] = {"prices": prices, "fallback": fallback, "context": context}
        self.client = connect(model, tokenizer=tokenizer, **this_model, **self._here, **self._anywhere)
        if order and not self.client.target.local:
            raise InputError("order= is for a local model. A server applies the sampler's stages in its own order.")

    @property
    def settings(self) -> Settings:
        """The live settings. Assigning to this changes them in place, so that an open panel follows."""
        return self._settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._settings.update(_as_settings(settings))

    @property
    def provider(self) -> str:
        return self.client.target.profile.name

    @property
    def model(self) -> str:
        return self.client.target.model

    @property
    def name(self) -> str:
        return self.client.name

    def use(self, model: str, *, base_url: str | None = None) -> None:
        """Move to another model. A key, headers and a profile follow only if the provider and the URL stay."""
        same_server = str(model).partition("/")[0] == self.provider and base_url in (None, self.client.target.url)
        here = self._here if same_server else {"base_url": base_url}
        prices = {name: price for name, price in self.client.prices.items() if name and same_server}
        self.client = connect(model, prices=prices, **self._anywhere, **here)
        self._here = here
        for callback in list(self._observers):
            callback()

    def observe(self, callback: Callable[[], None]) -> None:
        """Call `callback()` after each `use`."""
        self._observers.append(callback)

    def unobserve(self, callback: Callable[[], None]) -> None:
        self._observers.remove(callback)

    def models(self) -> list[str]:
        """The models that the provider serves."""
        return watch(self.start_models())

    def preview(self, prompt: Prompt, **keywords: Any) -> Preview:
        """What `ask` would send: `.body`, `.trace` and `.curl()`. It sends nothing."""
        return Preview.of(self.client.request(prompt, *self._call(keywords)))

    def ask(self, prompt: Prompt, *, stream: bool = False, auto_continue: int = 0, **keywords: Any) -> Reply:
        """One reply, with a fresh seed unless one is set. `stream=True` prints it as it arrives."""
        return watch(self.start_ask(prompt, stream=stream, auto_continue=auto_continue, **keywords))

    def stream(self, prompt: Prompt, *, chunks: bool = False, **keywords: Any) -> Stream:
        """The reply's text in pieces, or with `chunks=True` the wire's deltas."""
        return Stream(lambda: self.start_ask(prompt, **keywords), chunks=chunks)

    def chat(self, **keywords: Any) -> "Chat":
        """A conversation, which sends its whole history each turn: `lab.chat(system="...", tools=[function])`."""
        from llmlab.chat.chat import Chat

        return Chat(self.client, self.settings, **keywords)

    def sweep(
        self,
        prompts: "Prompts",
        parameter: str,
        values: Iterable[object] | None = None,
        *,
        samples: int = 8,
        progress: bool = True,
        **keywords: Any,
    ) -> "Run | Estimate":
        """Vary one parameter: `lab.sweep("Hi", "temperature", [0, 0.5, 1], samples=8, max_tokens=48)`.

        Samples already in the store are reused, unless `fresh=True`. `dry_run=True` gives the requests and the cost
        instead, and `check=False` skips the probe of a field that a server may ignore. However it ends, the finished
        rows are in `last_run`.
        """
        job = self.start_sweep(prompts, parameter, values, samples=samples, **keywords)
        return watch(job, progress=progress)

    def sensitivity(
        self,
        prompts: "Prompts",
        parameters: Sequence[str] | None = None,
        *,
        samples: int = 8,
        progress: bool = True,
        **keywords: Any,
    ) -> "Sensitivity":
        """Move each parameter in turn from the current settings, and rank them by their effect on diversity.

        The result's `by(metric)` and `score(...)` rank the same rows by something else.
        """
        from llmlab.sweeps.one_at_a_time import one_at_a_time
        from llmlab.sweeps.plan import Design
        from llmlab.sweeps.sensitivity import Sensitivity

        base = Design(prompts, "", None, samples, *self._call(keywords))
        names = list(PARAMETERS) if parameters is None else _as_names(parameters)
        study = watch(Job(lambda emit: one_at_a_time(self.client, base, names, self._run, emit)), progress=progress)
        return Sensitivity(*study)

    def probe(self, parameters: Sequence[str] | None = None) -> "ProbeReport":
        """Which parameters the server really honours, from a few cheap requests each."""
        from llmlab.probe.report import ProbeReport
        from llmlab.probe.trials import probe

        async def work(emit: Emit) -> ProbeReport:
            client = await self.client.for_many_requests(emit)
            names = None if parameters is None else _as_names(parameters)
            return ProbeReport(await probe(client, names, emit), client.name)

        return watch(Job(work))

    def panel(self) -> "Panel":
        """Controls bound both ways to `settings`, with tabs to ask, sweep and chat."""
        from llmlab.widgets.panel import Panel

        return Panel(self)

    def explore(self, prompt: Prompt | Mapping[str, float], **keywords: Any) -> "Explorer":
        """The next token's distribution under live sliders. It also takes made-up probabilities by token."""
        from llmlab.widgets.explorer import Explorer

        return Explorer(self, prompt, **keywords)

    def runs(self) -> "pd.DataFrame":
        """The sweeps in the store, by id."""
        from llmlab.sweeps.frames import runs_frame

        return runs_frame(self._store.runs())

    def open_run(self, run: int | str | PathLike[str]) -> "Run":
        """A run from the store by its id, or from a saved file. It needs no key and sends nothing."""
        from llmlab.sweeps.frames import stored_run
        from llmlab.sweeps.run import Run

        opened = Run.load(run) if isinstance(run, str | PathLike) else Run(*stored_run(self._store, run))
        return replace(opened, client=self.client) if opened.name == self.name else opened

    def delete_run(self, run: int) -> None:
        """Remove a run from the store, with the samples that no other run uses."""
        self._store.delete_run(run)

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each single request in the store: asks, chat rounds and panel runs."""
        from llmlab.sweeps.frames import history_frame

        return history_frame(self._store.asks())

    def clear_history(self) -> None:
        self._store.delete_asks()

    # Each of these returns at once, for callers that paint the events themselves, such as the panel.

    def start_models(self) -> Job[list[str]]:
        async def work(emit: Emit) -> list[str]:
            return [info.id for info in await self.client.dispatcher.models(emit)]

        return Job(work)

    def start_ask(self, prompt: Prompt, *, stream: bool = True, auto_continue: int = 0, **keywords: Any) -> Job[Reply]:
        client, call = self.client, self._call(keywords | {"stream": stream})

        async def work(emit: Emit) -> Reply:
            return Reply(await answer(client, prompt, *call, emit, auto_continue=auto_continue), client)

        return Job(work)

    def start_sweep(
        self,
        prompts: "Prompts",
        parameter: str,
        values: Iterable[object] | None = None,
        *,
        samples: int = 8,
        fresh: bool = False,
        dry_run: bool = False,
        check: bool = True,
        **keywords: Any,
    ) -> "Job[Run | Estimate]":
        from llmlab.sweeps.plan import Design
        from llmlab.sweeps.sweep import Sweep

        if sweepable(parameter).name in keywords:
            raise InputError(f"{parameter} is being swept, so it can't also be held at {keywords[parameter]}.")
        client, design = self.client, Design(prompts, parameter, values, samples, *self._call(keywords))

        async def work(emit: Emit) -> "Run | Estimate":
            sweep = await Sweep.prepare(client, design, emit, fresh=fresh)
            return sweep.estimate() if dry_run else await self._run(sweep, emit, check=check)

        return Job(work)

    async def _run(self, sweep: "Sweep", emit: Emit, *, check: bool = True) -> "Run":
        from llmlab.sweeps.run import Run

        try:
            await sweep.run(emit, check=check)
        finally:
            run = Run(sweep.frame(), sweep.info, sweep.client)
            if sweep.started:
                self.last_run = run
        return run

    def _call(self, keywords: Mapping[str, Any]) -> tuple[Settings, Options]:
        option_names = {field.name for field in fields(Options)}
        settings = self.settings.overridden(**{key: it for key, it in keywords.items() if key not in option_names})
        return settings, call_options(**{key: it for key, it in keywords.items() if key in option_names})

    @property
    def _store(self) -> Store:
        if self.client.store is None:
            raise StoreError("This Lab was made with store=False, so it keeps no runs and no history.")
        return self.client.store

    def __repr__(self) -> str:
        return f"<Lab {self.name}: {self.settings!r}>"


def _as_names(parameters: object) -> list[str]:
    is_many = isinstance(parameters, Iterable) and not isinstance(parameters, str)
    names: list[Any] = list(parameters) if is_many else [parameters]  # type: ignore[call-overload]
    if not names:
        raise InputError("The list of parameters is empty. Name some, or leave it out for all of them.")
    return names


def _as_settings(settings: object) -> Settings:
    if not isinstance(settings, Settings):
        raise InputError(f"settings can't be {settings!r}: give Settings(...), Settings.preset() or Settings.load().")
    return settings
