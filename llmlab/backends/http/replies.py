"""Reads a reply. An unstreamed one is a stream of one chunk, so the two can't disagree."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

from llmlab.backends.http.pieces import Logprobs, Text, ToolCalls
from llmlab.protocol import Completion, Delta, Usage
from llmlab.protocol.thoughts import ThinkTags

StoppedBy = Literal["end", "stop string", "unknown"]

_STOPS: dict[object, StoppedBy] = {"end_turn": "end", "eos": "end", "eos_token": "end", "stop_sequence": "stop string"}
_FINISH_REASONS = {"model_length": "length", "max_tokens": "length", "function_call": "tool_calls"}
_FINISH_REASONS |= dict.fromkeys(("safety", "recitation", "prohibited_content"), "content_filter")  # Gemini
_FAILED = ("error", "abort", "aborted", "insufficient_system_resource", "malformed_function_call")
_SELF_DESCRIPTION = {"model": "model", "system_fingerprint": "system_fingerprint", "provider": "upstream"}
_CACHE_STATUS = (b"cf-aig-cache-status", b"x-openrouter-cache-status", b"x-portkey-cache-status")
_COST_HEADER = b"x-litellm-response-cost"


def error_in(data: object) -> object:
    """The error that came in place of a reply or a chunk, if any."""
    if isinstance(data, list) and data:
        return error_in(data[0])
    if not isinstance(data, dict):
        return None
    if data.get("error") or data.get("object") == "error":
        return data
    if message := (data.get("x_groq") or {}).get("error"):
        return {"error": message}
    for choice in data.get("choices") or ():
        if choice.get("error"):
            return {"error": choice["error"]}
        if str(reason := choice.get("finish_reason")).lower() in _FAILED:
            return {"error": f"the reply ended with finish_reason {choice.get('native_finish_reason') or reason!r}"}
    return None


class Reader:
    def __init__(self, body: Mapping[str, Any], logprobs_kind: Literal["raw", "processed", "unknown"]) -> None:
        self.text = Text()
        self.finish_reason: str | None = None
        self.has_choice = False
        self._body = body
        self._logprobs_kind = logprobs_kind
        self._reasoning = Text()
        self._tags = ThinkTags(expected="messages" in body)
        self._calls = ToolCalls()
        self._logprobs = Logprobs()
        self._usage = Usage()
        self._stopped_by: StoppedBy | None = None
        self._id: str | None = None
        self._described: dict[str, Any] = {}

    def in_openai_form(self, chunk: dict[str, Any], *, whole: bool) -> dict[str, Any]:
        return chunk

    def closing_chunk(self) -> dict[str, Any] | None:
        """For a stream that ended in good order without one, the last chunk that the server meant."""
        return None

    def read(self, raw: dict[str, Any], *, whole: bool = False) -> Delta:
        chunk = self.in_openai_form(raw, whole=whole)
        self._id = self._id or _name(chunk.get("id"))
        for key, field in _SELF_DESCRIPTION.items():
            if name := _name(chunk.get(key)):
                self._described[field] = name
        if usage := chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage"):
            self._usage = _usage(usage) or self._usage
        if not chunk.get("choices"):
            return Delta("", "", raw)
        choice = chunk["choices"][0]
        # Some servers put the whole message so far beside each delta.
        said = choice.get("delta") if not whole and "delta" in choice else choice.get("message")
        self.has_choice = self.has_choice or said is not None or "text" in choice
        said = said or {}
        answer, reasoning = _content(said.get("content") or said.get("refusal") or choice.get("text"))
        if whole and "timings" in chunk:  # llama.cpp repeats a message that it continues, but not in a stream
            answer = answer.removeprefix(_opening(self._body))
        reasoning += _reasoning(said)
        for fragment in said.get("tool_calls") or ():
            self._calls.add(fragment, whole=whole)
        if said.get("function_call") and not said.get("tool_calls"):
            self._calls.add({"function": said["function_call"]}, whole=whole)
        if isinstance(logprobs := choice.get("logprobs"), dict):
            self._logprobs.add(logprobs)
        elif isinstance(logprobs, float) and self._body.get("logprobs"):  # Together's streams
            self._logprobs.add({"tokens": [answer], "token_logprobs": [logprobs]})
        if (reason := _string(choice.get("finish_reason"))) and not self.finish_reason:
            self._finish(reason.lower(), choice)
        last = whole or self.finish_reason is not None
        answer, thought = self._tags.split(answer, last=last)
        return Delta(self.text.add(answer, last=last), self._reasoning.add(reasoning + thought, last=last), raw)

    def completion(self, raw: object, headers: Iterable[tuple[bytes, bytes]] = ()) -> Completion:
        told = {name.lower(): value for name, value in headers}
        usage = self._usage
        # LiteLLM says 0 for a model whose price it lacks.
        if usage.cost is None and (cost := _dollars(told.get(_COST_HEADER))):
            usage = replace(usage, cost=cost)
        calls = self._calls.finished(cut_off=self.finish_reason == "length")
        # A call that was asked for by name ends in "stop" at OpenAI.
        reason = "tool_calls" if calls and self.finish_reason == "stop" else self.finish_reason
        text, reasoning = self._tags.revised(str(self.text), str(self._reasoning))
        seen = self._logprobs
        asked = self._body.get("logprobs")
        wanted = self._body.get("top_logprobs") if asked is True else asked
        return Completion(
            text=text,
            finish_reason=reason,
            usage=usage,
            stopped_by=self._stopped_by if reason == "stop" else None,
            reasoning=reasoning if reasoning.strip() else None,
            tool_calls=calls,
            token_ids=seen.ids if seen.ids and all(isinstance(token_id, int) for token_id in seen.ids) else None,
            tokens=seen.tokens or None,
            logprobs=seen.chosen or None,
            alternatives=[top[:wanted] for top in seen.alternatives] if wanted and any(seen.alternatives) else None,
            logprobs_kind=self._logprobs_kind if seen.chosen else None,
            id=self._id,
            replayed=any(b"HIT" in told[name].upper() for name in _CACHE_STATUS if name in told),
            raw=raw,
            **self._described,
        )

    def _finish(self, reason: str, choice: dict[str, Any]) -> None:
        self.finish_reason = "stop" if reason in _STOPS else _FINISH_REASONS.get(reason, reason)
        told = _STOPS.get(reason) or _STOPS.get(choice.get("native_finish_reason"))  # OpenRouter
        for key in ("stop_reason", "matched_stop"):  # vLLM and SGLang: the string, or an end token's id, or null
            if key in choice and not told:
                told = "stop string" if isinstance(choice[key], str) else "end"
        self._stopped_by = told or ("unknown" if self._body.get("stop") else "end")


def _content(content: object) -> tuple[str, str]:
    """The answer and the reasoning in a string, or in a list of parts such as Mistral's."""
    if content is None or isinstance(content, str):
        return content or "", ""
    if not isinstance(content, list):
        raise TypeError(f"its content is a {type(content).__name__}")
    answer = "".join(part if isinstance(part, str) else part.get("text") or "" for part in content)
    return answer, "".join(_content(part.get("thinking"))[0] for part in content if isinstance(part, dict))


