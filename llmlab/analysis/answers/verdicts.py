"""A judge's yes or no."""

from llmlab.analysis.answers.fields import read_field
from llmlab.analysis.answers.labels import Labels, only
from llmlab.analysis.answers.marks import sentences
from llmlab.analysis.answers.markup import plain
from llmlab.protocol.thoughts import without_thoughts

_KEYS = ("verdict", "answer", "result", "judgment", "judgement", "decision")
_WORDS = {"yes": "yes", "true": "yes", "是": "yes", "是的": "yes", "no": "no", "false": "no", "否": "no", "不是": "no"}
_ALONE, _IN_PROSE = Labels(_WORDS), Labels(["yes", "no"])


def read_verdict(reply: str, *, finished: bool = True) -> str | None:
    """A verdict is in JSON, is marked or stands alone. "No doubt it is" and "Yes or no?" give none."""
    text = without_thoughts(reply)[0]
    if not finished:  # it may have been thinking aloud, so only what it opened with counts
        text = next(iter(sentences(text)), "")
    text = next((value for key in _KEYS if (value := read_field(text, key))), text)
    if word := _ALONE.exactly(text):
        return _WORDS[word]
    return only(_IN_PROSE.stated(plain(text)))
