"""Texts as arrays of word numbers, and their n-gram counts. Knows nothing of sweeps."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

# Thai, Lao, Myanmar, Khmer, kana and Chinese have no spaces, so each character counts as a word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Accents and Indic vowel signs belong to their word, though \w leaves them out.
_MARKS = "\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0981-\u0dff"
_WORD = re.compile(rf"(?:[^\W{UNSPACED}]++|[{_MARKS}])++|\S")
_BATCH_WORDS = 250_000


def split(text: str) -> list[str]:
    """Words and punctuation marks, with their case kept."""
    return _WORD.findall(text)


@dataclass(frozen=True)
class Corpus:
    """Text `i` is `words[starts[i] : starts[i] + lengths[i]]`. Words are numbered from 1."""

    words: Ints
    starts: Ints
    lengths: Ints

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        numbers: defaultdict[str, int] = defaultdict(count(1).__next__)
        words, ends = array("i"), [0]
        for text in texts:
            words.fromlist(list(map(numbers.__getitem__, split(text))))
            ends.append(len(words))
        edges = np.array(ends)
        return cls(np.asarray(words), edges[:-1], np.diff(edges))

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: Ints) -> "Corpus":
        return Corpus(self.words, self.starts[rows], self.lengths[rows])

    def first(self, words: Ints) -> "Corpus":
        """Each text cut to that many words."""
        return Corpus(self.words, self.starts, np.minimum(self.lengths, words))

    def text(self, row: int) -> Ints:
        return self.words[self.starts[row] : self.starts[row] + self.lengths[row]]

    def batches(self, sets: Ints) -> Iterator[Ints]:
        """Row numbers, a few whole sets at a time, which bounds the memory that counting takes."""
        if len(self):
            order = np.argsort(sets, kind="stable")
            batch = np.cumsum(np.bincount(sets, self.lengths)) // _BATCH_WORDS
            yield from np.split(order, np.flatnonzero(np.diff(batch[sets[order]])) + 1)

    def ngrams(self, sets: Ints, longest: int, *, pad: bool = False) -> Iterator[Any]:
        """For n from 1 to `longest`, a sparse matrix of counts with a row per text and a column per n-gram.

        Texts of different sets share no column. With `pad`, a text of under n words is its own one n-gram.
        """
        firsts = np.cumsum(self.lengths) - self.lengths
        places = np.arange(self.lengths.sum())
        words = self.words[places + np.repeat(self.starts - firsts, self.lengths)]
        left = (np.repeat(firsts + self.lengths, self.lengths) - places).astype(np.int32)
        del places
        grams = np.repeat(sets, self.lengths).astype(np.int64)
        for n in range(1, longest + 1):
            # An n-gram is numbered by its first n-1 words' number and its last word.
            grams *= int(words.max(initial=0)) + 1
            grams += np.where(left >= n, np.roll(words, 1 - n), 0)
            grams = pd.factorize(grams)[0]
            whole = left >= n
            if pad:
                whole[firsts[self.lengths > 0]] = True
            per_text = np.maximum(self.lengths - n + 1, pad & (self.lengths > 0))
            counts = sparse.csr_array(
                (np.ones(per_text.sum(), dtype=np.float32), grams[whole], np.append(0, np.cumsum(per_text))),
                shape=(len(self), grams.max(initial=0) + 1),
            )
            counts.sum_duplicates()
            yield counts
