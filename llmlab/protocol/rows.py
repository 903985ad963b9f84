"""The shape of a sweep's result: a row per sample."""

from collections.abc import Container
from typing import Any

Record = dict[str, Any]  # one answered or failed request, keyed by column name; what is unknown is left out

# Column name to pandas dtype. A prompt file's other columns and the scores follow these.
COLUMNS = {
    "provider": "string",
    "model": "string",
    "variant": "string",  # missing in a plain sweep
    "prompt_id": "string",
    "prompt": "string",  # as it was sent; a conversation is its messages as JSON
    "parameter": "string",
    "value": "float64",  # missing for "off"
    "label": "string",
    "condition_id": "int64",  # its place in the run's `info.conditions`
    "sample_id": "int64",
    "seed": "Int64",  # missing where none was sent
    "text": "string",  # for a failed row, what had arrived
    "finish_reason": "string",
    "prompt_tokens": "Int64",
    "completion_tokens": "Int64",
    "total_tokens": "Int64",
    "reasoning_tokens": "Int64",
    "cost": "float64",  # US dollars, as paid when the sample was first drawn
    "latency_s": "float64",
    "created": "datetime64[us, UTC]",
    "served_model": "string",
    "reply_id": "string",  # this and the next two are what the server said of itself
    "system_fingerprint": "string",
    "upstream": "string",  # the provider behind a router
    "fallback_for": "string",  # the preferred model, if it was not there
    "cached": "bool",
    "error": "string",
    "error_kind": "string",  # one of CAUSED_BY_REPLY, or missing where the reply had no part in the error
    "contradiction": "string",  # which of CONTRADICTIONS the reply's own numbers show
    "sent": "object",  # {setting: value}
    "dropped": "object",  # {setting: reason}
    "prompt_kind": "string",  # "chat", "raw" or "messages"
    "system": "string",
    "stopped_by": "string",
    "reasoning": "string",
    "tool_calls": "object",  # [{"id", "name", "arguments"}], or None
    "token_ids": "object",  # [int], or None
    "logprobs": "object",  # [float or None], or None
    "logprobs_kind": "string",
}
CAUSED_BY_REPLY = ("invalid", "filtered", "timeout")
RowKey = tuple[int, int, int]  # the numbers of a row's prompt, condition and sample
RESERVED = {*COLUMNS, "entropy", "kept", "reader_surprise"}


def free_name(name: str, taken: Container[str]) -> str:
    """A user's column keeps its name unless one of llmlab's has it."""
    if name not in RESERVED:
        return name
    while name in RESERVED or name in taken:
        name = f"input_{name}"
    return name
