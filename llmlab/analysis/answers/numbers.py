"""Which of the numbers in a reply is its answer."""

import re

from llmlab.analysis.answers.arithmetic import value_of, written
from llmlab.analysis.answers.marks import Mark, before_next_question, marked
from llmlab.analysis.answers.markup import folded, in_bold, plain
from llmlab.analysis.answers.numerals import CASED, CURRENCY, Numeral, in_digits, lone_number, numerals, same_number

_LONGEST = 200
_SAME_BUT_ROUNDED = 0.001
_SPACED_THOUSANDS = re.compile(r" (?<=\d )(?<!\d{4} )(?<![.,/^]\d )(?<![.,]\d\d )(?=\d{3}(?![\d/-]))")
_ROUGHLY = re.compile(
    r"(?:(?:about|approx\.|approximately|around|roughly|exactly|equal to|just)\b|[~≈ $])*+", re.IGNORECASE
)
_ALGEBRA = "abcinprtxyz"
# A letter that touches a number is a variable, unless it is one of the commonest units.
_UNIT = re.compile(
    rf"""(?<=[\dπ)%])\ *(?: °\ ?[CF]? | {CURRENCY} | [gmsL](?:\^[23])?
        | (?: (?<=\ )(?![{_ALGEBRA}]\b)[^\W\dπ] | [^\W\dπ]{{2}} | [^\W\d{CASED}π] ) (?:[^\W\d]|[ ./']|\^[23])*+ )$""",
    re.VERBOSE,
)
_WORD = re.compile(
    rf"""(?<![\\{{{CASED}]) (?!sin|cos|tan|log|ln) [{CASED}] (?: [{CASED}]{{2}} | [{CASED}']\ (?![-+*/=<>]\ ) )
       | [{CASED}]'[a-z] | [^\W\d{CASED}_π]""",
    re.VERBOSE,
)
_NEXT_ITEM = re.compile(r",? +(?:and|or) +|[,;] +|;|,(?=[A-Za-z]\w* ?=)")
_EQUATION = re.compile(r"[^=]*[a-z][^=]*[-+][^=]*= ?0")  # such as a line's, whose 0 says nothing
_RANGE_OR_DATE = re.compile(r"[\d.]+(?: ?- ?[\d.]+)+|\d+/\d+/\d+")
_OPERATION = re.compile(r"[\\∞√π±]|[\w)] ?[-+*/^,<>_] ?[-(\w]|\d:\d|\d ?[a-z(]")
_ASIDE = re.compile(r" \((?=[^()]*[A-Za-z=]{2}|[^()]* [*x+] )[^()]*\)(?! ?[-+*/^=])")
_EXPLAINED = re.compile(
    r"\s*(?:explanation|reason(?:ing)?|why|working|steps|confidence|here(?:'s| is) (?:why|how))\b", re.IGNORECASE
)
_EQUALS = re.compile(r"(?<![<>!])=|≈")


def read_number(reply: str) -> str | None:
    """A marked answer, or else the last number. An answer such as `2x+1` or `(1,2)` is kept as text."""
    text = _prepared(reply)
    return _stated(text) or _last(text, in_bold(reply)) or _last(in_digits(text[-2 * _LONGEST :]), [])


def stated_number(text: str) -> str | None:
    """The answer of a text that marks it or is nothing else."""
    return _stated(_prepared(text))


def _prepared(reply: str) -> str:
    return _SPACED_THOUSANDS.sub("", before_next_question(plain(reply)))


def _stated(text: str) -> str | None:
    for mark in marked(text):
        if answer := _in_mark(mark, text):
            return answer
    first, _, rest = text.partition("\n")
    if rest and _EXPLAINED.match(rest):
        return lone_number(first.rstrip(" ."))
    return None if rest else _whole(text)


