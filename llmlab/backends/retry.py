"""When to try again, and when to give up."""

import random
from dataclasses import dataclass

from llmlab.backends.failures import TimedOut, Unreachable
from llmlab.errors import ProviderUnusable, RateLimited, TransientFailure

FIRST_WAIT_S = 0.5
LONGEST_BACKOFF_S = 30.0
LONGEST_HINT_S = 120.0  # a longer one is a daily limit in all but name
ATTEMPTS = 4
RATE_LIMITED_ATTEMPTS = 9  # the waits add up to more than a minute, the usual window


@dataclass(slots=True)
class Retries:
    """One request's failures so far."""

    failures: int = 0
    rate_limits: int = 0

    def wait_after(self, failure: TransientFailure, *, others_succeed: bool) -> float | None:
        """Seconds until the next attempt, or None to give up. Raises if no request at all can succeed now."""
        hint = failure.retry_after
        if hint is not None and hint > LONGEST_HINT_S:
            raise ProviderUnusable(f"{failure} It asks for a wait of {hint / 60:,.0f} minutes. Run this again then.")
        if isinstance(failure, RateLimited):
            # While other requests get through, this one is only waiting for its turn.
            count = self.rate_limits = 1 if others_succeed else self.rate_limits + 1
            if count >= RATE_LIMITED_ATTEMPTS:
                raise ProviderUnusable(f"{failure} Gave up after {count} attempts. Check the account's limits.")
        else:
            count = self.failures = self.failures + 1
            if count >= ATTEMPTS and isinstance(failure, Unreachable):
                raise ProviderUnusable(str(failure))
            if count >= ATTEMPTS or isinstance(failure, TimedOut):
                return None
        wait = hint or min(FIRST_WAIT_S * 2.0 ** (count - 1), LONGEST_BACKOFF_S)
        # Jitter only adds, so that a hint is never undercut.
        return wait + random.uniform(0, min(wait / 4, 2))
