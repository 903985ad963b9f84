"""Conversations as files keep them, made ready to send."""

import re
from typing import Any

from llmlab.errors import InputError
from llmlab.files.templates import as_text
from llmlab.protocol.history import check_messages
from llmlab.protocol.prompts import Message

# ShareGPT's words for the chat protocol's.
_KEYS = {"from": "role", "value": "content"}
_ROLES = {"human": "user", "developer": "system"} | dict.fromkeys(("gpt", "chatgpt", "bing", "bard"), "assistant")
# Files add such things as a training weight or a timestamp, which servers refuse.
_SENT_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id", "reasoning_content")
_TEXT_PARTS = ("text", "input_text", "output_text")
_WRITTEN_OUT = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from|value)["']\s*:""")


def is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    keys = {_KEYS.get(key, key) for key in value}
    return "role" in keys and not keys.isdisjoint(("content", "tool_calls"))


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_message, value))


def is_written_out(text: str) -> bool:
    return _WRITTEN_OUT.match(text) is not None


def without_gaps(message: Any) -> Any:
    """Parquet gives each message the keys of all the others, holding None."""
    if not isinstance(message, dict):
        return message
    return {key: value for key, value in message.items() if value is not None or key == "content"}


def split_off_answer(conversation: list[Any]) -> tuple[list[Message], str | None]:
    """The messages to send, and what the assistant said after them."""
    messages = [_in_protocol(message) if isinstance(message, dict) else message for message in conversation]
    answers = []
    while messages and is_message(messages[-1]) and messages[-1]["role"] == "assistant":
        answers.append(messages.pop())
    if answers and not any(is_message(message) and message["role"] != "system" for message in messages):
        raise InputError("Nothing is asked before the assistant's answer. Add a user's message, or delete it.")
    check_messages(messages)
    return messages, said_in(answers[0]) if answers else None


def said_in(message: Message) -> str:
    """A message's text, or else its tool calls as JSON."""
    message = _in_protocol(message)
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        content = "".join(as_text(part.get("text")) for part in content)
    return as_text(content or message.get("tool_calls"))


def _in_protocol(message: Message) -> Message:
    renamed = {_KEYS.get(key, key): value for key, value in without_gaps(message).items()}
    if isinstance(parts := renamed.get("content"), list):
        renamed["content"] = list(map(_part_in_protocol, parts))
    if isinstance(role := renamed.get("role"), str):
        renamed["role"] = _ROLES.get(role := role.strip().lower(), role)
    return {key: renamed[key] for key in _SENT_KEYS if key in renamed}


def _part_in_protocol(part: Any) -> Any:
    part = without_gaps(part)
    if not isinstance(part, dict) or part.get("type") not in _TEXT_PARTS:
        return part
    return {"text" if key == "value" else key: value for key, value in part.items()} | {"type": "text"}