def _in_mark(mark: Mark, text: str) -> str | None:
    is_working = mark.may_be_heading and bool(re.search(r"\d", text[mark.end : mark.end + 2 * _LONGEST]))
    if is_working and _EQUALS.search(mark.text) and not re.match(r"[A-Za-z] ?=[^=]*$|[^=(]*\(", mark.text):
        return None
    if mark.boxed and re.fullmatch(r"\d+!", mark.text):  # a factorial, where elsewhere it is an exclamation
        return mark.text
    if answer := _whole(mark.text):
        return answer
    said = _without_asides(mark.text if re.search(r"\d", mark.text) else in_digits(mark.text))
    # In "3 + 4 = 7 apples" it is the result, but in "7, since 3 + 4 = 7" it is the first.
    clause = re.split(r"[,;] | because | since | as | - (?=[A-Za-z])", said)[0]
    said = said[max((sign.end() for sign in _EQUALS.finditer(clause)), default=0) :]
    found = _asserted(said)
    if found and _ROUGHLY.fullmatch(said, 0, found[0].start):
        return _unless_hedged(found, 0, said)
    if len(found) == 1 and not is_working:
        return found[0].answer
    return folded(mark.text) if mark.boxed and not found else None


def _whole(text: str) -> str | None:
    """The answer, if the text is one expression, perhaps with a unit."""
    if len(text) > _LONGEST:
        return None
    text = text.rstrip(" .。$(").lstrip(" $")  # a reply may be cut off as an aside opens
    if listed := _list(text):
        return listed
    *working, result = _EQUALS.split(text)
    if _WORD.search("".join(working)):
        return None
    if not _EQUATION.fullmatch(text):
        text = result.strip(" $~")
    if re.fullmatch(r"-?\d+,\d+", text):  # 3,5 is a decimal or a list, and is compared as both
        return text
    if number := lone_number(text) or _with_unit(text):
        return number
    if _WORD.search(text) or not re.search(r"[\dπ∞\\]", text):
        return None
    if not _RANGE_OR_DATE.fullmatch(text) and (value := value_of(text)) is not None:
        return written(value)
    return "".join(text.split()) if _OPERATION.search(text) else None


def _list(text: str) -> str | None:
    """Such as `x = 1 or x = 2`. Two spellings of one number are that number."""
    parts = _NEXT_ITEM.split(text)
    if len(parts) < 2 or lone_number(text) or any(map(_WORD.search, parts)):
        return None
    answers = [answer for part in parts if (answer := _whole(part))]
    if len(answers) < len(parts) or any(part.count("(") != part.count(")") for part in parts):
        return None
    return answers[0] if all(same_number(one, answers[0], _SAME_BUT_ROUNDED) for one in answers) else ",".join(answers)


def _with_unit(text: str) -> str | None:
    bare = _UNIT.sub("", text)
    if _RANGE_OR_DATE.fullmatch(bare):
        return bare.replace(" ", "")
    found = list(numerals(text))
    return found[0].answer if len(found) == 1 and found[0].start == 0 and found[0].end >= len(bare) else None


def _last(text: str, bold: list[str]) -> str | None:
    for line in reversed(text.split("\n")):
        line = _without_asides(line[-5 * _LONGEST :])
        if found := _asserted(line):
            stressed = {
                one.answer
                for words in bold
                if words in line and words[-1:] != ":" and f"{words}:" not in line
                for one in numerals(words)
            }
            return stressed.pop() if len(stressed) == 1 and "=" not in line else _unless_hedged(found, -1, line)
    return None


def _asserted(text: str) -> list[Numeral]:
    return [one for one in numerals(text) if not text.endswith(("not ", "n't ", "不是", "out of "), 0, one.start)]


def _without_asides(text: str) -> str:
    shorter = _ASIDE.sub("", text) if " (" in text else text
    return shorter if re.search(r"\d", shorter) else text


def _unless_hedged(found: list[Numeral], place: int, text: str) -> str:
    """The first or the last number. "3 or 4" is neither, though "1/2 or 0.5" is one answer."""
    pair = found[:2] if place == 0 else found[-2:]
    join = text[pair[0].end : pair[1].start] if len(pair) == 2 else ""
    is_a_range = join == " and " and text.endswith("etween ", 0, pair[0].start)
    is_hedged = is_a_range or re.fullmatch(r",? or (?:maybe |perhaps )?| ?或者? ?", join)
    if is_hedged and not same_number(pair[0].answer, pair[1].answer, _SAME_BUT_ROUNDED):
        return f"{pair[0].answer} or {pair[1].answer}"
    return pair[0 if is_hedged else place].answer
