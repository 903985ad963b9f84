import functools
import math
from collections import Counter
from dataclasses import replace
from statistics import pstdev

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import chi2_contingency, chisquare

from llmlab.errors import InputError
from llmlab.sampling import ORDERS, History, Order, explain, sample
from llmlab.settings import PARAMETERS
from llmlab.settings.catalogue import LISTINGS

THREE = np.log([0.6, 0.3, 0.1])
NOTHING = History()


def softmax(scores):
    weights = {token: math.exp(score - max(scores.values())) for token, score in scores.items()}
    return {token: weight / sum(weights.values()) for token, weight in weights.items()}


class Letters:
    """Token 0 is a breaker."""

    def token_text(self, token):
        return ":abcdefghijklmnop"[token]


def dry_penalty(token, seen, params):
    seen, allowed = seen[-params.get("dry_penalty_last_n", 64) :], params.get("dry_allowed_length", 2)
    lengths = [
        length
        for at in range(len(seen))
        for length in range(allowed, at + 1)
        if seen[at] == token and seen[at - length : at] == seen[-length:] and 0 not in seen[at - length : at + 1]
    ]
    return params["dry_multiplier"] * params.get("dry_base", 1.75) ** (max(lengths) - allowed) if lengths else 0


def slow_distribution(logits, params, history, order):
    """The definitions, word for word, on a dict of the tokens that are left."""
    scores = dict(enumerate(logits))
    seen = [*history.prompt, *history.generated]
    for name in (stage.name for stage in ORDERS[order] if stage.name in params):
        value, ranked, chance = params[name], sorted(scores, key=lambda t: -scores[t]), softmax(scores)
        kept = ranked
        if name == "repetition_penalty":
            scores = {t: s if t not in seen else s / value if s > 0 else s * value for t, s in scores.items()}
        elif name == "frequency_penalty":
            scores = {t: s - value * history.generated.count(t) for t, s in scores.items()}
        elif name == "presence_penalty":
            scores = {t: s - value * (t in history.generated) for t, s in scores.items()}
        elif name == "no_repeat_ngram_size":
            runs = [seen[i : i + value] for i in range(len(seen) - value + 1)]
            kept = [t for t in ranked if [*seen, t][-value:] not in runs] or ranked
        elif name == "temperature" and value:
            scores = {t: s / value for t, s in scores.items()}
        elif name == "temperature":
            kept = ranked[:1]
        elif name == "top_k":
            kept = ranked[:value]
        elif name == "top_p" and value < 1:
            kept = [t for i, t in enumerate(ranked) if sum(chance[u] for u in ranked[:i]) < value * (1 - 1e-6)]
        elif name == "min_p":
            kept = [t for t in ranked if chance[t] >= value * chance[ranked[0]]]
        elif name == "top_n_sigma":
            kept = [t for t in ranked if scores[t] >= scores[ranked[0]] - value * pstdev(scores.values())]
        elif name == "typical_p" and value < 1:
            entropy = -sum(p * math.log(p) for p in chance.values() if p)
            nearest = sorted(chance, key=lambda t: abs(-math.log(chance[t] or 1e-300) - entropy))
            kept = [t for i, t in enumerate(nearest) if sum(chance[u] for u in nearest[:i]) <= value]
        elif name == "xtc_probability" and value:
            top = [t for t in ranked if chance[t] >= params.get("xtc_threshold", 0.1)]
            kept = [t for t in ranked if t not in top[:-1]]
        elif name == "dry_multiplier":
            scores = {t: s - dry_penalty(t, seen, params) for t, s in scores.items()}
        elif name == "logit_bias":
            scores = {t: s + sum(bias for token, bias in value if token == t) for t, s in scores.items()}
        scores = {t: s for t, s in scores.items() if t in kept}
    return [softmax(scores).get(token, 0) for token in range(len(logits))]


