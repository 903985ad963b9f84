"""Run a plan: take what the store has, send the rest, and keep each sample as it arrives."""

import asyncio
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import pandas as pd

from llmlab.client.client import Client
from llmlab.client.records import record_of, record_of_failure
from llmlab.errors import BudgetExceeded, ProviderUnusable, RequestFailed
from llmlab.protocol import Delta, Emit, Meter, Notice, Progress, Usage
from llmlab.protocol.rows import Record
from llmlab.store.store import Found
from llmlab.sweeps.checks import confirm_fit, confirm_honoured, notes_before, refuse_if_meaningless
from llmlab.sweeps.estimate import Estimate, estimate
from llmlab.sweeps.frames import sweep_frame
from llmlab.sweeps.plan import Design, Plan

GRACE_SECONDS = 2  # for replies already on their way, and so paid for, when a sweep has to stop
PROGRESS_SECONDS = 0.1
KEYS_AT_ONCE = 2_000


class Sweep:
    def __init__(self, plan: Plan, notes: list[str], place: str, keys: list[bytes], found: Found) -> None:
        self.plan = plan
        self.client = plan.client
        self.info = plan.info(notes)
        self.records: dict[int, Record] = {position: hit | {"cached": True} for position, (_, hit) in found.items()}
        self.started = False  # it has passed its checks
        self._layout = plan.layout()
        self._place = place
        self._keys = keys
        self._found = found
        self._pending = [position for position in plan.sending_order() if position not in found]
        self._failure: Exception | None = None

    @classmethod
    async def prepare(cls, client: Client, design: Design, emit: Emit, *, fresh: bool = False) -> Self:
        """Everything that comes before the first paid request."""
        client = await client.for_many_requests(emit)
        plan = Plan(client, design)
        refuse_if_meaningless(plan)
        if client.store:
            client.store.open(emit)
        place, confirmed = await client.place(emit)
        notes = [*notes_before(plan), *await confirm_fit(plan, emit)]
        keys: list[bytes] = []
        found: Found = {}
        remaining = plan.keys(place)
        while batch := list(islice(remaining, KEYS_AT_ONCE)):
            if client.store and not fresh:
                found |= client.store.find(enumerate(batch, len(keys)))
            keys += batch
            await asyncio.sleep(0)  # a large plan takes seconds, during which an interrupt must get through
        if found and not confirmed:
            notes.append("The server did not describe this model, so stored rows may be from another of its name.")
        return cls(plan, notes, place, keys, found)

    def estimate(self) -> Estimate:
        found = estimate(self.plan, self._pending, self.info.notes)
        budget, tokens = self.client.budget, found.prompt_tokens + found.completion_tokens
        if budget and self._pending and not budget.covers(found.cost, tokens):
            return replace(found, notes=(*found.notes, f"That could be more than is left of {budget!r}."))
        return found

    def frame(self) -> pd.DataFrame:
        return sweep_frame(self.info, self._layout, self.records)

    async def run(self, emit: Emit, *, check: bool = True) -> None:
        """Fill `records`. Whatever ends this, they hold every finished sample."""
        said = self.info.notes
        if self.client.target.profile.paid and self._pending:
            expected = self.estimate()
            said = [expected.headline, *expected.notes]
        for note in said:
            emit(Notice(note))
        doubts = await confirm_honoured(self.plan, self._place, emit, check=check, stored_will_do=not self._pending)
        for note in doubts:
            emit(Notice(note))
        self.info = replace(self.info, notes=self.info.notes + doubts)
        if self.client.store:
            self.info = replace(self.info, id=self.client.store.add_run(self.info, self._layout.to_data(), self._found))
        self.started = True
        await self._send_pending(emit)
        emit(Progress(len(self.records), self.plan.size))
        if self._failure:
            raise self._failure

    async def _send_pending(self, emit: Emit) -> None:
        queue = iter(self._pending)
        count = min(self.client.dispatcher.concurrency, len(self._pending))
        workers = [asyncio.create_task(self._work(queue, emit)) for _ in range(count)]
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

    async def _work(self, queue: Iterator[int], emit: Emit) -> None:
        try:
            for position in queue:
                self._keep(position, await self._sample(position, emit))
        except Exception as error:
            self._failure = self._failure or error

    async def _sample(self, position: int, emit: Emit) -> Record:
        request = self.plan.request(position)
        gate = _Gate(self, self.client.meter(request))
        try:
            # With stream=True, the pieces of many replies at once would be a jumble.
            completion = await self.client.dispatcher.send(
                request, lambda event: None if isinstance(event, Delta) else emit(event), gate
            )
        except ProviderUnusable:
            raise
        except RequestFailed as error:
            return record_of_failure(request, error)
        return record_of(self.client.priced(request, completion, gate.opened))

    def _keep(self, position: int, record: Record) -> None:
        self.records[position] = record
        if self.client.store and self.info.id:
            self.client.store.add_sample(self.info.id, position, self._keys[position], record)


@dataclass(slots=True)
class _Gate:
    """Lets no attempt start once the sweep has failed, and times the attempt without its wait in the queue."""

    sweep: Sweep
    meter: Meter | None
    opened: float = math.nan

    async def reserve(self) -> None:
        if self.meter:
            await self.meter.reserve()
        if self.sweep._failure:
            self.settle(None)
            raise asyncio.CancelledError
        self.opened = time.perf_counter()

    def settle(self, usage: Usage | None) -> None:
        if self.meter:
            self.meter.settle(usage)
