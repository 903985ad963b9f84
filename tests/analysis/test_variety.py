import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

from llmlab.analysis import variety, words
from llmlab.analysis.words import Corpus, split
from llmlab.errors import InputError
from tests.analysis.sweeps import story, sweep

text = st.lists(st.sampled_from(["a", "b", "c", "the", "月", "."]), min_size=1, max_size=14).map(" ".join)
texts = st.lists(text, min_size=2, max_size=7)


def grams(text, n):
    pieces = text.split()
    return Counter(tuple(pieces[start : start + n]) for start in range(len(pieces) - n + 1))


def cosine(one, other, n):
    a, b = (grams(text, n) or Counter([text]) for text in (one, other))
    return sum(a[gram] * b[gram] for gram in a) / math.hypot(*a.values()) / math.hypot(*b.values())


def mean_distance(sample):
    return np.mean([1 - (cosine(*pair, 1) + cosine(*pair, 2)) / 2 for pair in itertools.combinations(sample, 2)])


def nltk_self_bleu(sample):
    pieces = [text.split() for text in sample]
    smoothing = SmoothingFunction().method1
    return np.mean(
        [sentence_bleu(pieces[:i] + pieces[i + 1 :], own, smoothing_function=smoothing) for i, own in enumerate(pieces)]
    )


def first_of_two_sets(measure, one, other):
    """The measure for the texts of `one`, computed in one call with those of `other`."""
    return measure(Corpus.of(one + other), np.repeat([0, 1], [len(one), len(other)]))[: len(one)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't stop, café!", ["Don", "'", "t", "stop", ",", "café", "!"]),
        ("今天的GPT4很好。", ["今", "天", "的", "GPT4", "很", "好", "。"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        (" \n\u3000", []),
    ],
)
def test_words(text, expected):
    assert split(text) == expected


@given(texts, texts)
def test_self_bleu_equals_nltk(one, other):
    assert variety.self_bleu(one) == pytest.approx(nltk_self_bleu(one), abs=1e-9)
    assert first_of_two_sets(variety.bleu_against_others, one, other).mean() == pytest.approx(variety.self_bleu(one))


def test_self_bleu_equals_nltk_on_longer_texts():
    sample = [story("1", 0, number)["text"] for number in range(40)]
    assert variety.self_bleu(sample) == pytest.approx(nltk_self_bleu(sample), abs=1e-9)


def test_vendi_matches_its_authors_examples():
    points = np.array([0, 0, 10, 10, 20, 20])
    sentences = ["Look, Jane.", "See Spot.", "See Spot run.", "Run, Spot, run.", "Jane sees Spot run."]
    assert variety.vendi_of_kernel(np.array([[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]])) == pytest.approx(2.1573, abs=5e-5)
    assert variety.vendi_of_kernel(np.exp(-np.abs(points[:, None] - points))) == pytest.approx(2.9999, abs=1e-4)
    assert variety.vendi(sentences, longest=2) == pytest.approx(3.91, abs=5e-3)


@given(texts, texts)
def test_vendi_equals_the_obvious_kernel(one, other):
    kernel = np.array([[np.mean([cosine(a, b, n) for n in (1, 2, 3, 4)]) for a in one] for b in one])
    assert first_of_two_sets(variety.vendi_of_sets, one, other) == pytest.approx(float(variety.vendi_of_kernel(kernel)))


def test_plain_lists_with_too_little_or_too_much_in_them():
    assert variety.vendi(["yes", "", "yes"]) == pytest.approx(1)
    assert np.isnan([variety.vendi([""]), variety.self_bleu(["one", " "]), variety.self_bleu([])]).all()
    with pytest.raises(InputError, match="list of texts"):
        variety.self_bleu("one text")
    with pytest.raises(InputError, match="up to 5,120"):
        variety.vendi(["a"] * 6000)


@given(texts, texts)
def test_diversity_is_the_mean_over_pairs_and_its_rows_are_the_jackknife(one, other):
    rows = first_of_two_sets(variety.pairwise_distance, one, other)
    assert rows.mean() == pytest.approx(mean_distance(one), abs=1e-8)
    if (n := len(one)) > 2:
        jackknife = [n * mean_distance(one) - (n - 1) * mean_distance(one[:i] + one[i + 1 :]) for i in range(n)]
        assert rows == pytest.approx(jackknife, abs=1e-8)


@given(texts, texts, st.integers(1, 3))
def test_distinct_n_divides_by_words(one, other, n):
    expected = len({gram for text in one for gram in grams(text, n)}) / sum(len(text.split()) for text in one)
    assert first_of_two_sets(lambda *given: variety.distinct(*given, n), one, other) == pytest.approx(expected)


@given(texts)
def test_repetition_and_end_loops_equal_their_definitions(sample):
    corpus, alone = Corpus.of(sample), np.arange(len(sample))
    reused = [1 - len(counts) / counts.total() if counts else 0 for counts in (grams(text, 3) for text in sample)]
    loops = [any(w[-n:] * 3 == w[-3 * n :] for n in range(2, len(w) // 3 + 1)) for w in map(str.split, sample)]
    assert variety.repetition(corpus, alone) == pytest.approx(reused)
    assert variety.ends_in_loop(corpus, alone).tolist() == loops


def test_end_loops_follow_the_papers_wording():
    corpus = Corpus.of(["x a b a b a b", "x a b c a b c", "a b a b a b x", "海浪海浪海浪"])
    assert variety.ends_in_loop(corpus, np.arange(4)).tolist() == [1, 0, 0, 1]


def test_zipf_recovers_the_exponent():
    corpus = Corpus.of(f"w{rank} " * (3600 // rank**2) for rank in range(1, 7))
    assert variety.zipf(corpus, np.zeros(6, int)) == pytest.approx(2)


def test_batches_change_nothing(monkeypatch):
    run = sweep(story, prompts=3)
    whole = run.summary("all")
    monkeypatch.setattr(words, "_BATCH_WORDS", 100)
    assert run.summary("all").equals(whole)


def test_a_frame_that_is_edited_in_place_is_measured_anew():
    run = sweep(story)
    assert run.summary("diversity")["diversity"].min() > 0
    run.frame.loc[:, "text"] = "all the same words"
    assert run.summary("diversity")["diversity"].tolist() == pytest.approx([0, 0], abs=1e-6)
