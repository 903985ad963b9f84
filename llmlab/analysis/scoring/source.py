"""A scorer in words, so that a run can say how it was scored."""

import ast
import inspect
import re
import textwrap
import zlib
from types import CodeType, FunctionType

_LONGEST = 2000


def rule_of(scorer: object) -> str:
    """A function's source where Python has it, and otherwise its name. A built-in scorer reads as its call."""
    if not inspect.isfunction(scorer):
        return repr(scorer)[:_LONGEST] if type(scorer).__repr__ is not object.__repr__ else type(scorer).__name__
    try:
        is_lambda = scorer.__name__ == "<lambda>"
        source = _lambda_source(scorer.__code__) if is_lambda else textwrap.dedent(inspect.getsource(scorer))
    except (OSError, SyntaxError, ValueError):
        return scorer.__name__
    return source.strip()[:_LONGEST] + _what_it_reads(scorer)


def _what_it_reads(function: FunctionType) -> str:
    """The same source with other variables is another rule. Text is given as a checksum, since it may be a key."""
    try:
        outer = inspect.getclosurevars(function)
    except ValueError:  # one of them has no value yet
        return ""
    defaults = {name: one.default for name, one in inspect.signature(function).parameters.items()}
    facts = [
        f"{name}={value!r}"
        if isinstance(value, int | float)
        else f"{name}: checksum {zlib.crc32(ascii(value).encode()):x}"
        for name, value in {**outer.globals, **outer.nonlocals, **defaults}.items()
        if isinstance(value, int | float | str | tuple | list | re.Pattern)
    ]
    return f"  # {', '.join(facts)}" if facts else ""


def _lambda_source(code: CodeType) -> str:
    """One line may hold several, so it is the innermost one around the place where its code ends."""
    lines, _ = inspect.findsource(code)
    end = max((line or 0, column or 0) for _, line, _, column in code.co_positions())
    around = [
        node
        for node in ast.walk(ast.parse("".join(lines)))
        if isinstance(node, ast.Lambda)
        and (node.lineno, node.col_offset) < end <= (node.end_lineno or 0, node.end_col_offset or 0)
    ]
    return ast.unparse(min(around, key=lambda node: abs(node.lineno - code.co_firstlineno)))
