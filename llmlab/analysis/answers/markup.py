"""A text without its Markdown, LaTeX and typography, which say nothing about whether it is right."""

import re
import unicodedata
from collections.abc import Callable

from llmlab.analysis.answers.latex import without_latex

# A pattern, what takes its place, and a character without which the search can be skipped.
Rewrite = tuple[re.Pattern[str], str | Callable[[re.Match[str]], str], str]

_SIGNS = {
    **dict.fromkeys("‘’‚‛ʼ′´", "'"),
    **dict.fromkeys("“”„‟«»「」『』", '"'),
    **dict.fromkeys("‐‑‒–—―−", "-"),
    **dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufeff\ufe0f", ""),  # these can't be seen
    **dict.fromkeys("×⋅∙", "*"),
    **dict.fromkeys("÷⁄∕", "/"),
    **{"【": "[", "】": "]", "•": "-", "٫": ".", "٬": ",", "٪": "%"},
}
_SIGN = re.compile(f"[{''.join(_SIGNS)}]|[^\\D0-9]")
_VULGAR = re.compile(r"[¼-¾⅐-⅞]|[⁰¹²³⁴-⁹]{1,9}[⁄/][₀-₉]+")
_RAISED = re.compile("[⁰¹²³⁴-⁹⁺⁻]+")
_THIN_SPACE = re.compile(r"[\u00a0\u2009\u202f](?<=\d.)(?=\d{3}(?!\d))")
_BOLD = re.compile(r"(\*\*|__)(?<![A-Za-z0-9]..)(?!\s|\1)([^\n]{1,400}?)\1(?![*_])")


def _rewrite(needs: str, pattern: str, replacement: str | Callable[[re.Match[str]], str] = "") -> Rewrite:
    return re.compile(pattern, re.MULTILINE), replacement, needs


def _digits(grouped: re.Match[str]) -> str:
    """`1,200.5` and `1.200,5` are both `1200.5`."""
    return re.sub(r"\D", "", grouped["whole"]) + (f".{grouped['part']}" if grouped["part"] else "")


def _grouped(separator: str, whole: str, point: str) -> Rewrite:
    start, end = r"[1-9](?<![\d.].)(?<!\d[,' ].)", rf"(?![{separator}]?\d)"
    return _rewrite(separator, rf"(?P<whole>{start}(?:{whole})){end}(?:[{point}](?P<part>\d+))?", _digits)


_MARKDOWN = (
    _rewrite("<|", r"<\|(?:begin_of_box)\|>(.{0,400}?)<\|end_of_box\|>", r"\\boxed{\1}"),
    _rewrite("<|", r"<\|\w+\|>"),  # special tokens that a server let through
    _rewrite("[END", r"\[END FINAL RESPONSE\]"),
    _rewrite("</", r"</?(?:b|i|u|p|em|strong|code|response|output)>"),
    _rewrite("```", r"```(?:[\w+-]* *$)?"),
    _rewrite("`", r"`([^`\n]+)`", r"\1"),
    _rewrite("~~", r"~~[^~\n]+~~"),  # what is struck out is taken back
    _rewrite("](", r"\[([^\[\]\n]+)\]\((?:https?:|[/#])[^()\s]*\)", r"\1"),
    _rewrite("#", r"^ *(?!#### *[-$\\]?[\d.])#{1,6} +"),  # "#### 18" is how GSM8K marks an answer
    _rewrite("> ", r"^> +(?=[*_\"']*[^\W\d])"),
    _rewrite("- ", r"^ *- +"),
    _rewrite("* ", r"^ *\* +"),
    (_BOLD, r"\2", "**"),
    (_BOLD, r"\2", "__"),
    _rewrite("*", r"\*(?<![A-Za-z0-9)*].)(?![\s*])([^*\n]+)\*(?<!\s.)(?![A-Za-z0-9(])", r"\1"),
    _rewrite("_", r"_(?<!\w.)(?![\s_])([^_\n]+)_(?<!\s.)(?!\w)", r"\1"),
    _rewrite("$$", r"\$\$(?<!\$...)(?!\$)([^$]+)\$\$", r"\1"),
    _rewrite("$", r"\$(?![\s$])([^$\n]+)\$(?<!\s.)(?!\d)", r"\1"),
)
_THOUSANDS = (
    _grouped(",", r"\d{0,2}(?:,\d{3})+|\d?(?:,\d\d)+,\d{3}", "."),  # the second is India's
    _grouped(".", r"\d{0,2}(?:(?:\.\d{3}){2,}|\.\d{3}(?=,\d\d?(?![\d.])))", ","),
    _grouped("'", r"\d{0,2}(?:'\d{3})+", "."),
)


def plain(text: str) -> str:
    """The words alone, with their case and their lines."""
    text = text.replace("\r\n", "\n")
    if "{,}" in text:
        text = re.sub(r"\{,\}(?!\d{3})", ".", text).replace("{,}", ",")
    if "\\" in text or "^{" in text:
        text = without_latex(text)
    if not text.isascii():
        text = _without_typography(text)
    for pattern, replacement, needs in _MARKDOWN:
        if needs in text:
            text = pattern.sub(replacement, text)
    if re.search(r"[,.'](?<=\d.)\d\d", text):
        for pattern, replacement, _ in _THOUSANDS:
            text = pattern.sub(replacement, text)
    return text.strip()


def folded(text: str) -> str:
    """A plain text without its case or spacing."""
    return " ".join(text.replace("İ", "I").casefold().split())


def in_bold(text: str) -> list[str]:
    return [plain(words) for _, words in _BOLD.findall(text)] if "**" in text or "__" in text else []


def _without_typography(text: str) -> str:
    # Left to NFKC, 3½ would become 31/2 and 10² would become 102.
    text = _VULGAR.sub(_fraction, text)
    text = _RAISED.sub(lambda power: f"^{power[0]}", text)
    text = _THIN_SPACE.sub("", text).replace("´", "'")
    return _SIGN.sub(_typed, _compatible(text))


def _fraction(vulgar: re.Match[str]) -> str:
    follows_a_whole = vulgar.string[vulgar.start() - 1 : vulgar.start()].isdigit()
    return f" {_compatible(vulgar[0])}" if follows_a_whole else _compatible(vulgar[0])


def _compatible(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _typed(sign: re.Match[str]) -> str:
    return _SIGNS[sign[0]] if sign[0] in _SIGNS else str(int(sign[0]))  # a digit of another script
