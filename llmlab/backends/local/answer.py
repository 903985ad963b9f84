"""A row as the caller sees it: pieces while it is written and a completion at the end, in OpenAI's wire form too."""

import uuid
from typing import TYPE_CHECKING, Any

from llmlab.protocol import Completion, Delta, Emit, Usage

if TYPE_CHECKING:
    from llmlab.backends.local.generation import Generation


class Answer:
    def __init__(self, row: "Generation", model: str, stream_to: Emit | None) -> None:
        self._row, self._model, self._stream_to = row, model, stream_to
        self._id = f"local-{uuid.uuid4().hex}"
        self._chunks: list[dict[str, Any]] = []
        self._reasoning_sent = self._words_sent = 0

    def stream(self) -> None:
        """Emit whatever has become certain since the last call."""
        self._send_new(*self._row.text.settled())

    def completion(self) -> Completion:
        row = self._row
        reasoning, words, calls = row.text.final()
        cut_short = not (row.ended or row.text.stopped)
        reason = "length" if cut_short else "tool_calls" if calls else "stop"
        counts = {"prompt_tokens": len(row.prompt), "completion_tokens": len(row.generated)}
        counts["total_tokens"] = sum(counts.values())
        wire_calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in calls
        ]
        raw: Any = self._chunks
        if self._stream_to:
            self._send_new(reasoning, words)
            if calls:
                self._send({"tool_calls": [{"index": n} | call for n, call in enumerate(wire_calls)]})
            self._send({}, reason, usage=counts)
        else:
            extras = _filled(reasoning_content=reasoning, tool_calls=wire_calls)
            message = {"role": "assistant", "content": words} | extras
            raw = self._envelope("chat.completion", {"message": message, "finish_reason": reason}, usage=counts)
        return Completion(
            text=words,
            finish_reason=reason,
            usage=Usage(**counts),
            stopped_by=None if reason != "stop" else "stop string" if row.text.stopped else "end",
            reasoning=reasoning or None,
            tool_calls=calls,
            token_ids=row.generated,
            tokens=[row.vocabulary.token_text(token) for token in row.generated],
            logprobs=row.logprobs,
            alternatives=row.alternatives or None,
            logprobs_kind="raw",
            id=self._id,
            model=self._model,
            raw=raw,
        )

    def _send_new(self, reasoning: str, words: str) -> None:
        if delta := _filled(content=words[self._words_sent :], reasoning_content=reasoning[self._reasoning_sent :]):
            self._reasoning_sent, self._words_sent = len(reasoning), len(words)
            self._send(delta)

    def _send(self, delta: dict[str, Any], reason: str | None = None, **extras: Any) -> None:
        if not self._chunks:
            delta = {"role": "assistant"} | delta
        chunk = self._envelope("chat.completion.chunk", {"delta": delta, "finish_reason": reason}, **extras)
        self._chunks.append(chunk)
        if self._stream_to:
            self._stream_to(Delta(delta.get("content", ""), delta.get("reasoning_content", ""), chunk))

    def _envelope(self, kind: str, choice: dict[str, Any], **extras: Any) -> dict[str, Any]:
        return {"id": self._id, "object": kind, "model": self._model, "choices": [{"index": 0} | choice], **extras}


def _filled(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
