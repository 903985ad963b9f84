import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmlab.analysis.measure import Measure
from llmlab.analysis.metrics import METRICS
from llmlab.errors import InputError
from tests.analysis.sweeps import story, sweep, words_on


def summary(reply, metrics=None, **shape):
    return sweep(reply, **shape).summary(metrics).set_index("label")


def test_the_usual_columns_in_plan_order_with_off_kept():
    table = sweep(story, ["off", "5", "default (50)"], parameter="top_k", scores=["good"]).summary()
    metrics = ["good", "diversity", "repetition", "length", "cut_off"]
    columns = [name + part for name in metrics for part in ("", "_low", "_high")]
    assert list(table) == ["label", "value", "n", "failed", "empty", *columns]
    assert table["label"].tolist() == ["off", "5", "default (50)"]
    assert table["value"].tolist() == pytest.approx([math.nan, 5, 50], nan_ok=True)


def test_plain_means_equal_those_of_pandas():
    run = sweep(story, prompts=3, samples=8)
    table, by_value = run.summary(["length", "good", "cut_off"]), run.frame.groupby("label")
    assert table["length"].tolist() == pytest.approx(by_value["completion_tokens"].mean().tolist())
    assert table["good"].tolist() == pytest.approx(by_value["good"].mean().tolist())
    assert table["cut_off"].tolist() == pytest.approx(
        [(rows["finish_reason"] == "length").mean() for _, rows in by_value]
    )


def test_chinese_is_compared_by_character():
    near, far = ["今天天气很好", "今天天气很差"], ["今天天气很好", "我们去看海吧"]
    table = summary(lambda label, _, sample: (near if label == "0.5" else far)[sample], "all", samples=2)
    assert 0 < table.loc["0.5", "diversity"] < 0.3
    assert table.loc["1", ["diversity", "vendi", "words"]].tolist() == pytest.approx([1, 2, 6])


def test_diversity_is_within_a_prompt():
    assert summary(lambda _, prompt, __: f"reply{prompt}", prompts=3)["diversity"].tolist() == [0, 0]


def test_a_loop_is_found_wherever_it_starts_and_however_short_other_replies_are():
    def reply(label, _, sample):
        opening = " ".join(f"w{sample}x{n}" for n in range({"1": 0, "2": 120}.get(label, 7)))
        return opening + (" and so it goes" * 40 if label != "3" else "")

    table = summary(reply, labels=["1", "2", "3"])
    assert table["repetition"].tolist() == pytest.approx([154 / 158, 154 / 278, 0])


@given(st.integers(0, 1000), st.sampled_from([3, 20]))
@settings(max_examples=10)
def test_a_conditions_figures_depend_on_its_own_rows_alone(seed, prompts):
    def reply(label, prompt, sample):
        random = np.random.default_rng([seed, int(label), prompt, sample])
        if random.random() < (0.5 if label == "3" else 0.1):
            return [None, {"error": "busy"}, ""][random.integers(3)]
        row = story(label, prompt, sample, words=6 if label == "3" else 30)
        return row | {"logprobs": [-random.random()] * 3, "logprobs_kind": "raw", "kept": 9.0 * int(label), "cost": 0.1}

    alone, among = (summary(reply, list(METRICS), labels=labels, prompts=prompts) for labels in (["1"], ["1", "3"]))
    assert among.loc["1", alone.columns].tolist() == pytest.approx(alone.loc["1"].tolist(), nan_ok=True)


def test_empty_replies_are_counted_and_are_not_identical_outputs():
    spent = {"text": "", "finish_reason": "length", "completion_tokens": 32, "reasoning_tokens": 32}
    table = summary(lambda label, _, sample: spent if label == "0.5" or sample > 1 else f"own{sample}", "all")
    assert table["empty"].tolist() == [4, 2]
    assert table["cut_off"].tolist() == [1, 0.5]
    assert table.loc["0.5", ["diversity", "unique_share", "vendi", "repetition"]].isna().all()
    assert table.loc["1", ["diversity", "diversity_n", "unique_share"]].tolist() == [1, 2, 1]


def test_tool_calls_are_what_a_reply_said():
    def reply(label, _, sample):
        city = "Oslo" if label == "0.5" else f"City{sample}"
        return {"text": "", "tool_calls": [{"id": f"c{sample}", "name": "tide", "arguments": f'{{"city": "{city}"}}'}]}

    table = summary(reply, ["unique_share"])
    assert table[["empty", "unique_share"]].to_numpy().tolist() == [[0, 0.25], [0, 1]]


def test_failed_rows_count_in_nothing():
    table = summary(lambda _, __, sample: "a b" if sample else {"error": "busy", "text": "half a long reply"}, "all")
    assert table.loc["1", ["n", "failed", "words", "diversity"]].tolist() == [3, 1, 2, 0]


def test_a_prompt_that_failed_at_one_value_is_allowed_for_in_its_interval():
    def reply(label, prompt, _):
        return {"error": "busy"} if (label, prompt) == ("1", 2) else "word " * (47 if prompt == 2 else 5)

    whole, failed = summary(reply, prompts=3, samples=40).itertuples()
    assert (whole.length, whole.n, failed.length, failed.n) == (19, 120, 5, 80)
    assert failed.length_high > 19


