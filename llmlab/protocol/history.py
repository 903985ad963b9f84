"""The rules that a list of messages must keep, checked before a server can answer with a bare 400."""

from collections.abc import Mapping, Sequence
from typing import Any

from llmlab.errors import InputError

ROLES = ("system", "user", "assistant", "tool")
_EXAMPLE = '{"role": "user", "content": "Hello"}'


def check_messages(messages: Sequence[Any]) -> None:
    """Raise InputError, with the fix, unless these messages can be sent."""
    if not messages:
        raise InputError(f"The list of messages is empty. Add one, such as {_EXAMPLE}.")
    unanswered: list[str] = []
    for number, message in enumerate(messages, start=1):
        _check_shape(message, number)
        if message["role"] != "tool":
            _refuse_unanswered(unanswered, f"before message {number}")
            unanswered = [call["id"] for call in message.get("tool_calls") or ()]
        elif (call_id := message.get("tool_call_id")) in unanswered:
            unanswered.remove(call_id)
        else:
            waiting = f" The calls waiting for a result are {unanswered}." if unanswered else ""
            raise InputError(
                f"Message {number} is a tool result with tool_call_id {call_id!r}, but no such call is waiting for "
                "one. Put the assistant message that holds the tool_calls right before its results, and give each "
                f"call one result.{waiting}"
            )
    _refuse_unanswered(unanswered, "at the end")


def _check_shape(message: object, number: int) -> None:
    if not isinstance(message, Mapping):
        raise InputError(f"Message {number} is a {type(message).__name__}. It must be a dict, such as {_EXAMPLE}.")
    role, content, calls = message.get("role"), message.get("content"), message.get("tool_calls")
    if role not in ROLES:
        raise InputError(f"Message {number} has the role {role!r}. Use one of {', '.join(ROLES)}.")
    if calls and not (role == "assistant" and isinstance(calls, list | tuple) and all(map(_is_call, calls))):
        raise InputError(
            f"The tool_calls of message {number} can't be sent. They belong in an assistant message, as a list of "
            '{"id": "...", "type": "function", "function": {"name": "...", "arguments": "JSON as a string"}}.'
        )
    is_parts = isinstance(content, list) and all(isinstance(part, Mapping) and "type" in part for part in content)
    if not (isinstance(content, str) or is_parts or (content is None and calls)):
        found = "missing" if content is None else f"of type {type(content).__name__}"
        raise InputError(f"The content of message {number} is {found}. It must be text; json.dumps makes text of data.")


def _is_call(call: object) -> bool:
    if not isinstance(call, Mapping) or not isinstance(function := call.get("function"), Mapping):
        return False
    return all(isinstance(part, str) for part in (call.get("id"), function.get("name"), function.get("arguments")))


def _refuse_unanswered(call_ids: list[str], where: str) -> None:
    if call_ids:
        raise InputError(
            f"The tool call {call_ids[0]!r} has no result. Add "
            f'{{"role": "tool", "tool_call_id": "{call_ids[0]}", "content": "..."}} {where}.'
        )
