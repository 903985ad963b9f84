"""One answered or failed request as JSON data: what the store keeps, and what a frame's row is made from."""

import time
from dataclasses import asdict, dataclass

from llmlab.errors import RequestFailed
from llmlab.protocol import Completion, Request
from llmlab.protocol.rows import Record


@dataclass(frozen=True, slots=True)
class Exchange:
    """A request with its answer."""

    request: Request
    completion: Completion
    latency_s: float
    cost: float | None


def record_of(exchange: Exchange) -> Record:
    completion, usage = exchange.completion, exchange.completion.usage
    record = {
        "seed": exchange.request.seed,
        "text": completion.text,
        "finish_reason": completion.finish_reason,
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "cost": exchange.cost,
        "latency_s": exchange.latency_s,
        "created": time.time(),
        "served_model": completion.model,
        "reply_id": completion.id,
        "system_fingerprint": completion.system_fingerprint,
        "upstream": completion.upstream,
        "stopped_by": completion.stopped_by,
        "reasoning": completion.reasoning,
        "tool_calls": [asdict(call) for call in completion.tool_calls] or None,
        "token_ids": completion.token_ids,
        "logprobs": completion.logprobs,
        "logprobs_kind": completion.logprobs_kind,
    }
    if completion.finish_reason == "content_filter":
        record |= {"error": "The provider's content filter stopped this reply.", "error_kind": "filtered"}
    return {column: value for column, value in record.items() if value is not None}


def record_of_failure(request: Request, error: RequestFailed) -> Record:
    failure = {"error": str(error), "error_kind": error.kind, "created": time.time()}
    return {"seed": request.seed, "text": error.partial_text or None} | failure
