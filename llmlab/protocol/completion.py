"""A model's answer, the same from every backend. What is unknown is None, never 0."""

from dataclasses import dataclass, field
from typing import Any, Literal

PLACEHOLDER_LOGPROB = -9999  # what OpenAI-style servers write for "too unlikely to tell"
LOOPED = "repetition"  # the finish_reason of a reply that the server ended for repeating itself


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    reasoning_tokens: int | None = None  # part of completion_tokens
    cached_tokens: int | None = None  # part of prompt_tokens
    cost: float | None = None  # US dollars, if the server says what it billed


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON text as the model wrote it, which may be invalid


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    finish_reason: str | None
    usage: Usage = field(default_factory=Usage)
    stopped_by: Literal["end", "stop string", "unknown"] | None = None  # set when finish_reason is "stop"
    reasoning: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    # These four have an entry per generated token.
    token_ids: list[int] | None = None
    tokens: list[str] | None = None
    logprobs: list[float | None] | None = None
    alternatives: list[list[tuple[str, float]]] | None = None  # (token, logprob), likeliest first
    # "raw" logprobs are the model's own; "processed" ones come after temperature and truncation.
    logprobs_kind: Literal["raw", "processed", "unknown"] | None = None
    id: str | None = None
    model: str | None = None  # as the server reports it
    system_fingerprint: str | None = None
    upstream: str | None = None  # the provider behind a router
    replayed: bool = False  # a gateway says that it came from its cache
    raw: Any = None  # the server's JSON; for a stream, the list of its chunks
