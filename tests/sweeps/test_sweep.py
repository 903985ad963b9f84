import asyncio
import itertools
import random

import pandas as pd
import pytest

from llmlab import OFF, Lab, Profile, Settings, raw
from llmlab.errors import InputError, ProviderUnusable, SweepRefused


def lab_at(stub, provider="http", **options):
    return Lab(f"{provider}/m", base_url=stub.url, api_key="k", **options)


def test_rows_are_in_plan_order_whatever_order_replies_come_in(stub):
    delays = random.Random(0)

    async def reply(body):
        await asyncio.sleep(delays.random() / 50)
        return f"{body['messages'][0]['content']} {body['temperature']} {body['seed']}"

    stub.reply = reply
    frame = lab_at(stub).sweep(["a", "b"], "temperature", [1, 0.5], samples=3, max_tokens=9).frame
    planned = list(itertools.product("ab", [1.0, 0.5], range(3)))
    assert list(frame[["prompt", "value", "sample_id"]].itertuples(index=False, name=None)) == planned
    assert list(frame.text) == [f"{row.prompt} {row.value} {row.seed}" for row in frame.itertuples()]
    assert frame.sent[0] == {"temperature": 1, "max_tokens": 9}
    assert frame.cost.isna().all()


def test_requests_go_sample_by_sample_across_all_values(stub):
    lab_at(stub, concurrency=1).sweep("a", "temperature", [0, 1, 2], samples=2)
    assert [body["temperature"] for body in stub.bodies] == [0, 1, 2, 0, 1, 2]


def test_values_are_sent_as_written_and_labelled_by_the_rule_only_where_they_must_be(stub):
    lab = lab_at(stub, "vllm", concurrency=1, settings=Settings(temperature=1))
    lab.sweep("a", "frequency_penalty", [-0.5, 0, 0.1 + 0.2], samples=1)
    assert [body["frequency_penalty"] for body in stub.bodies] == [-0.5, 0, 0.3]
    frame = lab.sweep("a", "top_k", [-1, 0, 5], samples=1).frame
    assert list(frame.label) == ["off", "default (50)", "5"]
    assert frame.value.fillna(-99).tolist() == [-99, 50, 5]


def test_seeds_are_coupled_across_values_and_do_not_depend_on_position_or_workers(stub):
    stub.reply = lambda body: f"seed {body['seed']}"
    one = lab_at(stub, concurrency=1, store=False).sweep(["a", "b"], "temperature", [0.5, 1], samples=4, seed=7).frame
    four = lab_at(stub, concurrency=4, store=False).sweep(["b", "a"], "temperature", [1, 0.5], samples=4, seed=7).frame
    key = ["prompt", "value", "sample_id"]
    assert one.set_index(key).text.sort_index().equals(four.set_index(key).text.sort_index())
    assert one.seed.nunique() == 8
    assert (one.groupby(["prompt", "sample_id"]).seed.nunique() == 1).all()


def test_a_prompt_listed_twice_gets_samples_of_its_own(stub):
    assert lab_at(stub).sweep(["a", "a"], "temperature", [1], samples=2).frame.seed.nunique() == 4


def test_every_form_of_prompt(stub):
    talk = [{"role": "user", "content": "月"}, {"role": "assistant", "content": "b"}, {"role": "user", "content": "c"}]
    lab = lab_at(stub, "http", concurrency=1)
    assert len(lab.sweep(talk, "temperature", [1], samples=1).frame) == 1
    assert stub.bodies[0]["messages"] == talk
    frame = lab.sweep(["a", raw("b"), talk], "temperature", [1], samples=1).frame
    assert list(frame.prompt_kind) == ["chat", "raw", "messages"]


def test_a_frame_of_prompts_brings_its_columns(stub):
    prompts = pd.DataFrame({"ID": [7, 9], "Prompt": ["a", "b"], "system": ["own", None], "label": ["x", "y"], "n": 1})
    frame = lab_at(stub, concurrency=1).sweep(prompts, "temperature", [1], samples=1, system="shared").frame
    assert [body["messages"][0]["content"] for body in stub.bodies] == ["own", "shared"]
    assert frame[["prompt_id", "label", "input_label", "n"]].to_numpy().tolist() == [
        ["7", "1", "x", 1],
        ["9", "1", "y", 1],
    ]


def test_the_default_grid_is_cut_to_the_providers_range(stub):
    narrow = Profile.named("endpoint").override(temperature={"maximum": 1})
    run = Lab("m", profile=narrow, base_url=stub.url).sweep("a", "temperature", samples=1)
    assert run.info.labels == ["0", "0.25", "0.5", "0.75", "1"]


@pytest.mark.parametrize(
    ("provider", "parameter", "values", "held", "reason"),
    [
        ("groq", "top_k", [1, 10, 100], {}, r"would not be sent.*providers take it.*llamacpp"),
        ("groq", "frequency_penalty", None, {}, "would not be sent"),
        ("qwen", "max_tokens", [100, 40_000], {}, "would be sent as 32768"),
        ("reference-mistral", "frequency_penalty", [OFF, 1], {}, "off would be sent as 0.9"),
        ("llamacpp", "top_p", [OFF, 1], {"temperature": 1}, "off and 1 would send the same request"),
        ("vllm", "top_k", [0, 50], {"temperature": 1}, "same request"),
        ("endpoint", "top_p", [0.5, 1], {"temperature": 0}, "can change nothing"),
        ("vllm", "temperature", [0.5, 1], {"top_k": 1}, "can change nothing"),
    ],
)
def test_a_meaningless_sweep_is_refused_before_any_call(stub, provider, parameter, values, held, reason):
    with pytest.raises(SweepRefused, match=reason):
        lab_at(stub, provider).sweep("a", parameter, values, **held)
    assert stub.requests == []


