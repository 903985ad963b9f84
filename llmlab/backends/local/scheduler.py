"""Keep the engine's batch full, and compute nothing twice.

Rows that have the same tokens so far form a branch, which is one sequence in the engine. A branch forks when
its rows draw different tokens. All the work runs on one thread, a step at a time.
"""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from llmlab.backends.local.engine import Engine
from llmlab.backends.local.generation import Generation
from llmlab.errors import ModelError
from llmlab.sampling import Scores, log_sum_exp

MAX_ROWS = 128  # a larger batch is no faster
BUDGET_BYTES = 640_000_000  # for keys and values; a larger model gets its own size, if that much is free
HEADROOM = 512  # a reply is given room for this many more tokens at a time
CHUNK = 256  # prompt tokens read at once, which bounds memory and the wait for a cancellation

Tokens = tuple[int, ...]


@dataclass
class TokenCounts:
    """The work done since the model was loaded."""

    prompt: int = 0  # prompt tokens that went through the model
    computed: int = 0  # next-token distributions computed for replies
    delivered: int = 0  # tokens written into replies


@dataclass
class Branch:
    rows: list[Generation]
    written: int  # how many of its rows' tokens the engine has seen
    logits: Scores


class Scheduler:
    def __init__(self, engine: Engine, budget_bytes: int | None = None) -> None:
        self.counts = TokenCounts()
        self._engine = engine
        budget_bytes = budget_bytes or min(max(BUDGET_BYTES, engine.weight_bytes), engine.free_bytes // 2)
        self._budget_tokens = budget_bytes // engine.token_bytes
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="llmlab-model")
        self._lock = threading.Lock()  # guards the next two; the rest belongs to the thread
        self._arrivals: list[Generation] = []
        self._busy = False
        self._waiting: dict[Tokens, deque[Generation]] = {}
        self._branches: list[Branch] = []
        self._room = 0  # tokens that each sequence has space for
        self._held: Tokens = ()
        self._held_logits: Scores | None = None  # those that follow the held prompt

    def submit(self, row: Generation) -> None:
        """`row.done` completes when the row is written."""
        with self._lock:
            self._arrivals.append(row)
            if not self._busy:
                self._busy = True
                self._thread.submit(self._turn)

    def logits(self, tokens: Sequence[int], last: int) -> Future[Scores]:
        """Computed between two steps, so that it needn't wait for a sweep to end."""
        return self._thread.submit(self._read, tuple(tokens), last, lambda: True)

    def _turn(self) -> None:
        try:
            self._admit()
            self._step()
        except Exception as error:  # the engine's state is unknown now, and no row may be left waiting for ever
            failure = ModelError(f"The model failed while it ran: {error or type(error).__name__}")
            failure.__cause__ = error
            for row in [*self._running(), *(row for rows in self._waiting.values() for row in rows)]:
                _finish(row, failure)
            self._waiting.clear()
            self._branches, self._held, self._held_logits = [], (), None
        if not (self._branches or self._waiting):
            self._engine.select([])
            self._resize(0)
        with self._lock:
            self._busy = bool(self._branches or self._waiting or self._arrivals)
            if self._busy:
                self._thread.submit(self._turn)  # refused once the interpreter is exiting, which ends the work

    def _admit(self) -> None:
        """Start waiting rows, prompt by prompt, while there is space for each to go its own way."""
        self._gather()
        running = self._running()
        while self._waiting:
            prompt, queue = next(iter(self._waiting.items()))
            room = max(map(_room_for, running), default=0)
            starting: list[Generation] = []
            for row in queue:
                if len(running) + len(starting) >= self._slots(max(room, _room_for(row))):
                    break
                starting.append(row)
                room = max(room, _room_for(row))
            # Rows that start together share their work, so they wait for each other unless much would stand idle.
            if len(starting) < len(queue) and len(starting) <= len(running) // 3:
                return
            self._start(prompt, starting, room)
            running += starting
            for _ in starting:
                queue.popleft()
            if not queue:
                del self._waiting[prompt]

    def _gather(self) -> None:
        """A sweep's rows arrive one by one, so an idle engine waits for the burst to end."""
        seen = 0
        while not self._branches and seen < len(self._arrivals) < 8 * MAX_ROWS:
            seen = len(self._arrivals)
            time.sleep(0.002)
        with self._lock:
            arrivals, self._arrivals = self._arrivals, []
        for row in arrivals:
            queue = self._waiting.setdefault(row.prompt, deque())
            if row.on_token:  # someone is watching this one, so it doesn't wait behind a whole sweep
                queue.appendleft(row)
                self._waiting = {row.prompt: queue} | self._waiting
            else:
                queue.append(row)

    def _start(self, prompt: Tokens, rows: list[Generation], room: int) -> None:
        def wanted() -> bool:
            return not all(row.done.done() for row in rows)

        logits = self._read(prompt, 1, wanted)
        if not wanted():
            return
        if room > self._room or len(self._running()) + len(rows) > self._slots(self._room):
            self._resize(room)
        self._engine.adopt()
        self._branches.append(Branch(rows, 0, logits[0]))
        self.counts.computed += 1

    def _read(self, prompt: Tokens, last: int, wanted: Callable[[], bool]) -> Scores:
        """Make `prompt` the held one, reading only what follows the opening that it shares with the one before."""
        if prompt == self._held and last == 1 and self._held_logits is not None and self._engine.rewind(len(prompt)):
            return self._held_logits
        common = next((n for n, (a, b) in enumerate(zip(prompt, self._held, strict=False)) if a != b), len(self._held))
        # One token alone would take the decoding path, whose rounding differs, so every chunk has two or more.
        start = self._engine.rewind(max(min(common, len(prompt) - max(last, 2)), 0))
        self._held, self._held_logits = prompt[:start], None
        logits = np.zeros((last, self._engine.vocabulary), dtype=np.float32)
        first_wanted = len(prompt) - last
        while start < len(prompt) and wanted():
            end = start + CHUNK if self._engine.reads_in_chunks and start + CHUNK + 1 < len(prompt) else len(prompt)
            count = end - max(start, first_wanted)
            chunk_logits = self._engine.read(prompt[start:end], max(count, 1))
            if count > 0:
                logits[end - count - first_wanted : end - first_wanted] = chunk_logits
            self.counts.prompt += end - start
            self._held, start = prompt[:end], end
        if start == len(prompt):
            self._held_logits = logits[-1:].copy()
        return logits

    def _step(self) -> None:
        """Let every row write a token, regroup the rows, and compute what follows each group."""
        self._write()
        running = self._running()
        room = self._room
        if any(len(row.prompt) + len(row.generated) > room for row in running):
            room = max(map(_room_for, running))
        # When replies outgrow the budget, the shortest wait their turn and later retrace their tokens.
        paused = set(sorted(running, key=lambda row: -len(row.generated))[self._slots(room) :])
        forks: dict[tuple[int, int, Generation | None], list[Generation]] = {}
        for parent, branch in enumerate(self._branches):
            for row in branch.rows:
                if row in paused:
                    self._waiting.setdefault(row.prompt, deque()).appendleft(row)
                else:
                    forks.setdefault((parent, row.generated[branch.written], None if row.share else row), []).append(
                        row
                    )
        self._engine.select([parent for parent, _, _ in forks])
        if room != self._room:
            self._resize(room)
        logits = self._engine.step([token for _, token, _ in forks]) if forks else []
        self._branches = [
            Branch(rows, self._branches[parent].written + 1, following)
            for ((parent, _, _), rows), following in zip(forks.items(), logits, strict=True)
        ]
        self.counts.computed += len(forks)

    def _write(self) -> None:
        due = []
        for branch in self._branches:
            log_total = log_sum_exp(branch.logits)
            if not math.isfinite(log_total):
                raise ArithmeticError("its logits are not numbers. Its weights are damaged, or need float32.")
            due += [(row, branch.logits, log_total) for row in branch.rows if len(row.generated) == branch.written]
        # Rows with one seed use the same noise, which stays cached while they come one after another.
        for row, logits, log_total in sorted(due, key=lambda entry: entry[0].seed):
            try:
                if not row.done.done():
                    row.write(logits, log_total)
                    self.counts.delivered += 1
                    if row.finished:
                        _finish(row)
            except Exception as error:  # one row's trouble is its own
                _finish(row, error)
        for branch in self._branches:
            branch.rows = [row for row in branch.rows if not row.done.done()]

    def _running(self) -> list[Generation]:
        return [row for branch in self._branches for row in branch.rows]

    def _slots(self, room: int) -> int:
        return min(max(self._budget_tokens // max(room, 1), 1), MAX_ROWS)

    def _resize(self, room: int) -> None:
        self._room = room
        self._engine.reserve(self._slots(room), room)


def _room_for(row: Generation) -> int:
    """Rounded up, so that prompts of nearly one length don't each move the whole batch."""
    return 32 * math.ceil((len(row.prompt) + min(row.max_tokens, len(row.generated) + HEADROOM)) / 32)


def _finish(row: Generation, error: Exception | None = None) -> None:
    with contextlib.suppress(InvalidStateError):  # it was cancelled meanwhile
        if error:
            row.done.set_exception(error)
        else:
            row.done.set_result(None)
