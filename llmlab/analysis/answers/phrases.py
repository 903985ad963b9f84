"""A reply as a short phrase, and finding a phrase in a longer one."""

import re
from functools import lru_cache

from llmlab.analysis.answers.fields import canonical_json
from llmlab.analysis.answers.markup import folded, plain
from llmlab.analysis.answers.numerals import lone_number, numerals, same_number
from llmlab.analysis.words import UNSPACED

# Korean has spaces, but its particles join the word before them. Accents and Indic vowel signs belong to their word.
LETTER = rf"(?:[^\W{UNSPACED}가-힣]|[\u0300-\u036f\u0900-\u0963\u0981-\u0dff])"
_JOINED_WORDS = "[ובהלכמשوفبلك]"  # Hebrew's and Arabic's "and", "in" and "to" join the word after them
_WRAPPED = re.compile(r"""\\boxed\{(.+)\}|<answer>(.+)</answer>|#### ?(.+)|"([^"]+)"|'([^']+)'""")


def read_phrase(reply: str) -> str | None:
    """All of the reply, less its case, its spacing, a final full stop and any quotes or box around it."""
    text = _without_stop(read_words(canonical_json(reply) or reply) or "")
    if wrapped := _WRAPPED.fullmatch(text):
        text = _without_stop(wrapped[wrapped.lastindex or 0].strip())
    return lone_number(text) or text or None


def read_words(reply: str) -> str | None:
    text = folded(plain(reply))
    return (re.sub(r"\^(?<=[a-z].)(?=\d)", "", text) if "^" in text else text) or None  # m² is also typed m2


def holds(words: str, phrase: str) -> bool:
    """Whether the phrase is there as whole words. A number is found by its value, so 4 is not in 42, -4 or 3/4."""
    if (number := lone_number(phrase)) is None:
        return phrase in words and _finder(phrase).search(words) is not None
    # Among other numbers, a bare 25 is no sign of 25%.
    return any(same_number(one.answer, number) and f"{one.answer}%" != number for one in numerals(words))


def as_whole_words(phrase: str, pattern: str | None = None) -> str:
    """A pattern for the phrase, or `pattern` where it has the phrase's edges."""
    before = rf"(?<!{LETTER})" if re.match(LETTER, phrase) else ""
    after = rf"(?!{LETTER})" if re.match(LETTER, phrase[-1]) else ""
    if re.match("[\u05d0-\u05ea\u0621-\u064a]", phrase) and len(phrase) > 2:
        before += f"{_JOINED_WORDS}{{0,2}}"
    if phrase[0].isdigit():
        before += rf"(?<!\d[.,/])(?<!(?<!{LETTER})-)"
    if phrase[-1].isdigit():
        after += r"(?![.,/]\d)"
    return before + (pattern or re.escape(phrase)) + after


@lru_cache(maxsize=1024)
def _finder(phrase: str) -> re.Pattern[str]:
    return re.compile(as_whole_words(phrase))


def _without_stop(text: str) -> str:
    return text.rstrip(".。।" if text[-2:-1].isdigit() else ".。।!") or text
