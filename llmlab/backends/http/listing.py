"""Reads the answer to GET /models."""

from typing import Any

from llmlab.backends.identity import fingerprint_of
from llmlab.protocol import ModelInfo

_CONTEXT_KEYS = ("max_model_len", "n_ctx", "context_length", "context_window", "max_context_length")


def read_models(data: Any, provider: str) -> list[ModelInfo]:
    entries = data if isinstance(data, list) else data["data"] or []  # Ollama says null for none
    return [_info({"id": entry} if isinstance(entry, str) else entry, provider) for entry in entries]


def _info(entry: dict[str, Any], provider: str) -> ModelInfo:
    facts = entry | (entry.get("meta") or {})
    context = next((facts[key] for key in _CONTEXT_KEYS if isinstance(facts.get(key), int) and facts[key] > 0), None)
    return ModelInfo(str(entry["id"]), context, fingerprint_of(entry, provider), entry)
