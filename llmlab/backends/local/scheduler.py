"""Keep the engine's batch full, and compute nothing twice.

Rows that have the same tokens so far form a branch, which is one sequence in the engine. A branch forks when
its rows draw different tokens. All the work runs on one thread, a step at a time.
"""

import bisect
import contextlib
import itertools
import math
import threading
import time
from collections import deque
from concurrent.futures import CancelledError, Future, InvalidStateError, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from llmlab.backends.local.engine import Engine, Tokens
from llmlab.backends.local.generation import Generation
from llmlab.errors import ModelError
from llmlab.sampling import Scores, log_sum_exp

MAX_ROWS = 256  # a larger batch is no faster
BUDGET_BYTES = 400_000_000  # for keys and values; a larger model gets 3/4 of its own size, if that much is free
HEADROOM = 512  # a reply starts only if there is room for this many of its tokens, until shorter replies are seen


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
    sequence: object


class Scheduler:
    def __init__(self, engine: Engine[Any], budget_bytes: int | None = None) -> None:
        self.counts = TokenCounts()
        self._engine = engine
        budget_bytes = budget_bytes or min(max(BUDGET_BYTES, engine.weight_bytes * 3 // 4), engine.free_bytes // 2)
        self._budget_tokens = budget_bytes // engine.token_bytes
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="llmlab-model")
        self._lock = threading.Lock()  # guards the next two; the rest belongs to the thread
        self._arrivals: list[Generation] = []
        self._busy = False
        self._waiting: dict[Tokens, deque[Generation]] = {}
        self._branches: list[Branch] = []
        self._logits: list[Scores] = []  # that follow each branch, until its rows have drawn from them
        self._written = self._finished = 0  # tokens and rows, since the engine was last idle

    def submit(self, row: Generation) -> None:
        """`row.done` completes when the row is written."""
        with self._lock:
            self._arrivals.append(row)
            if not self._busy:
                self._busy = True
                self._thread.submit(self._turn)

    def logits(self, texts: list[Tokens], last: list[int]) -> Future[list[Scores]]:
        """Computed between two steps, so that it needn't wait for a sweep to end."""
        return self._thread.submit(lambda: [logits for _, logits in self._read(texts, last, rows=[])])

    def _turn(self) -> None:
        try:
            self._gather()
            self._admit()
            self._write()
            self._step()
        except Exception as error:  # the engine's state is unknown now, and no row may be left waiting for ever
            failure = ModelError(f"The model failed while it ran: {error or type(error).__name__}")
            failure.__cause__ = error
            for row in itertools.chain(self._running(), *self._waiting.values()):
                _finish(row, failure)
            self._waiting, self._branches, self._logits = {}, [], []
        if not (self._branches or self._waiting or self._arrivals):
            self._engine.rest()
            self._written = self._finished = 0
        with self._lock:
            self._busy = bool(self._branches or self._waiting or self._arrivals)
            if self._busy:
                self._thread.submit(self._turn)  # refused once the interpreter is exiting, which ends the work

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

    def _admit(self) -> None:
        """Start the first waiting rows that have the space to go their own ways, and read their prompts together."""
        running = self._running()
        next_up = list(itertools.islice(itertools.chain(*self._waiting.values()), MAX_ROWS + 1 - len(running)))
        if not next_up:
            return
        # Most replies end long before their cap, and room kept for all of it would leave the batch half empty.
        headroom = min(HEADROOM, self._written // self._finished) if self._finished else HEADROOM
        count = max(self._fitting([*running, *next_up], headroom) - len(running), 0)
        if count < len(next_up) and not next_up[0].on_token:
            # Rows that start together share their work, so they wait for each other unless much would stand idle.
            parted = sum(row.prompt == next_up[count].prompt for row in next_up[:count])
            if parted <= (len(running) + count - parted) // 3:
                count -= parted
            if count <= len(running) // 7:  # nor is a pass worth it for a few prompts
                return
        starting = [row for row in next_up[:count] if not row.done.done()]
        rows_of: dict[Tokens, list[Generation]] = {}
        for row in starting:
            rows_of.setdefault(row.prompt, []).append(row)
        with contextlib.suppress(CancelledError):
            read = self._read(list(rows_of), [1] * len(rows_of), starting) if starting else []
            for rows, (sequence, logits) in zip(rows_of.values(), read, strict=True):
                self._branches.append(Branch(rows, 0, sequence))
                self._logits.append(logits[0])
            self.counts.computed += len(read)
        for row in next_up[:count]:  # only now, so that a failure to read reaches them
            self._waiting[row.prompt].popleft()
            if not self._waiting[row.prompt]:
                del self._waiting[row.prompt]

    def _read(self, prompts: list[Tokens], last: list[int], rows: list[Generation]) -> list[tuple[object, Scores]]:
        """Tells the `rows` that wait for it how it goes, and gives up if they are all cancelled."""
        before = self.counts.prompt

        def on_pass(tokens: int, total: int) -> None:
            self.counts.prompt += tokens
            for row in rows:
                row.advance(tokens / len(rows), unread=(before + total - self.counts.prompt) / len(rows))
            if rows and all(row.done.done() for row in rows):
                raise CancelledError

        return self._engine.read(prompts, last, on_pass)

    def _write(self) -> None:
        """Let every row write a token, but for those that are retracing theirs."""
        due = []
        for branch, logits in zip(self._branches, self._logits, strict=True):
            log_total = log_sum_exp(logits)
            if not math.isfinite(log_total):
                raise ArithmeticError("its logits are not numbers. Its weights are damaged, or need float32.")
            due += [(row, logits, log_total) for row in branch.rows if len(row.generated) == branch.written]
        # Rows with one seed use the same noise, which stays cached while they come one after another.
        # A second thread makes this slower: NumPy's calls are too short to be worth passing the GIL.
        for row, logits, log_total in sorted(due, key=lambda entry: (entry[0].seed, len(entry[0].generated))):
            try:
                if not row.done.done():
                    row.write(logits, log_total)
                    self.counts.delivered += 1
                    self._written += 1
                    if row.finished:
                        self._finished += 1
                        _finish(row)
            except Exception as error:  # one row's trouble is its own
                _finish(row, error)
        self._logits = []
        for branch in self._branches:
            branch.rows = [row for row in branch.rows if not row.done.done()]

    def _step(self) -> None:
        """Regroup the rows by their next tokens, and compute what follows each group."""
        # When replies outgrow the budget, the shortest wait their turn and later retrace their tokens.
        longest_first = sorted(self._running(), key=lambda row: -len(row.generated))
        paused = set(longest_first[self._fitting(longest_first, 0) :])
        forks: dict[tuple[int, int, Generation | None], list[Generation]] = {}
        for parent, branch in enumerate(self._branches):
            for row in branch.rows:
                if row in paused:
                    self._waiting.setdefault(row.prompt, deque()).appendleft(row)
                else:
                    fork = parent, row.generated[branch.written], None if row.share else row
                    forks.setdefault(fork, []).append(row)
        parents = [self._branches[parent] for parent, _, _ in forks]
        self._branches = [
            Branch(rows, parent.written + 1, parent.sequence)
            for parent, rows in zip(parents, forks.values(), strict=True)
        ]
        if forks:
            stepped = self._engine.step([parent.sequence for parent in parents], [token for _, token, _ in forks])
            for branch, (sequence, logits) in zip(self._branches, stepped, strict=True):
                branch.sequence = sequence
                self._logits.append(logits)
            self.counts.computed += len(forks)

    def _running(self) -> list[Generation]:
        return [row for branch in self._branches for row in branch.rows]

    def _fitting(self, rows: list[Generation], headroom: int) -> int:
        """How many of the first rows fit in the budget, each with that much more of its reply. One always does."""
        needs = [(row.prompt, min(row.max_tokens, len(row.generated) + headroom)) for row in rows[:MAX_ROWS]]

        def overflows(count: int) -> bool:
            return self._engine.footprint(needs[:count]) > self._budget_tokens

        if len(needs) <= 1 or not overflows(len(needs)):
            return len(needs)
        return 1 + bisect.bisect_left(range(2, len(needs)), True, key=overflows)


def _finish(row: Generation, error: Exception | None = None) -> None:
    with contextlib.suppress(InvalidStateError):  # it was cancelled meanwhile
        if error:
            row.done.set_exception(error)
        else:
            row.done.set_result(None)
