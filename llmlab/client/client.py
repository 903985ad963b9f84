"""A model with all that sending to it involves: the dispatcher, the budget, the price and the store."""

import asyncio
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from llmlab.backends.dispatcher import Dispatcher
from llmlab.client.budget import DEFAULT_TOKENS, Budget, DefaultDollars
from llmlab.client.meter import Bills, Charge, RequestMeter
from llmlab.client.prices import FREE, Price, Tariff, cost_of, tariff_for
from llmlab.client.records import Exchange, record_of, record_of_failure
from llmlab.errors import InputError, RequestFailed, StoreError
from llmlab.protocol import Completion, Emit, ModelInfo, Notice, Options, Prompt, Request
from llmlab.protocol.contradictions import CONTRADICTIONS, contradiction, fewest_in_prompt
from llmlab.protocol.prompts import check_sendable, prompt_columns
from llmlab.protocol.rows import Record
from llmlab.providers import Target, build_request
from llmlab.sampling import Order, Stage
from llmlab.settings import Settings
from llmlab.settings.stored import read_number
from llmlab.store.store import Store

PING_VARIABLE = "LLM_FINETUNE_PING_TIMEOUT_SECONDS"


@dataclass(eq=False)
class ServerFacts:
    """What has been learned of a server. The copies of one client share it."""

    models: dict[str, ModelInfo] = field(default_factory=dict)
    findings: dict[str, Mapping[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Client:
    target: Target
    dispatcher: Dispatcher
    order: Order | None = None  # of the sampler's stages, where it is known
    store: Store | None = None
    budgets: tuple[Budget, ...] = ()  # each request is charged to them all
    prices: Mapping[str, Price] = field(default_factory=dict)  # by model or full name; "" for a server's only one
    context: int | None = None  # the user's word on the model's context
    fallback: str | None = None
    fallback_for: str | None = None  # the preferred model, once `ready` has passed it over
    known: ServerFacts = field(default_factory=ServerFacts)
    bills: Bills = field(default_factory=Bills)

    @property
    def name(self) -> str:
        return f"{self.target.profile.name}/{self.target.model}".rstrip("/")

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The user's own."""
        return self.order.own if self.order else ()

    @cached_property
    def tariff(self) -> Tariff | None:
        own = self.prices.get(self.target.model) or self.prices.get(self.name) or self.prices.get("")
        return tariff_for(self.target, own)

    async def ready(self, emit: Emit) -> "Client":
        """This client with its model decided: a server's only model, or the fallback if the preferred one is gone."""
        if not self.target.model:
            return replace(self, target=replace(self.target, model=await self._only_model(emit)), fallback=None)
        if self.fallback is None:
            return self
        if not (absence := await self._why_absent(emit)):
            return replace(self, fallback=None)
        emit(Notice(f"Using {self.fallback} in place of {self.target.model}: {absence}"))
        target = replace(self.target, model=self.fallback)
        return replace(self, target=target, fallback=None, fallback_for=self.target.model, context=None)

    def with_extras(self, extra_body: object) -> "Client":
        """This client with more fields in each body."""
        return self if extra_body is None else replace(self, target=self.target.with_extras(extra_body))

    async def model_info(self, emit: Emit, *, refresh: bool = False) -> ModelInfo:
        """What the backend says of the model. A server need not say anything."""
        model = self.target.model
        if refresh or model not in self.known.models:
            # A sweep refreshes to find its stored samples, which is worth a longer wait. A local model must load.
            patience = None if self.target.local else _ping_seconds() * (10 if refresh else 1)
            try:
                listed = await asyncio.wait_for(self.dispatcher.models(emit), patience)
            except (RequestFailed, TimeoutError):
                listed = []
            # A server with one model may answer to any name.
            fitting = _listed_as(model, listed) or (listed if len(listed) == 1 else [])
            self.known.models[model] = fitting[0] if fitting else ModelInfo(model)
        return self.known.models[model]

    def request(self, prompt: Prompt, settings: Settings, options: Options | None = None) -> Request:
        request = build_request(self.target, prompt, settings, options or Options())
        check_sendable("The request", request.body)
        return request

    def meter(self, request: Request, *, kept: bool = True) -> RequestMeter:
        """A reply that is `kept` is waited for when its work is stopped, unless stopping it loses nothing of worth."""
        is_cheap = self.target.local or (request.streamed and self.tariff == FREE)
        charge = Charge(request, self.budgets, self.tariff, self.bills) if self.budgets else None
        return RequestMeter(charge, kept and not is_cheap)

    async def send(self, request: Request, emit: Emit, *, kept: bool = True) -> Completion:
        return await self.dispatcher.send(request, emit, self.meter(request, kept=kept))

    def priced(self, request: Request, completion: Completion, started: float) -> Exchange:
        return Exchange(request, completion, time.perf_counter() - started, cost_of(completion, self.tariff))

    async def exchange(self, prompt: Prompt, settings: Settings, options: Options, emit: Emit) -> Exchange:
        """Ask once, with a fresh seed unless one is set. It is logged, and never answered from the store."""
        request = self.request(prompt, settings, options)
        if settings.seed is None:
            request = request.with_seed(secrets.randbits(31))
        if self.store:
            self.store.open(emit, writing=True)  # a bad store is reported before anything is paid for
        asked = prompt_columns(prompt) | {"system": options.system, "sent": request.sent, "dropped": request.dropped}
        started = time.perf_counter()
        try:
            exchange = self.priced(request, await self.send(request, emit), started)
        except RequestFailed as error:
            self._log(asked | record_of_failure(request, error), emit)
            raise
        record = asked | record_of(exchange)
        self._log(record, emit)
        for doubt in _doubts(record, exchange.completion):
            emit(Notice(doubt))
        return exchange

    def _log(self, record: Record, emit: Emit) -> None:
        where = {"provider": self.target.profile.name, "model": self.target.model, "fallback_for": self.fallback_for}
        try:
            if self.store:
                self.store.add_ask(where | record)
        except StoreError as error:
            emit(Notice(f"This reply is not in the history. {error}"))

    async def _only_model(self, emit: Emit) -> str:
        names = [info.id for info in await self.dispatcher.models(emit)]
        if len(names) != 1:
            some = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
            raise InputError(f"Name a model, as in '{self.name}/MODEL': the server lists {len(names)}. {some}".strip())
        return names[0]

    async def _why_absent(self, emit: Emit) -> str | None:
        seconds = _ping_seconds()
        try:
            listed = await asyncio.wait_for(self.dispatcher.models(emit), seconds)
        except TimeoutError:
            return f"the server did not list its models within {seconds:g} s."
        except RequestFailed as error:
            return f"the server did not list its models. {error}"
        return None if _listed_as(self.target.model, listed) else "the server does not list it."


async def ready_together(clients: Sequence[Client], owner: Client, emit: Emit) -> list[Client]:
    """Clients for one piece of work of many requests, each `ready`, and under the owner's store and budget.

    Those that charge, and that nobody gave a budget, share the default one. Nothing is taken on trust from the bills
    of earlier work, since a server can change.
    """
    dollars, tokens = DefaultDollars(), Budget(tokens=DEFAULT_TOKENS)
    ready: dict[Dispatcher, Client] = {}
    bills: dict[tuple[Dispatcher, str], Bills] = {}
    together = []
    for client in clients:
        if client.dispatcher not in ready:
            ready[client.dispatcher] = await client.ready(emit)
        decided = ready[client.dispatcher]
        # In one order for all, or two requests could each hold what the other waits for.
        budgets = tuple(sorted({*client.budgets, *owner.budgets}, key=id))
        if not budgets and client.target.profile.paid:
            budgets = (dollars,) if decided.tariff else (dollars, tokens)
        target = replace(client.target, model=decided.target.model)
        own_bills = bills.setdefault((client.dispatcher, repr(target.extra_body)), Bills())
        together.append(replace(decided, target=target, budgets=budgets, store=owner.store, bills=own_bills))
    return together


def _listed_as(model: str, listed: Sequence[ModelInfo]) -> list[ModelInfo]:
    """Ollama adds a tag to a name that has none, and Gemini a prefix."""
    spellings = [spelling.lower() for spelling in (model, f"{model}:latest", f"models/{model}")]
    return [info for info in listed if info.id == model] or [info for info in listed if info.id.lower() in spellings]


def _doubts(record: Record, completion: Completion) -> list[str]:
    """Why a single reply may not be what it seems."""
    fewest = fewest_in_prompt(record["prompt"], record["prompt_kind"], record["system"])
    counts = [record.get(name) for name in ("prompt_tokens", "completion_tokens", "reasoning_tokens")]
    found = contradiction(fewest, record["sent"].get("max_tokens"), completion.text, *counts) or ""
    doubts = [f"{meaning}." for name, meaning in CONTRADICTIONS.items() if name in found]
    return [*doubts, "A gateway replayed this reply from its cache."] if completion.replayed else doubts


def _ping_seconds() -> float:
    return read_number(PING_VARIABLE, os.environ.get(PING_VARIABLE) or 3, float, "a number of seconds")
