"""Against a real llama.cpp server."""

import json

import pytest

from llmlab import Lab, raw
from llmlab.client.jobs import Job, wait
from llmlab.errors import ContextExceeded, SweepRefused
from llmlab.protocol import Notice, Waiting
from tests.llamacpp import ALIAS, find_binary, serve, write_gguf

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_binary(), reason="needs llama-server on PATH, or its path in LLMLAB_LLAMA_SERVER"),
]

SEA = "Describe the sea."


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("gguf") / "model.gguf")


@pytest.fixture(scope="module")
def url(gguf):
    # One thread, since llama.cpp's threads spin while they wait for each other, and crawl on a busy machine.
    with serve(find_binary(), gguf, slots=4, threads=1) as url:
        yield url


@pytest.fixture
def lab(url):
    return Lab("llamacpp", base_url=url, store=False)


def test_ask(lab):
    reply = lab.ask("What is the capital of France?", temperature=0, max_tokens=20, logprobs=2)
    assert "Paris" in reply.text
    assert (reply.model, reply.finish_reason, lab.models()) == (ALIAS, "stop", [ALIAS])
    assert "".join(reply.completion.tokens) == reply.text
    assert [top[0][0] for top in reply.completion.alternatives] == reply.completion.tokens
    assert lab.ask(raw("The capital of France is"), temperature=0, max_tokens=1).text == " Paris"


def test_a_stream_equals_the_unstreamed_reply(lab):
    stream = lab.stream(SEA, temperature=0, max_tokens=10)
    pieces, reply = list(stream), lab.ask(SEA, temperature=0, max_tokens=10)
    assert len(pieces) > 5
    assert "".join(pieces) == reply.text
    assert (stream.reply.finish_reason, stream.reply.usage.total_tokens) == ("length", reply.usage.total_tokens)


def test_the_connection_that_it_closes_after_a_stream_costs_no_wait(lab):
    for _ in range(10):
        job = lab.start_ask("Hi", max_tokens=1)
        assert not any(isinstance(event, Waiting) for event in job)
        assert job.result().text


@pytest.mark.parametrize("stream", [False, True])
def test_a_continued_reply_is_the_reply_that_was_not_cut(lab, stream):
    continued = lab.ask(SEA, temperature=0, max_tokens=4, auto_continue=2, stream=stream)
    assert continued.text == lab.ask(SEA, temperature=0, max_tokens=12).text


def test_sweep(lab):
    run = lab.sweep(SEA, "temperature", [0, 1.5], samples=4, max_tokens=10)
    assert run.frame.groupby("value").text.nunique().tolist() == [1, 4]
    assert run.frame.error.isna().all()


def test_probe(lab):
    names = ["temperature", "top_k", "repetition_penalty"]
    assert lab.probe(names).verdicts == dict.fromkeys(names, "honoured")


def test_repetition_penalty_is_ignored_through_http_and_works_through_llamacpp(url, lab):
    design = {"samples": 1, "temperature": 0, "max_tokens": 24}
    with pytest.raises(SweepRefused, match="ignored repetition_penalty"):
        Lab("http", base_url=url, store=False).sweep(SEA, "repetition_penalty", [1, 2], **design)
    assert lab.sweep(SEA, "repetition_penalty", [1, 2], **design).frame.text.nunique() == 2


def test_a_required_tool_call_that_the_server_ignores_is_reported(lab):
    def tide_time(port: str) -> str:
        """The next high tide."""

    job = lab.start_ask("When is high tide in Dover?", tools=[tide_time], tool_choice="required", max_tokens=60)
    notices = [event.text for event in job if isinstance(event, Notice)]
    assert job.result().tool_calls == ()
    assert any("tool call was required" in notice for notice in notices)


def test_a_schema_is_enforced(lab):
    schema = {"type": "object", "properties": {"wet": {"type": "boolean"}}, "required": ["wet"]}
    reply = lab.ask("Is the sea wet?", response_format=schema | {"additionalProperties": False}, max_tokens=40)
    assert json.loads(reply.text).keys() == {"wet"}


def test_a_prompt_past_the_context(lab):
    with pytest.raises(ContextExceeded):
        lab.ask("word " * 3000, max_tokens=1)


def test_the_models_fingerprint_is_the_same_at_another_start(gguf, lab):
    def fingerprint(lab):
        return wait(Job(lab.client.dispatcher.models))[0].fingerprint

    with serve(find_binary(), gguf, slots=4, threads=1) as again:
        assert fingerprint(Lab("llamacpp", base_url=again, store=False)) == fingerprint(lab)
