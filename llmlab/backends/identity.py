"""What tells one served model from another: some fields of its entry in /models, and some of the user's headers."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

# Fields that say which weights answer. Prices, limits, load and the like change while the model stays.
_IDENTIFYING = re.compile(
    r"id|owned_by|publisher|size|n_params|n_vocab|n_embd|n_ctx_train|parameter_size|hugging_face_id|"
    r"(\w+_)?(root|parent|model|model_id|model_name|slug|path|file|checkpoint|weights|adapter|lora|digest|sha\d*|hash"
    r"|checksum|fingerprint|revision|commit|version|quantization|quantization_level|dtype|precision|arch|family|format)",
    re.IGNORECASE,
)
_NESTED = ("meta", "metadata", "details", "info", "model_info", "config")
# vLLM and llama.cpp make these anew at each start or request.
_PASSING = ("created", "permission", "status", "state")
_CREDENTIAL_NAME = re.compile(
    r"auth(orization|entication)?$|(?<!routing)(?<!model)(?<!deployment)(?<!virtual)(?<!cache)[-_]key$|^key$|apikey|token$|secret|password"
    r"|cookie|signature|credential|jwt|assertion|client[-_]id$"
)
_CREDENTIAL_VALUE = re.compile(r"(bearer|basic) \S|sk-", re.IGNORECASE)
_HASH_ROUNDS = 20_000


def fingerprint_of(entry: Mapping[str, Any]) -> str:
    return _digest([_identifying(entry), _changed_on(entry)])


def whole_fingerprints(entry: Mapping[str, Any]) -> list[str]:
    """As store format 1 made it, of the whole entry; then as it was before any one other field had come."""
    lasting = {key: value for key, value in entry.items() if key not in _PASSING} | _changed_on(entry)
    others = [key for key in lasting if key not in _PASSING and key not in _identifying(entry)]
    return [_digest({key: lasting[key] for key in lasting if key != left_out}) for left_out in (None, *others)]


def headers_digest(headers: Mapping[str, str], url: str) -> str:
    """Of those that may pick the model, by lower-case name. The hash is a slow one, in case it holds a secret."""
    routing = sorted(without_credentials(headers).items())
    if not routing:
        return ""
    return hashlib.pbkdf2_hmac("sha256", json.dumps(routing).encode(), url.encode(), _HASH_ROUNDS, 8).hex()


def without_credentials(table: Mapping[str, Any]) -> dict[str, Any]:
    """Headers, or the fields of a body, less those that look like a key. Some gateways take one in the body."""
    return {
        name: without_credentials(value) if isinstance(value, Mapping) else value
        for name, value in table.items()
        if not (isinstance(value, str) and (_CREDENTIAL_NAME.search(name.lower()) or _CREDENTIAL_VALUE.match(value)))
    }


def _identifying(table: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for key, value in table.items():
        if _IDENTIFYING.fullmatch(key):
            found[key] = value
        elif key in _NESTED and isinstance(value, dict):
            found[key] = _identifying(value) or None
    return {key: value for key, value in found.items() if value is not None}


def _changed_on(entry: Mapping[str, Any]) -> dict[str, Any]:
    """In Ollama's /v1, `created` is when the model last changed, and all that it tells."""
    return {"created": entry.get("created")} if entry.get("owned_by") == "library" else {}


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]