tokens = st.lists(st.integers(0, 5), max_size=14)
parameters = st.fixed_dictionaries(
    {},
    optional={
        "temperature": st.sampled_from([0, 0.1, 0.7, 1, 3]),
        "top_k": st.integers(1, 20),
        "top_p": st.sampled_from([0.01, 0.37, 0.5, 0.9, 0.99, 1]),
        "min_p": st.sampled_from([0, 0.05, 0.4, 1]),
        "frequency_penalty": st.sampled_from([-0.5, 0, 1.25]),
        "presence_penalty": st.sampled_from([-1, 0, 0.75]),
        "repetition_penalty": st.sampled_from([0.5, 1, 2]),
        "no_repeat_ngram_size": st.integers(1, 4),
        "typical_p": st.sampled_from([0.013, 0.41, 0.87, 1]),
        "top_n_sigma": st.sampled_from([0.013, 0.77, 2.1]),
        "xtc_probability": st.sampled_from([0, 1]),
        "xtc_threshold": st.sampled_from([0.013, 0.21, 0.6]),
        "dry_multiplier": st.sampled_from([0, 0.75]),
        "logit_bias": st.lists(st.tuples(st.integers(0, 5), st.sampled_from([-2.0, 1.5])), min_size=1, max_size=3),
    },
)
# Quarters are exact in float32 and often tie.
quarters = st.lists(st.integers(-20, 20).map(lambda n: n / 4), min_size=6, max_size=16)


@pytest.mark.parametrize("order", ORDERS)
@settings(max_examples=200)
@given(logits=quarters, params=parameters, prompt=tokens, generated=tokens, seed=st.integers(0, 2**63))
def test_agrees_with_the_definitions(order, logits, params, prompt, generated, seed):
    history, given_logits = History(prompt, generated, Letters()), np.array(logits, dtype=np.float32)
    expected = slow_distribution(logits, params, history, order)
    shown = explain(given_logits, params, history, order)
    assert shown.final == pytest.approx(expected, abs=1e-5)
    assert shown.kept == np.count_nonzero(expected)
    assert [shown.cut_by(token) is None for token in range(len(logits))] == [p > 0 for p in expected]
    assert expected[sample(given_logits, params, history, seed, order)] > 0
    assert given_logits.tolist() == logits


def on_every_token(stage):
    function = functools.wraps(stage.function)(lambda *arguments, **keywords: stage(*arguments, **keywords))
    return replace(stage, function=function, truncates=False, rescales=False)


@pytest.mark.parametrize("order", ORDERS)
@settings(max_examples=60)
@given(params=parameters, count=st.integers(1, 3000), seed=st.integers(0, 2**32))
def test_leaving_out_the_cut_tokens_changes_no_draw(order, params, count, seed):
    logits = np.random.default_rng(seed).normal(0, 3, 4000).round(1).astype(np.float32)
    params, history = params | {"top_k": count}, History([1, 2, 1], [2, 3], Letters())
    on_all = Order(order, (), tuple(map(on_every_token, ORDERS[order])))
    expected = explain(logits, params, history, on_all).final
    assert explain(logits, params, history, order).final == pytest.approx(expected, abs=1e-5)
    assert sample(logits, params, history, seed, order) == sample(logits, params, history, seed, on_all)


@pytest.mark.parametrize("count", [1, 2, 50, 999, 30_000])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_top_k_on_a_whole_vocabulary_matches_a_full_sort(count, is_sorted):
    logits = np.random.default_rng(0).normal(0, 3, 50_001).round(1).astype(np.float32)
    logits = np.sort(logits) if is_sorted else logits
    kept = np.flatnonzero(explain(logits, {"top_k": count}).final)
    assert kept.tolist() == sorted(np.argsort(-logits, kind="stable")[:count])


