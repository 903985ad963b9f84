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

from llmlab.protocol import Emit, Event, ignore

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
        self._loop = _private_loop(os.getpid())
        self._loop.call_soon_threadsafe(self._start, work)

    @property
    def done(self) -> bool:
        """True once the work has ended and cleaned up. Events may still wait to be drained."""
        return self._ended.is_set()

    @property
    def cancelled(self) -> bool:
        return self.done and self._task.cancelled()

    def cancel(self) -> None:
        """Ask the work to stop, without waiting for it."""
        self._loop.call_soon_threadsafe(lambda: self._task.cancel())

    def stop(self) -> None:
        """Cancel, and wait briefly for the clean-up that keeps finished rows."""
        if not self.done:
            self.cancel()
            self._ended.wait(CLEAN_UP_SECONDS)

    def result(self) -> T:
        while not self._ended.wait(SLICE_SECONDS):
            pass
        return self._outcome.result()

    def drain(self, timeout: float = SLICE_SECONDS) -> list[Event]:
        """The events so far, waiting up to `timeout` for the first."""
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
        try:
            return (yield from asyncio.shield(asyncio.wrap_future(self._outcome)).__await__())
        except asyncio.CancelledError:
            self.cancel()
            raise

    def _start(self, work: Callable[[Emit], Awaitable[T]]) -> None:
        async def run() -> T:
            return await work(self._events.put)

        self._task = self._loop.create_task(run())
        self._task.add_done_callback(self._finish)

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
    finally:
        job.stop()
    return job.result()


@cache
def _private_loop(process_id: int) -> asyncio.AbstractEventLoop:
    # One per process id, since a forked child has its parent's loop but not the thread that ran it.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=THREAD_NAME, daemon=True).start()
    return loop
