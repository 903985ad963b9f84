"""Numbers as people write them in plain text, each brought to one spelling."""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from llmlab.analysis.answers.arithmetic import DIGITS, value_of, written

# Only these scripts make a name of a letter and a digit, as in CO2. Others set a number straight after a word.
CASED = "A-Za-zÀ-ɏΑ-ορ-ωЀ-ӿ"
CURRENCY = "[$€£¥₹₩]"
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"千": 10**3, "万": 10**4, "萬": 10**4, "만": 10**4, "百万": 10**6, "千万": 10**7}
_SCALES |= {"亿": 10**8, "億": 10**8, "억": 10**8, "万亿": 10**12}
_SCALE = "|".join(sorted(_SCALES, key=len, reverse=True))
_DECIMAL = r"(?:\d+(?:\.\d+)?|\.\d+)"
NUMERAL = re.compile(
    rf"""(?=[-\d.$€£¥₹₩nm负])
    (?P<minus> (?<![{CASED}\d)%^-]) - | (?<![{CASED}]) negative\  | 负
              | (?: (?<=is\ ) | (?<=was\ ) | (?<=to\ ) | ^ ) minus\  )?     # but not "10 minus 5"
    {CURRENCY}? (?P<also_minus> (?<={CURRENCY}) - )?
    (?: (?<![{CASED}\d^_]) (?<!\^-) | (?<=USD|EUR|GBP|RMB|INR|usd|eur|gbp|rmb|inr) )
    (?: (?=\d) | (?<![\w.]) )                                           # .5, but not the stop of "and so on...5"
    (?: (?P<other> \d+ (?::\d+)+ | \d+ (?:\.\d+){{2,}} )                  # a time or a version
      | (?P<amount>
          (?<!/) (?:\d+\ +(?:and\ )?(?=\d+/))? {_DECIMAL} \ ?/\ ? -?{_DECIMAL} (?![\d/])  # 3/4 and 3 1/2, but no date
        | (?: (?<!\d,) \d+,\d+ (?![,.]?\d) | {_DECIMAL} )                 # 3,5 but not a list
          (?: [eE][-+]?\d{{1,3}}(?!\d) | (?:\ ?[*x·]\ ?10)? \^ [-+]?\d+ )? )
        (?: \ ? (?P<scale>{_SCALE}) (?![a-z米克瓦卡\d]) )?                # 千米 is a kilometre
        (?P<percent> \$?\ ?% | \ (?:per\ ?cent|pct) (?!ile|age\ p) )? )""",
    re.VERBOSE,
)
_UNITS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_WORDS = {word: n for n, word in enumerate(_UNITS)} | {word: 10 * n for n, word in enumerate(_TENS, 2)}
_SMALL = rf"(?:(?:{'|'.join(_TENS)})(?:[ -](?:{'|'.join(_UNITS[1:10])})\b)?|{'|'.join(_UNITS)})\b"
_IN_WORDS = re.compile(
    rf"\b{_SMALL}(?:(?: (?:hundred|thousand|[mb]illion)\b){{1,2}}(?:(?: and)? {_SMALL})?){{0,6}}"
    r"(?P<part>[ -](?:and a half|half|thirds?|quarters?|\w+ths?|point)\b(?<!month)(?<!months))?",
    re.IGNORECASE,
)
_POINTING = re.compile(r"\b(?:that|this|the|which|no|any|each|every|other|hard|tough|good) $", re.IGNORECASE)
# Where there is a root, π or a bracketed fraction, the terms around it are one number.
_EXPRESSION = re.compile(rf"(?<![{CASED}])[-(\d√π](?:[-+*/^()\d√π ]|\.(?=\d))*+")
_COMPOUND = re.compile(r"[√π]|\)/|[/^]\(")


class Numeral(NamedTuple):
    answer: str
    start: int
    end: int


def numerals(text: str) -> Iterator[Numeral]:
    place = 0
    if _COMPOUND.search(text):
        for found in _EXPRESSION.finditer(text):
            expression = _balanced(found[0])
            if _COMPOUND.search(expression) and (value := value_of(expression)) is not None:
                yield from _simple(text, place, found.start())
                yield Numeral(written(value), found.start(), found.end())
                place = found.end()
    yield from _simple(text, place, len(text))


def lone_number(text: str) -> str | None:
    """The number, if the text is nothing else. With a leading zero it is a code, such as a postcode."""
    found = NUMERAL.fullmatch(text)
    return _spelt(found) if found and found["amount"] and not re.match(r"0\d", text) else None


def in_digits(text: str) -> str:
    """English number words as digits. Inside a sentence, "one" is more often a pronoun, and stays."""

    def digits(words: re.Match[str]) -> str:
        is_last = re.fullmatch(r"\W*", text[words.end() :][:3])
        is_pronoun = not is_last or _POINTING.search(text, max(words.start() - 10, 0), words.start())
        if words["part"] or (words[0].lower() == "one" and is_pronoun):
            return words[0]
        total = group = 0
        for word in re.findall(r"\w+", words[0].casefold()):
            if word == "hundred":
                group *= 100
            elif word in _SCALES:
                total, group = total + group * _SCALES[word], 0
            else:
                group += _WORDS.get(word, 0)
        return str(total + group)

    return _IN_WORDS.sub(digits, text)


def same_number(answer: str, wanted: str, tolerance: float = 0) -> bool:
    """Where just one of them is a percentage, 25% is both 25 and 0.25: an answer key may hold either."""
    if answer == wanted:
        return True
    if not tolerance and (answer + wanted).isdigit():  # the usual case, kept quick
        return False
    found, right = amount_of(answer), amount_of(wanted)
    if found is None or right is None:
        return False
    pairs = [(found, right)]
    if answer.endswith("%") != wanted.endswith("%"):
        pairs.append((found / 100, right) if answer.endswith("%") else (found, right / 100))
    return any(_near(*pair, tolerance) for pair in pairs)


@lru_cache(maxsize=4096)
def amount_of(answer: str) -> Fraction | None:
    """The value of a number in its one spelling, or None for any other answer."""
    amount = answer.removesuffix("%")
    value = value_of(amount.replace(",", ".")) if re.fullmatch(r"-?\d+(?:[.,/]\d+)?", amount) else None
    return None if value is None else Fraction(value)


def _near(found: Fraction, right: Fraction, tolerance: float) -> bool:
    if tolerance:
        return abs(found - right) <= abs(right) * Fraction(str(tolerance))
    # A root, or a third in a spreadsheet, has only so many digits.
    is_rounded = max(found.denominator, right.denominator) > 10**6
    return abs(found - right) <= abs(right) / 10 ** (DIGITS - 1) if is_rounded else found == right


def _simple(text: str, start: int, end: int) -> Iterator[Numeral]:
    for found in NUMERAL.finditer(text, start, end):
        yield Numeral(_spelt(found), *found.span())


def _spelt(found: re.Match[str]) -> str:
    amount, is_negative = found["amount"], found["minus"] or found["also_minus"]
    if amount == found[0] and amount.isdigit() and amount[0] != "0":
        return amount
    value = value_of(re.sub("[x·]", "*", amount).replace(",", ".").replace("and ", "")) if amount else None
    if value is None:
        return found[0]
    value *= _SCALES.get(found["scale"], 1)
    return written(-value if is_negative else value) + ("%" if found["percent"] else "")


def _balanced(expression: str) -> str:
    """Less the brackets and dashes of the sentence around it."""
    expression = expression.rstrip(" (-+*/")
    spare = expression.count("(") - expression.count(")")
    return expression.removeprefix("(") if spare > 0 else expression.removesuffix(")") if spare else expression
