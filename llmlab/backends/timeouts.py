"""Whether a request that timed out was itself too long, or only waited for a server that was dead or busy."""

import math
import time
from dataclasses import dataclass

from llmlab.protocol import Delta, Emit, Event, ignore


@dataclass(slots=True)
class Attempt:
    """When one attempt left, and when its streamed text came."""

    listener: Emit
    number: int = 0
    sent_at: float = math.nan
    followed_at: float = math.inf  # when the next attempt left
    first_text_at: float = math.inf
    last_text_at: float = -math.inf

    @property
    def has_text(self) -> bool:
        return math.isfinite(self.first_text_at)

    def emit(self, event: Event) -> None:
        if isinstance(event, Delta) and (event.text or event.reasoning):
            self.last_text_at = time.monotonic()
            self.first_text_at = min(self.first_text_at, self.last_text_at)
        self.listener(event)


class Traffic:
    """The attempts at one server, in the order in which they left."""

    def __init__(self) -> None:
        self._latest = Attempt(ignore)
        self._front = 0  # the last to leave of those that were answered
        self._front_took = math.inf
        self._overtaken = 0  # the last to time out after a later one was answered
        self._stretch = self._longest_stretch = 0  # of those in a row

    def send(self, attempt: Attempt) -> None:
        attempt.number = self._latest.number + 1
        attempt.sent_at = self._latest.followed_at = time.monotonic()
        self._latest = attempt

    def answered(self, attempt: Attempt) -> None:
        if attempt.number > self._front:
            self._front, self._front_took = attempt.number, time.monotonic() - attempt.sent_at

    def ran_long(self, attempt: Attempt) -> bool:
        """For an attempt that has just timed out. In doubt it did not, since such a reply counts as a fail."""
        halfway = (attempt.sent_at + time.monotonic()) / 2
        if attempt.has_text:  # a stream shows whether it began in time and went on
            return attempt.first_text_at < halfway < attempt.last_text_at
        if self._front_took > halfway - attempt.sent_at:  # the server is slow for all
            return False
        # A queue or a dead server holds up whatever is sent later, too.
        if attempt.number < self._front:
            self._stretch = self._stretch + 1 if self._overtaken == attempt.number - 1 else 1
            self._overtaken, self._longest_stretch = attempt.number, max(self._longest_stretch, self._stretch)
            return True
        had_the_server = self._front == attempt.number - 1 and attempt.followed_at > halfway
        # Nothing can overtake a run's last requests, so they are taken to be like as many in a row before them.
        return had_the_server or self._latest.number - self._front <= self._longest_stretch
