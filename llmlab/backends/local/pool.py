"""The embedded engine's keys and values: one slot for a token, however many sequences have it."""

import bisect
import functools
import itertools
import math
import mmap
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from llmlab.backends.local.architecture import Architecture
from llmlab.backends.local.attention import Integers
from llmlab.backends.local.engine import Tokens
from llmlab.sampling import Scores

FIRST_SLOTS = 2**14  # a slot takes no memory until it is written
SPARE_SLOTS = 512


@dataclass(frozen=True, eq=False)
class Held:
    """A sequence. Its slots are never written again, so a fork copies no keys, and they are free once it is dropped."""

    prompt: Tokens
    slots: Integers  # of the prompt's tokens, then of the reply's


class Pool:
    def __init__(self, model: Architecture) -> None:
        self._width = model.kv_heads * model.head_size
        self._held: weakref.WeakSet[Held] = weakref.WeakSet()
        self._most_used = 0
        self.buffers = [self._buffer(FIRST_SLOTS) for _ in range(2 * model.layers)]  # keys and values, by layer

    def place(self, prompts: Sequence[Tokens], last: Sequence[int]) -> tuple[list[Held], list[int]]:
        """Sequences for these prompts, and how many tokens at the end of each are still to be computed: `last` or more.

        Each takes the longest opening that it has in common with a held prompt, or with one before it here.
        """
        known = {_packed(held.prompt): held.slots for held in self._held}
        ordered = sorted(known)  # of all the others, a prompt's neighbours have the most in common with it
        openings = []
        for prompt, wanted in zip(prompts, last, strict=True):
            key = _packed(prompt)
            at = bisect.bisect(ordered, key)
            neighbours = ordered[max(at - 1, 0) : at + 1]
            shared, source = max(((_common(key, other), other) for other in neighbours), default=(0, b""))
            openings.append((min(shared, len(prompt) - wanted), source))
            ordered.insert(at, key)
        unread = [len(prompt) - shared for prompt, (shared, _) in zip(prompts, openings, strict=True)]
        fresh = np.split(self._free(sum(unread)), np.cumsum(unread)[:-1])
        sequences = []
        for prompt, (shared, source), own in zip(prompts, openings, fresh, strict=True):
            sequences.append(Held(prompt, np.concatenate([known[source][:shared], own]) if shared else own))
            known[_packed(prompt)] = sequences[-1].slots
        return sequences, unread

    def extend(self, sequences: Sequence[Held]) -> list[Held]:
        """Each with one more slot."""
        pairs = zip(sequences, self._free(len(sequences))[:, None], strict=True)
        return [Held(held.prompt, np.concatenate([held.slots, slot])) for held, slot in pairs]

    def keep(self, sequences: Iterable[Held]) -> None:
        """Their slots are written now. Until this is said, those count as free."""
        self._held.update(sequences)

    def shrink(self) -> None:
        """Give back the memory of the free slots, if there is enough of it to be worth copying the others."""
        used = np.flatnonzero(self._used())
        if self._most_used > 2 * len(used) + SPARE_SLOTS:
            self._move(max(FIRST_SLOTS, used.max(initial=0) + 1), used)
            self._most_used = len(used)

    def _free(self, count: int) -> Integers:
        """The lowest free slots, so that memory follows the most tokens that were ever held at once."""
        used = self._used()
        needed = int(used.sum()) + count
        self._most_used = max(self._most_used, needed)
        if needed > len(used):
            self._move(2 * needed, np.flatnonzero(used))
            used = self._used()
        return np.flatnonzero(~used)[:count]

    def _used(self) -> NDArray[np.bool_]:
        used = np.zeros(len(self.buffers[0]), dtype=bool)
        for held in self._held:
            used[held.slots] = True
        return used

    def _move(self, size: int, slots: Integers) -> None:
        # Each old buffer is freed before the next is copied, so nothing is held twice.
        for n, old in enumerate(self.buffers):
            self.buffers[n] = self._buffer(size)
            self.buffers[n][slots] = old[slots]

    def _buffer(self, size: int) -> Scores:
        # A mapping takes memory only where it is written, and gives it back at once. np.zeros promises neither.
        shape = (size, self._width)
        return np.ndarray(shape, np.float32, mmap.mmap(-1, 4 * math.prod(shape), access=mmap.ACCESS_COPY))


def distinct_tokens(prompts: Iterable[Tokens]) -> int:
    """The slots that these prompts take together."""
    ordered = sorted(map(_packed, set(prompts)))
    return sum(len(key) // 4 - _common(key, before) for before, key in itertools.pairwise([b"", *ordered]))


@functools.lru_cache(maxsize=512)
def _packed(prompt: Tokens) -> bytes:
    """Bytes are far quicker to sort and compare."""
    return np.array(prompt, np.int32).tobytes()


def _common(one: bytes, other: bytes) -> int:
    """How many tokens two packed prompts open with in common."""
    length = min(len(one), len(other)) // 4
    differing = np.flatnonzero(np.frombuffer(one, np.int32, length) != np.frombuffer(other, np.int32, length))
    return int(differing[0]) if len(differing) else length