def test_metrics_that_grow_with_n_have_no_interval_and_a_point_that_lacks_rows_is_marked():
    run = sweep(lambda label, _, sample: None if label == "1" and sample > 2 else f"own{sample}", samples=8)
    assert run.summary("vendi")["vendi"].tolist() == pytest.approx([8, 3])
    assert "vendi_low" not in run.summary("vendi")
    assert "n down to 3 of 8" in words_on(run.plot("vendi"))


def test_one_sample_has_means_but_no_interval_and_no_diversity():
    table = summary(story, list(METRICS), samples=1)
    assert table[["length", "repetition", "distinct_1"]].notna().all(axis=None)
    assert table[["length_low", "cut_off_high", "diversity", "self_bleu"]].isna().all(axis=None)


def test_two_samples_are_one_pair_which_shows_no_spread():
    table = summary(story, samples=2)
    assert table["diversity"].notna().all()
    assert table["diversity_low"].isna().all()


@pytest.mark.parametrize("row", [None, {"error": "down"}, ""])
@pytest.mark.parametrize("metrics", [None, "all", list(METRICS)])
def test_runs_with_nothing_in_them(row, metrics):
    table = summary(lambda *_: row, metrics)
    assert len(table) == 2
    assert "diversity" not in table or table["diversity"].isna().all()


@pytest.mark.parametrize(
    ("provider", "label", "certain"), [("local", "0", True), ("local", "0.1", False), ("http", "0", False)]
)
def test_only_the_embedded_models_greedy_rows_are_certain(provider, label, certain):
    row = summary(lambda *_: "the same", labels=[label], order="transformers" if provider == "local" else None).iloc[0]
    for name in ("diversity", "length", "cut_off"):
        assert (row[f"{name}_low"] == row[f"{name}_high"]) == certain


def test_the_length_interval_stays_under_the_token_limit():
    row = summary(lambda *_: {"finish_reason": "length", "completion_tokens": 48}).iloc[0]
    assert row["length_low"] < row["length_high"] == 48


def test_unknown_usage_is_missing_and_words_stand_in():
    def reply(*_):
        return {"text": "a b c", "completion_tokens": None}

    assert summary(reply)["words"].tolist() == [3, 3]
    assert summary(reply, ["length", "cost"])[["length", "cost"]].isna().all(axis=None)


def test_perplexity_pools_tokens():
    logprobs = [[-1.0], [-2.0, -2.0, -2.0], [-0.5, -0.5], [-1.0, -3.0]]
    row = summary(lambda _, __, sample: {"logprobs": logprobs[sample], "logprobs_kind": "raw"}, "perplexity").iloc[0]
    assert row["perplexity"] == pytest.approx(math.exp(12 / 8))
    assert 1 <= row["perplexity_low"] < row["perplexity"] < row["perplexity_high"]


@pytest.mark.parametrize(
    ("logprobs", "kind"),
    [
        ([-0.1, -9999.0, -0.3], "raw"),
        ([-0.1, None], "raw"),
        ([], "raw"),
        (None, "raw"),
        ([-1], "processed"),
        ([-1], "unknown"),
    ],
)
def test_perplexity_needs_every_raw_logprob(logprobs, kind):
    assert summary(lambda *_: {"logprobs": logprobs, "logprobs_kind": kind}, "perplexity")["perplexity"].isna().all()


def test_a_loop_is_seen_through_a_cut_off_word():
    assert summary(lambda *_: {"text": "big wave big wave big wave bi", "finish_reason": "length"}, "end_loop")[
        "end_loop"
    ].all()


def test_all_includes_entropy_only_once_it_is_there():
    assert "entropy" not in summary(story, "all")
    assert summary(lambda *_: {"entropy": 1.5, "kept": 40.0}, "all").loc["1", ["entropy", "kept"]].tolist() == [1.5, 40]


def test_a_new_metric_is_one_entry(monkeypatch):
    def commas(samples):
        return np.where(samples.answered, samples.content.str.count(","), np.nan)

    monkeypatch.setitem(METRICS, "commas", Measure(name="commas", title="Commas", compute=commas))
    row = summary(lambda *_: "a, b, c", "all").iloc[0]
    assert row["commas_low"] < row["commas"] == 2


def test_mistakes_are_named():
    run = sweep(story)
    with pytest.raises(InputError, match="Did you mean 'diversity'"):
        run.summary(["diversty"])
    with pytest.raises(InputError, match="needs 20 or more prompts"):
        run.summary(over="prompts")
    with pytest.raises(InputError, match="over can't be 'rows'"):
        run.summary(over="rows")


def test_the_kept_band_stops_at_top_k_and_at_the_vocabulary():
    sent = {"1": {"top_k": 40}, "2": {"top_k": 0, "top_p": 1}, "3": {"top_p": 0.99}}
    kept = {"1": [40] * 4, "2": [1000] * 4, "3": [990, 700, 980, 995]}
    table = summary(lambda label, _, n: {"sent": sent[label], "kept": kept[label][n]}, "kept", labels=list(sent))
    assert table["kept_high"].tolist()[:2] == [40, 1000]
