"""The less usual samplers and extra fields, from the call to the wire."""

import numpy as np
import pytest

from llmlab import InputError, Lab, ProviderUnusable, Run, Settings, SweepRefused, normalize, raw
from llmlab.settings.extra import extra
from llmlab.sweeps.display.provenance import held_fixed, shared_traits

CALL = {"samples": 2, "max_tokens": 6, "progress": False}


@pytest.fixture(scope="module")
def local():
    return Lab(store=False)


def test_a_llamacpp_settings_file_switches_nothing_on():
    theirs = {"typical_p": 1, "top_n_sigma": -1, "xtc_probability": 0, "xtc_threshold": 0.1, "dry_multiplier": 0}
    numbers = normalize(theirs)
    assert [numbers[name] for name in theirs] == [1, None, 0, 0.1, 0]
    assert normalize({"top_n_sigma": 0})["top_n_sigma"] is None


def test_knobs_are_sent_with_their_stage_and_not_without():
    lab = Lab("llamacpp/m")
    assert not [name for name in lab.preview("Hi").body if name.startswith(("dry", "xtc"))]
    body = lab.preview("Hi", dry_multiplier=0.8, dry_base=2).body
    assert (body["dry_base"], body["dry_allowed_length"], body["dry_penalty_last_n"]) == (2, 2, 64)
    assert "dry_base" not in lab.preview("Hi").trace.index


@pytest.mark.parametrize("given", [{" the": -5, 7: False}, [(" the", -5), (7, -np.inf)], '[[" the", -5], [7, false]]'])
def test_a_bias_keeps_text_apart_from_ids_in_a_file(given, tmp_path):
    Settings(logit_bias=given).save(tmp_path / "settings.json")
    assert repr(Settings.load(tmp_path / "settings.json").logit_bias) == "[[' the', -5.0], [7, False]]"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"7": -100}, "could be a token's id or its text"),
        ({"a": True}, "a bias is a number"),
        ({"a": np.nan}, "a bias is a number"),
        ({-1: 2}, "neither a token's text nor its id"),
        (" the: -5", "write it as JSON"),
        (5, "a bias for each token"),
    ],
)
def test_a_bad_bias_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        Settings(logit_bias=given)


def test_a_bias_is_swept_by_its_words(local):
    values = ["off", {" Paris": False}, {" London": 20}]
    run = local.sweep(raw("The capital of France is"), "logit_bias", values, temperature=0, **CALL)
    assert [text.split()[0].strip(".") == "Paris" for text in run.frame["text"][::2]] == [True, False, False]
    assert run.frame["text"].iloc[-1].startswith(" London")
    assert [tick.get_text() for tick in run.plot("length").get_xticklabels()] == run.info.labels


def test_dry_breaks_a_loop(local):
    run = local.sweep(raw("I am happy. " * 4 + "I am"), "dry_multiplier", [0, 3], temperature=0, **CALL)
    assert ["happy. I am" in text for text in run.frame["text"][::2]] == [True, False]


def test_a_special_token_stops_a_reply(local):
    start = raw("<|im_start|>user\nHi<|im_end|>\n")
    assert local.ask(start, temperature=0, max_tokens=5).finish_reason == "length"
    stopped = local.ask(start, temperature=0, max_tokens=5, stop="<|im_start|>")
    assert (stopped.text, stopped.finish_reason, stopped.stopped_by) == ("", "stop", "stop string")


@pytest.mark.parametrize("name", ["typical_p", "xtc_probability"])
def test_at_temperature_0_a_cut_of_the_likeliest_token_works_only_before_it(local, name):
    with pytest.raises(SweepRefused, match="likeliest token always wins"):
        local.sweep("Hi", name, temperature=0, **CALL)
    run = Lab(order="llamacpp", store=False).sweep(raw("Once upon a time"), name, [0.01, 1], temperature=0, **CALL)
    assert run.frame["text"].nunique() > 1


def test_a_knob_whose_stage_is_off_is_refused(local):
    with pytest.raises(SweepRefused, match=r"xtc_probability is off.*xtc_probability=0\.5"):
        local.sweep("Hi", "xtc_threshold", temperature=1, **CALL)
    with pytest.raises(SweepRefused, match="a knob's stage is off"):
        local.compare("Hi", {"dry_base": [1.5, 2]}, **CALL)
    with pytest.raises(SweepRefused, match="a knob has no off"):
        local.sweep("Hi", "dry_base", ["off", 2], dry_multiplier=1, **CALL)


@pytest.fixture
def server(stub):
    stub.reply = lambda body: "word " * {"low": 1, "high": 9}.get(body.get("reasoning_effort"), 4)
    return Lab("endpoint/m", base_url=stub.url)


