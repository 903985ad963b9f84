"""A reply's text as its bytes arrive: where it stops, and how much of it is safe to show."""

import codecs
from collections.abc import Sequence

from llmlab.backends.local.tools import OPEN, split_calls
from llmlab.protocol import ToolCall
from llmlab.protocol.thoughts import ThinkTags, without_start_of


class ReplyText:
    def __init__(self, stop: Sequence[str], *, may_call: bool = False, thought_so_far: str | None = None) -> None:
        """`thought_so_far` is None for a model that doesn't think aloud, and THINK if the prompt opened a thought."""
        self._stop = stop
        self._longest_stop = max(map(len, stop), default=0)
        self._may_call = may_call
        self._thought_so_far = thought_so_far
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")  # holds back part of a character
        self.text = ""
        self.stopped = False

    def add(self, piece: bytes) -> None:
        before = len(self.text)
        self.text += self._decoder.decode(piece)
        if not self._stop:
            return
        # A stop string is for the answer. In a thought it would leave none.
        answer_start = len(self.text) - len(self._split_thought(self.text, final=False)[1])
        start = max(before - self._longest_stop, answer_start)
        if found := [index for stop in self._stop if (index := self.text.find(stop, start)) >= 0]:
            self.text, self.stopped = self.text[: min(found)], True

    def settled(self) -> tuple[str, str]:
        """The reasoning and the words that no later token can take back."""
        reasoning, words = self._split_thought(without_start_of(self._stop, self.text), final=False)
        if self._may_call:
            words = "" if words.lstrip()[:1] in ("", "{") else without_start_of([OPEN], words.partition(OPEN)[0])
        return reasoning, words

    def final(self) -> tuple[str, str, tuple[ToolCall, ...]]:
        reasoning, words = self._split_thought(self.text, final=True)
        return (reasoning, *split_calls(words)) if self._may_call else (reasoning, words, ())

    def _split_thought(self, text: str, *, final: bool) -> tuple[str, str]:
        if self._thought_so_far is None:
            return "", text
        words, thought = ThinkTags(expected=True).split(self._thought_so_far + text, last=final)
        return thought.strip(), words
