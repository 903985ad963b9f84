"""How many requests are in flight: fewer after a rate limit, more again while all goes well."""

import asyncio
import time
from collections import deque


class Throttle:
    """A semaphore whose size halves on a rate limit and grows by one for each full round of successes."""

    def __init__(self, ceiling: int) -> None:
        self.ceiling = ceiling
        self.limit = float(ceiling)
        self.paused_until = 0.0  # on the monotonic clock
        self.last_success = float("-inf")
        self._active = 0
        self._last_cut = float("-inf")
        self._waiters: deque[asyncio.Future[None]] = deque()

    async def __aenter__(self) -> None:
        if not self._waiters and self._active < int(self.limit):
            self._active += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiters.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # admitted and cancelled in the same moment
                self._release()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._release()

    def succeeded(self) -> None:
        self.last_success = time.monotonic()
        self.limit = min(self.ceiling, self.limit + 1 / self.limit)

    def rate_limited(self, sent_at: float, retry_after: float | None) -> None:
        now = time.monotonic()
        # Requests that left together come back refused together, and they count once.
        if sent_at >= self._last_cut:
            self.limit = max(1.0, min(self.limit, self._active) / 2)
            self._last_cut = now
        if retry_after:
            self.paused_until = max(self.paused_until, now + retry_after)

    def _release(self) -> None:
        self._active -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiters and self._active < int(self.limit):
            turn = self._waiters.popleft()
            if not turn.done():
                self._active += 1
                turn.set_result(None)
