"""A judge's grade, or its choice of two replies."""

import re
from typing import Any

from llmlab.analysis.answers.fields import read_field
from llmlab.analysis.answers.labels import only
from llmlab.analysis.answers.markup import plain
from llmlab.protocol.thoughts import without_thoughts

_KEYS = ("verdict", "grade", "score", "rating", "winner", "choice", "better", "answer")
_MARK = rf"(?:(?:final|overall|my|the) )*(?:{'|'.join(_KEYS)})(?: is:?| ?[:=])"
_ENDS = r"""["'\])]* *(?:$|[.!](?!\S)|\([^)]*\)\.?$|-(?= [^\d])|because\b|since\b)"""
_GRADE = r"(\d+(?:\.\d+)?)(?: ?(?:/|out of) ?(\d+))?"
_GRADE_LEADS = r"(?:give|rate|grade|score) (?:it|this|th(?:e|is) reply)(?: as)?(?: an?)?"
_SIDE = r"(?:a |reply |response )?(a|b|tie)"
_SIDE_LEADS = r"i prefer|i choose|it(?: is|'s)"
_IS_BETTER = re.compile(r"(?:^|[.:,] )(?:reply |response )?(a|b) is (?:the |much |clearly )?better\b(?![^.]*\?)", re.M)


def read_grade(reply: str, scale: int, *, finished: bool = True) -> str | None:
    """A number from 1 to `scale` that is in JSON, is marked or stands alone. "3 or 4" and "8/10" give none."""
    stated = _stated(_said(reply, finished), _GRADE, _GRADE_LEADS)
    grade = only({f"{float(number):g}" if top in ("", str(scale)) else "0" for number, top in stated})
    return grade if grade and 1 <= float(grade) <= scale else None


def read_side(reply: str, *, finished: bool = True) -> str | None:
    """A, B or tie. "A vivid reply" and "A or B?" give none."""
    text = _said(reply, finished)
    side = only(set(_stated(text, _SIDE, _SIDE_LEADS) or _IS_BETTER.findall(text)))
    return {"a": "A", "b": "B", "tie": "tie"}.get(side or "")


def _said(reply: str, finished: bool) -> str:
    text = without_thoughts(reply)[0].strip()
    if not finished:  # it may have been thinking aloud, so only a whole first line counts
        text = text.partition("\n")[0] if "\n" in text else ""
    text = next((value for key in _KEYS if (value := read_field(text, key))), text)
    # A numbered or lettered list would pass for answers, and so would the one item of it that a judge wrote.
    return plain(re.sub(r"(?m)^\W*\w[.):]\W* (?=\w)", "item ", text)).lower()


def _stated(text: str, answer: str, leads: str) -> list[Any]:
    """The marked answers, or else those that open a line. A mark inside a sentence may be a quotation."""
    marked, unmarked = rf"(?:^|[.!] ){_MARK}\s*|\[\[", rf"^|\b(?:{leads}) "
    for opening, ending in ((marked, rf"{_ENDS}|[,;] (?!or |\d)"), (unmarked, _ENDS)):
        if found := re.findall(rf"""(?m)(?:{opening})["'\[]*{answer}(?:{ending})""", text):
            return found
    return []
