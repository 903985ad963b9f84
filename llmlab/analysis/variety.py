"""How varied texts are. Each measure takes non-empty texts and the set that each belongs to, numbered from 0.

It gives a number per text, whose mean over a set is that set's score.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse, special

from llmlab.analysis.words import Corpus, Floats, Ints
from llmlab.errors import InputError

VENDI_SAMPLES = 256  # eigenvalues take cubic time
_LONGEST_LOOP = 90
_ZIPF_RANKS = 5000


def self_bleu(texts: Sequence[str]) -> float:
    """The mean BLEU-4 of each text against all the others, as NLTK gives it with smoothing method 1."""
    corpus = _non_empty(texts)
    return float(bleu_against_others(corpus, np.zeros(len(corpus), int)).mean()) if len(corpus) > 1 else np.nan


def vendi(texts: Sequence[str], *, longest: int = 4) -> float:
    """The effective number of different texts, by the cosine of their n-gram counts for n up to `longest`."""
    corpus = _non_empty(texts)
    if len(corpus) > 20 * VENDI_SAMPLES:
        raise InputError(f"The Vendi score takes up to {20 * VENDI_SAMPLES:,} texts, not {len(corpus):,}. Pass fewer.")
    return float(vendi_of_sets(corpus, np.zeros(len(corpus), int), longest)[0]) if len(corpus) else np.nan


def vendi_of_kernel(similarity: Floats) -> Floats:
    """The Vendi score of a similarity matrix with a unit diagonal, or of each in a stack."""
    shares = np.linalg.eigvalsh(similarity / similarity.shape[-1]).clip(min=0)
    return np.asarray(np.exp(special.entr(shares).sum(axis=-1)))


def pairwise_distance(corpus: Corpus, sets: Ints) -> Floats:
    """One minus the cosine of two texts' counts, averaged over words and word pairs, and then over a set's pairs."""
    # A text's similarities add up to its product with the set's sum, so no pair is ever visited.
    similarity = sum(units @ units.sum(axis=0) - 1 for units in _unit_vectors(corpus, sets, 2)) / 2
    return pseudo_values((np.bincount(sets)[sets] - 1 - similarity).round(9) + 0.0, sets)


def pseudo_values(distance_to_others: Floats, sets: Ints) -> Floats:
    """Jackknife pseudo-values of the mean pairwise distance, from each text's summed distance to the rest.

    Their mean is that distance and their spread gives its error, so it can be treated like any row's score.
    """
    n = np.bincount(sets)[sets]
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.bincount(sets, distance_to_others)[sets] / (n * (n - 1))
        return np.where(n > 2, (2 * distance_to_others - n * mean) / (n - 2), np.where(n == 2, mean, np.nan))


def bleu_against_others(corpus: Corpus, sets: Ints) -> Floats:
    log_precision = np.zeros(len(corpus))
    for n, counts in enumerate(corpus.ngrams(sets, 4), start=1):
        # A count is clipped only if it is the largest of its n-gram, and then to the second largest.
        order = np.lexsort((counts.data, counts.indices))
        grams, ranked = counts.indices[order], counts.data[order]
        second = np.where(np.diff(grams, prepend=-1) == 0, np.roll(ranked, 1), 0)
        counts.data[order] = np.where(np.diff(grams, append=-1) != 0, second, ranked)
        matched = counts.astype(float).sum(axis=1)
        if n == 1:
            shares_a_word = matched > 0
        log_precision += np.log(np.maximum(matched, 0.1) / np.maximum(corpus.lengths - n + 1, 1)) / 4
    brevity = np.minimum(1 - _closest_other_length(corpus.lengths, sets) / corpus.lengths, 0)
    return np.asarray(np.exp(log_precision + brevity) * shares_a_word)


def vendi_of_sets(corpus: Corpus, sets: Ints, longest: int = 4) -> Floats:
    units = sparse.hstack(list(_unit_vectors(corpus, sets, longest)), format="csr")
    sizes = np.bincount(sets)[sets]
    order = np.argsort(sets, kind="stable")
    scores = np.empty(len(corpus))
    for size in np.unique(sizes):
        rows = order[sizes[order] == size]
        products = (units[rows] @ units[rows].T).tocoo()
        kernels = np.zeros((len(rows), size))
        kernels[products.row, products.col % size] = products.data / longest
        scores[rows] = np.repeat(vendi_of_kernel(kernels.reshape(-1, size, size)), size)
    return scores


def distinct(corpus: Corpus, sets: Ints, n: int) -> Floats:
    """A set's different n-grams, divided by its words."""
    *_, counts = corpus.ngrams(sets, n)
    owner = np.full(counts.shape[1], -1)
    owner[counts.indices] = np.repeat(sets, np.diff(counts.indptr))
    return np.asarray(np.bincount(owner[owner >= 0], minlength=sets.max() + 1) / np.bincount(sets, corpus.lengths))[
        sets
    ]


