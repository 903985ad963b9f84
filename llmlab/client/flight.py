"""The requests that some work has on their way, so that it can stop without throwing their replies away."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar


class Flight:
    """Counts the replies that are worth waiting for. Once it or its parent is closed, no request may start."""

    def __init__(self, parent: "Flight | None" = None) -> None:
        self.awaited = 0
        self.closed = False
        self._family: list[Flight] = [self, *(parent._family if parent else ())]
        self._on_landing: Callable[[], object] | None = None

    def check_open(self) -> None:
        for flight in self._family:
            if flight.closed:
                raise asyncio.CancelledError

    def depart(self) -> None:
        for flight in self._family:
            flight.awaited += 1

    def land(self) -> None:
        for flight in self._family:
            flight.awaited -= 1
            if not flight.awaited and flight._on_landing:
                # Not at once, so that the last reply is kept first.
                asyncio.get_running_loop().call_soon(flight._on_landing)

    def when_landed(self, callback: Callable[[], object]) -> None:
        if self.awaited:
            self._on_landing = callback
        else:
            callback()


_current: ContextVar[Flight] = ContextVar("flight")


def current_flight() -> Flight:
    return _current.get(None) or Flight()


def join(flight: Flight) -> None:
    """For this task, and those that it starts."""
    _current.set(flight)
