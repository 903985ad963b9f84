import asyncio
import json
import sys
import threading
from concurrent.futures import CancelledError
from typing import Literal

import numpy as np
import openai
import pytest
from pydantic import BaseModel

from llmlab import Lab, valid_json, valid_tool_call
from llmlab.errors import InputError, RequestFailed
from tests.scripts import in_turn, saying
from tests.stub import chunk, sse

QINGDAO = ("get_tide_time", '{"port": "青岛"}')


@pytest.fixture
def lab(stub):
    return Lab("endpoint/m", base_url=stub.url, api_key="test-key", store=False)


@pytest.fixture
def ports():
    return []


@pytest.fixture
def tide(ports):
    def get_tide_time(port: str) -> str:
        """Get the time of the next high tide at a port."""
        ports.append(port)
        return f"High tide at {port} is at 05:42."

    return get_tide_time


def contents(messages):
    return [message["content"] for message in messages]


def results_in(body):
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


def test_each_turn_sends_the_whole_history_and_the_usage_grows(lab, stub):
    stub.reply = in_turn("Aye", "Nay nay")
    chat = lab.chat(system="Be brief.")
    chat.add("assistant", "Arr!")
    chat.say("One")
    assert chat.say("Two").text == "Nay nay"
    assert contents(stub.bodies[1]["messages"]) == ["Be brief.", "Arr!", "One", "Aye", "Two"]
    assert chat.usage[["prompt_tokens", "completion_tokens"]].to_dict("index") == {
        1: {"prompt_tokens": 4, "completion_tokens": 1},
        2: {"prompt_tokens": 6, "completion_tokens": 2},
    }
    assert [turn.exchanges[0].request.body for turn in chat.turns[1:]] == stub.bodies
    assert lab.chat().usage.empty


def test_a_turns_keywords_beat_the_chats_which_beat_the_live_settings(lab, stub):
    chat = lab.chat(max_tokens=5)
    lab.settings.temperature, lab.settings.max_tokens = 0.9, 99
    chat.say("a", max_tokens=6, temperature=0)
    chat.say("b")
    assert [(body["temperature"], body["max_tokens"]) for body in stub.bodies] == [(0, 6), (0.9, 5)]
    with pytest.raises(InputError, match="temperature"):
        lab.chat(temprature=1)


def test_undo_fork_and_starting_from_messages(lab, stub, tide):
    stub.reply = in_turn("A", saying(None, QINGDAO), "B", "C")
    chat = lab.chat(system="S", tools=[tide])
    chat.say("a")
    chat.say("b")
    assert lab.chat(messages=chat.messages).messages == chat.messages
    other = chat.fork(system="T")
    other.undo()
    other.say("c")
    other.messages[1]["content"] = "a copy"
    assert contents(other.messages) == ["T", "a", "A", "c", "C"]
    assert len(chat.messages) == 7
    chat.clear()
    with pytest.raises(InputError, match="no turn"):
        chat.undo()


def test_a_failed_turn_leaves_the_history_as_it_was(lab, stub, tide):
    stub.reply = in_turn(saying(None, QINGDAO), (400, {"error": {"message": "no thanks"}}), "fine")
    chat = lab.chat(tools=[tide])
    with pytest.raises(RequestFailed, match="no thanks"):
        chat.say("a")
    assert chat.messages == []
    assert chat.failed_turn.results[0].content.endswith("05:42.")
    assert "not in the history" in chat._repr_html_()
    chat.say("b")
    assert (contents(chat.messages), chat.failed_turn) == (["b", "fine"], None)


def test_an_interrupted_turn_runs_no_further_call_and_leaves_the_history(lab, stub, tide, ports):
    entered, release = threading.Event(), threading.Event()

    def slow():
        entered.set()
        release.wait(30)

    stub.reply = in_turn(saying(None, ("slow", ""), QINGDAO), "other", "next")
    chat = lab.chat(tools=[slow, tide])
    job = chat.start("a", stream=False)
    assert entered.wait(30)
    assert lab.ask("The loop is free while a tool blocks").text == "other"
    with pytest.raises(InputError, match="still running"):
        chat.say("b")
    job.stop()
    release.set()
    with pytest.raises(CancelledError):
        job.result()
    chat.say("c")
    assert (contents(chat.messages), ports) == (["c", "next"], [])


def test_a_round_trip_sends_what_the_official_sdk_sends(lab, stub):
    def get_tide_time(port: str):
        """查询港口的潮汐时间"""
        return {"港口": port, "高潮": "05:42"}

    stub.reply = lambda body: saying("五点四十二分") if results_in(body) else saying(None, QINGDAO)
    parameters = {
        "type": "object",
        "properties": {"port": {"type": "string"}},
        "required": ["port"],
        "additionalProperties": False,
    }
    declared = {"name": "get_tide_time", "description": "查询港口的潮汐时间", "parameters": parameters}
    shared = {"model": "m", "temperature": 0.2, "seed": 1, "tools": [{"type": "function", "function": declared}]}
    messages = [{"role": "system", "content": "你是港务助手。"}, {"role": "user", "content": "青岛几点涨潮？"}]
    with openai.OpenAI(base_url=stub.url, api_key="test-key") as sdk:
        message = sdk.chat.completions.create(messages=messages, tool_choice="required", **shared).choices[0].message
        (call,) = message.tool_calls
        result = json.dumps(get_tide_time(**json.loads(call.function.arguments)), ensure_ascii=False)
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
        sdk.chat.completions.create(messages=messages, **shared)

    chat = lab.chat(system="你是港务助手。", tools=[get_tide_time], seed=1)
    assert chat.say("青岛几点涨潮？", tool_choice="required").text == "五点四十二分"
    assert stub.bodies[2:] == stub.bodies[:2]
    assert len({request.headers["Authorization"] for request in stub.requests}) == 1