def repetition(corpus: Corpus, sets: Ints) -> Floats:
    """The share of a text's word triples that it has already used."""
    *_, counts = corpus.ngrams(sets, 3, pad=True)
    return np.asarray(1 - np.diff(counts.indptr) / np.maximum(corpus.lengths - 2, 1))


def ends_in_loop(corpus: Corpus, sets: Ints) -> Floats:
    """Whether a text ends in a phrase of two or more words that occurs three times in a row."""
    last = corpus.starts + corpus.lengths - 1
    looping = np.zeros(len(corpus))
    for period in range(2, min(_LONGEST_LOOP, corpus.lengths.max() // 3) + 1):
        rows = np.flatnonzero((corpus.lengths >= 3 * period) & (looping == 0))
        for back in range(2 * period):
            rows = rows[corpus.words[last[rows] - back] == corpus.words[last[rows] - back - period]]
            if not len(rows):
                break
        looping[rows] = 1
    return looping


def zipf(corpus: Corpus, sets: Ints) -> Floats:
    """Minus the slope of log count on log rank, over a set's commonest words."""
    counts = next(corpus.ngrams(sets, 1))
    slopes = np.full(sets.max() + 1, np.nan)
    for number in range(len(slopes)):
        totals = counts[np.flatnonzero(sets == number)].astype(float).sum(axis=0)
        ranked = np.sort(totals[totals > 0])[::-1][:_ZIPF_RANKS]
        if len(ranked) > 1:
            slopes[number] = -np.polyfit(np.log(np.arange(len(ranked)) + 1), np.log(ranked), 1)[0]
    return slopes[sets]


def _non_empty(texts: Sequence[str]) -> Corpus:
    if isinstance(texts, str):
        raise InputError("Pass a list of texts, not one string.")
    corpus = Corpus.of(texts)
    return corpus.take(np.flatnonzero(corpus.lengths))


def _unit_vectors(corpus: Corpus, sets: Ints, longest: int) -> Iterator[Any]:
    for counts in corpus.ngrams(sets, longest, pad=True):
        counts.data = counts.data.astype(float)
        counts.data /= np.repeat(np.sqrt(np.add.reduceat(counts.data**2, counts.indptr[:-1])), np.diff(counts.indptr))
        yield counts


def _closest_other_length(lengths: Ints, sets: Ints) -> Floats:
    """For each text, the nearest length among the others of its set; the shorter on a tie."""
    order = np.lexsort((lengths, sets))
    ranked = lengths[order]
    below = np.where(np.diff(sets[order], prepend=-1) == 0, np.roll(ranked, 1), -np.inf)
    above = np.where(np.diff(sets[order], append=-1) == 0, np.roll(ranked, -1), np.inf)
    closest = np.empty(len(lengths))
    closest[order] = np.where(ranked - below <= above - ranked, below, above)
    return closest
