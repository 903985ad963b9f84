"""Run a plan: take what the store has, send the rest, and keep each sample as it arrives."""

import asyncio
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Self

import pandas as pd

from llmlab.backends.failures import Unresponsive
from llmlab.client.client import Client, ready_together
from llmlab.client.flight import Flight, current_flight
from llmlab.client.origin import Origin, origin_of
from llmlab.errors import BudgetExceeded
from llmlab.protocol import Emit, Note, Notice, Progress, RowKey
from llmlab.sweeps.checks import confirm_fit, notes_before, refuse_if_meaningless, refuse_twins
from llmlab.sweeps.estimate import Estimate, estimate
from llmlab.sweeps.frames import run_frame
from llmlab.sweeps.lane import Lane
from llmlab.sweeps.plan import Design, Plan
from llmlab.sweeps.probing import Probes
from llmlab.sweeps.shelf import Shelf

GRACE_SECONDS = 2  # for replies on their way when a server has stopped answering
PROGRESS_SECONDS = 0.1


async def decided(design: Design, emit: Emit) -> Design:
    """The design with each condition's model decided, and one budget and one store for them all."""
    clients = await ready_together([condition.client for condition in design.conditions], design.base.client, emit)
    conditions = [replace(one, client=client) for one, client in zip(design.conditions, clients, strict=True)]
    return replace(design, conditions=conditions)


class Runner:
    def __init__(self, plan: Plan, notes: list[Note], origins: list[Origin], shelf: Shelf, fresh: bool):
        self.plan = plan
        self.info = plan.info(list(dict.fromkeys(notes)))
        self.records = shelf.records
        self.started = False  # it has passed its checks
        self._layout = plan.layout()
        self._shelf, self._fresh, self._rounds = shelf, fresh, 1
        self._pending = shelf.pending(plan.rows())
        self._probes = Probes(plan, origins, self._pending.keys())

    @classmethod
    async def prepare(cls, design: Design, emit: Emit, *, fresh: bool = False) -> Self:
        """Everything that comes before the first paid request. The design must be `decided`."""
        plan, store = Plan(design), design.base.client.store
        refuse_if_meaningless(plan)
        if store:
            store.open(emit)
        askers = {condition.client.dispatcher: condition.client for condition in plan.conditions}
        answers = {server: await origin_of(client, emit) for server, client in askers.items()}
        origins = [answers[condition.client.dispatcher] for condition in plan.conditions]
        refuse_twins(plan, [f"{origin.key} {origin.headers}" for origin in origins])
        notes = [*notes_before(plan), *await confirm_fit(plan, emit)]
        shelf = await Shelf.stocked(plan, origins, fresh=fresh)
        return cls(plan, [*notes, *shelf.notes()], origins, shelf, fresh)

    def estimate(self, *, check: bool = True) -> Estimate:
        pending = (row for rows in self._pending.values() for row in rows)
        return estimate(self.plan, pending, self._probes.requests() if check else [], self.info.notes)

    def frame(self) -> pd.DataFrame:
        return run_frame(self.info, self._layout, self.records)

    async def run(self, emit: Emit, *, check: bool = True) -> None:
        """Fill `records`. Whatever ends this, they hold every finished sample."""
        self._require_room(emit)
        said: list[str] = [*self.info.notes]
        if any(client.target.profile.paid for client in self._clients_to_ask(check)):
            expected = self.estimate(check=check)
            said = [expected.headline, *expected.notes]
        for note in said:
            emit(Notice(note))
        doubts = await self._probes.confirm(emit) if check else self._probes.unchecked()
        for note in doubts:
            emit(Notice(note))
        self.info = replace(self.info, notes=self.info.notes + doubts)
        self.info = replace(self.info, id=self._shelf.add_run(self.info, self._layout.to_data()))
        self.started = True
        await self._send_pending(emit)

    async def extend(self, counts: list[int], emit: Emit) -> None:
        """Another round of a run that has begun, which brings each condition up to so many rows."""
        since, self.plan.counts = self.plan.counts, counts
        rows, self._rounds = list(self.plan.rows(since)), self._rounds + 1
        self.info = self.plan.recounted(self.info, rounds=self._rounds)
        await self._shelf.restock(rows, self.info, fresh=self._fresh)
        self._pending = self._shelf.pending(rows)
        self._require_room(emit)
        await self._send_pending(emit)

    def cut_to(self, rows: Collection[RowKey]) -> None:
        """Plan no more than these finished rows."""
        for row in self.records.keys() - rows:
            del self.records[row]
        drawn = Counter(condition for _, condition, _ in rows)
        self.plan.counts = [drawn[condition] for condition in range(len(self.plan.conditions))]
        self.info = self.plan.recounted(self.info)

    def end(self, stopped: str) -> None:
        """Keep why there are no more rounds."""
        self.info = self.plan.recounted(self.info, stopped=stopped)
        self._shelf.describe(self.info)

    def _require_room(self, emit: Emit) -> None:
        """A store that can't be written is reported before anything is paid for."""
        if self._pending and (store := self.plan.design.base.client.store):
            store.open(emit, writing=True)

    def _clients_to_ask(self, check: bool) -> list[Client]:
        probed = [client for client, _ in self._probes.requests()] if check else []
        later = [one.client for one in self.plan.conditions] if self.info.tuning else []
        return [*probed, *later, *(self.plan.client(rows[0]) for rows in self._pending.values())]

    async def _send_pending(self, emit: Emit) -> None:
        flight, failures = Flight(current_flight()), list[Exception]()

        def fail(error: Exception) -> None:
            failures.append(error)
            flight.closed = True

        def is_worth_waiting() -> bool:
            if not failures or isinstance(failures[0], BudgetExceeded):
                return True
            return flight.awaited > 0 and not isinstance(failures[0], Unresponsive)

        # A lane for each server, so that a slow one holds up no other.
        lanes = [Lane(self.plan, self._shelf, rows, emit, fail) for rows in self._pending.values()]
        working = tasks = {asyncio.create_task(lane.run(flight)) for lane in lanes}
        try:
            # By the clock and not by the row: a local batch finishes all at once, and silence looks like a hang.
            while working and is_worth_waiting():
                underway, tokens = sum(lane.underway for lane in lanes), sum(lane.tokens for lane in lanes)
                emit(Progress(len(self.records), self.plan.size, underway=underway, tokens=tokens))
                _, working = await asyncio.wait(working, timeout=PROGRESS_SECONDS)
            if working and flight.awaited:
                await asyncio.wait(working, timeout=GRACE_SECONDS)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        emit(Progress(len(self.records), self.plan.size))
        if failures:
            raise failures[0]
        if len(self.records) < self.plan.size:
            flight.check_open()
