"""The ways to match: how each reads a reply and an expected answer, and when the two agree."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import eq

from llmlab.analysis.answers.choices import read_choice, stated_choice
from llmlab.analysis.answers.labels import Labels
from llmlab.analysis.answers.markup import plain
from llmlab.analysis.answers.numbers import read_number
from llmlab.analysis.answers.numerals import same_number
from llmlab.analysis.answers.phrases import holds, read_phrase, read_words

Reader = Callable[[str, str], str | None]  # of a text and its prompt

_NAMES_MARKUP = re.compile(r"\\\*|\[[^\]]*\*|[#`_]|[^\x00-\x7f]")


@dataclass(frozen=True, eq=False)
class Rule:
    read: Reader
    expect: Reader  # None means that the rule doesn't fit that expected answer
    agree: Callable[[str, str], bool]
    seeks: str  # for errors and notes: "no ..."


def number_rule(tolerance: float) -> Rule:
    read = _of_text(read_number)
    return Rule(read, read, partial(same_number, tolerance=tolerance), "number")


def label_rule(labels: Labels) -> Rule:
    return Rule(_of_text(labels.read), _of_text(labels.exactly), eq, "single label")


def _of_text(read: Callable[[str], str | None]) -> Reader:
    return lambda text, _: read(text)


def _same_phrase(answer: str, wanted: str) -> bool:
    return answer == wanted or (answer.endswith("%") and _is_share(wanted) and same_number(answer, wanted))


def _is_share(wanted: str) -> bool:
    """A spreadsheet's cell that shows 25% holds 0.25."""
    return wanted.startswith(("0.", "-0."))


def _pattern(cell: str) -> str | None:
    try:
        _compiled(cell)
    except (re.error, OverflowError):
        return None
    return cell


def _is_found(reply: str, pattern: str) -> bool:
    """A pattern that is about Markdown or typography has to see them."""
    search = _compiled(pattern).search
    return bool(search(reply) or (not _NAMES_MARKUP.search(pattern) and search(plain(reply))))


_compiled = lru_cache(maxsize=1024)(re.compile)

EXACT = Rule(_of_text(read_phrase), _of_text(read_phrase), _same_phrase, "text")
CONTAINS = Rule(_of_text(read_words), _of_text(read_words), holds, "text")
REGEX = Rule(_of_text(str), _of_text(_pattern), _is_found, "valid pattern")
CHOICE = Rule(read_choice, stated_choice, eq, "option's letter")
