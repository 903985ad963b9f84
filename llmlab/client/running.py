"""The work that is under way in this process, so that any panel can show it and anything can stop it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from llmlab.client.jobs import Job
from llmlab.protocol import Emit, Event, Progress

T = TypeVar("T")


@dataclass(eq=False)
class Work:
    title: str
    owner: object  # the Lab or the Chat that started it
    job: Job[Any]
    progress: Progress | None = None


_running: list[Work] = []
watchers: list[Callable[[], None]] = []  # each is called when work starts


def start(title: str, owner: object, work: Callable[[Emit], Awaitable[T]]) -> Job[T]:
    """A Job that is listed in `running()` until it ends."""
    entry = Work(title, owner, job=None)  # type: ignore[arg-type]

    def tracked(emit: Emit) -> Awaitable[T]:
        def passed_on(event: Event) -> None:
            if isinstance(event, Progress):
                entry.progress = event
            emit(event)

        return work(passed_on)

    entry.job = job = Job(tracked)
    _running.append(entry)
    job.when_done(lambda _: _running.remove(entry))
    for watcher in list(watchers):
        watcher()
    return job


def running() -> list[Work]:
    return list(_running)
