"""Which one of some labels a reply gives."""

import re
from collections.abc import Iterable

from llmlab.analysis.answers.marks import before_next_question, marked, sentences
from llmlab.analysis.answers.markup import folded, plain
from llmlab.analysis.answers.phrases import as_whole_words, read_phrase

_SHORT_ANSWER = 3  # words
_DENIAL = re.compile(
    r"(?:\b(?:not|cannot|never|neither|nor|rather than|instead of)|n't)"
    r"(?: (?:an?|the|as|be|to|it|it's|is|this|that|so|very|quite|at all|\w+ly|about|for|related|think|believe|say"
    r"|seem|look|sound|like|call|consider|considered|classify|classified|option|choice)){0,5} [\"'(]*$"
    r"|\b(?:no |non[- ]?)$|(?:不是|不属于|[不非])[\"'(]*$",
    re.IGNORECASE,
)
_REJECTION = re.compile(r"""["')]* (?:is not|isn't|(?:is|would be) (?:wrong|incorrect))\b|["')]*\?""")
# In "no doubt" and "other issues", these are not the labels.
_COMMON_WORDS = {
    "no": r"(?<=/)no\b|(?<=or )no\b|\bno(?! ?\w|-\w)|\bno(?= or )",
    "other": r"\b(?<!each )other\b(?! (?!(?:or|and|is|as|because|since|should|team|category|label|class)\b)\w)",
}
_OPENS = re.compile(r"""(?:[\w ]{1,30}: *)?[\W_]*""")
_STANDS = re.compile(r"""["'\])}]*(?: *$| *[,:;(!]| -|-(?!\w)| [^\w\s]|\.(?!\w))""")
_REASON = re.compile(r" (?:because|since|as|although|though|but) |[;(]|, (?:not|which) ")


class Labels:
    """Case and spacing are ignored, and `card_arrival` is `card arrival`."""

    def __init__(self, labels: Iterable[str]) -> None:
        spellings = [(phrase, label.strip()) for label in labels if (phrase := read_phrase(label))]
        self._by_key = {_key(phrase): label for phrase, label in sorted(spellings, reverse=True)}
        # The longest first, so that "very positive" and "not spam" are not taken for "positive" and "spam".
        keys = sorted(self._by_key, key=len, reverse=True)
        patterns = [_COMMON_WORDS.get(key) or _pattern(key) for key in keys]
        starts = "".join(re.escape(key[0]) for key in keys)
        self._pattern = re.compile(rf"(?=[{starts}\u05d0-\u064a])(?:{'|'.join(f'({one})' for one in patterns)})")
        self._in_order = [self._by_key[key] for key in keys]

    def __len__(self) -> int:
        return len(self._by_key)

    def exactly(self, text: str) -> str | None:
        return self._by_key.get(_key(read_phrase(text) or ""))

    def read(self, reply: str) -> str | None:
        """The label that is marked or stands alone, or else the only one that is named."""
        if label := self.exactly(reply):
            return label
        text = before_next_question(plain(reply))
        if stated := self.stated(text):
            return only(stated)
        answers_otherwise = any(len(mark.text.split()) <= _SHORT_ANSWER for mark in marked(text))
        return None if answers_otherwise else only(self.asserted(folded(text)))

    def stated(self, text: str) -> set[str]:
        """What a plain text gives as its answer, which is several labels if it hedges."""
        for mark in marked(text, picks=True):
            said = _REASON.split(folded(mark.text))[0]
            is_working = mark.may_be_heading and len(said.split()) > 2 * _SHORT_ANSWER and text[mark.end + 1 :].strip()
            if not is_working and (labels := self.asserted(said)):
                return labels
        standing: set[str] = set()
        for sentence in map(folded, sentences(text.replace("?", "?;"))):
            first = self._pattern.search(sentence)
            if first and _OPENS.fullmatch(sentence, 0, first.start()) and _STANDS.match(sentence, first.end()):
                standing |= self.asserted(sentence)
        return standing

    def named(self, words: str) -> set[str]:
        return {self._label(found) for found in self._pattern.finditer(words)}

    def asserted(self, words: str) -> set[str]:
        """The labels in some folded words, unless there is just one and they deny it."""
        found = list(self._pattern.finditer(words))
        labels = set(map(self._label, found))
        return set() if len(labels) == 1 and any(map(is_denied, found)) else labels

    def _label(self, found: re.Match[str]) -> str:
        return self._in_order[(found.lastindex or 0) - 1]


def is_denied(found: re.Match[str]) -> bool:
    before = found.string[max(found.start() - 50, 0) : found.start()]
    return bool(_DENIAL.search(before) or _REJECTION.match(found.string, found.end()))


def only(answers: set[str]) -> str | None:
    return next(iter(answers)) if len(answers) == 1 else None


def _pattern(key: str) -> str:
    return as_whole_words(key, "[ _-]".join(map(re.escape, key.split())))


def _key(phrase: str) -> str:
    return re.sub(r"(?<=[^\W_])[_-](?=[^\W_])", " ", phrase)
