"""The parts of a reply that servers split at will, put back together."""

import codecs
import json
from dataclasses import dataclass, field
from typing import Any

from llmlab.protocol import ToolCall
from llmlab.protocol.completion import PLACEHOLDER_LOGPROB


class Text:
    """Text whose pieces may end in half of a surrogate pair, since JSON counts in UTF-16."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._decoder = codecs.getincrementaldecoder("utf-16-le")("replace")

    def add(self, piece: str, *, last: bool = False) -> str:
        """Returns the whole characters that this piece completes."""
        whole = self._decoder.decode(piece.encode("utf-16-le", "surrogatepass"), last)
        self._pieces.append(whole)
        return whole

    def __str__(self) -> str:
        return "".join(self._pieces)


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: Text = field(default_factory=Text)
    has_arguments: bool = False


class ToolCalls:
    """OpenAI numbers its fragments. Others give every call index 0, give no index, or repeat the id and name."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._at_index: dict[object, _Call] = {}
        self._with_id: dict[str, _Call] = {}

    def add(self, fragment: dict[str, Any], *, whole: bool) -> None:
        function = fragment.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments, ensure_ascii=False)
        call_id = "" if fragment.get("id") in (None, "null") else str(fragment["id"])  # "null" is Mistral's default
        call = None if whole else self._continued(fragment.get("index"), call_id, name)
        if call is None:
            self._calls.append(call := _Call())
        call.id = call.id or call_id
        self._at_index[fragment.get("index")] = self._at_index[None] = self._with_id[call.id] = call
        if name != call.name:
            call.name += name
        call.arguments.add(arguments)
        call.has_arguments = call.has_arguments or bool(arguments)

    def finished(self, *, cut_off: bool) -> tuple[ToolCall, ...]:
        calls: dict[str, ToolCall] = {}
        for number, call in enumerate(self._calls, start=1):
            call.arguments.add("", last=True)
            # No arguments mean a function that takes none, unless the reply ended before they could come.
            empty = "" if cut_off and call is self._calls[-1] else "{}"
            call_id = call.id if call.id and call.id not in calls else f"call{number:05}"
            calls[call_id] = ToolCall(call_id, call.name, str(call.arguments) if str(call.arguments).strip() else empty)
        return tuple(calls.values())

    def _continued(self, index: object, call_id: str, name: str) -> _Call | None:
        call = self._at_index.get(index)
        if call is None:
            return None
        if call_id and call.id:
            if call_id == call.id:
                return call
            # Some servers draw a new id for each fragment; a new call has a name.
            return self._with_id.get(call_id) or (None if name else call)
        return None if name and call.has_arguments and _is_json(str(call.arguments)) else call


class Logprobs:
    """From chat's list of entries, or from the parallel lists of /completions."""

    def __init__(self) -> None:
        self.ids: list[Any] = []
        self.tokens: list[str] = []
        self.chosen: list[float | None] = []
        self.alternatives: list[list[tuple[str, float]]] = []

    def add(self, logprobs: dict[str, Any]) -> None:
        for entry in logprobs.get("content") or logprobs.get("refusal") or ():
            others = [(_text_of(other), other.get("logprob")) for other in entry.get("top_logprobs") or ()]
            self._append(entry.get("id"), _text_of(entry), entry.get("logprob"), others)
        tokens = logprobs.get("tokens") or ()
        tops = logprobs.get("top_logprobs") or [None] * len(tokens)
        if isinstance(tops, dict):  # Together's one table, which can only be placed in a reply of one token
            tops = [tops if len(tokens) == 1 else None] * len(tokens)
        for token, logprob, top in zip(tokens, logprobs.get("token_logprobs") or (), tops, strict=False):
            self._append(None, token, logprob, list((top or {}).items()))

    def _append(self, token_id: object, token: str, logprob: object, others: list[tuple[str, object]]) -> None:
        self.ids.append(token_id)
        self.tokens.append(str(token))
        self.chosen.append(_known(logprob))
        known = [(str(text), number) for text, value in others if (number := _known(value)) is not None]
        self.alternatives.append(sorted(known, key=lambda pair: -pair[1]))


def _text_of(entry: dict[str, Any]) -> str:
    """From its bytes if it can be, since only they keep a part of a character."""
    octets = entry.get("bytes")
    return bytes(octets).decode("utf-8", "backslashreplace") if octets and isinstance(octets, list) else entry["token"]


def _known(logprob: object) -> float | None:
    return float(logprob) if isinstance(logprob, int | float) and PLACEHOLDER_LOGPROB < logprob < 1 else None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
