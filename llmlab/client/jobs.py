"""The private event loop, and the handle through which any thread follows work on it.

The caller's own loop, such as a notebook kernel's, is never borrowed or patched.
"""

import asyncio
import contextlib
import os
import queue
import threading
from collections.abc import Awaitable, Callable, Generator, Iterator
from concurrent.futures import Future
from functools import cache
from typing import Any, Generic, TypeVar

from llmlab.client.flight import Flight, join
from llmlab.errors import InputError
from llmlab.protocol import Advance, Emit, Event, Note, Notice, ignore

T = TypeVar("T")

SLICE_SECONDS = 0.1  # an untimed wait can't be interrupted on Windows
CLEAN_UP_SECONDS = 10
THREAD_NAME = "llmlab-loop"


class Job(Generic[T]):
    """Work that starts at once on the private loop. Iterating gives its events, and `await job` its result.

    Example:
        job = lab.start_sweep("Hi", "temperature")
        run = await job  # or job.result(); job.cancel() stops it
    """

    def __init__(self, work: Callable[[Emit], Awaitable[T]]) -> None:
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._outcome: Future[T] = Future()
        self._ended = threading.Event()
        self._flight = Flight()
        self._was_cut = False
        self._process = os.getpid()
        self._loop = _private_loop(self._process)
        self._loop.call_soon_threadsafe(self._start, work)

    @property
    def done(self) -> bool:
        """True once the work has ended and cleaned up. Events may still wait to be drained."""
        return self._ended.is_set()

    @property
    def stopping(self) -> bool:
        """True from the first `cancel` until the work has ended."""
        return self._flight.closed and not self.done

    @property
    def cancelled(self) -> bool:
        """Whether it ended with no result because it was stopped. A reply in flight may still give it one."""
        return self.done and self._task.cancelled()

    def cancel(self, *, at_once: bool = False) -> None:
        """Start no more requests, and end when the replies in flight are kept. It doesn't wait for that.

        A second call, or `at_once=True`, gives those replies up.
        """
        if not self.done:
            self._require_own_process()
            at_once, self._flight.closed = at_once or self._flight.closed, True
            self._loop.call_soon_threadsafe(self._cut if at_once else self._wind_down)

    def stop(self, paint: Emit | None = None, *, at_once: bool = False) -> None:
        """`cancel`, and wait for the end, giving its events to any `paint`. An interrupt meanwhile stops it at once."""
        if self.done:
            return
        try:
            if not at_once:
                if not self.stopping:
                    self.cancel()
                if paint:
                    for event in self:
                        paint(event)
                self._await_end()
        finally:
            self.cancel(at_once=True)
            self._ended.wait(CLEAN_UP_SECONDS)  # for the clean-up that keeps finished rows

    def when_done(self, callback: "Callable[[Job[T]], object]") -> None:
        """Call `callback(job)` once it has ended, in whatever way. Other work waits for it, so it must be quick."""
        self._outcome.add_done_callback(lambda _: callback(self))

    def result(self) -> T:
        self._await_end()
        return self._outcome.result()

    def drain(self, timeout: float = SLICE_SECONDS) -> list[Event]:
        """The events so far, waiting up to `timeout` for the first."""
        self._require_own_process()
        events = []
        with contextlib.suppress(queue.Empty):
            events.append(self._events.get(block=not self.done, timeout=timeout))
            while True:
                events.append(self._events.get_nowait())
        return [event for event in events if event is not None]

    def __iter__(self) -> Iterator[Event]:
        while not (self.done and self._events.empty()):
            yield from self.drain()

    def __await__(self) -> Generator[Any, None, T]:
        """Cancelling the task that waits cancels the work."""
        self._require_own_process()
        try:
            return (yield from asyncio.shield(asyncio.wrap_future(self._outcome)).__await__())
        except asyncio.CancelledError:
            if not self.stopping:
                self.cancel()
            raise

    def _start(self, work: Callable[[Emit], Awaitable[T]]) -> None:
        async def run() -> T:
            join(self._flight)
            return await work(self._emit)

        self._task = self._loop.create_task(run())
        self._task.add_done_callback(self._finish)

    def _emit(self, event: Event) -> None:
        if not isinstance(event, Advance):  # there is one for every token, and only their sum is of use
            self._events.put(event)

    def _await_end(self) -> None:
        while not self._ended.wait(SLICE_SECONDS):
            self._require_own_process()

    def _wind_down(self) -> None:
        if count := self._flight.awaited:
            awaited = "the reply that is" if count == 1 else f"the {count:,} replies that are"
            fact = f"Stopping: no new request starts, and {awaited} on the way will be kept."
            self._events.put(Notice(Note("stopping", fact, fix="Interrupt again to stop at once.")))
        self._flight.when_landed(self._cut)

    def _cut(self) -> None:
        if not self._was_cut:  # a second cancellation would break into the clean-up
            self._was_cut = True
            self._task.cancel()

    def _require_own_process(self) -> None:
        if not self.done and self._process != os.getpid():
            raise InputError("This job runs in the process that this one was forked from. Start another here.")

    def _finish(self, task: "asyncio.Task[T]") -> None:
        self._ended.set()
        if task.cancelled():
            self._outcome.cancel()
        elif error := task.exception():
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(task.result())
        self._events.put(None)  # wakes a drain that is waiting


def in_background(work: Callable[[], Awaitable[object]]) -> None:
    """Run clean-up work from a finalizer, which may be on any thread, the loop's own included."""
    job = Job(lambda _: work())
    if threading.current_thread().name != THREAD_NAME:
        job._ended.wait(1)  # at exit, the loop's thread dies with the process


def wait(job: Job[T], paint: Emit = ignore) -> T:
    """Block until the job ends, painting its events from this thread. An interrupt stops the job and is raised."""
    try:
        for event in job:
            paint(event)
    except KeyboardInterrupt:
        job.stop(paint)
        raise
    finally:
        job.stop()
    return job.result()


@cache
def _private_loop(process_id: int) -> asyncio.AbstractEventLoop:
    # One per process id, since a forked child has its parent's loop but not the thread that ran it.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=THREAD_NAME, daemon=True).start()
    return loop
