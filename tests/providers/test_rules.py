"""What is off, what a model would ignore, and fields that go in a form of the provider's own."""

import pytest

from llmlab import OFF, Lab, Settings, extra, raw
from llmlab.client.meter import longest_reply
from llmlab.errors import InputError, ProviderUnusable, SweepRefused
from tests.stub import chunk, reply_of, sse

NO_THINKING = {"reasoning_effort": "none"}


def preview(name, prompt="Hi", extra_body=None, **keywords):
    return Lab(name, store=False, extra_body=extra_body).preview(prompt, **keywords)


def briefs(stub, name, *arguments, **keywords):
    run = Lab(name, base_url=stub.url, store=False).sweep("Hi", *arguments, samples=2, check=False, **keywords)
    return [note.brief for note in run.notes if note.kind == "server default"]


@pytest.mark.parametrize(("profile", "off"), [("qwen", 101), ("lmstudio", 0), ("ollama", 0), ("vllm", 0)])
def test_a_swept_off_is_sent_as_the_providers_neutral_value(stub, profile, off):
    assert briefs(stub, f"{profile}/m", "top_k", [OFF, 5], temperature=1) == []
    assert {body.get("options", body)["top_k"] for body in stub.bodies} == {off, 5}


def test_qwens_code_for_off_is_not_reported_as_a_cut():
    request = preview("qwen/m")
    assert (request.fields["top_k"], "top_k" in request.sent) == (101, False)