def test_any_field_is_swept_by_words(server, stub, tmp_path):
    run = server.sweep(
        "Hi", extra("reasoning_effort"), ["low", None, "high"], **CALL | {"samples": 8, "max_tokens": 12}
    )
    assert [body.get("reasoning_effort", "-") for body in stub.bodies[:3]].count("-") == 1
    assert run.summary("words")[["label", "words"]].values.tolist() == [["low", 1], ["not sent", 4], ["high", 9]]
    assert run.differences("words")[["baseline", "difference"]].values.tolist() == [["not sent", -3], ["not sent", 5]]
    assert run.differences("words", baseline="low")["difference"].tolist() == [3, 8]
    assert [tick.get_text() for tick in run.plot("words").get_xticklabels()] == ["low", "not sent", "high"]
    assert run.best("words").kwargs["reasoning_effort"] == "high"
    assert Run.load(run.save(tmp_path / "rows.parquet")).summary("words").equals(run.summary("words"))


def test_a_dot_goes_into_a_table_and_keeps_its_other_fields(server, stub):
    held = {"thinking": {"type": "enabled"}}
    run = server.sweep("Hi", extra("thinking.budget_tokens"), np.array([1024, 2048]), extra_body=held, **CALL)
    assert {tuple(body["thinking"].values()) for body in stub.bodies} == {("enabled", 1024), ("enabled", 2048)}
    assert run.summary()["value"].tolist() == [1024, 2048]
    assert shared_traits(run.info)["thinking"] == held["thinking"]


def test_a_field_is_a_second_factor(server, stub):
    run = server.sweep("Hi", "temperature", [0.5, 1], by={extra("reasoning_effort"): ["low", "high"]}, **CALL)
    assert run.info.variants == ["reasoning_effort=low", "reasoning_effort=high"]
    assert len({(body["temperature"], body["reasoning_effort"]) for body in stub.bodies}) == 4


def test_a_sweep_of_a_field_is_refused_as_any_other(server, stub, local):
    effort = extra("reasoning_effort")
    with pytest.raises(SweepRefused, match="would send the same request"):
        server.sweep("Hi", effort, ["low", "low"], **CALL)
    with pytest.raises(SweepRefused, match="runs in this process"):
        local.sweep("Hi", effort, ["low", "high"], **CALL)
    with pytest.raises(InputError, match="no default grid"):
        server.sweep("Hi", effort, **CALL)
    with pytest.raises(InputError, match="can't also be held"):
        server.sweep("Hi", effort, ["low"], extra_body={"reasoning_effort": "high"}, **CALL)
    with pytest.raises(InputError, match=r"extra\(NAME\)"):
        server.sweep("Hi", "reasoning_effort", ["low"], **CALL)
    assert not stub.bodies


def test_reasoning_tokens_are_plotted_beside_it(server, stub):
    def reply(body):
        thought = {"low": 2, "high": 40}[body["reasoning_effort"]]
        usage = {"prompt_tokens": 9, "completion_tokens": thought + 1}
        usage |= {"total_tokens": thought + 10, "completion_tokens_details": {"reasoning_tokens": thought}}
        return {"choices": [{"message": {"content": "Yes"}, "finish_reason": "stop"}], "usage": usage}

    stub.reply = reply
    run = server.sweep("Hi", extra("reasoning_effort"), ["low", "high"], **CALL | {"max_tokens": 64})
    assert run.summary("reasoning_tokens")["reasoning_tokens"].tolist() == [2, 40]
    assert "Reasoning" in [ax.get_title() for ax in run.plot().axes]


def test_a_number_that_stands_for_off_is_not_said_to_be_held(stub):
    run = Lab("llamacpp/m", base_url=stub.url).sweep("Hi", "temperature", [0.5, 1], min_p=0, **CALL)
    assert held_fixed(run.info) == "held fixed: min_p=0, max_tokens=6"


@pytest.mark.parametrize(("before", "after"), [(0, False), (False, 0)])
def test_a_ban_replaces_a_bias_of_nothing_and_the_reverse(before, after):
    lab = Lab("llamacpp/m", settings=Settings(logit_bias={7: before}))
    lab.settings.logit_bias = {7: after}
    assert (lab.preview("Hi").body["logit_bias"][0][1] is False) == (after is False)


def test_a_rejected_extra_field_is_not_taken_for_a_setting(stub):
    stub.reply = lambda body: (400, {"error": {"message": "Unsupported value", "param": "effort"}})
    with pytest.raises(ProviderUnusable, match=r"rejects is effort\. Change it in extra_body"):
        Lab("http/m", base_url=stub.url).sweep("Hi", extra("effort"), ["low", "utmost"], **CALL)


@pytest.mark.parametrize("winner", [False, "false", {"type": "enabled"}])
def test_the_best_value_of_an_extra_field_is_the_one_that_was_given(stub, winner):
    stub.reply = lambda body: "no" if body["think"] == "low" else "yes"
    run = Lab("http/m", base_url=stub.url).sweep("Hi", extra("think"), ["low", winner], **CALL)
    assert repr(run.score(right=lambda row: row.text == "yes").best("right").value) == repr(winner)


def test_every_word_is_on_a_crowded_axis(stub):
    words = ["none", "minimal", "low", "medium", "high", "xhigh"]
    run = Lab("http/m", base_url=stub.url).sweep("Hi", extra("effort"), words, **CALL)
    for ax in run.plot().axes:
        assert [label.get_text().strip() for label in ax.get_xticklabels()] == words