@pytest.mark.parametrize(
    ("arguments", "keywords", "cause"),
    [
        (("a", "temprature"), {}, "Did you mean 'temperature'"),
        (("a", "temperature", []), {}, "from 1 to 200 values"),
        (("a", "temperature", itertools.count()), {}, "from 1 to 200 values"),
        (("a", "temperature", 0.5), {}, "must be a list"),
        (("a", "temperature", [1, 2.5]), {}, "2.5"),
        (("a", "temperature", [1]), {"samples": 0}, "samples"),
        (("a", "temperature", [0, 1]), {"samples": 10**9}, "2,000,000,000 rows"),
        (("a", "temperature"), {"temperature": 1}, "being swept"),
        (("a", "temperature"), {"max_token": 5}, "Did you mean 'max_tokens'"),
        (([], "temperature"), {}, "no prompts"),
        ((["a", None], "temperature"), {}, "Prompt 2"),
        ((pd.DataFrame({"body": ["a"]}), "temperature"), {}, "'prompt' column"),
        ((pd.DataFrame({"prompt": ["a", "b"], "id": 1}), "temperature"), {}, "id of its own"),
    ],
)
def test_bad_input_is_named_before_any_call(stub, arguments, keywords, cause):
    with pytest.raises(InputError, match=cause):
        lab_at(stub, "openai").sweep(*arguments, **keywords)
    assert stub.bodies == []


def test_a_held_parameter_that_is_dropped_is_on_each_row_and_noted_once(stub):
    run = lab_at(stub, "groq").sweep("a", "temperature", [0.5, 1], samples=2, top_k=5, max_tokens=9)
    assert all(list(dropped) == ["top_k"] for dropped in run.frame.dropped)
    assert sum("top_k" in note for note in run.notes) == 1
    assert run.info.held == {"max_tokens": 9}


def test_a_low_temperature_and_the_cap_are_said_before_starting(stub, capsys):
    run = lab_at(stub).sweep("a", "top_p", [0.5, 1], samples=1)
    said = "".join(capsys.readouterr())
    assert "At temperature 0.2" in said
    assert "capped at 256" in said
    assert {body["max_tokens"] for body in stub.bodies} == {256} == {run.info.held["max_tokens"]}


def test_one_failed_sample_is_a_row(stub):
    stub.reply = lambda body: (400, {"error": {"message": "flagged"}}) if body["temperature"] == 1 else "fine"
    frame = lab_at(stub).sweep("a", "temperature", [0, 1], samples=1).frame
    assert frame.error.isna().tolist() == [True, False]
    assert frame.loc[1, ["text", "finish_reason", "total_tokens"]].isna().all()


def test_a_spent_quota_stops_the_sweep_and_keeps_its_rows(stub):
    stub.reply = lambda body: "ok" if len(stub.bodies) < 3 else (429, {"error": {"code": "insufficient_quota"}})
    lab = lab_at(stub, concurrency=1)
    with pytest.raises(ProviderUnusable, match="quota"):
        lab.sweep("a", "temperature", [0, 1], samples=50)
    assert (len(stub.bodies), len(lab.last_run.frame)) == (3, 2)
    assert lab.open_run(lab.last_run.info.id).frame.equals(lab.last_run.frame)


def test_a_reply_on_its_way_when_the_sweep_stops_is_kept(stub, monkeypatch):
    async def reply(body):
        await asyncio.sleep(0.4 * body["temperature"])
        return "late" if body["temperature"] else (401, {"error": {"message": "revoked"}})

    stub.reply = reply
    monkeypatch.setattr("llmlab.sweeps.runner.GRACE_SECONDS", 0)
    lab = lab_at(stub, "vllm", concurrency=2)
    with pytest.raises(ProviderUnusable):
        lab.sweep("a", "temperature", [1, 0], samples=50)
    assert (len(stub.bodies), list(lab.last_run.frame.text)) == (2, ["late"])


def test_a_sweep_works_inside_a_running_event_loop(stub):
    async def main():
        return lab_at(stub).sweep("a", "temperature", [0, 1], samples=1)

    assert len(asyncio.run(main()).frame) == 2


def test_sensitivity_moves_one_parameter_at_a_time_and_says_what_it_skipped(stub):
    study = lab_at(stub, "groq").sensitivity("a", samples=2, temperature=0.9, max_tokens=9)
    assert set(study.frame.reset_index().parameter) == {"temperature", "top_p"}
    assert "top_k" in study.skipped
    assert all(body["temperature"] == 0.9 or "top_p" not in body for body in stub.bodies)


def test_a_files_name_is_not_swept_as_if_it_were_the_prompt(stub, tmp_path):
    file = tmp_path / "prompts.csv"
    file.write_text("prompt\na", encoding="utf-8")
    with pytest.raises(InputError, match="read_prompts"):
        lab_at(stub).sweep(str(file), "temperature")
    assert len(lab_at(stub).sweep("Describe prompts.csv", "temperature", [1], samples=1).frame) == 1


def test_a_number_in_the_system_column_is_sent(stub):
    prompts = pd.DataFrame({"prompt": ["a", "b"], "system": pd.Series([42, None], dtype=object)})
    assert list(lab_at(stub).sweep(prompts, "temperature", [1], samples=1, system="s").frame.system) == ["42", "s"]


def test_a_streamed_sweep_prints_no_pieces(stub, capsys):
    stub.reply = lambda body: "whole reply"
    assert set(lab_at(stub).sweep("a", "temperature", [0, 1], samples=2, stream=True).frame.text) == {"whole reply"}
    assert capsys.readouterr().out == ""
