import asyncio
import json
import subprocess
import sys

import jsonschema
import numpy as np
import pytest
from scipy.special import log_softmax
from scipy.stats import chisquare

from llmlab.backends.local import LocalBackend
from llmlab.errors import ContextExceeded, InputError, ModelError, ProviderUnusable
from llmlab.protocol import Delta, Inspectable, ignore
from llmlab.sampling import History, explain, sample
from tests.tiny_model import END, START, TIDE, complete, complete_all, encode, request, user, weights, write_model


def logits(backend, tokens, last=1):
    return asyncio.run(backend.logits(tokens, last))


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


@pytest.mark.parametrize("order", ["transformers", "llamacpp"])
def test_each_token_is_the_samplers_draw_from_the_inspected_logits(tiny_folder, order):
    backend = LocalBackend(tiny_folder, order=order)
    params = {"temperature": 1.5, "top_p": 0.8, "frequency_penalty": -0.3, "repetition_penalty": 1.3}
    reply = complete(backend, "Tide", max_tokens=20, seed=0, logprobs=True, top_logprobs=3, **params)
    prompt, written = encode(backend, "Tide"), reply.token_ids
    rows = logits(backend, prompt + written[:-1], last=len(written))
    assert isinstance(backend, Inspectable)
    assert written == [sample(row, params, History(prompt, written[:n]), 0, order) for n, row in enumerate(rows)]
    raw = log_softmax(rows, axis=1)
    assert reply.logprobs == pytest.approx(raw[range(len(written)), written], abs=1e-4)
    assert [[p for _, p in top] for top in reply.alternatives] == pytest.approx(np.sort(raw)[:, :-4:-1], abs=1e-4)


def test_frequencies_fit_the_distribution(tiny):
    params = {"temperature": 1.2, "top_k": 6}
    expected = explain(logits(tiny, encode(tiny, "a"))[0], params).final.astype(float)
    replies = complete_all(tiny, [request("a", max_tokens=1, seed=seed, **params) for seed in range(1000)])
    counts = np.bincount([reply.token_ids[0] for reply in replies], minlength=len(expected))
    assert chisquare(counts[expected > 0], 1000 * expected[expected > 0] / expected.sum()).pvalue > 0.001


def test_temperature_zero_is_greedy_and_one_is_not(tiny):
    def texts(**body):
        return {tuple(complete(tiny, "a", max_tokens=8, **body | {"seed": n}).token_ids) for n in range(8)}

    assert (len(texts(temperature=0)), len(texts(temperature=1))) == (1, 8)
    assert texts() == texts(temperature=1, frequency_penalty=0, min_p=0)  # nothing has a hidden default
    assert complete(tiny, "a", max_tokens=30).token_ids != complete(tiny, "a", max_tokens=30).token_ids


def test_context_errors_give_both_counts(tiny):
    with pytest.raises(ContextExceeded, match=r"3,000 tokens.*2,048"):
        complete(tiny, "a" * 3000)
    with pytest.raises(ContextExceeded, match=r"2,000 tokens and max_tokens is 49.*2,048.*lower max_tokens to 48"):
        complete(tiny, "a" * 2000, max_tokens=49)
    with pytest.raises(ContextExceeded, match=r"over [\d,]+ tokens.*2,048"):
        complete(tiny, "a" * 10_000_000)
    with pytest.raises(ContextExceeded, match=r"2,049 tokens.*2,048"):
        logits(tiny, [1] * 2049)


def test_no_max_tokens_means_up_to_the_context(tiny):
    reply = complete(tiny, "a" * 2040, temperature=0)
    assert (reply.finish_reason, reply.stopped_by, reply.usage.total_tokens) == ("length", None, 2048)


@pytest.mark.parametrize(
    ("prompt", "body", "error", "words"),
    [
        ("a", {"top_kk": 3}, ProviderUnusable, "Did you mean 'top_k'"),
        ("a", {"temperature": -1}, InputError, "temperature can't be -1"),
        ("a", {"top_logprobs": 10**6}, InputError, "up to 1000"),
        ("", {}, InputError, "empty"),
        ("a\ud800", {}, InputError, "half a character"),
        ("a", {"tools": [TIDE]}, InputError, "raw prompt"),
        (user("a"), {"tool_choice": "required"}, InputError, "tool_choice"),
        (user("a"), {"response_format": {"type": "xml"}}, InputError, "response_format"),
        (
            user("a"),
            {"response_format": schema_format({"type": "array", "uniqueItems": True})},
            InputError,
            "uniqueItems",
        ),
        (user("a"), {"response_format": schema_format({"$ref": "other.json"})}, InputError, "can't enforce"),
        (user([{"type": "image_url"}]), {}, InputError, "only text"),
    ],
)
def test_bad_requests_are_refused(tiny, prompt, body, error, words):
    with pytest.raises(error, match=words):
        complete(tiny, prompt, max_tokens=1, **body)


def test_special_tokens_in_a_message_stay_text(tiny):
    assert encode(tiny, user("<|end|>")) == [START, *b"user\n<|end|>", END, START, *b"assistant\n"]
    assert encode(tiny, "a<|end|>") == [*b"a", END]


def test_tokens_for_display(tiny):
    assert [tiny.token_text(token) for token in (65, 0xE6, END)] == ["A", "\\xe6", "<|end|>"]
    assert tiny.decode([*"月".encode(), END]) == "月"
    assert (tiny.ends_reply(END), tiny.ends_reply(65)) == (True, False)


def test_a_base_model_points_to_raw(tmp_path):
    backend = LocalBackend(write_model(tmp_path, template=None))
    with pytest.raises(InputError, match=r"no chat template.*raw\("):
        complete(backend, user("Hi"))
    assert complete(backend, "Hi", max_tokens=2, temperature=0).usage.prompt_tokens == 2


