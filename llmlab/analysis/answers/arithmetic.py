"""The value of an expression such as `3 1/2` or `2√3/3`. It is exact where it can be, and always quick."""

import math
import re
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache

Value = Fraction | float

DIGITS = 12  # that are kept of an irrational number
_LONGEST = 200  # a model can loop on digits
_MOST_BITS = 4000
_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3}(?!\d))?|\S")
_MIXED = re.compile(r"(?<![\d./^√])(\d+) +(\d+) ?/ ?(\d+)(?![\d.])")


@lru_cache(maxsize=4096)
def value_of(expression: str) -> Value | None:
    if len(expression) > _LONGEST:
        return None
    tokens = _TOKEN.findall(_MIXED.sub(r"(\1+\2/\3)", expression))[::-1]
    try:
        value = _sum(tokens)
    except (ArithmeticError, IndexError, RecursionError, ValueError):
        return None
    return None if tokens or not _is_small(value) else value


def written(value: Value) -> str:
    """One spelling for each number: a decimal if that ends, and otherwise a fraction."""
    if isinstance(value, float):
        value = Fraction(f"{value:.{DIGITS}g}")
    if value.denominator == 1 or 10 ** value.denominator.bit_length() % value.denominator:
        return str(value)
    return f"{Context(prec=2 * _MOST_BITS).divide(Decimal(value.numerator), value.denominator):f}"


def _sum(tokens: list[str]) -> Value:
    value = _product(tokens)
    while tokens and tokens[-1] in "+-":
        value += _product(tokens)  # the sign goes with the term
    return value


def _product(tokens: list[str]) -> Value:
    value = _power(tokens)
    while tokens and tokens[-1] in "*/(√π":
        operator = tokens.pop() if tokens[-1] in "*/" else "*"
        value = value / _power(tokens) if operator == "/" else value * _power(tokens)
    return value


def _power(tokens: list[str]) -> Value:
    if tokens[-1] in "+-":
        return -_power(tokens) if tokens.pop() == "-" else _power(tokens)
    base = _atom(tokens)
    if not tokens or tokens[-1] != "^":
        return base
    tokens.pop()
    exponent = _power(tokens)
    if isinstance(base, Fraction) and exponent == int(exponent):
        if _bits(base) * abs(int(exponent)) > 2 * _MOST_BITS:
            raise OverflowError
        return base ** int(exponent)
    return math.pow(base, exponent)


def _atom(tokens: list[str]) -> Value:
    match tokens.pop():
        case "π":
            return math.pi
        case "√":
            return math.sqrt(_atom(tokens))
        case "(":
            value = _sum(tokens)
            if tokens.pop() != ")":
                raise ValueError
            return value
        case number:
            return Fraction(number)


def _is_small(value: Value) -> bool:
    return math.isfinite(value) if isinstance(value, float) else _bits(value) <= _MOST_BITS


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())
