"""A run's finished rows: those that the store had, and each new one as it arrives."""

import asyncio
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Self

from llmlab.backends.dispatcher import Dispatcher
from llmlab.client.origin import Origin
from llmlab.protocol import Note, Record, RowKey, RunInfo
from llmlab.protocol.notes import counted
from llmlab.store.store import Found, Key
from llmlab.sweeps.plan import Plan
from llmlab.sweeps.replays import Replays

KEYS_AT_ONCE = 2_000
TIMEOUT = "timeout_s"  # in the record of a reply that ran past it


def is_finished(record: Record) -> bool:
    """An error that the reply caused is an outcome too. Drawing it again until it passed would flatter its value."""
    return "error" not in record or bool(record.get("error_kind"))


class Shelf:
    def __init__(self, plan: Plan, origins: list[Origin]) -> None:
        self.records: dict[RowKey, Record] = {}
        self.replays = {condition.client.dispatcher: Replays(plan) for condition in plan.conditions}
        self.is_second_try = False  # the same run has reached its end before, so only its failures are left
        self._plan, self._origins, self._store = plan, origins, plan.design.base.client.store
        self._keys: dict[RowKey, Key] = {}
        self._digest = b""
        self._found: Found = {}
        self._claims: dict[int, str] = {}  # for each unclaimed sample, the headers that asked for it first
        self._replaced: list[Key] | None = None  # what a fresh run is to replace, until it has begun to
        self._resumes_fresh = False
        self._run: int | None = None
        self._unsaved: list[tuple[RowKey, Key | None, Record]] = []

    @classmethod
    async def stocked(cls, plan: Plan, origins: list[Origin], *, fresh: bool) -> Self:
        shelf = cls(plan, origins)
        if shelf._store:
            shelf._choose(await shelf._look_up(plan.rows()), fresh=fresh)
        return shelf

    async def restock(self, rows: Iterable[RowKey], info: RunInfo, *, fresh: bool) -> None:
        """Take what the store has of more rows, for a run that has begun and now has this info."""
        if not self._store:
            return
        found = await self._look_up(rows)
        self._found = {} if fresh else self._usable(found)
        if fresh:
            self._replaced = [*(self._replaced or ()), *(self._keys[row] for row in found)]
        self.records |= {row: sample.record | {"cached": True} for row, sample in self._found.items()}
        if self._run:
            self._claim()
            self._store.extend_run(self._run, info, self._found)

    def describe(self, info: RunInfo) -> None:
        if self._store and self._run:
            self._store.extend_run(self._run, info, {})

    def pending(self, among: Iterable[RowKey]) -> dict[Dispatcher, list[RowKey]]:
        """The rows that each server has yet to answer."""
        rows: dict[Dispatcher, list[RowKey]] = {}
        for row in among:
            if row not in self.records:
                rows.setdefault(self._plan.client(row).dispatcher, []).append(row)
        return rows

    def notes(self) -> Iterator[Note]:
        if any(not self._origins[condition].confirmed for _, condition, _ in self._found):
            fact = "The server did not describe this model, so stored rows may be from another of its name."
            yield Note("unconfirmed model", fact)
        if any(sample.is_unclaimed and self._keys[row][1] for row, sample in self._found.items()):
            fact = "llmlab 0.1 stored these rows with no record of their headers, and they are taken to be this Lab's."
            yield Note("unconfirmed headers", fact)
        if self._resumes_fresh:
            fact = (
                f"This goes on with a fresh run that was interrupted, and keeps its {counted(len(self._found), 'row')}."
            )
            yield Note("resumed", fact)

    def add_run(self, info: RunInfo, layout: dict[str, Any]) -> int | None:
        """Its id. A run whose rows are all in a read-only store has none."""
        if self._store and not self._store.read_only:
            self._claim()
            self._run = self._store.add_run(info, layout, self._found, self._digest, is_fresh=self._resumes_fresh)
        return self._run

    def keep(self, row: RowKey, record: Record) -> None:
        """It is in the store after the next `save`."""
        self.records[row] = record
        if self._run:
            self._unsaved.append((row, self._keys[row] if is_finished(record) else None, record))

    def save(self) -> None:
        samples, self._unsaved = self._unsaved, []
        if not (self._store and self._run and samples):
            return
        # Not before the first sample, so that a fresh run that draws nothing leaves the old ones in use.
        if self._replaced is not None and any(key for _, key, _ in samples):
            self._store.start_afresh(self._run, self._replaced)
            self._replaced = None
        self._store.add_samples(self._run, samples)

    def take_back(self, row: RowKey) -> None:
        if self.records.pop(row, None) and self._store and self._run:
            self.save()
            self._store.remove_row(self._run, row)

    def _claim(self) -> None:
        assert self._store
        claimed = [sample.id for sample in self._found.values() if sample.is_unclaimed]
        for headers in dict.fromkeys(self._claims[sample] for sample in claimed):
            self._store.claim([sample for sample in claimed if self._claims[sample] == headers], headers)

    async def _look_up(self, rows: Iterable[RowKey]) -> Found:
        assert self._store
        found: Found = {}
        headers = [origin.headers for origin in self._origins]
        remaining, total = self._plan.keys([origin.key for origin in self._origins], rows), 0
        while batch := {row: (key, headers[row[1]]) for row, key in islice(remaining, KEYS_AT_ONCE)}:
            for row, sample in self._store.find(batch).items():
                if not sample.is_unclaimed or self._claims.setdefault(sample.id, headers[row[1]]) == headers[row[1]]:
                    found[row] = sample
            self._keys |= batch
            total += sum(int.from_bytes(key) for key, _ in batch.values())  # a sum, which the order doesn't change
            await asyncio.sleep(0)  # a large plan takes seconds, during which an interrupt must get through
        self._digest = f"{total:x} {sorted(set(headers))}".encode()
        return found

    def _usable(self, found: Found) -> Found:
        for row, sample in found.items():
            self.replays[self._plan.client(row).dispatcher].see(row, sample.record)
        replayed = {row for replays in self.replays.values() for row in replays.take_confirmed()}
        return {row: one for row, one in found.items() if row not in replayed and self._stands(row, one.record)}

    def _choose(self, found: Found, *, fresh: bool) -> None:
        """Which of the samples that were found to use."""
        assert self._store
        size, earlier = self._plan.size, self._store.last_run_of(self._digest)
        self._found = self._usable(found)
        self._resumes_fresh = bool(earlier and earlier.is_fresh and max(earlier.rows, len(self._found)) < size)
        if fresh and not self._resumes_fresh:
            self._found, self._replaced = {}, [self._keys[row] for row in found]
            for replays in self.replays.values():
                replays.forget_repeats()
        self.is_second_try = bool(earlier and earlier.rows >= size and self._found)
        self.records = {row: sample.record | {"cached": True} for row, sample in self._found.items()}

    def _stands(self, row: RowKey, record: Record) -> bool:
        """A reply that ran past the timeout does, until it is given longer."""
        return bool(record.get(TIMEOUT, math.inf) >= self._plan.client(row).dispatcher.backend.timeout)
