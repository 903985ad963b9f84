"""Errors and notices are written for someone who types Python. This rewords them for someone who holds a mouse."""

import re

from llmlab.protocol import Note

# By the Python that a message names, the control that does the same.
_CONTROLS = {
    r", as in base_url=": " in the Base URL box, such as ",
    r"\bas base_url\b": "in the Base URL box",
    r"^base_url\b": "The Base URL",
    r"\bno base_url\b": "no Base URL",
    r"\bbase_url\b=?": "the Base URL",
    r"\blab\.models\(\) lists": "List models shows",
    r"\blab\.runs\(\) and `llmlab runs` list": "Open… lists",
    r"\bLeave (column|sheet|template)= out": r"Empty the \1 box",
    r"\bLeave raw=True out": "Untick Raw text",
    r"\b(column|sheet|template)=(?=\")": r"the \1 ",
    r"\b(column|sheet|template)=": r"the \1 box",
    r"\bexpected=": "the box for the right answers' column",
    r"\bpass header=False": "add one",
    r"\bfresh=True": "Ask again",
    r"\bgive it raw\('[^']*'\)|\bUse raw\(text\) as the prompt": "tick Raw text",
    r"\bin a chat, undo\(\) or pass trim=True": "in a chat, press Undo or Reset",
    r"\bUse chat\.give_results\(\.\.\.\) or chat\.undo\(\)": "Press Undo, or use chat.give_results(...)",
    r"\bcheck=False sweeps without this probe": "Only a sweep in a cell can skip this probe",
}
_PYTHON = re.compile(r"\b[a-z_]+=|\b(Lab|Budget)\(|\b(lab|run|chat)\.[a-z_]+")
_REMEDY = re.compile(r"(?:Give|Name|Pass|Raise|See|Set|Use|Save|Lower|Ask|Add|Leave|Press|Try|Shorten|If) |Lab\(")


def in_widget_terms(text: str) -> str:
    """`text`, with controls in place of keywords. A remedy that needs Python is left out, or is said to need a cell."""
    if isinstance(text, Note):  # its quote is someone else's words
        return Note(**vars(text) | {"fact": in_widget_terms(text.fact), "fix": in_widget_terms(text.fix)})
    for python, control in _CONTROLS.items():
        text = re.sub(python, control, text)
    return "".join(map(_for_a_mouse, re.split(r"(?<=[^.][.?])( )(?=[A-Z])", text)))


def _for_a_mouse(sentence: str) -> str:
    if not (_REMEDY.match(sentence) and _PYTHON.search(sentence)):
        return sentence
    first, *others = sentence.removesuffix(".").split(", or ")
    if _PYTHON.search(first):
        return f"In a cell: {sentence}"
    return ", or ".join([first, *(other for other in others if not _PYTHON.search(other))]) + "."