def _opening(body: Mapping[str, Any]) -> str:
    """The text of a trailing assistant message."""
    last = (body.get("messages") or [{}])[-1]
    return _content(last.get("content"))[0] if last.get("role") == "assistant" else ""


def _reasoning(said: dict[str, Any]) -> str:
    # Servers that send it under several names send the same text under each.
    details = said.get("reasoning_details") or ()
    return (
        _string(said.get("reasoning_content"))
        or _string(said.get("reasoning"))
        or "".join(part.get("text") or part.get("summary") or "" for part in details)
    )


def _usage(usage: dict[str, Any]) -> Usage | None:
    prompt = _count(usage.get("prompt_tokens", usage.get("input_tokens")))
    completion = _count(usage.get("completion_tokens", usage.get("output_tokens")))
    total = _count(usage.get("total_tokens"))
    cost = _cost(usage)
    if not (prompt or completion or total):  # no request has zero tokens, so the server doesn't count
        return Usage(cost=cost) if cost else None
    if not total and prompt is not None and completion is not None:
        total = prompt + completion
    reasoning = _count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
    cached = _count((usage.get("prompt_tokens_details") or {}).get("cached_tokens"))
    return Usage(prompt, completion, total, reasoning, cached, cost)


def _cost(usage: dict[str, Any]) -> float | None:
    """OpenRouter's. With the user's own key for the upstream, `cost` is only the router's fee."""
    cost = _dollars(usage.get("cost"))
    if cost is None or not usage.get("is_byok"):
        return cost
    upstream = _dollars((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    return None if upstream is None else cost + upstream


def _dollars(value: Any) -> float | None:
    if value is None or isinstance(value, bool):
        return None
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if 0 <= amount < math.inf else None


def _count(value: object) -> int | None:
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**53 else None


def _name(value: object) -> str | None:
    """Text that is fit for a column, which half a character is not."""
    return value.encode(errors="replace").decode() if isinstance(value, str) and value else None


def _string(value: object) -> str | None:
    return value if isinstance(value, str) and value else None