@pytest.mark.parametrize("mass", [0.05, 0.5, 0.9, 0.999])
@pytest.mark.parametrize("spread", [0.3, 3])
def test_top_p_on_a_whole_vocabulary_matches_a_full_sort(mass, spread):
    logits = np.random.default_rng(0).normal(0, spread, 50_000).astype(np.float32)
    weights = np.sort(np.exp(logits.astype(float)))[::-1]
    needed = np.searchsorted(weights.cumsum() / weights.sum(), mass) + 1
    assert explain(logits, {"top_p": mass}).kept == pytest.approx(needed, rel=1e-3)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([0, 1, 1, 1, 2, 2, 2, 3]), max_size=30),
    st.integers(0, 30),
    st.fixed_dictionaries({"dry_allowed_length": st.integers(1, 3), "dry_penalty_last_n": st.integers(1, 40)}),
)
def test_dry_agrees_with_a_search_of_every_repeat(seen, split, knobs):
    params = {"dry_multiplier": 0.5, "dry_base": 1.1, **knobs}
    shown = explain(np.zeros(4), params, History(seen[:split], seen[split:], Letters()))
    expected = softmax({token: -dry_penalty(token, seen, params) for token in range(4)})
    assert shown.final == pytest.approx(list(expected.values()), abs=1e-6)


def test_dry_survives_a_loop_of_any_length():
    params = {"dry_multiplier": 1, "dry_base": 4, "dry_penalty_last_n": 10_000}
    assert explain([0, 50, 0], params, History([1] * 10_000, [], Letters())).final == pytest.approx([0.5, 0, 0.5])
    assert sample([-np.inf, 0], params, History([1] * 10_000, [], Letters()), 0) == 1


@pytest.mark.parametrize("mass", [0.05, 0.5, 0.9, 0.999])
@pytest.mark.parametrize("spread", [0.3, 3])
def test_typical_p_on_a_whole_vocabulary_matches_a_full_sort(mass, spread):
    logits = np.random.default_rng(0).normal(0, spread, 50_000).astype(np.float32)
    logprobs = log_softmax(logits.astype(float))
    nearest = np.argsort(np.abs(-logprobs + np.exp(logprobs) @ logprobs))
    expected = nearest[: np.searchsorted(np.exp(logprobs[nearest]).cumsum(), mass, side="right") + 1]
    assert len(set(np.flatnonzero(explain(logits, {"typical_p": mass}).final)) ^ set(expected)) <= 2


def test_top_n_sigma_keeps_the_same_tokens_at_any_temperature():
    logits = np.random.default_rng(0).normal(0, 3, 5000)
    assert len({explain(logits, {"top_n_sigma": 1.5, "temperature": t}).kept for t in (0.5, 1, 10)}) == 1


def test_xtc_is_shown_as_the_average_of_its_two_ways():
    shown = explain(THREE, {"xtc_probability": 0.25, "xtc_threshold": 0.2})
    assert shown.final == pytest.approx([0.75 * 0.6, 0.75 * 0.3 + 0.25 * 0.75, 0.75 * 0.1 + 0.25 * 0.25])
    assert shown.kept == 3
    assert explain(THREE, {"xtc_probability": 1}).final.tolist() == [0, 0, 1]


def test_a_higher_chance_of_xtc_only_adds_steps_at_which_it_runs():
    def ran(chance):
        params = {"xtc_probability": chance, "temperature": 0}
        return {seed for seed in range(300) if sample(THREE, params, NOTHING, seed, "llamacpp") == 2}

    assert set() == ran(0) < ran(0.3) < ran(0.6) < ran(1) == set(range(300))


def test_a_bias_bans_and_names_a_token_that_the_model_lacks():
    assert explain(THREE, {"logit_bias": [[0, False]]}).final == pytest.approx([0, 0.75, 0.25])
    assert explain(THREE, {"logit_bias": [[0, 0.0]]}).kept == 3
    with pytest.raises(InputError, match="token 3, but this model's ids end at 2"):
        explain(THREE, {"logit_bias": [[3, 1.0]]})


