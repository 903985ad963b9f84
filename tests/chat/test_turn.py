import pytest

from llmlab import Lab, raw
from llmlab.chat.turn import GO_ON
from llmlab.errors import ContextExceeded, InputError
from llmlab.protocol import Notice
from tests.scripts import in_turn, saying

TOOLS = [{"name": "now"}, {"name": "later"}]
REFUSAL = (400, {"error": {"message": "no thanks"}})


def cut(text):
    return saying(text, finish_reason="length")


def asked(lab, prompt="Hi", **keywords):
    job = lab.start_ask(prompt, stream=False, **keywords)
    notices = " ".join(event.text for event in job if isinstance(event, Notice))
    return job.result(), notices


@pytest.fixture
def lab(stub):
    return Lab("http/m", base_url=stub.url, store=False)


def test_auto_continue_joins_the_parts_and_sums_the_usage(lab, stub):
    stub.reply = in_turn(cut("One"), cut(" 月\ufffd"), saying("亮."))
    reply = lab.ask("Hi", auto_continue=5, seed=7)
    assert (reply.text, reply.finish_reason, reply.seed, len(reply.raw)) == ("One 月亮.", "stop", 7, 3)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.reasoning_tokens) == (30, 9, None)
    assert [message["content"] for message in stub.bodies[2]["messages"]] == ["Hi", "One 月", GO_ON]
    assert [body["seed"] for body in stub.bodies] == [7, 8, 9]


@pytest.mark.parametrize("limit", [0, 2])
def test_auto_continue_is_bounded(lab, stub, limit):
    stub.reply = lambda body: cut("a")
    reply = lab.ask("Hi", auto_continue=limit)
    assert (reply.text, reply.finish_reason) == ("a" * (limit + 1), "length")


def test_unknown_usage_in_one_part_makes_the_sum_unknown(lab, stub):
    stub.reply = in_turn(cut("a"), saying("b") | {"usage": None})
    assert lab.ask("Hi", auto_continue=1).usage.total_tokens is None


@pytest.mark.parametrize(
    ("replies", "keywords", "notice"),
    [
        ([cut("a"), REFUSAL], {}, "no thanks"),
        ([cut('{"a')], {"response_format": "json"}, "start the JSON again"),
        ([cut("")], {}, "before any text came"),
    ],
)
def test_a_reply_that_cannot_be_continued_is_kept(lab, stub, replies, keywords, notice):
    stub.reply = in_turn(*replies)
    reply, notices = asked(lab, auto_continue=3, **keywords)
    assert (reply.raw, len(stub.bodies)) == (replies[0], len(replies))
    assert notice in notices


@pytest.mark.parametrize(
    ("reply", "keywords", "notice"),
    [
        (saying("Hello"), {"tools": TOOLS, "tool_choice": "required"}, "the server ignored tools"),
        (saying("Hello"), {"tools": TOOLS, "tool_choice": "now"}, "the server ignored tools"),
        (cut("Hel"), {"tools": TOOLS, "tool_choice": "required"}, "cut off before one came"),
        (saying(None, ("later", "{}")), {"tools": TOOLS, "tool_choice": "now"}, "named now, not later"),
        (saying("[1]"), {"response_format": {"type": "object"}}, "is not of type 'object'"),
        (saying("Hello"), {"tools": TOOLS}, ""),
        (saying(None, ("now", "")), {"tools": TOOLS, "tool_choice": "now", "response_format": "json"}, ""),
    ],
)
def test_a_server_that_ignores_a_demand_is_reported(lab, stub, reply, keywords, notice):
    stub.reply = in_turn(reply)
    _, notices = asked(lab, **keywords)
    assert notice in notices if notice else not notices


@pytest.mark.parametrize(("context", "source"), [(None, "100 (as the model reports)"), (90, "90 (your context=)")])
def test_an_estimate_only_warns_and_nothing_is_trimmed(stub, context, source):
    stub.models = [{"id": "m", "max_model_len": 100}]
    lab = Lab("http/m", base_url=stub.url, store=False, context=context)
    assert asked(lab, "word " * 40, max_tokens=10)[1] == ""
    _, notices = asked(lab, "word " * 40, max_tokens=60)
    assert "(an estimate)" in notices and source in notices
    assert stub.bodies[-1]["messages"] == [{"role": "user", "content": "word " * 40}]


def test_trim_leaves_whole_old_turns_out_of_the_request_only(stub):
    stub.reply = in_turn(saying(None, ("now", "")), saying("ok"), saying("ok"), saying("ok"))
    lab = Lab("http/m", base_url=stub.url, store=False, context=150)
    chat = lab.chat(system="Be brief.", tools=[({"name": "now"}, lambda: "noon")], max_tokens=10, trim=True)
    for letter in "abc":
        chat.say(letter * 160)
    assert [message["content"][0] for message in stub.bodies[-1]["messages"]] == ["B", "b", "o", "c"]
    assert chat.turns[-1].notes == ["To fit the context, by an estimate, the request left out the oldest turn."]
    assert len(chat.messages) == 9


def test_trim_needs_a_known_context(lab):
    with pytest.raises(InputError, match="context="):
        lab.chat(trim=True).say("Hi")


def test_the_embedded_models_check_is_exact():
    size = Lab(store=False).ask("Hi", max_tokens=1).usage.prompt_tokens
    lab = Lab(store=False, context=size + 2)
    assert lab.ask("Hi", max_tokens=2).usage.total_tokens == size + 2
    with pytest.raises(ContextExceeded, match=f"is {size} tokens and max_tokens is 3"):
        lab.ask("Hi", max_tokens=3)


@pytest.mark.parametrize("prompt", ["Tell me about the sea.", raw("The sea is")])
def test_the_embedded_model_continues_as_if_it_had_not_stopped(prompt):
    lab = Lab(store=False)
    whole = lab.ask(prompt, temperature=0, max_tokens=9)
    in_parts = lab.ask(prompt, temperature=0, max_tokens=3, auto_continue=2)
    assert (in_parts.text, in_parts.completion.token_ids) == (whole.text, whole.completion.token_ids)
