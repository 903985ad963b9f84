"""The places where a plain text says "this is my answer"."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

_LONGEST = 400
_ANSWER = "answer|antwort|réponse|respuesta|resposta|risposta|ответ|答案|答え|正解|정답|答"
_IS = (
    r"(?:(?:here|then|therefore|thus) )?(?:is|was|are|(?:would|should|must|will|has to|seems to) be)\b"
    r"|(?:ist|lautet|est|es|é|è)\b|应该?[是为]|[是为為は은는]"
)
_QUALIFIER = r"(?: (?:to|for) (?:th|your)[\w ]{1,30}?| (?:choice|option|letter|finale?|correcte|correct?a))?"
_LINK = rf'{_QUALIFIER}"? *(?:(?P<verb>{_IS})[ ,]*:?|[:=]|- |(?=\n))\s*'
_SAID = re.compile(rf"(?:{_ANSWER}){_LINK}")
# These name a pick among options. In a sum, "I choose 3" and "the class is 30 strong" are only working.
_PICKED = re.compile(
    rf"(?:{_ANSWER}|verdict|judge?ment|decision|conclusion|label|category|classification|sentiment|intent"
    rf"|(?:correct|right|best|final|my) (?:option|choice|one|letter)|正确的?选项){_LINK}"
    r"|i(?<!\w.)(?:'d|'ll| would| will)? (?:pick|choose|select|say|go with)\b:?\s*|故选:?|classif(?:y \w+|ied) as\s+"
)
_FINAL = re.compile(r"(?:final|最终|最終) ?$")
_NOT_GIVEN = re.compile(
    r"(?:wrong|incorrect|(?:if|whether|check|checking|verify|verifying|suppose|assume|thought) "
    r"(?:the|our|my|this|your)) $"
    r"|[a-z]$"
)
_BOX = re.compile(r"\\boxed *(?:\{|([^\s{}$]+))")
_TAG = re.compile(rf"<(?:final_)?answer>([^<]{{1,{_LONGEST}}})</", re.IGNORECASE)
_HASHES = re.compile(r"####(?<!#....) *(?=[-$\\]?\.?\d)(?!\d+(?:\.\d+)*[.):] +\w|\d+\.\d+ +[A-Z])")  # not a heading
_ALSO = re.compile(r" *(?:,|,? and|,? or) *")
_SENTENCE_END = re.compile(r"\n|。|[.!?](?<![ (][A-Za-z].)(?<!^[A-Za-z].)(?<!approx.)(?: |$)")
_NEXT_QUESTION = re.compile(r"\n *\[?(?:Q|Question|Problem|Human|User|问题)(?: ?\d+)? ?[:\]]")


@dataclass(frozen=True, slots=True)
class Mark:
    """What follows a mark, to the end of its box or its sentence."""

    text: str
    end: int
    boxed: bool = False  # all of the text is the answer
    may_be_heading: bool = False  # "Answer:" may only head the working


def marked(text: str, *, picks: bool = False) -> list[Mark]:
    """The most decisive first: boxes and final answers, then other phrases. A later one corrects an earlier."""
    firm, others = [*_boxes(text)], list[Mark]()
    if "</" in text:
        firm += [Mark(tag[1].strip(), tag.end(), boxed=True) for tag in _TAG.finditer(text)]
    if hashes := _HASHES.search(text):  # it ends an answer, so any later one is another question's
        mark = _sentence(text, hashes.end())
        firm = [*(box for box in firm if box.end < mark.end), mark]
        text = text[: mark.end]
    lowered = text.replace("İ", "I").lower()
    for phrase in (_PICKED if picks else _SAID).finditer(lowered):
        before = lowered[max(phrase.start() - 20, 0) : phrase.start()]
        is_final = bool(_FINAL.search(before))
        if phrase[0][0].isascii() and _NOT_GIVEN.search(before) and not is_final:
            continue
        mark = _sentence(text, phrase.end(), may_be_heading=not (phrase["verb"] or is_final))
        if "\\boxed" not in mark.text:
            (firm if is_final else others).append(mark)
    return [mark for mark in (*sorted(firm, key=lambda mark: -mark.end), *reversed(others)) if mark.text]


def before_next_question(text: str) -> str:
    """A base model that has answered goes on to make up another question. A chat model may restate this one."""
    for question in list(_NEXT_QUESTION.finditer(text))[:3]:
        own = text[: question.start()].strip()
        is_brief = "\n" not in own and len(own.split()) <= 8 and not re.search(r"[:!]$|^Let|^Sure|^Here", own)
        if is_brief or marked(own, picks=True):
            return own
    return text


def sentences(text: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]


def _sentence(text: str, start: int, *, may_be_heading: bool = False) -> Mark:
    rest = text[start : start + _LONGEST]
    if may_be_heading and re.match(r"1[.)] +\w", rest) and "\n2" in rest:  # a list of steps
        rest = ""
    end = stop.start() if (stop := _SENTENCE_END.search(rest)) else len(rest)
    return Mark(rest[:end].strip(), start + end, may_be_heading=may_be_heading)


def _boxes(text: str) -> Iterator[Mark]:
    """Boxes side by side, as in "x or y", are one answer."""
    found = [(box.start(), mark) for box in _BOX.finditer(text) if (mark := _box(text, box))]
    together: list[str] = []
    for (_, mark), (following, _) in pairwise([*found, (-1, Mark("", 0))]):
        together.append(mark.text)
        if following < mark.end or not _ALSO.fullmatch(text, mark.end, following):
            yield Mark(", ".join(dict.fromkeys(together)), mark.end, boxed=True)
            together = []


def _box(text: str, box: re.Match[str]) -> Mark | None:
    if box[1]:
        return Mark(box[1], box.end(), boxed=True)
    depth = 1
    for brace in re.finditer("[{}]", text[box.end() : box.end() + _LONGEST]):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return Mark(text[box.end() : box.end() + brace.start()].strip(), box.end() + brace.end(), boxed=True)
    return None
