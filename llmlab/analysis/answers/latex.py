r"""LaTeX as one would type it on a line: `\frac{\sqrt{3}}{2}` is `√3/2`. A `\boxed{}` stays, as a mark."""

import re

_DEEPEST = 8
_SYMBOLS = {
    **dict.fromkeys(("left", "right", "displaystyle", "big", "Big", "!", "(", ")", "[", "]"), ""),
    **dict.fromkeys(("quad", "qquad", ";", ":", " "), " "),
    **{sign: sign for sign in "%$&#_"},
    **dict.fromkeys(("dfrac", "tfrac", "cfrac"), r"\frac"),
    **dict.fromkeys(("fbox", "framebox"), r"\boxed"),
    ",": "\N{THIN SPACE}",
    "\\": "\\\\",
    "times": "*",
    "cdot": "*",
    "div": "/",
    "approx": "≈",
    "pm": "±",
    "pi": "π",
    "infty": "∞",
    "circ": "°",
    "degree": "°",
}
_COMMAND = re.compile(r"\\([A-Za-z]+|.)")
_GROUP = r"\{([^{}]*)\}"
_ARGUMENT = rf" *(?:{_GROUP}|([^\W_]))"  # braces are optional around one character, as in \frac12
_STYLED = re.compile(rf"\\(?:text[a-z]*|math[a-z]+|mbox|operatorname|boldsymbol|bm|emph|underline) *{_GROUP}")
_FRACTION = re.compile(rf"\\frac{_ARGUMENT}{_ARGUMENT}")
_ROOT = re.compile(rf"\\sqrt(?:\[(\d+)\])?{_ARGUMENT}")
_SCRIPT = re.compile(rf"([\^_]){_GROUP}")
_ONE_TERM = re.compile(r"-?(?:√?[\d.]+|[^\W\d]|°)")


def without_latex(text: str) -> str:
    text = re.sub(r",\\! +", ",", text)  # a thousands separator
    text = _COMMAND.sub(lambda command: _SYMBOLS.get(command[1], command[0]), text)
    for _ in range(_DEEPEST):  # from the innermost braces out
        before = text
        text = _STYLED.sub(_styled, text)
        text = _SCRIPT.sub(lambda script: script[1] + _bracketed(script[2]), text)
        text = _FRACTION.sub(_fraction, _ROOT.sub(_root, text))
        if text == before:
            break
    return text.replace("^°", "°")


def _styled(styled: re.Match[str]) -> str:
    is_unit = _previous(styled).isdigit() and styled[1][:1].isalpha()
    return f" {styled[1]}" if is_unit else styled[1]


def _root(root: re.Match[str]) -> str:
    inside = _bracketed(root[2] or root[3] or "")
    return f"({inside}^(1/{root[1]}))" if root[1] else f"√{inside}"


def _fraction(fraction: re.Match[str]) -> str:
    above, below = _bracketed(fraction[1] or fraction[2] or ""), _bracketed(fraction[3] or fraction[4] or "")
    if _previous(fraction) in ("/", "^", "√") or fraction.string.startswith("^", fraction.end()):
        return f"({above}/{below})"
    return f" {above}/{below}" if _previous(fraction).isdigit() else f"{above}/{below}"


def _bracketed(part: str) -> str:
    part = part.strip()
    return part if _ONE_TERM.fullmatch(part) else f"({part})"


def _previous(match: re.Match[str]) -> str:
    return match.string[match.start() - 1 : match.start()]
