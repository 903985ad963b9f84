"""Telling a server that only fails from one that fails on some prompts or at some values."""

import random
from collections import deque

from llmlab.errors import ContextExceeded, RateLimited, RequestFailed
from llmlab.protocol import RowKey

FAILURES_TO_DOUBT = 8  # attempts in a row
TRIALS = 3  # rows that must then fail, one after another
CANDIDATES = 200


class Health:
    """What one run has seen of one server."""

    def __init__(self, *, needs_first_reply: bool, is_watched: bool) -> None:
        self.is_watched = is_watched
        self._needs_first_reply = needs_first_reply  # where it costs, one bill is seen before others are run up
        self._failures = 0  # this and the next count from the last answer
        self._failed_trials = 0
        self._failing: set[tuple[str, int]] = set()  # prompts and conditions
        self._working: set[tuple[str, int]] = set()
        self._chance = random.Random(0)

    @property
    def is_in_doubt(self) -> bool:
        return (self._needs_first_reply or self._failures >= FAILURES_TO_DOUBT) and self.is_watched

    def answered(self, row: RowKey) -> None:
        self._needs_first_reply, self._failures, self._failed_trials = False, 0, 0
        self._working.update(_parts(row))

    def failed(self, row: RowKey, failure: RequestFailed) -> bool:
        """Whether it counts against the server."""
        if failure.kind in ("invalid", "filtered"):
            self._failures = self._failed_trials = 0
        if failure.kind or isinstance(failure, RateLimited | ContextExceeded):
            return False
        self._failures += 1
        self._failing.update(_parts(row))
        return True

    def fails_trials(self) -> bool:
        """Count a trial that failed."""
        self._failed_trials += 1
        return self._failed_trials >= TRIALS

    def take_trial(self, queue: deque[RowKey]) -> RowKey | None:
        """After a failure, a row from anywhere in the run, as unlike those that fail as can be found."""
        if not (queue and self._failures):
            return queue.popleft() if queue else None
        suspects = self._failing - self._working
        places = self._chance.sample(range(len(queue)), min(len(queue), CANDIDATES))
        place = min(places, key=lambda place: len(suspects.intersection(_parts(queue[place]))))
        row = queue[place]
        if self._working and suspects.intersection(_parts(row)):
            return None  # its failure would say nothing of a server that has answered others
        del queue[place]
        return row


def _parts(row: RowKey) -> tuple[tuple[str, int], ...]:
    return ("prompt", row[0]), ("condition", row[1])
