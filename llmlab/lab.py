"""The front door."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, cast, overload

from llmlab.chat.preview import Preview
from llmlab.chat.reply import Reply, Stream
from llmlab.chat.turn import answer
from llmlab.client.budget import Budget
from llmlab.client.client import Client, ready_together
from llmlab.client.connection import OwnProfile, connect
from llmlab.client.jobs import Job
from llmlab.client.keywords import read_call, takes_settings
from llmlab.client.prices import Price
from llmlab.client.running import running, start
from llmlab.errors import InputError, StoreError
from llmlab.protocol import Emit, Prompt
from llmlab.protocol.tunings import DEFAULT_MARGIN, DEFAULT_MAX_ROWS
from llmlab.sampling import Stage
from llmlab.settings import Settings, normalize
from llmlab.settings.catalogue import main_parameters
from llmlab.store.store import Store
from llmlab.views.console import watch

if TYPE_CHECKING:  # these bring pandas, matplotlib or ipywidgets, which a single ask does without
    import pandas as pd

    from llmlab.chat.chat import Chat
    from llmlab.probe.report import ProbeReport
    from llmlab.sweeps.conditions import Variants
    from llmlab.sweeps.drawing import Draw
    from llmlab.sweeps.estimate import Estimate
    from llmlab.sweeps.plan import Design
    from llmlab.sweeps.prompts import Prompts
    from llmlab.sweeps.run import Run
    from llmlab.sweeps.sensitivity import Sensitivity
    from llmlab.sweeps.tuning import Tuned
    from llmlab.widgets.explorer import Explorer
    from llmlab.widgets.panel import Panel
    from llmlab.widgets.tree import Tree

_DRAW_KEYWORDS = ("name", "fresh", "dry_run", "within", "check", "template", "extra_body")
_RUN_KEYWORDS = ("samples", *_DRAW_KEYWORDS)


class Lab:
    """A model and the settings to try on it.

    Each call that takes a prompt also takes `system`, `tools`, `tool_choice`, `response_format` and `logprobs`, and
    any setting as a keyword, which holds for that call alone and is sent as written.

    Args:
        model: "provider/model", a model's folder, or a transformers model. By default $LLMLAB_MODEL, or else the
            embedded model.
        base_url: The server's address, where it is not the provider's usual one.
        api_key: By default the provider's usual environment variable.
        settings: What a call sends unless it says otherwise.
        store: The file that keeps runs and replies, or False to keep nothing.
        budget: The most to spend. Without one, each run at a paid provider may spend $1.
        prices: A Price, or a dict of them by model, where the published one is wrong or unknown.
        fallback: A second model on the server, used if it doesn't list the first.
        concurrency: The most requests in flight.
        timeout: Seconds for one whole request.
        context: The model's context in tokens, where the server doesn't say.
        profile: A Profile, its file, or a dict of rules to override.
        extra_body: More fields for every request's body.
        headers: More headers for every request.
        order: Whose order of sampler stages a local model follows: "transformers", "vllm" or "llamacpp".
        stages: Your own stages for a local model's sampler, each made with `@stage`.
        tokenizer: For a transformers model that is already in memory.
        share: Whether local rows that have written the same so far are computed once.

    Example:
        lab = Lab("groq/llama-3.3-70b-versatile")
        lab.ask("Name a colour.", temperature=1)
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
        stages: Sequence[Stage] = (),
        tokenizer: Any = None,
        share: bool = True,
    ) -> None:
        if not isinstance(store, str | PathLike | bool | None) or store == "":
            raise InputError(f"store can't be {store!r:.80}: give a file's path, or False to keep nothing.")
        self.settings = Settings() if settings is None else _as_settings(settings)
        self.last_run: Run | None = None
        self._observers: list[Callable[[], None]] = []
        # What stays when `use` moves to another model. The rest describes one server, and a key is for it alone.
        self._lab_options: dict[str, Any] = {
            "store": Store(None if store is True else store) if store else None,
            "budget": budget,
            "concurrency": concurrency,
            "timeout": timeout,
            "order": order,
            "stages": tuple(stages) if isinstance(stages, Iterable) else (stages,),
            "share": share,
        }
        self._server_options: dict[str, Any] = {
            "base_url": base_url,
            "api_key": api_key,
            "headers": headers,
            "profile": profile,
            "extra_body": extra_body,
        }
        this_model: dict[str, Any] = {"prices": prices, "fallback": fallback, "context": context}
        self.client = connect(model, tokenizer=tokenizer, **this_model, **self._server_options, **self._lab_options)
        if (order or stages) and not self.client.target.local:
            given = "order" if order else "stages"
            raise InputError(f"{given}= is for a local model. A server runs its own stages, in its own order.")

    def __setattr__(self, name: str, value: Any) -> None:
        # In place, so that an open panel follows. Not a property, since Tab completion won't look inside one.
        if name == "settings" and name in vars(self):
            self.settings.update(_as_settings(value))
        else:
            super().__setattr__(name, value)

    @property
    def provider(self) -> str:
        """The provider's name, such as "groq"."""
        return self.client.target.profile.name

    @property
    def model(self) -> str:
        """The model's name at that provider."""
        return self.client.target.model

    @property
    def name(self) -> str:
        """Both, as "provider/model"."""
        return self.client.name

    def use(self, model: str, *, base_url: str | None = None) -> None:
        """Move to another `model`. A key, headers and a profile follow only if the provider and the `base_url` stay.

        Example:
            lab.use("vllm/my-model", base_url="http://localhost:8000/v1")
        """
        self.client, self._server_options = self._connect(model, base_url)
        for callback in list(self._observers):
            callback()

    def observe(self, callback: Callable[[], None]) -> None:
        """Call `callback()` after each `use`: `lab.observe(lambda: print(lab.name))`."""
        self._observers.append(callback)

    def unobserve(self, callback: Callable[[], None]) -> None:
        """Stop calling a `callback` that `observe` was given: `lab.unobserve(redraw)`."""
        self._observers.remove(callback)

    def models(self) -> list[str]:
        """The models that the provider serves: `Lab("groq").models()`."""
        return watch(self.start_models())

    @takes_settings()
    def preview(self, prompt: Prompt, **keywords: Any) -> Preview:
        """What `ask` would send for this `prompt`: `.body`, `.trace` and `.curl()`. It sends nothing.

        Example:
            lab.preview("Hi", top_k=5).trace
        """
        return Preview.of(self.client.request(prompt, *read_call(self.settings, keywords)))

    @takes_settings()
    def ask(self, prompt: Prompt, *, stream: bool = False, auto_continue: int = 0, **keywords: Any) -> Reply:
        """One reply, with a fresh seed unless one is set.

        Args:
            prompt: Text, `raw("text")` or a list of messages.
            stream: Print the reply as it arrives.
            auto_continue: How many times to go on with a reply that was cut off.

        Example:
            lab.ask("Name a colour.", temperature=1, max_tokens=20).text
        """
        return watch(self.start_ask(prompt, stream=stream, auto_continue=auto_continue, **keywords))

    @takes_settings("auto_continue")
    def stream(self, prompt: Prompt, *, chunks: bool = False, **keywords: Any) -> Stream:
        """The reply to `prompt` in pieces of text, or with `chunks=True` as the wire's deltas.

        Example:
            for piece in lab.stream("Name a colour."):
                print(piece, end="")
        """
        return Stream(lambda: self.start_ask(prompt, **keywords), chunks=chunks)

    @takes_settings("messages", "auto_continue", "max_rounds", "trim")
    def chat(self, **keywords: Any) -> "Chat":
        """A conversation, which sends its whole history each turn. `Chat` describes the keywords.

        Example:
            lab.chat(system="Be brief.").say("Hello")
        """
        from llmlab.chat.chat import Chat

        return Chat(self.client, self.settings, **keywords)

    @overload
    def sweep(
        self,
        prompts: "Prompts",
        parameter: str,
        values: Iterable[object] | None = None,
        *,
        dry_run: Literal[False] = False,
        **keywords: Any,
    ) -> "Run": ...
    @overload
    def sweep(
        self,
        prompts: "Prompts",
        parameter: str,
        values: Iterable[object] | None = None,
        *,
        dry_run: Literal[True],
        **keywords: Any,
    ) -> "Estimate": ...
    @takes_settings(*_RUN_KEYWORDS, "by", "progress")
    def sweep(
        self, prompts: "Prompts", parameter: str, values: Iterable[object] | None = None, **keywords: Any
    ) -> "Run | Estimate":
        """Vary one parameter. Stored samples are reused, and however it ends, the finished rows are in `last_run`.

        Args:
            prompts: Text, `raw("text")` or a list of messages; a list of those; or a frame with a `prompt` column, or
                in any layout that `read_prompts` knows.
            parameter: A sampling parameter, "max_tokens", or `extra(name)` for any other field of the body.
            values: Numbers, which are sent as written, or "off". By default the parameter's grid, cut to the
                provider's range.
            by: Variants, for a curve each. They are given as to `compare`.
            samples: For each prompt and condition. The default is 8.
            name: For plots, the report and the list of runs.
            template: Makes each prompt from the frame's columns, as in "Answer: {Body}".
            extra_body: More fields for the body, laid over the Lab's.
            fresh: Ask again for samples that the store has.
            dry_run: Give an Estimate of the requests and the cost instead.
            within: Such an Estimate. The run is refused if it would now send more than that said.
            check: False skips the probe of a field that a server may ignore.
            progress: False hides the progress bar.
            seed: The same seed repeats and resumes a sweep, and another draws anew. The default is 0.
            max_tokens: Without it, replies are capped at 256 tokens, and a note says so.

        Example:
            lab.sweep("Name a fish.", "temperature", [0, 0.5, 1], by={"top_p": [0.9, 1]}, max_tokens=16)
        """
        progress = keywords.pop("progress", True)
        return watch(self.start_sweep(prompts, parameter, values, **keywords), progress=progress)

    @overload
    def compare(
        self, prompts: "Prompts", variants: "Variants", *, dry_run: Literal[False] = False, **keywords: Any
    ) -> "Run": ...
    @overload
    def compare(
        self, prompts: "Prompts", variants: "Variants", *, dry_run: Literal[True], **keywords: Any
    ) -> "Estimate": ...
    @takes_settings(*_RUN_KEYWORDS, "progress")
    def compare(self, prompts: "Prompts", variants: "Variants", **keywords: Any) -> "Run | Estimate":
        """Put the same prompts, with the same seeds, to several variants. The keywords are those of `sweep`.

        A variant's changes go over the call's keywords, which go over the Lab's settings. Its `system` replaces a
        prompt's own, and its `extra_body` is merged over the call's and the Lab's. The fields of its `template` are the
        frame's columns, `{prompt}`, or the name that the prompts' column had in their file. Its `model` is reached as
        `use` would reach it. Another Lab lends its model, connection, prices and budget, but not its settings or store.

        Args:
            prompts: As for `sweep`.
            variants: By name, what each changes: `model` (a name or a Lab), `template`, `system`, `extra_body`, or any
                setting or option. Or lists, as in {"top_p": [0.9, 1]}, for a variant per combination. Texts are
                then numbered, as `system #1`, so that no name quotes a prompt.

        Example:
            run = lab.compare(prompts, {"terse": {"system": "Answer in one word."}, "hot": {"temperature": 1.5}})
            run.score(right=matches("contains")).best("right")
        """
        progress = keywords.pop("progress", True)
        return watch(self.start_compare(prompts, variants, **keywords), progress=progress)

    @overload
    def tune(self, prompts: "Prompts", *choices: Any, dry_run: Literal[False] = False, **keywords: Any) -> "Tuned": ...
    @overload
    def tune(self, prompts: "Prompts", *choices: Any, dry_run: Literal[True], **keywords: Any) -> "Estimate": ...
    @takes_settings(*_DRAW_KEYWORDS, "by", "score", "margin", "max_rows", "minimize", "progress")  # type: ignore[misc]
    def tune(
        self,
        prompts: "Prompts",
        parameter: "str | Variants | None" = None,
        values: Iterable[object] | None = None,
        **keywords: Any,
    ) -> "Tuned | Estimate":
        """Find a value or a variant that is within a margin of the best on these prompts, from as few rows as it takes.

        It draws in rounds and drops what can't win. The Best that it gives has all the rows in `.run`.

        Args:
            prompts: As for `sweep`, whose keywords it takes too, but for `samples`.
            parameter: As for `sweep`, or variants as for `compare`.
            values: By default the parameter's grid.
            score: A scorer of single replies, pass-or-fail or bounded. Its column is `score`, unless you name it, as in
                `{"right": scorer}`. A function or a judge sees each reply once.
            margin: How far short of the best is good enough, in the score's units. The default is 0.05.
            max_rows: The most rows, stored ones included. The default is 10,000, and `dry_run` prices them all
                at the dearest value.
            minimize: Whether the lowest score wins.

        Example:
            best = lab.tune(prompt_set("facts"), "temperature", score=matches("contains"), max_tokens=32)
            best.value, best.settled, len(best.run)
        """
        progress = keywords.pop("progress", True)
        return watch(self.start_tune(prompts, parameter, values, **keywords), progress=progress)

    @overload
    def sensitivity(
        self,
        prompts: "Prompts",
        parameters: Sequence[str] | None = None,
        *,
        dry_run: Literal[False] = False,
        **keywords: Any,
    ) -> "Sensitivity": ...
    @overload
    def sensitivity(
        self, prompts: "Prompts", parameters: Sequence[str] | None = None, *, dry_run: Literal[True], **keywords: Any
    ) -> "Estimate": ...
    @takes_settings(*_RUN_KEYWORDS, "progress")
    def sensitivity(
        self, prompts: "Prompts", parameters: Sequence[str] | None = None, **keywords: Any
    ) -> "Sensitivity | Estimate":
        """Move each parameter in turn from the current settings, and rank them by their effect on diversity.

        Args:
            prompts: As for `sweep`, whose keywords it takes too.
            parameters: By default the everyday ones, your own stages, and any other that is switched on. One that can't
                be swept here is skipped, with the reason.

        Example:
            lab.sensitivity("Name a fish.", ["temperature", "top_k"], temperature=1, max_tokens=8).plot()
        """
        from llmlab.sweeps.conditions import one_at_a_time
        from llmlab.sweeps.sensitivity import study

        progress = keywords.pop("progress", True)
        design, draw = self._design(prompts, **keywords)
        usual = main_parameters(self.client.stages, normalize(design.base.settings))
        names = usual if parameters is None else _as_names(parameters)
        design = replace(design, conditions=one_at_a_time(design.base, names))
        return watch(Job(partial(study, design, draw)), progress=progress)

    def probe(self, parameters: Sequence[str] | None = None) -> "ProbeReport":
        """Which `parameters` (by default, all) the server really honours, from a few cheap requests each.

        Example:
            lab.probe(["top_k", "min_p"]).verdicts
        """
        from llmlab.probe.report import ProbeReport
        from llmlab.probe.trials import probe

        async def work(emit: Emit) -> ProbeReport:
            (client,) = await ready_together([self.client], self.client, emit)
            names = None if parameters is None else _as_names(parameters)
            return ProbeReport(await probe(client, names, emit), client.name)

        return watch(Job(work))

    def panel(self) -> "Panel":
        """Controls bound both ways to `settings`, with tabs to ask, sweep and chat: `panel = lab.panel()`."""
        from llmlab.widgets.panel import Panel

        return Panel(self)

    def explore(self, prompt: Prompt | Mapping[str, float], **keywords: Any) -> "Explorer":
        """The next token's distribution under live sliders.

        Args:
            prompt: Text to continue, a list of messages, or made-up probabilities by token.
            keywords: Settings to start from, `chat=True` to send text as a message, and the sampler's `order`.

        Example:
            lab.explore("The capital of France is", temperature=1)
        """
        from llmlab.widgets.explorer import Explorer

        return Explorer(self, prompt, **keywords)

    def tree(self, prompt: Prompt | Mapping[str, float], **keywords: Any) -> "Tree":
        """The likeliest whole replies, each with its exact probability under live sliders.

        Args:
            prompt: As for `explore`.
            keywords: As for `explore`, and `max_tokens` (4 by default) and `stop`.

        Example:
            lab.tree("The capital of France is", temperature=1).frame
        """
        from llmlab.widgets.tree import Tree

        return Tree(self, prompt, **keywords)

    def runs(self) -> "pd.DataFrame":
        """The runs in the store, by id: `lab.runs().tail()`."""
        from llmlab.sweeps.frames import runs_frame

        return runs_frame(self._store.runs())

    def open_run(self, run: int | str | PathLike[str]) -> "Run":
        """A `run` from the store by its id, or from a saved file. It needs no key and sends nothing.

        Example:
            lab.open_run(3).plot()
        """
        from llmlab.sweeps.frames import stored_run
        from llmlab.sweeps.picks import add_stored_picks
        from llmlab.sweeps.run import Run

        if isinstance(run, str | PathLike):
            opened = replace(Run.load(run), store=self.client.store or False)
        else:
            opened = Run(*stored_run(self._store, run), store=self._store)
            add_stored_picks(opened)
        return replace(opened, clients=(self.client,)) if self.name in opened.info.models else opened

    def delete_run(self, run: int) -> None:
        """Remove a `run` from the store, with the samples that no other run uses: `lab.delete_run(3)`."""
        self._store.delete_run(run)

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each single request in the store: asks, chat rounds and panel runs."""
        from llmlab.sweeps.frames import history_frame

        return history_frame(self._store.asks())

    def clear_history(self) -> None:
        """Remove those rows from the store: `lab.clear_history()`."""
        self._store.delete_asks()

    def stop(self) -> None:
        """End all that this Lab has started, as `Job.cancel` does: `lab.stop()`."""
        for work in running():
            if work.owner is self:
                work.job.cancel()

    def start_models(self) -> Job[list[str]]:
        """`models` as a Job, which returns at once: `await lab.start_models()`."""

        async def work(emit: Emit) -> list[str]:
            return [info.id for info in await self.client.dispatcher.models(emit)]

        return Job(work)

    @takes_settings()
    def start_ask(self, prompt: Prompt, *, stream: bool = True, auto_continue: int = 0, **keywords: Any) -> Job[Reply]:
        """`ask` as a Job, which returns at once: `reply = await lab.start_ask("Hi")`."""
        client, call = self.client, read_call(self.settings, keywords | {"stream": stream})

        async def work(emit: Emit) -> Reply:
            return Reply(await answer(client, prompt, *call, emit, auto_continue=auto_continue), client)

        return start(f"a reply from {client.name}", self, work)

    @takes_settings(*_RUN_KEYWORDS, "by")
    def start_sweep(
        self, prompts: "Prompts", parameter: str, values: Iterable[object] | None = None, **keywords: Any
    ) -> "Job[Run | Estimate]":
        """`sweep` as a Job, which returns at once: `run = await lab.start_sweep("Hi", "temperature")`."""
        from llmlab.sweeps.conditions import swept

        design, draw = self._design(prompts, **keywords)
        conditions = swept(design.conditions, parameter, values, keywords)
        return start(f"a {parameter} sweep of {self.name}", self, partial(draw, replace(design, conditions=conditions)))

    @takes_settings(*_RUN_KEYWORDS)
    def start_compare(self, prompts: "Prompts", variants: "Variants", **keywords: Any) -> "Job[Run | Estimate]":
        """`compare` as a Job, which returns at once: `run = await lab.start_compare("Hi", {"top_k": [5, 50]})`."""
        design, draw = self._design(prompts, by=variants or {}, **keywords)
        return start(f"a comparison of {len(design.conditions)} variants", self, partial(draw, design))

    @takes_settings(*_DRAW_KEYWORDS, "by")
    def start_tune(
        self,
        prompts: "Prompts",
        parameter: "str | Variants | None" = None,
        values: Iterable[object] | None = None,
        *,
        score: Any = None,
        margin: float = DEFAULT_MARGIN,
        max_rows: int = DEFAULT_MAX_ROWS,
        minimize: bool | None = None,
        **keywords: Any,
    ) -> "Job[Tuned | Estimate]":
        """`tune` as a Job, which returns at once: `best = await lab.start_tune(prompts, "top_p", score=matches())`."""
        from llmlab.sweeps.conditions import swept
        from llmlab.sweeps.tuning import Tuner

        if isinstance(parameter, Mapping) and "by" not in keywords:
            parameter, keywords = None, keywords | {"by": parameter}
        design, draw = self._design(prompts, **keywords)
        if parameter is not None or values is not None:
            design = replace(design, conditions=swept(design.conditions, cast(str, parameter), values, keywords))
        return start(f"tuning {self.name}", self, Tuner(design, draw, score, margin, max_rows, minimize))

    def _design(
        self,
        prompts: "Prompts",
        *,
        by: "Variants | None" = None,
        samples: int = 8,
        name: str | None = None,
        fresh: bool = False,
        dry_run: bool = False,
        within: "Estimate | None" = None,
        check: bool = True,
        **held: Any,
    ) -> "tuple[Design, Draw]":
        """A call's keywords as its table of variants, and as the way to draw that."""
        from llmlab.sweeps.conditions import base_condition, numeric_factor, variants_of
        from llmlab.sweeps.drawing import draw
        from llmlab.sweeps.plan import Design
        from llmlab.sweeps.prompts import PromptTable

        base, client_for = base_condition(self.client, self.settings, held), cache(self._client_for)
        conditions = [base] if by is None else variants_of(by, self.settings, held, client_for)
        design = Design(PromptTable(prompts), base, conditions, samples, name, numeric_factor(by))
        return design, partial(
            draw, keep=partial(setattr, self, "last_run"), fresh=fresh, dry_run=dry_run, within=within, check=check
        )

    def _client_for(self, model: Any) -> Client:
        if isinstance(model, Lab):
            return model.client
        return self.client if model in (None, self.name) else self._connect(model)[0]

    def _connect(self, model: Any, base_url: str | None = None) -> tuple[Client, dict[str, Any]]:
        """A client for another model, and the options that describe its server."""
        same_server = str(model).partition("/")[0] == self.provider and base_url in (None, self.client.target.url)
        server = self._server_options if same_server else {"base_url": base_url}
        prices = {name: price for name, price in self.client.prices.items() if name and same_server}
        return connect(model, prices=prices, **self._lab_options, **server), server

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
