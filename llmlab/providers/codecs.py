"""The wire formats. A request is built in OpenAI's form, and a codec says how its parts are written for a server."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from llmlab.errors import InputError
from llmlab.protocol import Message


@dataclass(frozen=True, kw_only=True)
class Codec:
    chat_path: str
    raw_path: str
    written: Callable[[Mapping[str, Any]], dict[str, Any]] = dict  # a prompt or the options, from OpenAI's form
    settings_in: str = ""  # the start of each setting's path
    unstreamed: Mapping[str, Any] = field(default_factory=dict)
    raw_is_limited: bool = False  # a raw prompt takes no format, and its logprobs are a count
    endings: tuple[str, ...]  # of a base_url that has more than the base, in the order that they come off
    address_hint: str


def _for_ollama(fields: Mapping[str, Any]) -> dict[str, Any]:
    body = dict(fields)
    if "messages" in body:
        body["messages"] = _ollama_messages(body["messages"])
    if "prompt" in body:
        body["raw"] = True
    if body.get("tool_choice") == "auto":  # the only way that Ollama knows
        del body["tool_choice"]
    form = body.pop("response_format", {})
    if form.get("type") == "json_object":
        body["format"] = "json"
    elif form.get("type") == "json_schema":
        body["format"] = (form.get("json_schema") or {}).get("schema") or "json"
    return body


def _ollama_messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    names: dict[str, str] = {}
    written = []
    for message in messages:
        own = dict(message) | _text_and_images(message.get("content") or "")
        if calls := message.get("tool_calls"):
            names |= {call["id"]: call["function"]["name"] for call in calls}
            own["tool_calls"] = [{"id": call["id"], "function": _called(call["function"])} for call in calls]
        if message["role"] == "tool":
            own["tool_name"] = names[message["tool_call_id"]]
        written.append(own)
    return written


def _text_and_images(content: str | Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    if isinstance(content, str):
        return {"content": content}
    texts, images = [], []
    for part in content:
        if part["type"] == "text" and isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif part["type"] == "image_url":
            images.append(_base64_of(part.get("image_url")))
        else:
            raise InputError(f"Ollama takes text and images, and can't be sent this part of the type {part['type']!r}.")
    return {"content": "\n\n".join(texts)} | ({"images": images} if images else {})


def _base64_of(image: object) -> str:
    url = str(image.get("url") if isinstance(image, Mapping) else image)
    head, _, data = url.partition(";base64,")
    if not (head.startswith("data:") and data):
        raise InputError("Ollama fetches no image. Give the image itself, as 'data:image/png;base64,...'.")
    return data


def _called(function: Mapping[str, str]) -> dict[str, Any]:
    try:
        arguments = json.loads(function["arguments"] or "{}")
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        raise InputError(f"Ollama takes only a JSON object as the arguments of the earlier call to {function['name']}.")
    return {"name": function["name"], "arguments": arguments}


CODECS = {
    "openai": Codec(
        chat_path="chat/completions",
        raw_path="completions",
        raw_is_limited=True,
        endings=("/chat/completions",),
        address_hint="most end in /v1",
    ),
    "ollama": Codec(
        chat_path="api/chat",
        raw_path="api/generate",
        written=_for_ollama,
        settings_in="options.",
        unstreamed={"stream": False},
        endings=("/chat/completions", "/v1", "/api/chat", "/api/generate", "/api"),
        address_hint="it must serve Ollama's own /api/chat. For a gateway that has only /v1, use the http profile",
    ),
}
