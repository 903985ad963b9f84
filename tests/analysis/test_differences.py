import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from llmlab import Run
from llmlab.errors import InputError
from tests.analysis.sweeps import story, sweep


def test_a_real_effect_differs_a_near_miss_is_within_a_margin_and_a_copy_is_named():
    def reply(label, prompt, sample):
        return story({"1": "0.2", "2": "0.2"}.get(label, label), prompt + (label == "2"), sample)

    copy, near, far = (
        sweep(reply, ["0.2", "1", "2", "3"], samples=32).differences("diversity", baseline=0.2).itertuples()
    )
    assert (copy.label, copy.difference, copy.verdict) == ("1", 0, "same replies")
    assert float(near.verdict.removeprefix("within ±")) >= near.high > 0
    assert far.verdict == "differs"


def test_pairing_finds_what_the_spread_between_samples_would_hide():
    lengths = np.random.default_rng(0).integers(20, 200, 400)
    run = sweep(lambda label, _, s: {"completion_tokens": lengths[s] + 5 * (label == "0.5")}, samples=400)
    assert stats.ttest_ind(lengths, lengths + 5).pvalue > 0.1
    assert run.differences("length").loc[0, ["difference", "verdict"]].tolist() == [5, "differs"]


def test_paired_rates_are_close_to_mcnemars_test():
    def reply(label, _, sample):
        return {"good": float(sample < 30 if label == "1" else 5 <= sample < 47)}

    row = sweep(reply, samples=100).differences("good").iloc[0]
    assert row["difference"] == pytest.approx(0.12)
    assert row["p_holm"] == pytest.approx(stats.binomtest(5, 22).pvalue, rel=0.2)


@pytest.mark.parametrize("metric", ["length", "diversity"])
def test_only_complete_pairs_count(metric):
    def reply(label, prompt, sample):
        return {"error": "busy"} if label == "0.5" and sample < 3 else story("1", prompt, sample)

    row = sweep(reply, samples=8).differences(metric).iloc[0]
    assert row[["difference", "pairs"]].tolist() == [0, 5]


@pytest.mark.parametrize(
    ("parameter", "labels", "given", "expected"),
    [
        ("temperature", ["0.5", "1", "2"], None, "1"),
        ("temperature", ["0.5", "0", "2"], None, "0.5"),
        ("top_k", ["5", "off"], None, "off"),
        ("top_k", ["5", "off"], -1, "off"),
        ("top_k", ["5", "default (50)"], 50, "default (50)"),
        ("frequency_penalty", ["-0.5", "0", "0.3"], None, "0"),
        ("frequency_penalty", ["off", "0", "0.3"], 0, "0"),
        ("frequency_penalty", ["off", "0", "0.3"], 0.1 + 0.2, "0.3"),
    ],
)
def test_the_baseline(parameter, labels, given, expected):
    run = sweep(lambda *_: "a b", labels, parameter=parameter)
    assert set(run.differences("length", baseline=given)["baseline"]) == {expected}


def test_perplexity_is_compared_by_ratio():
    run = sweep(lambda label, *_: {"logprobs": [-2 * float(label)] * 3, "logprobs_kind": "raw"}, samples=30)
    row = run.differences("perplexity").iloc[0]
    assert row["low"] < row["ratio"] == pytest.approx(1 / math.e)
    assert row["verdict"] == "differs"


def test_without_enough_rows_there_is_no_verdict():
    one_failed = sweep(lambda label, *_: {"error": "x"} if label == "1" else "a b")
    assert one_failed.differences("length").loc[0, ["pairs", "verdict"]].tolist() == [0, "missing rows could change it"]
    assert sweep(story, samples=1).differences("length").loc[0, "verdict"] == "too few samples"
    assert sweep(story, ["1"]).differences("length").empty


def test_one_sample_of_many_prompts_can_be_compared_over_prompts():
    run = sweep(story, ["0.1", "3"], prompts=40, samples=1)
    assert run.differences("good", over="prompts").loc[0, "verdict"] == "differs"


def test_mistakes_are_named():
    run = sweep(story)
    with pytest.raises(InputError, match=r"not one of this run's values or variants: 0\.5, 1"):
        run.differences("length", baseline=2)
    with pytest.raises(InputError, match="depends on the number of samples"):
        run.differences("vendi")
    with pytest.raises(InputError, match=r"run\.inspect"):
        run.differences("entropy")
    with pytest.raises(InputError, match="use compare"):
        Run(pd.concat([run.frame] * 2), run.info).differences("length")
    with pytest.raises(InputError, match="no row has a reply"):
        Run(run.frame[:0], run.info).differences("length")
