"""Run a plan: take what the store has, send the rest, and keep each sample as it arrives."""

import asyncio
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import pandas as pd

from llmlab.backends.dispatcher import Dispatcher
from llmlab.client.client import Client, ready_together
from llmlab.client.records import record_of, record_of_failure
from llmlab.errors import BudgetExceeded, ProviderUnusable, RequestFailed
from llmlab.protocol import Delta, Emit, Meter, Note, Notice, Progress, Record, RowKey, Usage
from llmlab.store.store import Found
from llmlab.sweeps.checks import confirm_fit, confirm_honoured, notes_before, refuse_if_meaningless, refuse_twins
from llmlab.sweeps.estimate import Estimate, estimate
from llmlab.sweeps.frames import run_frame
from llmlab.sweeps.plan import Design, Plan

GRACE_SECONDS = 2  # for replies already on their way, and so paid for, when a run has to stop
PROGRESS_SECONDS = 0.1
KEYS_AT_ONCE = 2_000


async def decided(design: Design, emit: Emit) -> Design:
    """The design with each condition's model decided, and one budget and one store for them all."""
    clients = await ready_together([condition.client for condition in design.conditions], design.base.client, emit)
    conditions = [replace(one, client=client) for one, client in zip(design.conditions, clients, strict=True)]
    return replace(design, conditions=conditions)


class Runner:
    def __init__(self, plan: Plan, notes: list[Note], origins: list[str], keys: dict[RowKey, bytes], found: Found):
        self.plan = plan
        self.info = plan.info(list(dict.fromkeys(notes)))
        self.records: dict[RowKey, Record] = {row: hit | {"cached": True} for row, (_, hit) in found.items()}
        self.started = False  # it has passed its checks
        self._store = plan.design.base.client.store
        self._layout = plan.layout()
        self._origins = origins
        self._keys = keys
        self._found = found
        self._pending = [row for row in plan.rows() if row not in found]
        self._failure: Exception | None = None

    @classmethod
    async def prepare(cls, design: Design, emit: Emit, *, fresh: bool = False) -> Self:
        """Everything that comes before the first paid request. The design must be `decided`."""
        plan, store = Plan(design), design.base.client.store
        refuse_if_meaningless(plan)
        if store:
            store.open(emit)
        askers = {id(condition.client.known): condition.client for condition in plan.conditions}
        answers = {server: await client.origin(emit) for server, client in askers.items()}
        origins = [answers[id(condition.client.known)] for condition in plan.conditions]
        refuse_twins(plan, [origin.key for origin in origins])
        notes = [*notes_before(plan), *await confirm_fit(plan, emit)]
        keys: dict[RowKey, bytes] = {}
        found: Found = {}
        remaining = plan.keys([origin.key for origin in origins])
        while batch := dict(islice(remaining, KEYS_AT_ONCE)):
            if store and not fresh:
                found |= store.find(batch)
            keys |= batch
            await asyncio.sleep(0)  # a large plan takes seconds, during which an interrupt must get through
        if any(not origins[condition].confirmed for _, condition, _ in found):
            fact = "The server did not describe this model, so stored rows may be from another of its name."
            notes.append(Note("unconfirmed model", fact))
        return cls(plan, notes, [origin.key for origin in origins], keys, found)

    def estimate(self) -> Estimate:
        return estimate(self.plan, self._pending, self.info.notes)

    def frame(self) -> pd.DataFrame:
        return run_frame(self.info, self._layout, self.records)

    async def run(self, emit: Emit, *, check: bool = True) -> None:
        """Fill `records`. Whatever ends this, they hold every finished sample."""
        said: list[str] = [*self.info.notes]
        if any(client.target.profile.paid for client in self._waiting_clients()):
            expected = self.estimate()
            said = [expected.headline, *expected.notes]
        for note in said:
            emit(Notice(note))
        doubts = await self._doubts(emit, check)
        for note in doubts:
            emit(Notice(note))
        self.info = replace(self.info, notes=self.info.notes + doubts)
        if self._store:
            self.info = replace(self.info, id=self._store.add_run(self.info, self._layout.to_data(), self._found))
        self.started = True
        await self._send_pending(emit)
        emit(Progress(len(self.records), self.plan.size))
        if self._failure:
            raise self._failure

    def _waiting_clients(self) -> list[Client]:
        return [self.plan.conditions[number].client for number in {condition for _, condition, _ in self._pending}]

    async def _doubts(self, emit: Emit, check: bool) -> list[Note]:
        """Probe what is varied, where a server might ignore it."""
        doubts: list[Note] = []
        waiting = {id(client.known) for client in self._waiting_clients()}
        for condition, origin in zip(self.plan.conditions, self._origins, strict=True):
            client, is_stored = condition.client, id(condition.client.known) not in waiting
            for name in condition.varied:
                doubts += await confirm_honoured(client, name, origin, emit, check=check, stored_will_do=is_stored)
        return list(dict.fromkeys(doubts))

    async def _send_pending(self, emit: Emit) -> None:
        # A queue for each server, so that a slow one holds up no other.
        queues: dict[Dispatcher, list[RowKey]] = {}
        for row in self._pending:
            queues.setdefault(self.plan.client(row).dispatcher, []).append(row)
        workers = []
        for dispatcher, rows in queues.items():
            queue = iter(rows)
            workers += [asyncio.create_task(self._work(queue, emit)) for _ in rows[: dispatcher.concurrency]]
        working = set(workers)
        try:
            # By the clock and not by the row: a local batch finishes all at once, and silence looks like a hang.
            while working and not self._failure:
                emit(Progress(len(self.records), self.plan.size))
                _, working = await asyncio.wait(working, timeout=PROGRESS_SECONDS)
            if working:
                await asyncio.wait(
                    working, timeout=None if isinstance(self._failure, BudgetExceeded) else GRACE_SECONDS
                )
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    async def _work(self, queue: Iterator[RowKey], emit: Emit) -> None:
        try:
            for row in queue:
                self._keep(row, await self._sample(row, emit))
        except Exception as error:
            self._failure = self._failure or error

    async def _sample(self, row: RowKey, emit: Emit) -> Record:
        client, request = self.plan.client(row), self.plan.request(row)
        gate = _Gate(self, client.meter(request))
        try:
            # With stream=True, the pieces of many replies at once would be a jumble.
            completion = await client.dispatcher.send(
                request, lambda event: None if isinstance(event, Delta) else emit(event), gate
            )
        except ProviderUnusable:
            raise
        except RequestFailed as error:
            return record_of_failure(request, error)
        return record_of(client.priced(request, completion, gate.opened))

    def _keep(self, row: RowKey, record: Record) -> None:
        self.records[row] = record
        if self._store and self.info.id:
            self._store.add_sample(self.info.id, row, self._keys[row], record)


@dataclass(slots=True)
class _Gate:
    """Lets no attempt start once the run has failed, and times the attempt without its wait in the queue."""

    runner: Runner
    meter: Meter | None
    opened: float = math.nan

    async def reserve(self) -> None:
        if self.meter:
            await self.meter.reserve()
        if self.runner._failure:
            self.settle(None)
            raise asyncio.CancelledError
        self.opened = time.perf_counter()

    def settle(self, usage: Usage | None) -> None:
        if self.meter:
            self.meter.settle(usage)
