import itertools
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from benchmarks import tries as simulation
from llmlab import InputError, Lab, Run, compare, majority, matches, pass_at
from tests.analysis.sweeps import sweep, words_on


def products(prompts=3, samples=8, seed=0, lost=()):
    """Cold replies repeat one answer, and hot ones try many. 7 is right."""
    random = np.random.default_rng(seed)

    def reply(label, prompt, sample):
        hot = random.choice(["7", "It is 7.0", "8", "9", "10", "no idea"])
        text = hot if label == "1" else "7" if prompt % 2 else "8"
        return {"expected": 7} | ({"error": "lost"} if (label, prompt, sample) in lost else {"text": str(text)})

    return sweep(reply, ["0.2", "1"], prompts=prompts, samples=samples).score(right=matches("number"))


def by_cell(run, figure):
    cells = run.frame.groupby(["condition_id", "prompt_id"]).apply(figure)
    return list(cells.groupby("condition_id").mean())


@pytest.mark.parametrize("k", [1, 2, 5, 8])
def test_pass_at_k_is_the_unbiased_formula(k):
    run = products()
    expected = by_cell(run, lambda rows: 1 - math.comb(8 - int(rows.right.sum()), k) / math.comb(8, k))
    assert list(run.score(p=pass_at(k, "right")).summary()["p"]) == pytest.approx(expected)


@pytest.mark.parametrize(("k", "seed"), list(itertools.product([1, 2, 3, 4, 7, 8], range(3))))
def test_the_vote_equals_counting_every_choice_of_k_replies(k, seed):
    def worth(texts):
        votes = Counter("7" if "7" in text else text for text in texts if text != "no idea")
        leaders = [answer for answer, count in votes.items() if count == max(votes.values())]
        return ("7" in leaders) / max(len(leaders), 1)

    run = products(seed=seed)
    expected = by_cell(run, lambda rows: np.mean([worth(some) for some in itertools.combinations(rows.text, k)]))
    assert list(run.score(v=majority(k, "right")).summary()["v"]) == pytest.approx(expected)


def test_one_try_is_the_score_itself():
    table = products().score(p=pass_at(1, "right")).summary()
    assert table[["p", "p_low", "p_high"]].to_numpy() == pytest.approx(table[["right", "right_low", "right_high"]])


def test_heat_wins_with_many_tries_and_cold_with_one():
    run = products(prompts=40, samples=16)
    assert run.best(pass_at(1, "right")).value == 0.2
    best = run.best(pass_at(16, "right"))
    assert (best.value, best.ties) == (1, [])


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_they_survive_saving_queries_and_comparison(tmp_path, ending):
    many = {"p": pass_at(3, "right"), "v": majority(3, "right")}
    run = products().score(**many)
    loaded = Run.load(run.save(tmp_path / f"rows.{ending}"))
    pd.testing.assert_frame_equal(loaded.summary(), run.summary())
    part, fresh = loaded.query("sample_id < 4"), products().query("sample_id < 4").score(**many)
    pd.testing.assert_frame_equal(part.summary(), fresh.summary())
    pd.testing.assert_frame_equal(part.frame[["p", "v"]], fresh.frame[["p", "v"]])
    assert list(compare(loaded, run).summary()["v"]) == pytest.approx(2 * list(run.summary()["v"]))
    with pytest.raises(InputError, match="3 or more scored samples"):
        loaded.query("sample_id < 2").best("p")


def test_they_follow_their_score():
    run = products().score(p=pass_at(3, "right"))
    rescored = run.score(right=lambda row: False)
    assert not rescored.frame["p"].any()
    assert compare(run, rescored).info.scores == []


def test_one_lost_reply_could_have_solved_its_prompt():
    run = products(prompts=20, lost={("0.2", prompt, 0) for prompt in range(0, 20, 2)})
    cold = run.score(p=pass_at(7, "right")).summary().iloc[0]
    assert cold["p"] == 0.5
    assert cold["p_high"] > 0.5 + 0.5 * 7 / 8


def test_a_value_that_lost_every_reply_leaves_no_verdict():
    run = products(lost=set(itertools.product(["1"], range(3), range(8))))
    assert run.best(majority(3, "right")).withheld


@pytest.mark.parametrize(
    ("scorer", "cause"),
    [
        (lambda: pass_at(9, "right"), "9 or more samples"),
        (lambda: pass_at(2, "rihgt"), "Did you mean 'right'"),
        (lambda: pass_at(2, "size"), "True or False"),
        (lambda: pass_at(0, "right"), "number of tries"),
        (lambda: majority(3, "short"), "picks none out"),
    ],
)
def test_mistakes_are_named(scorer, cause):
    run = products().score(size=lambda row: len(row.text), short=lambda row: len(row.text) < 2)
    with pytest.raises(InputError, match=cause):
        run.score(many=scorer())


def test_the_plot_against_k_has_a_curve_per_value():
    run = products()
    ax = run.plot(pass_at(3, "right"), against="k")
    assert [line.get_label() for line in ax.lines] == ["temperature = 0.2", "temperature = 1"]
    expected = [run.summary(pass_at(k, "right"))[f"right_pass@{k}"][1] for k in (1, 2, 3, 4, 8)]
    assert list(ax.lines[1].get_ydata()) == pytest.approx(expected)
    assert "pass@k" in words_on(ax)
    with pytest.raises(InputError, match="needs pass_at or majority"):
        run.plot("right", against="k")


@pytest.mark.parametrize("shape", [(3, 16, 8, False), (3, 8, 3, True), (20, 4, 4, False)])
def test_the_intervals_hold(shape):
    found = simulation.cell("mostly hard", shape, 150)
    assert found[["coverage", "lowered", "difference"]].min() >= 0.93
    assert found["width"] < 0.7


@pytest.mark.slow
def test_heat_helps_the_embedded_model_far_more_with_32_tries_than_with_one():
    factors = list(itertools.product([12, 14, 16, 17], [3, 6, 7]))
    prompts = pd.DataFrame([{"prompt": f"What is {a} times {b}?", "expected": a * b} for a, b in factors])
    run = Lab(store=False).sweep(prompts, "temperature", [0.1, 0.7], samples=32, max_tokens=20)
    table = run.score(right=matches("number"), many=pass_at(32, "right")).summary()
    gain = table[["right", "many"]].diff().iloc[1]
    assert gain["many"] > max(gain["right"], 0) + 0.15
