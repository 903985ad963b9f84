"""Reads the answer to GET /models."""

import hashlib
import json
from typing import Any

from llmlab.protocol import ModelInfo

_CONTEXT_KEYS = ("max_model_len", "n_ctx", "context_length", "context_window", "max_context_length")
# vLLM and llama.cpp make these anew at each start or request. Any other change counts as another model.
_PASSING_KEYS = ("created", "permission", "status", "state")


def read_models(data: Any, provider: str) -> list[ModelInfo]:
    entries = data if isinstance(data, list) else data["data"] or []  # Ollama says null for none
    return [_info({"id": entry} if isinstance(entry, str) else entry, provider) for entry in entries]


def _info(entry: dict[str, Any], provider: str) -> ModelInfo:
    lasting = {key: value for key, value in entry.items() if key not in _PASSING_KEYS}
    if provider == "ollama" or entry.get("owned_by") == "library":
        lasting["created"] = entry.get("created")  # Ollama's is when the model last changed, and all that it tells
    facts = entry | (entry.get("meta") or {})
    context = next((facts[key] for key in _CONTEXT_KEYS if isinstance(facts.get(key), int) and facts[key] > 0), None)
    digest = hashlib.sha256(json.dumps(lasting, sort_keys=True).encode()).hexdigest()
    return ModelInfo(str(entry["id"]), context, digest[:16])
