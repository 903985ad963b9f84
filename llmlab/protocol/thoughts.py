"""Telling what a model thought from what it answered."""

THINK, END_THINK = "<think>", "</think>"


class ThinkTags:
    """Parts a leading <think>...</think> from the answer. Either tag may be cut anywhere."""

    def __init__(self, *, expected: bool) -> None:
        self._place = "start" if expected else "answer"
        self._held = ""

    def split(self, piece: str, *, last: bool = False) -> tuple[str, str]:
        """The answer and the reasoning that are now certain."""
        text, reasoning, self._held = self._held + piece, "", ""
        if self._place == "start":
            if text.lstrip().startswith(THINK):
                text, self._place = text.lstrip().removeprefix(THINK), "thinking"
            elif THINK.startswith(text.lstrip()) and not last:
                text, self._held = "", text
            else:
                self._place = "answer"
        if self._place == "thinking":
            reasoning, closed, text = text.partition(END_THINK)
            if closed:
                self._place = "after"
            elif not last and (start := reasoning.rfind("<")) >= 0 and END_THINK.startswith(reasoning[start:]):
                reasoning, self._held = reasoning[:start], reasoning[start:]
        if self._place == "after" and (text := text.lstrip()):
            self._place = "answer"
        return text, reasoning
