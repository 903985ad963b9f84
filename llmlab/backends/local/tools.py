"""Tools as text: telling a model about them where its template doesn't, and reading its calls."""

import contextlib
import itertools
import json
import re
import uuid
from typing import Any

from llmlab.protocol import Message, ToolCall

OPEN, CLOSE = "<tool_call>", "</tool_call>"
HOW_TO_CALL = f'To use one, reply with {OPEN}{{"name": ..., "arguments": ...}}{CLOSE}'
_CALL_START = re.compile(r'\s*\{\s*"name"\s*:\s*("(?:[^"\\]|\\.)*")\s*,\s*"(?:arguments|parameters)"\s*:\s*')


def as_plain_turns(messages: list[Message], tools: list[dict[str, Any]] | None) -> list[Message]:
    """The same conversation in system, user and assistant text alone.

    A small model copies its last turn, so a past call is put in words, and its result comes with the question again.
    """
    turns: list[Message] = []
    question = ""
    names: dict[object, str] = {}
    for role, group in itertools.groupby(messages, key=lambda message: message["role"]):
        if role == "tool":
            results = [
                f"Result of {names.get(each.get('tool_call_id'), 'the tool')}: {each['content']}" for each in group
            ]
            request = [f"Question: {question}", "Answer in one sentence, using the result."]
            turns.append({"role": "user", "content": "\n".join([*results, *request])})
            continue
        for message in group:
            question = message["content"] if role == "user" else question
            names |= {call.get("id"): call["function"]["name"] for call in message.get("tool_calls", ())}
            calls = [call["function"] for call in message.get("tool_calls", ())]
            said = [f"Let me check with {call['name']}({_json(call['arguments'])})." for call in calls]
            turns.append({"role": role, "content": "\n".join([message["content"], *said]).strip()} if said else message)
    if not tools:
        return turns
    lines = ["You can use these tools:", *(_json(tool["function"]) for tool in tools), HOW_TO_CALL]
    if turns[0]["role"] == "system":
        lines = [turns.pop(0)["content"], "", *lines]
    return [{"role": "system", "content": "\n".join(lines)}, *turns]


def with_parsed_arguments(function: dict[str, Any]) -> dict[str, Any]:
    arguments = function.get("arguments") or {}
    with contextlib.suppress(ValueError, TypeError, RecursionError):  # invalid ones are shown as they were written
        arguments = json.loads(arguments)  # type: ignore[arg-type]
    return {"name": function["name"], "arguments": arguments}


def split_calls(text: str) -> tuple[str, tuple[ToolCall, ...]]:
    """A reply's words and its calls, which are in tags or are the whole reply. Anything else stays words."""
    if call := _read_call(text):
        return "", (call,)
    words, *tagged = text.split(OPEN)
    calls = []
    for part in tagged:
        inside, _, after = part.partition(CLOSE)
        if call := _read_call(inside):
            calls.append(call)
            words += after if after.strip() else ""
        else:
            words += OPEN + part
    return words, tuple(calls)


def _read_call(text: str) -> ToolCall | None:
    """The arguments are kept as the model wrote them, even if they are invalid or were cut short."""
    start = _CALL_START.match(text)
    if not start:
        return None
    arguments = text[start.end() :].rstrip()
    with contextlib.suppress(ValueError, RecursionError):
        end = json.JSONDecoder().raw_decode(arguments)[1]
        if arguments[end:].strip() in ("", "}"):
            arguments = arguments[:end]
    # An empty string would read as "no arguments" further up, though the model never got to write any.
    return ToolCall(f"call_{uuid.uuid4().hex[:12]}", start[1][1:-1], arguments or "{")


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