def test_weights_that_give_no_numbers_are_an_error_and_not_a_reply(tmp_path):
    broken = weights() | {"model.norm.weight": np.full(64, np.nan, dtype=np.float32)}
    backend = LocalBackend(write_model(tmp_path, tensors=broken))
    for _ in range(2):
        with pytest.raises(ModelError, match="not numbers"):
            complete(backend, "a", max_tokens=2)


def test_random_weights_still_follow_a_schema(tiny):
    place = {"type": "object", "properties": {"名": {"type": "string", "maxLength": 3}}, "required": ["名"]}
    properties = {"place": {"$ref": "#/$defs/place"}, "n": {"type": "integer", "minimum": 1, "maximum": 9}}
    schema = {"type": "object", "$defs": {"place": place}, "properties": properties, "required": ["place", "n"]}
    body = {"response_format": schema_format(schema), "max_tokens": 90, "no_repeat_ngram_size": 1}
    for reply in complete_all(
        tiny, [request(user("a"), temperature=t, seed=n, **body) for t in (0, 5) for n in range(8)]
    ):
        assert (reply.finish_reason, reply.stopped_by) == ("stop", "end")
        jsonschema.validate(json.loads(reply.text), schema)


def test_forced_calls(tiny):
    choice = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    tools = [
        {"type": "function", "function": {"name": "lamp", "parameters": choice}},
        {"type": "function", "function": {"name": "ring"}},
    ]
    body = {"tools": tools, "temperature": 50, "max_tokens": 60}
    replies = complete_all(tiny, [request(user("a"), tool_choice="required", seed=n, **body) for n in range(30)])
    assert {(reply.finish_reason, reply.text, reply.stopped_by) for reply in replies} == {("tool_calls", "", None)}
    calls = {(call.name, call.arguments) for reply in replies for call in reply.tool_calls}
    assert calls == {("lamp", '{"on": true}'), ("lamp", '{"on": false}'), ("ring", "{}")}

    body["tool_choice"] = {"type": "function", "function": {"name": "lamp"}}
    assert {complete(tiny, user("a"), seed=n, **body).tool_calls[0].name for n in range(8)} == {"lamp"}
    cut = complete(tiny, user("a"), **body | {"max_tokens": 36})
    assert (cut.finish_reason, cut.tool_calls[0].arguments) == ("length", '{"on":')


def test_a_format_leaves_room_for_a_call(tiny):
    ring = {"type": "function", "function": {"name": "ring"}}
    body = {"tools": [ring], "response_format": schema_format({"const": 7}), "temperature": 50}
    replies = complete_all(tiny, [request(user("a"), seed=n, **body) for n in range(16)])
    assert {(reply.text, reply.finish_reason) for reply in replies} == {("7", "stop"), ("", "tool_calls")}


def test_the_fingerprint_follows_the_weights_and_the_order(tmp_path):
    def fingerprint(**options):
        return asyncio.run(LocalBackend(str(tmp_path), **options).models(ignore))[0].fingerprint

    write_model(tmp_path)
    first, reply = fingerprint(), complete(LocalBackend(str(tmp_path)), "a", max_tokens=9, temperature=0)
    (tmp_path / "results.json").write_text("{}", encoding="utf-8")
    assert first == fingerprint(share=False) != fingerprint(order="vllm")
    write_model(tmp_path, tensors=weights(seed=1))
    assert fingerprint() != first
    assert complete(LocalBackend(str(tmp_path)), "a", max_tokens=9, temperature=0).token_ids != reply.token_ids


def test_constructing_loads_nothing():
    code = "import sys; from llmlab.backends.local import LocalBackend; LocalBackend('a/b'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"onnxruntime", "torch", "huggingface_hub", "tokenizers", "llguidance"} & set(loaded)


class TestTheRealModel:
    def test_a_natural_end(self, smol):
        reply = complete(smol, user("What is the capital of France?"), temperature=0)
        assert (reply.text, reply.finish_reason, reply.stopped_by) == ("The capital of France is Paris.", "stop", "end")
        assert reply.usage.completion_tokens == len(reply.token_ids) == len(reply.tokens) == len(reply.logprobs)
        assert reply.raw["choices"][0]["message"]["content"] == reply.text

    def test_a_stream_stops_inside_a_token_without_leaking(self, smol):
        events = []
        question = user("What is the capital of France?")
        reply = complete(smol, question, events.append, temperature=0, stop=["nce is P"], stream=True)
        deltas = [event for event in events if isinstance(event, Delta)]
        assert "".join(delta.text for delta in deltas) == reply.text == "The capital of Fra"
        assert (reply.finish_reason, reply.stopped_by) == ("stop", "stop string")
        assert [delta.chunk for delta in deltas] == reply.raw

    def test_an_assistant_message_is_continued(self, smol):
        started = [*user("What is the capital of France?"), {"role": "assistant", "content": "The capital of"}]
        assert complete(smol, started, temperature=0).text == " France is Paris."

    def test_both_rounds_of_a_tool_call(self, smol):
        messages = user("When is high tide in Dover?")
        (call,) = complete(smol, messages, tools=[TIDE], tool_choice="required", temperature=0).tool_calls
        assert (call.name, json.loads(call.arguments)) == ("get_tide_time", {"port": "Dover"})
        function = {"name": call.name, "arguments": call.arguments}
        messages += [
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": call.id, "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": call.id, "content": "14:32"},
        ]
        answer = complete(smol, messages, tools=[TIDE], temperature=0, max_tokens=40)
        assert "14:32" in answer.text
        assert not answer.tool_calls
