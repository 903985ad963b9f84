"""Reads Ollama's own API, by putting each of its chunks in OpenAI's form."""

from collections import deque
from dataclasses import replace
from typing import Any

from llmlab.backends.http.listing import Fetch, read_models
from llmlab.backends.http.replies import Reader
from llmlab.errors import RequestFailed
from llmlab.protocol import ModelInfo
from llmlab.protocol.completion import LOOPED
from llmlab.providers import Profile

EQUAL_TOKENS = 31  # so many in a row make Ollama end a reply, with no last chunk


class OllamaReader(Reader):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._latest: deque[str] = deque(maxlen=EQUAL_TOKENS - 1)
        self._calls_seen = 0

    def in_openai_form(self, chunk: dict[str, Any], *, whole: bool) -> dict[str, Any]:
        if "done" not in chunk:
            raise ValueError("it is not in Ollama's form")
        message = chunk.get("message") or {"content": chunk.get("response"), "thinking": chunk.get("thinking")}
        # Each call comes whole, and older versions give them all one index.
        calls = [call | {"index": self._calls_seen + n} for n, call in enumerate(message.get("tool_calls") or ())]
        self._calls_seen += len(calls)
        self._latest.append(((message.get("thinking") or "") + (message.get("content") or "")).strip())
        choice = {
            "message": {"content": message.get("content"), "reasoning": message.get("thinking"), "tool_calls": calls},
            "logprobs": {"content": chunk.get("logprobs")},
            "finish_reason": (chunk.get("done_reason") or "stop") if chunk["done"] else LOOPED if whole else None,
        }
        usage = {"prompt_tokens": chunk.get("prompt_eval_count"), "completion_tokens": chunk.get("eval_count", 0)}
        return {"model": chunk.get("model"), "choices": [choice], "usage": usage}

    def closing_chunk(self) -> dict[str, Any] | None:
        has_looped = len(self._latest) == self._latest.maxlen and len(set(self._latest)) == 1
        return {"done": True, "done_reason": LOOPED} if has_looped else None


async def ollama_models(fetch: Fetch, profile: Profile) -> list[ModelInfo]:
    """Only a model that is loaded has a context: its size depends on the memory that was free."""
    listed = read_models([entry | {"id": entry["name"]} for entry in (await fetch("api/tags"))["models"] or ()])
    try:
        loaded = {entry["name"]: entry.get("context_length") for entry in (await fetch("api/ps"))["models"] or ()}
    except RequestFailed:  # a proxy may keep this path to itself
        loaded = {}
    return [replace(info, context=loaded.get(info.id) or None) for info in listed]
