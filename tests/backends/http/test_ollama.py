"""Ollama's wire format, in the cases that the small model in test_real_ollama.py can't produce."""

import json
import shlex

import pytest

from llmlab import Lab, extra
from llmlab.errors import InputError, RequestFailed, SweepRefused
from tests.stub import Wire, json_lines

END = {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 4}


def said(content="", **more):
    return {"model": "m", "message": {"role": "assistant", "content": content, **more}, "done": False}


@pytest.fixture
def lab(stub):
    return Lab("ollama/m", base_url=stub.url, store=False)


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/chat/completions", "/api", "/api/chat"])
def test_any_usual_address_leads_to_its_own_api(ending):
    assert Lab("ollama/m", base_url=f"http://v1/llm{ending}").preview("Hi").url == "http://v1/llm/api/chat"


def test_thinking_and_tool_calls_go_round(stub, lab):
    def tide(port: str) -> str:
        """The next high tide."""
        return f"noon in {port}"

    calls = [{"function": {"name": "tide", "arguments": {"port": port}}} for port in ("Oslo", "上海")]
    first = json_lines(said(thinking="Two ports."), *(said(tool_calls=[call]) for call in calls), said() | END)
    stub.reply = lambda body: first if len(body["messages"]) == 1 else "Noon."
    assert lab.chat(tools=[tide]).say("When?").text == "Noon."
    _, asking, *results = stub.bodies[1]["messages"]
    assert (asking["content"], asking["thinking"]) == ("", "Two ports.")
    assert [call["function"] for call in asking["tool_calls"]] == [call["function"] for call in calls]
    assert [(one["tool_name"], one["content"]) for one in results] == [
        ("tide", "noon in Oslo"),
        ("tide", "noon in 上海"),
    ]


def test_an_image_goes_beside_the_text_and_is_not_counted_as_text(stub, capsys):
    def asking(url):
        parts = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": url}}]
        return [{"role": "user", "content": parts}]

    lab = Lab("ollama/m", base_url=stub.url, store=False, context=1000)
    lab.ask(asking("data:image/png;base64," + "aGk+" * 5000))
    assert stub.bodies[0]["messages"] == [{"role": "user", "content": "What?", "images": ["aGk+" * 5000]}]
    assert "context" not in capsys.readouterr().err
    with pytest.raises(InputError, match="fetches no image"):
        lab.ask(asking("https://example.com/a.png"))


def test_a_stream_may_be_cut_anywhere_and_hold_any_line_break(stub, lab):
    data = b"".join(json_lines(said("鱼\x85"), said("\u2028b"), said() | END).pieces).rstrip()
    stub.reply = lambda body: Wire([data[at : at + 1] for at in range(len(data))], "application/x-ndjson")
    reply = lab.ask("Hi", stream=True)
    assert (reply.text, reply.usage.total_tokens, reply.raw[0]) == ("鱼\x85\u2028b", 13, said("鱼\x85"))


def test_a_token_that_is_part_of_a_character_keeps_its_bytes(stub, lab):
    halves = [{"token": "\ufffd", "logprob": -1, "bytes": octets} for octets in ([0xE9, 0xB1], [0xBC])]
    stub.reply = lambda body: said("鱼") | END | {"logprobs": halves}
    assert lab.ask("Hi", logprobs=0).completion.tokens == ["\\xe9\\xb1", "\\xbc"]


@pytest.mark.parametrize(
    "stream",
    [
        json_lines(said("a"), said("b")),
        json_lines(*[said("a")] * 31, drop=True),
        json_lines(*[said("a")] * 31, {"error": "the runner has stopped"}),
    ],
)
def test_a_stream_that_breaks_is_not_taken_for_a_loop(stub, lab, stream):
    stub.reply = lambda body: stream
    with pytest.raises(RequestFailed):
        lab.ask("Hi", stream=True)


def test_the_seed_is_no_part_of_what_a_winner_sent(stub, lab):
    run = lab.sweep("Hi", extra("options.repeat_last_n"), [0, 64], samples=2, max_tokens=9)
    assert sorted(body["options"]["seed"] for body in stub.bodies) == sorted(run.frame.seed)
    options = run.best("length").kwargs["options"]
    assert (options["num_predict"], "seed" in options, "repeat_last_n" in options) == (9, False, True)

    request = lab.preview("Hi", seed=4, top_k=5)
    assert request.trace.field["top_k"] == "options.top_k"
    assert json.loads(shlex.split(request.curl())[-1])["options"].items() >= {"seed": 4, "top_k": 5}.items()


def test_variants_that_differ_only_in_idle_options_are_refused(lab):
    with pytest.raises(SweepRefused, match="can change nothing"):
        lab.compare("Hi", {"a": {"top_k": 5}, "b": {"top_k": 9}}, temperature=0)
    with pytest.raises(SweepRefused, match="same request"):
        lab.sweep("Hi", "top_p", ["off", 1], temperature=1)


@pytest.mark.parametrize("options", [{"seed": 1}, {"temperature": 1}, {"num_predict": 5}, {"mirostat": 2}, "fast"])
def test_options_in_extra_body_never_override_or_vanish(options):
    with pytest.raises(InputError, match="extra_body"):
        Lab("ollama/m", extra_body={"options": options}).preview("Hi", max_tokens=9)


def test_num_ctx_is_the_context(stub, capsys):
    Lab("ollama/m", base_url=stub.url, extra_body={"options": {"num_ctx": 64}}).ask("word " * 100)
    assert "holds 64 (your options.num_ctx)" in capsys.readouterr().err


def test_stored_samples_follow_the_digest(stub):
    def sent(digest):
        stub.models = [{"name": "m:latest", "digest": digest, "modified_at": str(len(stub.requests))}, {"name": "n"}]
        return (~Lab("ollama/m", base_url=stub.url).sweep("Hi", "top_k", [1, 2], samples=1).frame.cached).sum()

    assert [sent("a"), sent("a"), sent("b"), sent("a")] == [2, 0, 2, 0]
