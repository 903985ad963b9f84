"""A spreadsheet's number or date as its cell shows it, by its format code (ECMA-376, part 1, 18.8.31)."""

import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

Token = tuple[bool, str]  # whether it is plain text, and that text or a piece of code

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|e[+-]|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL)
_CODE = re.compile(r"[0#?.,%/;@]|general|am/pm|e[+-]|y+|m+|d+|h+|s+|\[(?:[<>=].*|h+|m+|s+)\]")
_CURRENCY = re.compile(r"\[\$([^-\]]*)")
_FRACTION = re.compile(r"([#0,]+ +)?[#0?]+/([#?]+|[1-9]\d*)")
_DIGITS = ("0", "#", "?")
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)
# These follow the computer's own settings, or name months in another language, so the file doesn't say how they look.
_LOCAL_DATES = re.compile(r"^mm-dd-yy$|^m/d/yy h:mm$|\[\$-(?![0-9A-F]*09\]|en-)", re.IGNORECASE)
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905


def shown_number(value: float, code: str) -> str:
    """But a minus that is shown as brackets or a colour is written out, and no digit is lost to an exponent."""
    shown = _by_format(value, code)
    if value < 0 and "-" not in shown and re.search("[1-9]", shown):
        return f"-{_by_format(-value, code)}"
    return f"{value:.15g}" if re.fullmatch(r"-?[\d.]+E[+-]\d+", shown) and float(shown) != value else shown


def _by_format(value: float, code: str) -> str:
    plain, sections = f"{value:.15g}", _sections(code)  # the digits that a spreadsheet keeps
    if code == "General" or any(not is_text and part[0] in "[ymdhs" for one in sections for is_text, part in one):
        return plain  # a condition picks the section, or it is a date that can't be one
    section = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    tokens = [(is_text, "general" if (is_text, part) == (False, "@") else part) for is_text, part in sections[section]]
    number = abs(Decimal(plain)) * 100 ** tokens.count((False, "%"))
    marks = [
        place for place, (is_text, part) in enumerate(tokens) if not is_text and part in (*_DIGITS, ".", "general")
    ]
    if not marks:
        return _joined(tokens).strip() or plain  # a format that hides the number doesn't empty the cell
    start, end = marks[0], marks[-1] + 1
    while end < len(tokens) and (tokens[end] in ((False, ","), (False, "/")) or _is_denominator(tokens, end)):
        end += 1
    digits = _digits(number, tokens[start:end])
    sign = "-" if value < 0 and section == 0 and re.search("[1-9]", digits) else ""
    return sign + (_joined(tokens[:start]) + digits + _joined(tokens[end:])).strip()


