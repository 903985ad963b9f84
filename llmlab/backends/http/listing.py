"""Reads the answer to GET /models."""

from collections.abc import Awaitable, Callable
from typing import Any

from llmlab.backends.identity import fingerprint_of
from llmlab.protocol import ModelInfo
from llmlab.providers import Profile

Fetch = Callable[[str], Awaitable[Any]]  # from a path to the JSON that is there

_CONTEXT_KEYS = ("max_model_len", "n_ctx", "context_length", "context_window", "max_context_length", "max_input_tokens")


async def listed_models(fetch: Fetch, profile: Profile) -> list[ModelInfo]:
    return read_models(await fetch(profile.listing_path))


def read_models(data: Any) -> list[ModelInfo]:
    entries = data if isinstance(data, list) else data["data"] or []  # Ollama says null for none
    return [_info({"id": entry} if isinstance(entry, str) else entry) for entry in entries]


def _info(entry: dict[str, Any]) -> ModelInfo:
    facts = entry | (entry.get("meta") or {})
    context = next((facts[key] for key in _CONTEXT_KEYS if isinstance(facts.get(key), int) and facts[key] > 0), None)
    return ModelInfo(str(entry["id"]), context, fingerprint_of(entry), entry)
