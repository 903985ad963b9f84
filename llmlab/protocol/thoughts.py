"""Telling what a model thought from what it answered."""

import json
import re
from collections.abc import Sequence

THINK = "<think>"

# What opens a thought, and what closes it, in the families that are trained to think aloud.
_TRAINED = {
    THINK: "</think>",  # DeepSeek, Qwen, GLM and most others
    "[THINK]": "[/THINK]",  # Magistral
    "◁think▷": "◁/think▷",  # Kimi
    "<seed:think>": "</seed:think>",
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThinker
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss
    "Here is my thought process:": "Here is my response:",  # Granite
    "Here are my reasoning steps:": "[BEGIN FINAL RESPONSE]",  # Apriel
}
# A prompt may have asked for these, so they stay in a reply's text, and only scorers pass over them.
_ASKED_FOR = {f"<{name}>": f"</{name}>" for name in ("thinking", "thought", "reasoning", "scratchpad")}
_CLOSING = _TRAINED | _ASKED_FOR
# Any model may write these in earnest, so neither marks a thought without its other half.
_PROSE = [mark for pair in _TRAINED.items() for mark in pair if mark.startswith("Here")]
_GPT_OSS_WITHOUT_TOKENS = "assistantfinal"
_MARK = re.compile("|".join(map(re.escape, [*_CLOSING, *_CLOSING.values(), _GPT_OSS_WITHOUT_TOKENS])))
_QUOTES = ("``", '""', "''")


class ThinkTags:
    """Parts a leading thought from the answer, as a reply arrives. Either of its marks may be cut anywhere."""

    def __init__(self, *, expected: bool) -> None:
        self._expected = expected
        self._place = "start" if expected else "answer"
        self._closing = self._held = ""

    def split(self, piece: str, *, last: bool = False) -> tuple[str, str]:
        """The answer and the reasoning that are now certain."""
        text, reasoning, self._held = self._held + piece, "", ""
        if self._place == "start":
            start, openings = text.lstrip(), [mark for mark in _TRAINED if mark not in _PROSE]
            if opening := next(filter(start.startswith, openings), None):
                text, self._place, self._closing = start.removeprefix(opening), "thinking", _TRAINED[opening]
            elif any(mark.startswith(start) for mark in openings) and not last:
                text, self._held = "", text
            else:
                self._place = "answer"
        if self._place == "thinking":
            reasoning, closed, text = text.partition(self._closing)
            if closed:
                self._place = "after"
            elif not last:
                certain = without_start_of([self._closing], reasoning)
                reasoning, self._held = certain, reasoning[len(certain) :]
        if self._place == "after" and (text := text.lstrip()):
            self._place = "answer"
        return text, reasoning

    def revised(self, answer: str, reasoning: str) -> tuple[str, str]:
        """The whole answer and reasoning. Only a closing mark shows that the chat template had opened a thought."""
        marks = _marks(answer) if self._expected and not reasoning.strip() else []
        if marks and _closes_alone(marks[0][0]) and marks[0][0] not in _ASKED_FOR.values():
            return answer[marks[0].end() :].lstrip(), answer[: marks[0].start()]
        return answer, reasoning


def without_thoughts(text: str) -> tuple[str, str | None]:
    """A whole reply's answer, and its thoughts if it has any. A thought that never ends leaves no answer."""
    marks, place = _marks(text), 0
    last_of = {mark[0]: mark.start() for mark in marks}
    answer, thoughts = list[str](), list[str]()
    for mark in marks:
        if mark.start() < place:
            continue
        before, closing = text[place : mark.start()], _CLOSING.get(mark[0])
        if closing and last_of.get(closing, -1) > mark.start():
            end = text.index(closing, mark.end())
            answer.append(before)
            thoughts.append(text[mark.end() : end])
            place = end + len(closing)
        elif closing and mark[0] not in _PROSE and before.rstrip(" ")[-1:] in ("", "\n"):
            answer.append(before)
            thoughts.append(text[mark.end() :])
            place = len(text)
        elif _closes_alone(mark[0]):
            answer, place = [], mark.end()
            thoughts.append(before)
    return ("".join([*answer, text[place:]]).strip(), "\n".join(thoughts).strip()) if thoughts else (text, None)


def without_start_of(markers: Sequence[str], text: str) -> str:
    """`text` less any ending that might grow into a marker."""
    for start in range(max(len(text) - max(map(len, markers), default=0), 0), len(text)):
        if any(marker.startswith(text[start:]) for marker in markers):
            return text[:start]
    return text


def _marks(text: str) -> list[re.Match[str]]:
    """Those in quotes or in a reply that is JSON are only spoken of."""
    marks = [
        mark
        for mark in _MARK.finditer(text)
        if text[mark.start() - 1 : mark.start()] + text[mark.end() : mark.end() + 1] not in _QUOTES
    ]
    return [] if marks and _is_json(text) else marks


def _closes_alone(mark: str) -> bool:
    return mark not in _CLOSING and mark not in _PROSE


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