def test_every_call_gets_a_result_and_only_valid_ones_run(lab, stub, tide, ports):
    def fails():
        raise KeyError("Atlantis")

    def quits():
        sys.exit(3)

    async def awaited():
        await asyncio.sleep(0)
        return {"heights": np.array([1.5, 2]), "count": np.int64(2)}

    calls = [QINGDAO, ("get_tide_time", '{"port": 5}'), ("print", "{}"), ("fails", ""), ("quits", ""), ("awaited", "")]
    stub.reply = in_turn(saying("Looking.", *calls), "Done")
    chat = lab.chat(tools=[tide, fails, quits, awaited])
    chat.say("a")
    assert ports == ["青岛"]
    assert results_in(stub.bodies[1]) == [
        "High tide at 青岛 is at 05:42.",
        "Error: the arguments don't fit get_tide_time: at $.port, 5 is not of type 'string'",
        "Error: there is no tool called 'print'. The tools are: get_tide_time, fails, quits, awaited",
        "Error: fails raised KeyError: 'Atlantis'",
        "Error: quits raised SystemExit: 3",
        '{"heights": [1.5, 2.0], "count": 2}',
    ]
    assert [message.get("tool_call_id") for message in chat.messages[2:-1]] == [f"call_{n}" for n in range(6)]
    assert [result.valid for result in chat.turns[0].results] == [True, False, False, True, True, True]


@pytest.mark.parametrize("arguments", ['{"x":', ""])
def test_a_cut_off_call_is_kept_raw_and_never_run(lab, stub, ports, arguments):
    def note(x: int = 0):
        ports.append(x)

    stub.reply = in_turn(saying(None, ("note", arguments), finish_reason="length"), "Sorry")
    chat = lab.chat(tools=[note], auto_continue=2)
    chat.say("a")
    (result,) = chat.turns[0].results
    assert (ports, result.valid, result.call.arguments) == ([], False, arguments)
    assert "cut off" in results_in(stub.bodies[1])[0]
    assert stub.bodies[1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_streamed_parallel_calls_that_share_an_id(lab, stub, tide, ports):
    def piece(index, **function):
        return chunk(tool_calls=[{"index": index, "function": function} | ({"id": "x"} if "name" in function else {})])

    opening = [piece(index, name="get_tide_time", arguments='{"port": ') for index in (0, 1)]
    closing = [piece(1, arguments='"Oslo"}'), piece(0, arguments='"青岛"}'), chunk(finish_reason="tool_calls")]
    stub.reply = in_turn(sse(*opening, *closing, "[DONE]"), "Both known")
    chat = lab.chat(tools=[tide])
    assert chat.start("a").result().text == "Both known"
    assert ports == ["青岛", "Oslo"]
    assert len({message["tool_call_id"] for message in chat.messages[2:4]}) == 2


def test_a_forced_call_holds_for_the_first_round_of_each_turn(lab, stub, tide):
    stub.reply = lambda body: saying(None, QINGDAO) if "tool_choice" in body else "Done"
    chat = lab.chat(tools=[tide], tool_choice=tide)
    chat.say("a")
    chat.say("b")
    chat.say("c", tools=[])
    assert ["tool_choice" in body for body in stub.bodies] == [True, False, True, False, False]


def test_rounds_are_bounded(lab, stub, tide, ports):
    stub.reply = lambda body: saying(None, QINGDAO)
    chat = lab.chat(tools=[tide], max_rounds=3)
    with pytest.raises(RequestFailed, match="max_rounds"):
        chat.say("a")
    assert (len(stub.bodies), len(ports), chat.messages) == (3, 2, [])


def test_nothing_runs_against_a_tool_choice_of_none_or_outside_a_chat(lab, stub, tide, ports):
    stub.reply = lambda body: saying(None, QINGDAO)
    with pytest.raises(RequestFailed, match="ignored tool_choice"):
        lab.chat(tools=[tide]).say("a", tool_choice="none")
    assert valid_tool_call([tide])(lab.ask("a", tools=[tide]))
    assert ports == []


def test_a_tool_outside_the_allowed_ones_is_not_run(lab, stub, tide, ports):
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "now"}}]}
    stub.reply = in_turn(saying(None, QINGDAO), "Sorry")
    lab.chat(tools=[tide, {"name": "now"}]).say("a", tool_choice={"type": "allowed_tools", "allowed_tools": allowed})
    assert (ports, stub.bodies[1]["tool_choice"]["allowed_tools"]["mode"]) == ([], "auto")