def test_a_default_that_cannot_be_switched_off_is_on_the_plot(stub):
    run = Lab("gemini/m", base_url=stub.url, store=False).sweep("Hi", "temperature", [0, 1], samples=2, check=False)
    figure = run.plot("length").figure
    drawn = " ".join(text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text")))
    assert "top_k (per model, such as 64)" in " ".join(drawn.split())
    assert preview("gemini/m").defaults == {"top_k": "per model, such as 64"}


def test_only_defaults_that_can_act_are_named(stub):
    assert briefs(stub, "openai/m", "frequency_penalty", [OFF, 1]) == []
    assert briefs(stub, "together/m", "max_tokens", [8, 9], temperature=0) == []
    assert briefs(stub, "together/m", "max_tokens", [8, 9], top_k=5) == []
    assert briefs(stub, "together/m", "max_tokens", [8, 9]) == ["server defaults: top_k (per model)"]
    assert briefs(stub, "http/m", "top_k", [OFF, 5]) == ["top_k off is the server's default"]


def test_a_known_server_behind_a_general_profile_has_its_defaults_named(stub):
    stub.models = [{"id": "m", "owned_by": "llamacpp"}]
    (brief,) = briefs(stub, "http/m", "temperature", [0.5, 1], top_p=0.9)
    assert "top_k (40), min_p (0.05)" in brief
    assert "top_p" not in brief


@pytest.mark.parametrize(
    ("name", "neutral"), [("typical_p", 1), ("top_n_sigma", -1), ("xtc_probability", 0), ("dry_multiplier", 0)]
)
@pytest.mark.parametrize("profile", ["llamacpp", "http"])
def test_a_folded_sampler_is_sent_only_if_it_is_set_or_off(profile, name, neutral):
    assert name not in preview(f"{profile}/m").body
    assert preview(f"{profile}/m", **{name: OFF}).body[name] == neutral


def test_a_new_samplers_name_in_extra_body_keeps_its_place_in_a_stored_samples_key():
    body = preview("http/m", extra_body={"mirostat": 0, "typical_p": 0.5}, max_tokens=9).body
    assert list(body) == ["model", "messages", "temperature", "max_tokens", "mirostat", "typical_p"]


@pytest.mark.parametrize("profile", ["openai", "azure", "vllm", "http", "endpoint", "together", "openrouter"])
def test_logit_bias_as_a_map(profile):
    request = preview(f"{profile}/m", logit_bias=[[7, 2], [7, 3], [9, 50], [9, False]])
    assert request.body["logit_bias"] == {"7": 5, "9": -100}
    assert "ban" in request.dropped["logit_bias"]
    assert not preview(f"{profile}/m", logit_bias={7: -100}).dropped
    with pytest.raises(InputError, match="by token id only"):
        preview(f"{profile}/m", logit_bias={" the": -5})
    with pytest.raises(InputError, match="from -100 up to 100, not 101"):
        preview(f"{profile}/m", logit_bias={7: 101})


@pytest.mark.parametrize(
    ("model", "extra_body", "sent"),
    [
        ("anthropic/claude-3-5-haiku-latest", None, "temperature top_p"),
        ("anthropic/claude-sonnet-4-20250514", None, "temperature top_p"),
        ("anthropic/claude-sonnet-4-5-20250929", None, "temperature"),
        ("anthropic/claude-opus-4-6", None, "temperature"),
        ("anthropic/claude-opus-4-7", None, ""),
        ("anthropic/claude-fable-5", None, ""),
        ("openrouter/anthropic/claude-opus-4.6", None, "temperature top_p presence_penalty"),
        ("openrouter/anthropic/claude-3.7-sonnet", None, "temperature top_p presence_penalty"),
        ("openrouter/anthropic/claude-opus-4.7", None, "presence_penalty"),
        ("openrouter/anthropic/claude-sonnet-5", None, "presence_penalty"),
        ("gemini/gemini-3.5-flash", None, "temperature top_p presence_penalty"),
        ("gemini/models/gemini-3.5-flash-lite", None, "presence_penalty"),
        ("gemini/gemini-3.8-flash", None, ""),
        ("deepseek/deepseek-v4-pro", None, ""),
        ("deepseek/deepseek-v4-pro", {"reasoning_effort": "high"}, ""),
        ("deepseek/deepseek-v4-pro", NO_THINKING, "temperature top_p"),
        ("deepseek/deepseek-v4-pro", {"thinking": {"type": "disabled"}}, "temperature top_p"),
        ("deepseek/deepseek-flash", NO_THINKING, "temperature"),
        ("azure/o3", None, ""),
    ],
)
def test_what_each_model_is_sent(model, extra_body, sent):
    request = preview(model, extra_body=extra_body, temperature=0.5, top_p=0.5, presence_penalty=1)
    assert list(request.sent) == sent.split()
    assert len(request.dropped) == 3 - len(request.sent)


@pytest.mark.parametrize(
    ("model", "swept", "values", "told"),
    [
        ("anthropic/claude-sonnet-5", "temperature", [0, 1], r'sweep max_tokens, extra\("thinking.type"\)'),
        ("anthropic/claude-sonnet-4-5", "top_p", [0.5, 1], "pass temperature='off'"),
        ("anthropic/claude-sonnet-4-5", extra("reasoning_effort"), ["low", "high"], "ignores.*sweep temperature"),
        ("deepseek/deepseek-flash", "temperature", [0, 1], r'while the model thinks.*extra\("reasoning_effort"\)'),
        ("openai/gpt-5.5", "temperature", [0, 1], r'extra\("reasoning_effort"\) and extra\("verbosity"\)'),
        ("openai/gpt-4o", extra("reasoning_effort"), ["low", "high"], "not a reasoning model.*max_tokens.$"),
        ("ollama/m", extra("num_ctx"), [512, 1024], r'ignores.*extra\("options.num_ctx"\)'),
        ("ollama/m", extra("options.mirostat"), [0, 2], "ignores"),
    ],
)
def test_a_refusal_says_what_can_be_swept_instead(stub, model, swept, values, told):
    with pytest.raises(SweepRefused, match=told):
        Lab(model, base_url=stub.url, store=False).sweep("Hi", swept, values)
    assert not stub.bodies


def test_top_p_is_swept_and_probed_without_the_temperature_that_it_cannot_stand_beside(stub):
    lab = Lab("anthropic/claude-sonnet-4-5", base_url=stub.url, store=False)
    lab.sweep("Hi", "top_p", [0.5, 1], temperature=OFF, samples=1)
    lab.probe(["top_p"])
    assert all("top_p" in body and "temperature" not in body for body in stub.bodies[:8])


def test_an_extra_field_is_checked_and_its_rule_can_be_overridden():
    with pytest.raises(InputError, match=r"as one of 'none', .*not 'lots'"):
        preview("openai/o3", extra_body={"reasoning_effort": "lots"})
    with pytest.raises(InputError, match=r"thinking\.budget_tokens from 1024"):
        preview("anthropic/m", extra_body={"thinking": {"budget_tokens": 5}})
    with pytest.raises(InputError, match="its name for that is think"):
        preview("ollama/m", extra_body=NO_THINKING)
    lab = Lab("openai/gpt-4o", extra_body={"reasoning_effort": "lots"}, profile={"extras": {"reasoning_effort": True}})
    assert lab.preview("Hi").body["reasoning_effort"] == "lots"


def test_extra_fields_are_rows_of_the_trace_but_no_settings():
    request = preview("http/m", extra_body={"mirostat": 2, "thinking": {"budget": 9}, "top_k": 5})
    assert request.trace.sent[["mirostat", "thinking.budget", "top_k"]].tolist() == [2, 9, 5]
    assert request.trace.index.is_unique
    assert request.sent == {"temperature": 0.2, "top_k": 5}


def test_the_local_trace_says_why_for_all_that_is_not_sent_as_stored():
    trace = Lab(settings=Settings(temperature=None, top_k=0, min_p=0.1), store=False).preview("Hi").trace
    assert list(trace.index[trace.reason == ""]) == ["min_p"]
    assert trace.reason["top_k"] == "0 stands for llmlab's default"
    assert trace.reason["top_p"] == "switched off, so the sampler skips this step"


@pytest.mark.parametrize(
    ("model", "extra_body", "longest"),
    [
        ("qwen-plus", None, 10),
        ("qwen-plus", {"enable_thinking": True}, 128_000),
        ("qwen-plus", {"enable_thinking": True, "thinking_budget": 90}, 100),
        ("qwen3.5-plus", None, 128_000),
        ("qwen3.5-plus", {"enable_thinking": False}, 10),
        ("qwen3-30b-a3b-instruct-2507", None, 10),
    ],
)
def test_qwens_max_tokens_caps_no_thinking(model, extra_body, longest):
    assert longest_reply(preview(f"qwen/{model}", extra_body=extra_body, max_tokens=10)) == longest


def test_a_sweep_of_a_thinking_qwen_runs_and_says_that_nothing_caps_it(stub):
    run = Lab("qwen/qwq-plus", base_url=stub.url, store=False).sweep("Hi", "temperature", [0.5, 1], samples=8)
    assert run.frame.error.isna().all()
    assert "uncapped" in {note.kind for note in run.notes}


def test_vllm_is_told_a_length_for_a_raw_prompt():
    assert preview("vllm/m", raw("Once")).body["max_tokens"] == 256
    assert "max_tokens" not in preview("vllm/m").body


def test_a_blank_stop_string_is_refused_where_it_would_do_nothing():
    with pytest.raises(InputError, match="white space"):
        preview("anthropic/m", stop="\n")


def test_azures_key_goes_only_to_azure():
    assert Lab("azure/m", base_url="https://r.openai.azure.com/openai/v1").preview("Hi").key_variable
    assert Lab("azure/m", base_url="https://r.example.com/openai/v1").preview("Hi").key_variable is None
    with pytest.raises(InputError, match=r"RESOURCE\.openai\.azure\.com"):
        Lab("azure/m", store=False).ask("Hi")


def test_an_unknown_provider_is_pointed_to_endpoint():
    with pytest.raises(InputError, match=r"Lab\('endpoint/MODEL', base_url="):
        Lab("fireworks/m")


def test_groqs_498_is_tried_again(stub, short_backoff):
    stub.reply = lambda body: "ok" if len(stub.bodies) > 1 else (498, {"error": {"message": "capacity exceeded"}})
    assert Lab("groq/m", base_url=stub.url, store=False).ask("Hi").text == "ok"


def test_a_route_that_openrouter_lacks_is_blamed_on_the_fields(stub):
    stub.reply = lambda body: (
        404,
        {"error": {"message": "No endpoints found that can handle the requested parameters"}},
    )
    with pytest.raises(ProviderUnusable, match="takes all of: temperature, min_p") as failure:
        Lab("openrouter/m", base_url=stub.url, store=False).ask("Hi", min_p=0.1)
    assert "base_url" not in str(failure.value)


def test_a_reply_that_deepseek_broke_off_is_asked_for_again(stub, short_backoff):
    stub.reply = lambda body: "ok" if len(stub.bodies) > 1 else reply_of(finish_reason="insufficient_system_resource")
    assert Lab("deepseek/m", base_url=stub.url, store=False).ask("Hi").finish_reason == "stop"


def test_deepseek_gets_its_thinking_back_beside_a_tool_call(stub):
    def tide() -> str:
        """The next high tide."""
        return "noon"

    call = {"index": 0, "id": "c", "function": {"name": "tide", "arguments": "{}"}}
    calling = sse(chunk(reasoning_content="Look it up."), chunk(None, "tool_calls", tool_calls=[call]))
    stub.reply = lambda body: calling if len(body["messages"]) == 1 else "At noon."
    Lab("deepseek/m", base_url=stub.url, store=False).chat(tools=[tide]).say("When?")
    assert stub.bodies[1]["messages"][1]["reasoning_content"] == "Look it up."


def test_togethers_logprobs(stub):
    lab = Lab("together/m", base_url=stub.url, store=False)
    whole = reply_of("a", finish_reason="eos")
    whole["choices"][0]["logprobs"] = {"tokens": ["a"], "token_logprobs": [-1], "top_logprobs": {"a": -1, "b": -2}}
    stub.reply = lambda body: whole
    assert lab.ask("Hi", logprobs=2).completion.alternatives == [[("a", -1), ("b", -2)]]
    stub.reply = lambda body: sse({"choices": [{"delta": {"content": "a"}, "logprobs": -0.5, "finish_reason": "eos"}]})
    assert lab.ask("Hi", logprobs=0, stream=True).completion.logprobs == [-0.5]
