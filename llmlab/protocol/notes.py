"""What a reader of a run should know."""

from collections.abc import Mapping
from typing import Any, Self


class Note(str):
    """A sentence that knows its parts, so that an interface can word the fix in its own terms.

    As a string it is `fact`, then `fix` in Python's terms, then `quote`. Only `quote` may hold the text of a prompt, a
    reply or an error. `brief` goes on plots, and `score` names the one score that the note concerns.

    Example:
        [note.fact for note in run.notes if note.kind == "cut off"]
    """

    kind: str
    fact: str
    fix: str
    quote: str
    brief: str
    score: str

    def __new__(cls, kind: str, fact: str, *, fix: str = "", quote: str = "", brief: str = "", score: str = "") -> Self:
        note = super().__new__(cls, " ".join(filter(None, (fact, fix, quote))))
        vars(note).update(kind=kind, fact=fact, fix=fix, quote=quote, brief=brief, score=score)
        return note

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), vars(self)


def worded(text: str, fixes: Mapping[str, str]) -> str:
    """`text`, and if it is a note, with the fix that `fixes` has for its kind."""
    if isinstance(text, Note) and text.fix and text.kind in fixes:
        return Note(**vars(text) | {"fix": fixes[text.kind]})
    return text


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def listed(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)
