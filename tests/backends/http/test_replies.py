"""Replies as real servers send them."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmlab import Lab, raw
from llmlab.backends.http.replies import Reader
from llmlab.protocol import ToolCall, Usage
from tests.stub import Wire, chunk, sse


@pytest.fixture
def ask(stub):
    lab = Lab("http/m", base_url=stub.url, store=False)

    def ask(reply, prompt="Hi", **keywords):
        stub.reply = lambda body: reply
        return lab.ask(prompt, **{"stream": isinstance(reply, Wire)} | keywords).completion

    return ask


def whole(content=None, finish_reason="stop", *, choice=None, usage=None, **message):
    said = {"message": {"content": content, **message}, "finish_reason": finish_reason, **(choice or {})}
    return {"choices": [said], "usage": usage}


def call(arguments=None, name=None, **fragment):
    return {**fragment, "function": {"name": name, "arguments": arguments}}


def cut(text, places):
    return [text[start:end] for start, end in pairwise([0, *sorted(places), len(text)])]


def test_streamed_equals_unstreamed(ask):
    text = "潮水 rises at  six.\n"
    assert replace(ask(text, stream=True), raw=None) == replace(ask(text), raw=None)
    assert (ask(text).text, ask(text).usage) == (text, Usage(1, 5, 6))


def test_usage_comes_in_a_chunk_without_choices_after_the_finish(ask):
    usage = {"choices": [], "usage": {"prompt_tokens": 4, "completion_tokens": 2}}
    reply = ask(sse({"choices": []}, chunk("Hi"), chunk(finish_reason="stop"), usage, "[DONE]"))
    assert (reply.text, reply.usage, len(reply.raw)) == ("Hi", Usage(4, 2, 6), 4)


def test_groqs_usage(ask):
    last = chunk(finish_reason="stop") | {"x_groq": {"usage": {"prompt_tokens": 4, "completion_tokens": 2}}}
    assert ask(sse(chunk("Hi"), last, "[DONE]")).usage == Usage(4, 2, 6)


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}])
def test_missing_usage_is_unknown_not_zero(ask, usage):
    assert ask(whole("ok", usage=usage)).usage == Usage()


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("content_type", ["text/event-stream", "text/event-stream; charset=iso-8859-1"])
def test_unicode_sent_a_byte_at_a_time(ask, newline, content_type):
    text = "a\u2028b\u0085c月"
    wire = b"\xef\xbb\xbf" + b": keep-alive\n\n".join(sse(chunk(text), chunk("", "stop"), "[DONE]").pieces)
    assert ask(Wire([bytes([byte]) for byte in wire.replace(b"\n", newline)], content_type)).text == text


def test_an_emoji_split_between_its_surrogates(ask):
    events = [json.dumps(chunk("a\ud83c")), json.dumps(chunk("\udf0a \ud83c", "length"))]
    assert ask(sse(*events)).text == "a🌊 \ufffd"


@pytest.mark.parametrize(
    "wire",
    [
        sse(chunk("Hi", "stop")),
        sse(chunk("Hi", "stop"), drop=True),
        Wire([b"data:" + json.dumps(chunk("Hi", "stop")).encode()]),
        Wire([b"event: ping\ndata: 1\n\n", b"data:\n\n", *sse(chunk("Hi", ""), chunk(None, "stop")).pieces]),
    ],
    ids=["no DONE", "cut after the finish", "last event not ended", "pings"],
)
def test_untidy_streams(ask, wire):
    reply = ask(wire)
    assert (reply.text, reply.finish_reason) == ("Hi", "stop")


def test_the_replys_own_type_decides_how_it_is_read(stub, ask):
    assert ask(sse(chunk("Hi", "stop")), stream=False).text == "Hi"
    stub.reply = lambda body: whole("All at once")
    assert list(Lab("http/m", base_url=stub.url, store=False).stream("Hi")) == ["All at once"]


@pytest.mark.parametrize(
    "message",
    [
        {"content": "Six.", "reasoning_content": "Tides."},
        {"content": "Six.", "reasoning": "Tides."},
        {"content": "Six.", "reasoning": "Tides.", "reasoning_details": [{"text": "Tides."}]},
        {"content": "Six.", "reasoning_details": [{"type": "reasoning.text", "text": "Tides."}]},
        {"content": [{"type": "thinking", "thinking": [{"text": "Tides."}]}, {"type": "text", "text": "Six."}]},
        {"content": "<think>Tides.</think>\n\nSix."},
    ],
)
def test_reasoning_is_kept_apart(ask, message):
    for reply in (ask(whole(**message)), ask(sse(chunk(**message), chunk(finish_reason="stop")))):
        assert (reply.text, reply.reasoning) == ("Six.", "Tides.")


def test_think_tags_are_text_in_the_middle_of_a_reply_and_in_a_raw_continuation(ask):
    assert ask("Use <think>a</think>.").text == "Use <think>a</think>."
    assert ask("<think>a</think>b", raw("x")).text == "<think>a</think>b"


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<", "</th", " ", "\n", "a", "月"])).map("".join),
    st.lists(st.integers(0, 40)),
)
def test_however_text_is_split_it_reads_the_same(text, places):
    reader = Reader({"messages": []}, "unknown")
    deltas = [reader.read(part) for part in [*map(chunk, cut(text, places)), chunk(finish_reason="stop")]]

    answer, reasoning = text, ""
    if text.lstrip().startswith("<think>"):
        reasoning, _, answer = text.lstrip()[len("<think>") :].partition("</think>")
        answer = answer.lstrip()
    assert "".join(delta.text for delta in deltas) == answer
    whole = Reader({"messages": []}, "unknown")
    whole.read({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}, whole=True)
    assert reader.completion(None).text == whole.completion(None).text
    assert reader.completion(None).text == answer or "</think>" in answer
    assert "".join(delta.reasoning for delta in deltas) == reasoning


def test_reasoning_that_uses_the_whole_limit(ask):
    usage = {"prompt_tokens": 5, "completion_tokens": 32, "completion_tokens_details": {"reasoning_tokens": 32}}
    reply = ask(whole(None, "length", usage=usage))
    assert (reply.text, reply.finish_reason, reply.usage) == ("", "length", Usage(5, 32, 37, 32))


@pytest.mark.parametrize(
    "fragments",
    [
        [call("", "f", index=0, id="a"), call('{"x":', index=0), call("1}", index=0), call("{}", "g", index=1, id="b")],
        [call('{"x":', "f", index=0, id="a"), call("{", "g", index=1, id="b"), call("1}", index=0), call("}", index=1)],
        [call('{"x":1}', "f", index=0, id="a"), call("{}", "g", index=0, id="b")],
        [call('{"x":', "f", id="a"), call("1}"), call("{}", "g", id="b")],
        [call('{"x":', "f", index=0, id="a"), call("1}", "f", index=0, id="a"), call("", "g", index=1, id="b")],
        [call('{"x":', "f", index=3, id="a"), call("1}", "", index=3, id="z"), call(None, "g", index=4, id="b")],
    ],
    ids=["in order", "interleaved", "all index 0", "no index", "id and name repeated", "a new id each time"],
)
def test_tool_call_fragments(ask, fragments):
    reply = ask(sse(*(chunk(tool_calls=[fragment]) for fragment in fragments), chunk(finish_reason="stop")))
    assert reply.tool_calls == (ToolCall("a", "f", '{"x":1}'), ToolCall("b", "g", "{}"))
    assert (reply.finish_reason, reply.stopped_by) == ("tool_calls", None)


def test_tool_calls_without_ids_and_with_parsed_arguments(ask):
    calls = [call({"港口": "上海"}, "f"), call({"港口": "宁波"}, "f")]
    reply = ask(whole(None, "tool_calls", tool_calls=calls))
    assert [made.arguments for made in reply.tool_calls] == ['{"港口": "上海"}', '{"港口": "宁波"}']
    assert len({made.id for made in reply.tool_calls}) == 2
    assert ask(sse(chunk(None, "tool_calls", tool_calls=calls))).tool_calls == reply.tool_calls


@pytest.mark.parametrize(("sent", "reason", "kept"), [("", "tool_calls", "{}"), ('{"x":', "length", '{"x":')])
def test_empty_and_cut_off_arguments(ask, sent, reason, kept):
    assert ask(whole(None, reason, tool_calls=[call(sent, "f", id="a")])).tool_calls == (ToolCall("a", "f", kept),)


@pytest.mark.parametrize(
    ("choice", "finish_reason", "stopped_by"),
    [
        ({}, "stop", "unknown"),
        ({"stop_reason": "END"}, "stop", "stop string"),
        ({"stop_reason": None}, "stop", "end"),
        ({"matched_stop": 2}, "stop", "end"),
        ({"native_finish_reason": "stop_sequence"}, "stop", "stop string"),
        ({"finish_reason": "eos_token"}, "stop", "end"),
        ({"finish_reason": "model_length"}, "length", None),
        ({"finish_reason": "content_filter"}, "content_filter", None),
        ({"finish_reason": None}, None, None),
    ],
)
def test_why_a_reply_ended(ask, choice, finish_reason, stopped_by):
    reply = ask(whole("Hi", choice=choice), stop="END")
    assert (reply.finish_reason, reply.stopped_by) == (finish_reason, stopped_by)


def test_a_refusal_is_the_models_reply(ask):
    assert ask(whole(None, refusal="I can't.")).text == "I can't."


def test_logprobs_with_a_placeholder(ask):
    tops = [{"token": "z", "logprob": -9999.0}, {"token": "y", "logprob": -2}, {"token": "x", "logprob": -1}]
    numbers = [-0.1, -9999.0, -0.3]
    entries = [{"token": t, "logprob": p, "top_logprobs": tops} for t, p in zip("abc", numbers, strict=True)]
    legacy = {"tokens": list("abc"), "token_logprobs": numbers, "top_logprobs": [{"y": -2, "x": -1}] * 3}
    parts = [{"choices": [{"delta": {"content": e["token"]}, "logprobs": {"content": [e]}}]} for e in entries]

    for reply in (
        ask(whole("abc", choice={"logprobs": {"content": entries}}), logprobs=3),
        ask(sse(*parts, chunk(finish_reason="stop")), logprobs=3),
        ask({"choices": [{"text": "abc", "finish_reason": "stop", "logprobs": legacy}]}, raw("x"), logprobs=3),
    ):
        assert (reply.tokens, reply.logprobs) == (["a", "b", "c"], [-0.1, None, -0.3])
        assert reply.alternatives == [[("x", -1), ("y", -2)]] * 3


@pytest.mark.parametrize(("profile", "kind"), [("llamacpp", "raw"), ("vllm", "raw"), ("openai", "unknown")])
def test_logprobs_are_labelled_and_never_rescaled(stub, profile, kind):
    stub.reply = lambda body: whole("a", choice={"logprobs": {"content": [{"token": "a", "logprob": -0.51}]}})
    reply = Lab(f"{profile}/m", base_url=stub.url, store=False).ask("Hi", temperature=0.5, logprobs=0).completion
    assert (reply.logprobs, reply.logprobs_kind) == ([-0.51], kind)


def test_logprobs_that_were_asked_for_and_did_not_come_are_reported(ask, capsys):
    assert ask("Hi", logprobs=2).logprobs is None
    assert "sent none" in "".join(capsys.readouterr())


def test_llamacpp_repeats_the_opening_that_it_continues(ask):
    prompt = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "The sea"}]
    assert ask(whole("The sea is wide") | {"timings": {}}, prompt).text == " is wide"
    assert ask(whole("The sea is wide"), prompt).text == "The sea is wide"