def shown_time(value: datetime.date | datetime.time | datetime.timedelta, code: str) -> str:
    """ISO 8601 where the format doesn't settle it."""
    tokens = _sections(code)[0]
    parts = [part for is_text, part in tokens if not is_text and part[0] in "[ymdhs"]
    if _LOCAL_DATES.search(code) or not parts or (False, "0") in tokens:
        return str(value)
    start = datetime.datetime(1899, 12, 31)
    if isinstance(value, datetime.timedelta):
        moment = start + abs(value)
    elif isinstance(value, datetime.time):
        moment = datetime.datetime.combine(start, value)
    else:
        moment = value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
    hour = (moment.hour - 1) % 12 + 1 if (False, "am/pm") in tokens else moment.hour
    seconds, month, day = int((moment - start).total_seconds()), _MONTHS[moment.month - 1], _DAYS[moment.weekday()]
    numbers = {"m": moment.month, "d": moment.day, "h": hour, "s": moment.second, "minute": moment.minute}
    numbers |= {"[h": seconds // 3600, "[m": seconds // 60, "[s": seconds}
    words = {"mmm": month[:3], "mmmm": month, "mmmmm": month[0], "ddd": day[:3], "dddd": day}
    texts = []
    for place, part in enumerate(parts):
        # "m" is the minute after an hour or before a second, and otherwise the month.
        is_minute = part[0] == "m" and ("h" in "".join(parts[:place][-1:]) or "s" in "".join(parts[place + 1 :][:1]))
        if part[0] == "y":
            texts.append(f"{moment.year:04}"[-4 if len(part) > 2 else -2 :])
        else:
            number = numbers.get("minute" if is_minute else part[:2] if part[0] == "[" else part[0], 0)
            texts.append(words.get(part) or str(number).zfill(min(len(part.strip("[]")), 2)))
    filled, half = iter(texts), {(False, "am/pm"): "AM" if moment.hour < 12 else "PM"}
    sign = "-" if isinstance(value, datetime.timedelta) and value.days < 0 else ""
    return sign + "".join(next(filled) if not one[0] and one[1] in parts else half.get(one, one[1]) for one in tokens)


@lru_cache(maxsize=256)
def _sections(code: str) -> list[list[Token]]:
    """The forms for a positive number, a negative one and 0, as far as the code has them."""
    sections: list[list[Token]] = [[]]
    # openpyxl's copy of the built-in Accounting format lacks its semicolons.
    for part in _TOKEN.findall(code.replace("_)_(", "_);_(")):
        if part == ";":
            sections.append([])
        elif _CODE.fullmatch(part.lower()):
            sections[-1].append((False, part.lower()))
        elif currency := _CURRENCY.match(part):
            sections[-1].append((True, currency[1]))
        elif part[0] not in "[_*":  # a colour, or padding
            sections[-1].append((True, part[1:-1] if part[0] == '"' else part[-1]))
    return [section for section in sections if section != [(False, "@")]] or sections


def _digits(number: Decimal, tokens: list[Token]) -> str:
    pattern = _joined(tokens)
    if pattern == "general":
        return f"{float(number):.15g}"
    if fraction := _FRACTION.fullmatch(pattern):
        return _fraction(number, fraction[2], is_mixed=bool(fraction[1]))
    if mark := next((token for token in ((False, "e+"), (False, "e-")) if token in tokens), None):
        return _scientific(number, tokens[: tokens.index(mark)], mark[1], tokens[tokens.index(mark) + 1 :])
    scaled = number / 1000 ** (len(pattern) - len(pattern.rstrip(",")))  # each comma at the end divides by 1,000
    point = tokens.index((False, ".")) if (False, ".") in tokens else len(tokens)
    places = _joined([token for token in tokens[point + 1 :] if token[1] in _DIGITS])
    whole, _, decimals = f"{_rounded(scaled, len(places)):f}".partition(".")
    decimals = decimals.rstrip("0").ljust(len(places.rstrip("#?")), "0")
    return _whole(whole, tokens[:point]) + ("." if decimals else "") + decimals


def _whole(digits: str, tokens: list[Token]) -> str:
    pattern = _joined([token for token in tokens if not token[0]]).rstrip(",")
    digits = digits.lstrip("0").zfill(len(pattern.replace(",", "").lstrip("#?")))
    if "," in pattern:
        return re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", digits)
    shown = ""
    for is_text, part in reversed(tokens):  # digits fill a mask such as 000-0000 from the right
        if is_text or part == "/":
            shown = part + shown
        elif part in _DIGITS:
            digits, shown = digits[:-1], digits[-1:] + shown
    return digits + shown


def _scientific(number: Decimal, mantissa: list[Token], mark: str, exponent: list[Token]) -> str:
    whole, _, decimals = _joined(mantissa).partition(".")
    step = max(len(whole), 1)  # ##0.0E+0 moves in steps of three
    power = number.adjusted() // step * step if number else 0
    if _rounded(number.scaleb(-power), len(decimals)) >= 10**step:
        power += step
    sign = "-" if power < 0 else mark[1].strip("-")
    return f"{_digits(number.scaleb(-power), mantissa)}E{sign}{abs(power):0{max(len(exponent), 1)}}"


def _fraction(number: Decimal, below: str, *, is_mixed: bool) -> str:
    nearest = Fraction(number).limit_denominator(10 ** len(below) - 1)
    denominator = int(below) if below.isdigit() else nearest.denominator
    numerator = int(_rounded(number * denominator, 0))
    if not is_mixed:
        return f"{numerator}/{denominator}"
    whole, rest = divmod(numerator, denominator)
    return f"{whole or ''} {rest}/{denominator}".strip() if rest else str(whole)


def _is_denominator(tokens: list[Token], place: int) -> bool:
    return tokens[place][1].isdigit() and (False, "/") in tokens[:place]


def _rounded(number: Decimal, places: int) -> Decimal:
    return number.quantize(Decimal(1).scaleb(-min(places, 30)), context=_ROUNDING)


def _joined(tokens: list[Token]) -> str:
    return "".join(part for _, part in tokens)
