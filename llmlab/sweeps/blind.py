"""What a person or a model is shown of a pair, which is nothing that tells one condition from another."""

import json
import re
from difflib import SequenceMatcher
from functools import cache, reduce

import pandas as pd

from llmlab.analysis.pairs import FORFEIT, OPEN, SAME, WALKOVER, Pair
from llmlab.analysis.scoring.formats import calls_in, written_calls
from llmlab.files.plain_columns import plain_values
from llmlab.protocol.prompts import as_dialogue, content_of
from llmlab.protocol.rows import CAUSED_BY_REPLY
from llmlab.protocol.thoughts import without_thoughts

_FEWEST_SHARED = 5  # words and marks, spaces included. Two wordings share shorter stretches by chance


class Blind:
    """Rows go by their places in the frame."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._texts, self._calls, self._ids = (
            plain_values(frame[name]) for name in ("text", "tool_calls", "prompt_id")
        )
        self._failed = frame["error"].notna().tolist()
        spoiled = frame["error_kind"].isin(CAUSED_BY_REPLY) | frame["finish_reason"].isin(["content_filter"])
        self._spoiled = spoiled.tolist()
        self._wordings: dict[str, list[tuple[str, str]]] = {}
        distinct = frame[["prompt_id", "system", "prompt", "prompt_kind"]].drop_duplicates()
        for prompt_id, *wording in zip(*(plain_values(distinct[name]) for name in distinct), strict=True):
            self._wordings.setdefault(prompt_id, []).append(_written(*wording))
        self._shared = cache(self._shared_by_all)

    def prompt(self, row: int) -> str:
        """Where the conditions word a prompt differently, only what all of them say."""
        return self._shared(self._ids[row])

    def reply(self, row: int) -> str:
        """Its answer and its tool calls, without its thoughts."""
        parts = without_thoughts(self._texts[row] or "")[0].strip(), written_calls(calls_in(self._calls[row]))
        return "\n\n".join(filter(None, parts))

    def foregone(self, pair: Pair) -> str | None:
        """The outcome of a pair that leaves nothing to choose."""
        first, second = pair
        if any(self._failed[row] and not self._spoiled[row] for row in pair):
            return OPEN
        if self._spoiled[first] != self._spoiled[second]:
            return FORFEIT if self._spoiled[first] else WALKOVER
        return SAME if self._spoiled[first] or self.reply(first) == self.reply(second) else None

    def _shared_by_all(self, prompt_id: str) -> str:
        systems, prompts = zip(*self._wordings[prompt_id], strict=True)
        parts = systems[0] if len(set(systems)) == 1 else "", reduce(_common, sorted(set(prompts), key=_by_length))
        return "\n\n".join(filter(None, parts))


def _written(system: str | None, prompt: str, kind: str | None) -> tuple[str, str]:
    """The system prompt and the rest, as text."""
    if kind != "messages":
        return system or "", prompt
    messages = json.loads(prompt)
    opening = content_of(messages.pop(0)) if messages[0].get("role") in ("system", "developer") else None
    return "\n\n".join(filter(None, (system, opening))), as_dialogue(messages)


def _by_length(text: str) -> tuple[int, str]:
    return len(text), text


def _common(shorter: str, longer: str) -> str:
    if shorter in longer:
        return shorter
    ours, theirs = (re.findall(r"\w+|\W", text) for text in (shorter, longer))
    blocks = SequenceMatcher(None, ours, theirs).get_matching_blocks()
    stretches = [(size, "".join(ours[start : start + size]).strip()) for start, _, size in blocks]
    worded = [(size, text) for size, text in stretches if re.search(r"\w", text)]
    most = max((len(text) for _, text in worded), default=0)
    return " … ".join(text for size, text in worded if size >= _FEWEST_SHARED or len(text) == most)