def test_sixty_thirty_ten():
    assert explain(THREE, {"temperature": 0.5}).final == pytest.approx([0.7826, 0.1957, 0.0217], abs=1e-4)
    assert explain(THREE, {"temperature": 2}).final == pytest.approx([0.4727, 0.3343, 0.1930], abs=1e-4)
    nucleus = explain(THREE, {"top_p": 0.9, "top_k": 3, "min_p": None, "max_tokens": 5})
    assert nucleus.raw == pytest.approx([0.6, 0.3, 0.1])
    assert nucleus.stages == [("top_k", 3), ("top_p", 2)]
    assert [nucleus.cut_by(token) for token in range(3)] == [None, None, "top_p"]
    assert nucleus.entropy == pytest.approx(0.9183, abs=1e-4)
    assert explain(THREE, {"min_p": 0.5}).kept == 2


def test_the_order_decides_what_survives():
    params = {"temperature": 2, "top_p": 0.85}
    assert explain(THREE, params, order="transformers").kept == 3
    assert explain(THREE, params, order="llamacpp").final == pytest.approx([0.5858, 0.4142, 0], abs=1e-4)
    params = {"min_p": 0.4, "top_p": 0.65}
    assert [explain(THREE, params, order=order).kept for order in ("transformers", "vllm")] == [2, 1]
    with pytest.raises(InputError, match="transformers, vllm, llamacpp"):
        explain(THREE, params, order="llama.cpp")


def test_every_order_has_every_parameter():
    for stages in ORDERS.values():
        assert sorted(setting.name for stage in stages for setting in stage.settings) == sorted(PARAMETERS | LISTINGS)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"temperature": 2.5},
        {"temperature": 0.6, "top_p": 0.9},
        {"top_k": 4},
        {"xtc_probability": 0.4},
        {"typical_p": 0.5},
    ],
)
def test_frequencies_fit_the_distribution(params):
    logits = np.random.default_rng(1).normal(0, 1, 12)
    expected = explain(logits, params).final.astype(float)
    counts = np.bincount([sample(logits, params, NOTHING, seed) for seed in range(3000)], minlength=12)
    possible = expected > 0
    assert counts[~possible].sum() == 0
    assert chisquare(counts[possible], 3000 * expected[possible] / expected.sum()).pvalue > 0.001


def test_positions_draw_independently():
    pairs = Counter(tuple(sample(THREE, {}, History((), [0] * n), seed) for n in (0, 1)) for seed in range(2000))
    assert chi2_contingency([[pairs[a, b] for a in range(3)] for b in range(3)]).pvalue > 0.001


def test_nothing_is_applied_that_was_not_asked_for():
    assert len({sample(np.zeros(200), {"temperature": 1}, NOTHING, seed) for seed in range(2000)}) > 195


def test_neighbouring_values_mostly_draw_the_same_token():
    logits = np.random.default_rng(2).normal(0, 2, 500)
    same = [len({sample(logits, {"temperature": t}, NOTHING, seed) for t in (1, 1.05)}) == 1 for seed in range(300)]
    assert 0.9 < np.mean(same) < 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("order", ORDERS)
def test_extreme_values(order):
    logits = [3.0, -np.inf, 40.0, -1e9, 39.99]

    def drawn(**params):
        assert explain(logits, params, History([], [0]), order).final.sum() == pytest.approx(1)
        return {sample(logits, params, History([], [0]), seed, order) for seed in range(60)}

    assert drawn(temperature=0) == drawn(temperature=1e-12) == drawn(temperature=1e-300) == {2}
    assert drawn(temperature=1e18) == drawn(temperature=1e300) == {0, 2, 3, 4}
    assert drawn(temperature=1e300, top_k=2) == {2, 4}
    assert drawn(top_p=1e-12) == drawn(min_p=1) == {2}
    assert drawn(frequency_penalty=-9e18, temperature=1e-12) == drawn(repetition_penalty=1e-12) == {0}


def test_a_ban_on_every_token_gives_way():
    history = History([0, 1, 2], [])
    assert explain(THREE, {"no_repeat_ngram_size": 1}, history).final == pytest.approx([0.6, 0.3, 0.1])
    assert sample([-np.inf, 0], {"no_repeat_ngram_size": 1}, History([1], []), 0) == 1
