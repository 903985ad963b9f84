"""Picks the backend for a target, and sends through it with a throttle and retries."""

import asyncio
import os
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Any

from llmlab.backends.failures import NoAnswer, TimedOut, Unresponsive
from llmlab.backends.retry import LONGEST_HINT_S, Retries
from llmlab.backends.throttle import Throttle
from llmlab.backends.timeouts import Attempt, Traffic
from llmlab.errors import InputError, RateLimited, RequestFailed, TransientFailure
from llmlab.protocol import Backend, Completion, Emit, Meter, ModelInfo, Request, Waiting
from llmlab.providers import Target
from llmlab.settings.stored import read_number

LOCAL_CONCURRENCY = 1024  # the local scheduler batches whatever it is given
# A request that waits in a server's queue is already on the timeout's clock, so more must be asked for.
SERVER_CONCURRENCY = 16
UNANSWERED_LIMIT = 3
_UNKNOWN = Completion("", None)

Pause = Callable[[TransientFailure, float], Awaitable[None]]  # spends the seconds between two attempts

_dispatchers: "weakref.WeakSet[Dispatcher]" = weakref.WeakSet()
_parents_backends: list[object] = []


async def sleep_after(failure: TransientFailure, seconds: float) -> None:
    await asyncio.sleep(seconds)


class Dispatcher:
    def __init__(
        self,
        target: Target,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        concurrency: int | None = None,
        timeout: float | None = None,
        **local_options: Any,
    ) -> None:
        self.target = target
        self.concurrency = LOCAL_CONCURRENCY if target.local else SERVER_CONCURRENCY
        if concurrency is not None:
            self.concurrency = int(read_number("concurrency", concurrency, int, "a whole number from 1"))
            if self.concurrency < 1:
                raise InputError(f"concurrency can't be {concurrency!r}: it must be a whole number from 1.")
        self._http_options: dict[str, Any] = {"api_key": api_key, "headers": headers, "timeout": timeout}
        self._local_options = {name: value for name, value in local_options.items() if value is not None}
        self._start_afresh()
        _dispatchers.add(self)

    @cached_property
    def backend(self) -> Backend:
        """Made on first use, so that each kind's libraries load only if they are needed."""
        if not self.target.local:
            from llmlab.backends.http import HttpBackend

            return HttpBackend(self.target, **self._http_options)
        from llmlab.backends.local import LocalBackend

        options = dict(self._local_options)
        return LocalBackend(
            options.pop("loaded_model", self.target.model), engine=self.target.profile.engine, **options
        )

    async def send(
        self, request: Request, emit: Emit, meter: Meter | None = None, pause: Pause = sleep_after
    ) -> Completion:
        retries = Retries()
        started = last_failed = time.monotonic()
        while True:
            attempt = Attempt(emit)
            try:
                return await self._try(request, attempt, meter)
            except TransientFailure as error:
                if attempt.has_text:  # another attempt would write a second reply after the start of the first
                    raise
                failure = error
            wait = retries.wait_after(failure, others_succeed=self._throttle.last_success > last_failed)
            if wait is None:
                raise self._given_up(failure, started)
            last_failed = time.monotonic()
            emit(Waiting(wait, str(failure)))
            await pause(failure, wait)

    async def models(self, emit: Emit) -> list[ModelInfo]:
        """One attempt, since callers use it to learn quickly whether a server is there."""
        return await self.backend.models(emit)

    async def close(self) -> None:
        if "backend" in vars(self):
            await self.backend.close()

    async def _try(self, request: Request, attempt: Attempt, meter: Meter | None) -> Completion:
        backend, throttle = self.backend, self._throttle
        async with throttle:
            while (pause := throttle.paused_until - time.monotonic()) > 0:
                attempt.emit(Waiting(pause, f"{request.provider} asked for a pause."))
                await asyncio.sleep(pause)
            if meter:
                await meter.reserve()
            billed: Completion | None = _UNKNOWN  # as it stays if the attempt is cancelled
            self._traffic.send(attempt)
            try:
                billed = completion = await backend.complete(request, attempt.emit)
            except InputError:
                billed = None
                raise
            except RequestFailed as failure:
                billed = Completion(failure.partial_text, None) if failure.maybe_billed else None
                if isinstance(failure, RateLimited) and (failure.retry_after or 0) <= LONGEST_HINT_S:
                    throttle.rate_limited(attempt.sent_at, failure.retry_after)
                if failure.kind:
                    self._answered(attempt)
                elif isinstance(failure, TimedOut) and self._traffic.ran_long(attempt):
                    failure.kind = "timeout"
                raise
            finally:
                if meter:
                    meter.settle(billed)
            throttle.succeeded()
            self._answered(attempt)
            return completion

    def _answered(self, attempt: Attempt) -> None:
        self._traffic.answered(attempt)
        self._unanswered = 0

    def _given_up(self, failure: TransientFailure, started: float) -> RequestFailed:
        """One unanswered request is its own failure. Several, with no success meanwhile, are the server's."""
        if isinstance(failure, NoAnswer) and self._throttle.last_success < started:
            self._unanswered += 1
            if self._unanswered >= UNANSWERED_LIMIT:
                return Unresponsive(f"{failure} {self._unanswered} requests in a row went so; is the server up?")
        return failure

    def _start_afresh(self) -> None:
        self._throttle = Throttle(self.concurrency)
        self._traffic = Traffic()
        self._unanswered = 0

    def __repr__(self) -> str:
        return f"<Dispatcher to {self.target.profile.name}/{self.target.model}>"


def _after_fork() -> None:
    """A child makes its own connections. It keeps its parent's, since closing them here would cut them there."""
    for dispatcher in _dispatchers:
        _parents_backends.append(vars(dispatcher).pop("backend", None))
        dispatcher._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
