"""The shape of a sweep's result: a row per sample, and one record about the run."""

from dataclasses import dataclass, field
from typing import Any

Record = dict[str, Any]  # one answered or failed request, keyed by column name; what is unknown is left out

# Column name to pandas dtype. A prompt file's other columns and the scores follow these.
COLUMNS = {
    "provider": "string",
    "model": "string",
    "prompt_id": "string",
    "prompt": "string",  # a conversation is its messages as JSON
    "parameter": "string",
    "value": "float64",  # missing for "off"
    "label": "string",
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
    "fallback_for": "string",  # the preferred model, if it was not there
    "cached": "bool",
    "error": "string",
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


@dataclass(frozen=True)
class RunInfo:
    """What a run's rows share. All of it is JSON data, and none of it is a prompt's or a reply's text."""

    provider: str
    model: str
    parameter: str
    labels: list[str]  # in plan order
    samples: int  # per prompt and value
    planned: int  # rows, had it run to its end
    seed: int
    settings: dict[str, Any]  # the stored settings that the values were laid over
    held: dict[str, Any]  # the other settings, as they were sent
    id: int | None = None  # in the store
    options: dict[str, Any] = field(default_factory=dict)  # tools, tool_choice and response_format, if any
    notes: list[str] = field(default_factory=list)  # known before the first request
    scores: list[str] = field(default_factory=list)  # the frame's score columns
    model_labelled: list[str] = field(default_factory=list)  # those of them that a judge model gave
    order: str | None = None  # of the local sampler's stages