def test_a_bare_schemas_call_waits_for_the_users_result(lab, stub, tide):
    stub.reply = in_turn(saying(None, ("now", ""), QINGDAO), "Soon")
    chat = lab.chat(tools=[{"name": "now"}, tide], tool_choice="required")
    assert chat.say("a").finish_reason == "tool_calls"
    assert [call.name for call in chat.waiting] == ["now"]
    with pytest.raises(InputError, match="give_results"):
        chat.say("b")
    with pytest.raises(InputError, match="1, not 2"):
        chat.give_results("noon", "night")
    assert chat.give_results({"hour": 12}).text == "Soon"
    assert results_in(stub.bodies[1])[1] == '{"hour": 12}'
    assert "tool_choice" not in stub.bodies[1]


def test_a_conversation_is_a_sweeps_prompt_and_a_sweep_runs_no_tool(lab, stub, tide, ports):
    chat = lab.chat(system="S")
    chat.say("a")
    stub.reply = lambda body: saying(None, QINGDAO if body["temperature"] < 1 else ("get_tide_time", "{}"))
    run = lab.sweep(chat.asking("b"), "temperature", [0.5, 1.5], samples=2, tools=[tide])
    assert list(run.score(ok=valid_tool_call([tide])).frame.ok) == [True, True, False, False]
    assert stub.bodies[-1]["messages"] == [*chat.messages, {"role": "user", "content": "b"}]
    lab.sweep(chat.messages, "temperature", [0.5, 1.5], samples=1)
    assert (stub.bodies[-1]["messages"], ports) == (chat.messages, [])


def test_a_chat_names_and_keeps_its_model(lab, stub):
    chat, name = lab.chat(), lab.name
    lab.use("http/other", base_url=stub.url)
    chat.say("a")
    assert stub.bodies[-1]["model"] != "other"
    assert f"Chat with {name}" in chat._repr_html_()


def test_the_transcript_shows_text_as_text(lab, stub):
    markup = "<img src=x>"
    stub.reply = in_turn(saying(markup, (markup, markup)), saying(markup, finish_reason="length"))
    chat = lab.chat(system=markup)
    chat.say(markup)
    html = chat._repr_html_()
    assert "<img" not in html and "test-key" not in html
    assert "&lt;img src=x&gt;" in html and "cut off at the token limit" in html
    assert html.count("<details>") == 2


class Weather(BaseModel):
    sky: Literal["clear", "cloudy", "rain"]
    windy: bool


def test_the_embedded_model_completes_both_rounds(tide, ports):
    chat = Lab(store=False).chat(tools=[tide], temperature=0, max_tokens=40)
    reply = chat.say("When is high tide in Lisbon?", tool_choice="required")
    assert ports == ["Lisbon"]
    assert [message["role"] for message in chat.messages] == ["user", "assistant", "tool", "assistant"]
    assert "5:42" in reply.text


def test_under_a_schema_every_finished_sample_is_valid():
    lab, prompt = Lab(store=False), "Describe the weather as JSON."
    run = lab.sweep(prompt, "temperature", [0.5, 2], samples=6, max_tokens=24, response_format=Weather)
    finished = run.score(valid=valid_json(Weather)).frame.query("finish_reason == 'stop'")
    assert len(finished) >= 10 and finished.valid.all()
    assert len({Weather.model_validate_json(text).sky for text in finished.text}) > 1


@pytest.mark.slow
def test_one_line_sweeps_of_valid_json_and_valid_calls(tide):
    lab, sizes = Lab(store=False), {"samples": 4, "max_tokens": 40}
    free = lab.sweep("Describe the weather.", "temperature", [0.2, 1], **sizes).score(valid=valid_json())
    forced = lab.sweep("When is high tide in Oslo?", "temperature", [0.2, 1], tools=tide, tool_choice=tide, **sizes)
    frame = forced.score(valid=valid_tool_call(tide)).frame
    assert not free.frame.valid.any()
    assert frame.valid.any() and frame.valid[frame.finish_reason != "length"].all()


def test_keywords_are_attributes_too_and_a_misspelt_one_is_refused(lab, stub, tide):
    stub.reply = in_turn(saying(None, QINGDAO), "fine")
    chat = lab.chat()
    chat.tool_choice, chat.tools, chat.temperature = "required", [tide], 0.7
    chat.say("a")
    assert (stub.bodies[0]["tool_choice"], stub.bodies[0]["temperature"]) == ("required", 0.7)
    assert (chat.fork().tool_choice, chat.max_rounds) == ("required", 8)
    with pytest.raises(InputError, match="Did you mean 'tool_choice'"):
        chat.toolchoice = "none"


def test_only_a_turn_that_ends_in_text_can_be_kept(lab, stub, tide):
    stub.reply = in_turn(saying(None, QINGDAO), (400, {"error": {"message": "no thanks"}}))
    chat = lab.chat(tools=[tide])
    with pytest.raises(RequestFailed):
        chat.say("a")
    with pytest.raises(InputError, match="no unfinished reply"):
        chat.keep()
