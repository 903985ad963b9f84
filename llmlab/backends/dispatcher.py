"""Picks the backend for a target, and sends through it with a throttle and retries."""

import asyncio
import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from llmlab.backends.failures import NoAnswer
from llmlab.backends.retry import LONGEST_HINT_S, Retries
from llmlab.backends.throttle import Throttle
from llmlab.errors import InputError, ProviderUnusable, RateLimited, RequestFailed, TransientFailure
from llmlab.protocol import Backend, Completion, Delta, Emit, Event, Meter, ModelInfo, Request, Usage, Waiting
from llmlab.providers import Target
from llmlab.settings.stored import read_number

LOCAL_CONCURRENCY = 1024  # the local scheduler batches whatever it is given
# A request that waits in a server's queue is already on the timeout's clock, so more must be asked for.
SERVER_CONCURRENCY = 16
UNANSWERED_LIMIT = 3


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
        self._throttle = Throttle(self.concurrency)
        self._unanswered = 0
        self._http_options: dict[str, Any] = {"api_key": api_key, "headers": headers, "timeout": timeout}
        self._local_options = {name: value for name, value in local_options.items() if value is not None}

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

    async def send(self, request: Request, emit: Emit, meter: Meter | None = None) -> Completion:
        retries, shown = Retries(), False
        started = last_failed = time.monotonic()

        def watch(event: Event) -> None:
            nonlocal shown
            shown = shown or (isinstance(event, Delta) and bool(event.text or event.reasoning))
            emit(event)

        while True:
            try:
                return await self._attempt(request, watch, meter)
            except TransientFailure as error:
                if shown:  # another attempt would write a second reply after the start of the first
                    raise
                failure = error
            wait = retries.wait_after(failure, others_succeed=self._throttle.last_success > last_failed)
            if wait is None:
                raise self._given_up(failure, started)
            last_failed = time.monotonic()
            emit(Waiting(wait, str(failure)))
            await asyncio.sleep(wait)

    async def models(self, emit: Emit) -> list[ModelInfo]:
        """One attempt, since callers use it to learn quickly whether a server is there."""
        return await self.backend.models(emit)

    async def close(self) -> None:
        if "backend" in vars(self):
            await self.backend.close()

    async def _attempt(self, request: Request, emit: Emit, meter: Meter | None) -> Completion:
        backend, throttle = self.backend, self._throttle
        async with throttle:
            while (pause := throttle.paused_until - time.monotonic()) > 0:
                emit(Waiting(pause, f"{request.provider} asked for a pause."))
                await asyncio.sleep(pause)
            if meter:
                await meter.reserve()
            billed: Usage | None = Usage()  # unknown, as it stays if the attempt is cancelled
            sent_at = time.monotonic()
            try:
                completion = await backend.complete(request, emit)
                billed = completion.usage
            except (RequestFailed, InputError) as failure:
                if not getattr(failure, "maybe_billed", False):
                    billed = None
                if isinstance(failure, RateLimited) and (failure.retry_after or 0) <= LONGEST_HINT_S:
                    throttle.rate_limited(sent_at, failure.retry_after)
                raise
            finally:
                if meter:
                    meter.settle(billed)
            throttle.succeeded()
            self._unanswered = 0
            return completion

    def _given_up(self, failure: TransientFailure, started: float) -> RequestFailed:
        """One unanswered request is its own failure. Several, with no success meanwhile, are the server's."""
        if isinstance(failure, NoAnswer) and self._throttle.last_success < started:
            self._unanswered += 1
            if self._unanswered >= UNANSWERED_LIMIT:
                return ProviderUnusable(f"{failure} {self._unanswered} requests in a row went so; is the server up?")
        return failure

    def __repr__(self) -> str:
        return f"<Dispatcher to {self.target.profile.name}/{self.target.model}>"
