"""One server's share of a run: sent as fast as it is answered, and one row at a time while the server is in doubt."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from llmlab.backends.dispatcher import Pause, sleep_after
from llmlab.backends.failures import FieldRejected
from llmlab.client.flight import Flight, join
from llmlab.client.records import record_of, record_of_failure
from llmlab.errors import ProviderUnusable, RequestFailed, TransientFailure
from llmlab.protocol import Advance, Delta, Emit, Event, Notice, Record, RowKey
from llmlab.sweeps.health import Health
from llmlab.sweeps.plan import Plan
from llmlab.sweeps.replays import REPLAYED, Disguises
from llmlab.sweeps.shelf import TIMEOUT, Shelf


@dataclass(eq=False)
class _Underway:
    """Listens to one request, and keeps count of how far a local model has come with it."""

    emit: Emit
    tokens: float = 0
    share: float = 0

    def __call__(self, event: Event) -> None:
        if isinstance(event, Advance):
            self.tokens += event.tokens
            self.share = max(self.share, self.tokens / (self.tokens + event.left))
        elif not isinstance(event, Delta):  # with stream=True, the pieces of many replies at once would be a jumble
            self.emit(event)


class Lane:
    def __init__(
        self, plan: Plan, shelf: Shelf, rows: list[RowKey], emit: Emit, fail: Callable[[Exception], None]
    ) -> None:
        client = plan.client(rows[0])
        self._plan, self._shelf, self._emit, self._fail = plan, shelf, emit, fail
        self._dispatcher = client.dispatcher
        self._queue = deque(rows)
        self._replays = shelf.replays[client.dispatcher]
        self._disguises = Disguises(client.target, plan.request(rows[0]))
        self._timeouts: dict[RowKey, Record] = {}  # not their replies' fault unless the server turns out to be alive
        self._health = Health(needs_first_reply=bool(client.budgets), is_watched=not client.target.local)
        self._on_trial = asyncio.Lock()
        self._will_save = False
        self._underway: set[_Underway] = set()
        self._past_tokens = 0.0

    @property
    def underway(self) -> float:
        """The finished shares of the rows that are on their way, added up."""
        return sum(request.share for request in self._underway)

    @property
    def tokens(self) -> int:
        """What a local model has read and written for it so far."""
        return round(self._past_tokens + sum(request.tokens for request in self._underway))

    async def run(self, flight: Flight) -> None:
        """Whatever goes wrong is given to `fail`."""
        join(flight)
        try:
            await self._drain()
            flight.check_open()
            while self._disguises.has_another and (row := self._replays.take_undecided()):
                self._redraw(row, self._disguises.stage)
                await self._drain()
                flight.check_open()
            self._keep_timeouts("timeout")
        except Exception as error:
            self._fail(error)
        finally:
            self._keep_timeouts(None)
            self._save()

    async def _drain(self) -> None:
        workers = [self._work() for _ in range(min(len(self._queue), self._dispatcher.concurrency))]
        await asyncio.gather(*workers, return_exceptions=True)

    async def _work(self) -> None:
        try:
            while self._queue:
                if self._health.is_in_doubt:
                    await self._try_server()
                if self._queue:
                    row = self._queue.popleft()
                    await self._sample(row, partial(self._pause, row))
        except Exception as error:
            self._fail(error)

    async def _pause(self, row: RowKey, failure: TransientFailure, seconds: float) -> None:
        self._health.failed(row, failure)
        await asyncio.sleep(seconds)
        if self._health.is_in_doubt:
            await self._try_server()

    async def _try_server(self) -> None:
        """Send rows one at a time, while all others wait, until one is answered or too many have failed."""
        async with self._on_trial:
            health = self._health
            while health.is_in_doubt and (row := health.take_trial(self._queue)):
                if (failure := await self._sample(row, sleep_after)) and health.fails_trials():
                    if not self._shelf.is_second_try:
                        raise ProviderUnusable(f"{failure} The server only fails, so the other rows were not sent.")
                    health.is_watched = False  # all that is left has failed before, on a server that worked

    async def _sample(self, row: RowKey, pause: Pause) -> RequestFailed | None:
        """Gives the failure, if there is one that the server may be to blame for."""
        client, stage, disguise = self._plan.client(row), self._disguises.stage, self._disguises.field
        request = self._disguises.applied_to(self._plan.request(row))
        meter, listener = client.meter(request), _Underway(self._emit)
        self._underway.add(listener)
        try:
            completion = await self._dispatcher.send(request, listener, meter, pause)
        except FieldRejected as error:
            if not disguise or error.setting not in (disguise, "seed"):
                raise
            self._redraw(row, stage)
        except ProviderUnusable:
            raise
        except RequestFailed as error:
            record = record_of_failure(request, error)
            if error.kind == "timeout":
                self._timeouts[row] = record | {TIMEOUT: self._dispatcher.backend.timeout}
            else:
                self._keep(row, record)
            return error if self._health.failed(row, error) else None
        else:
            self._health.answered(row)
            if completion.replayed:
                self._redraw(row, stage)
            else:
                self._take(row, record_of(client.priced(request, completion, meter.sent_at)), stage)
            self._keep_timeouts("timeout")
        finally:
            self._underway.remove(listener)
            self._past_tokens += listener.tokens
        return None

    def _take(self, row: RowKey, record: Record, stage: int) -> None:
        self._keep(row, record)
        self._replays.see(row, record)
        for replayed in self._replays.take_confirmed():
            self._redraw(replayed, stage if replayed == row else 0)

    def _redraw(self, row: RowKey, stage: int) -> None:
        """Ask again in the next disguise, since the one at that stage brought no new reply."""
        self._shelf.take_back(row)
        if not self._disguises.move_past(stage):
            self._keep(row, record_of_failure(self._plan.request(row), RequestFailed(REPLAYED)))
            return
        self._queue.appendleft(row)
        if field := self._disguises.field:
            self._emit(Notice(f"Replies repeat as if from a cache, so each request now has a {field!r} of its own."))

    def _keep_timeouts(self, kind: str | None) -> None:
        while self._timeouts:
            row, record = self._timeouts.popitem()
            self._keep(row, record | {"error_kind": kind})

    def _keep(self, row: RowKey, record: Record) -> None:
        self._shelf.keep(row, record)
        # Replies that arrive together share one commit, which still comes before the next request leaves.
        if not self._will_save:
            self._will_save = True
            asyncio.get_running_loop().call_soon(self._save)

    def _save(self) -> None:
        self._will_save = False
        try:
            self._shelf.save()
        except Exception as error:
            self._fail(error)
