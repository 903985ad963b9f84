"""A table in any layout as a frame of prompts: `prompt`, any `id`, `system` and `expected`, then its other columns."""

import re
from contextlib import suppress
from typing import Any

import pandas as pd

from llmlab.errors import InputError
from llmlab.files.choices import Choices, find_choices, letters_of, not_a_choice
from llmlab.files.conversations import is_conversation, is_message, said_in
from llmlab.files.drafts import Draft, by_column, by_layout, by_template
from llmlab.files.layouts import EXPECTED, ID, SOURCE, SYSTEM
from llmlab.files.source_table import SourceTable
from llmlab.files.tables import is_blank, spelling
from llmlab.files.templates import as_answer, as_text

HELD_OUT = "the assistant's last message"
_FINAL_LINE = re.compile(r"\n#### +(\S[^\n]*)\n?\Z")  # GSM8K ends each worked answer so

Column = tuple[str, Any]  # where it is from, and its cells


def prompt_frame(
    table: SourceTable, *, column: str | None = None, template: str | None = None, expected: str | None = None
) -> pd.DataFrame:
    """By the first layout that fits, unless `column` or `template` says what to send."""
    chosen = None if expected is None else table.require(expected, "expected=")
    if template is not None:
        return assembled(by_template(table, chosen, template))
    return assembled(by_layout(table, chosen) if column is None else by_column(table, chosen, column))


def assembled(draft: Draft) -> pd.DataFrame:
    table, layout = draft.table, draft.layout
    # A frame's `prompt_id` is most likely that of an earlier run's rows, where it repeats.
    found = {
        "id": _texts(draft, (*(ID if table.is_file else ID[:1]), *layout.id)),
        "system": _texts(draft, (*SYSTEM, *layout.system)),
        "expected": _expected(draft),
    }
    origins = {role: column[0] for role, column in found.items() if column}
    made = ({"prompt": draft.prompts} if draft.prompts else {}) | {role: one[1] for role, one in found.items() if one}
    if any(ids := made.get("id", ())):
        made["id"] = _checked_ids(table, ids)
    else:
        made.pop("id", None)
    # As objects, a missing cell stays None and whole numbers beside it stay whole.
    own = pd.DataFrame(made, index=table.frame.index, dtype=object)
    moved = [origin for role, origin in origins.items() if _is_moved(draft, role, origin)]
    if not table.is_file and origins.get("expected") in moved:
        own["expected"] = table.frame[origins["expected"]]  # a frame's own stays as it is, dtype and all
    others = table.frame.drop(columns=[*moved, *(draft.paths if draft.is_one_column else ())])
    frame = pd.concat([own, others.rename(columns=lambda name: _free(name, own, others))], axis=1)
    frame.attrs = {SOURCE: _source(draft, origins)}
    return frame


def _is_moved(draft: Draft, role: str, origin: str) -> bool:
    """Whether the column only changes its name. Any other comes along too, since a scorer may ask for it."""
    if role == "expected" and draft.choices:
        return False
    if not draft.table.is_file:
        return origin == role
    return _is_called(origin, {"id": ID, "system": SYSTEM, "expected": EXPECTED}[role])


def _free(name: str, own: pd.DataFrame, others: pd.DataFrame) -> str:
    if name.lower() not in own:
        return name
    while (name := f"input_{name}") in others:
        pass
    return name


def _source(draft: Draft, origins: dict[str, str]) -> dict[str, str]:
    sent = [*draft.paths, *(draft.choices.columns if draft.choices else ())]
    facts = {
        "layout": f"{draft.layout.name} with choices" if draft.choices else draft.layout.name,
        "column" if draft.is_one_column else "columns": ", ".join(sent),
        **{role: origin for role, origin in origins.items() if role == "expected" or origin.lower() != role},
        "not sent": ", ".join(
            filter(None, (draft.table.find_filled([name]) for name in (*draft.unsent, *draft.layout.unsent)))
        ),
    }
    return {name: fact for name, fact in facts.items() if fact}


def _texts(draft: Draft, names: tuple[str, ...]) -> Column | None:
    if (path := draft.table.find(names)) is None or path in draft.paths:
        return None
    return path, [None if is_blank(cell) else as_text(cell) for cell in draft.table.usable(path)]


def _checked_ids(table: SourceTable, ids: list[str | None]) -> list[str]:
    places: dict[str, str] = {}
    for place, name in zip(table.places, ids, strict=True):
        if name is None:
            raise InputError(f"{place} has no id, though other prompts have. Give it one, or rename the column.")
        if (name := name.strip()) in places:
            raise InputError(
                f"{places[name]} and {place} both have the id {name!r}. Each prompt needs an id of its own: change "
                "one, or rename the column."
            )
        places[name] = place
    return list(places)


def _expected(draft: Draft) -> Column | None:
    path = draft.answer_path(beside_choices=True)
    if draft.choices:
        return _letters(draft, draft.choices, path)
    if draft.prompts and not _is_called(path, EXPECTED):
        with suppress(InputError):  # the user has worded the prompts, so the choices need not be readable
            if (choices := find_choices(draft.table, path)) and choices.are_lettered_in(draft.texts()):
                return _letters(draft, choices, path)
    if (path := draft.answer_path(beside_choices=False)) is None:
        return (HELD_OUT, draft.held_out) if any(draft.held_out) else None
    answers = [_answer(cell, draft) for cell in draft.table.usable(path)]
    if not _is_called(path, EXPECTED):
        finals = [_FINAL_LINE.search(answer) if isinstance(answer, str) else None for answer in answers]
        return path, [final[1].strip() for final in finals if final] if all(finals) else answers
    return path, [answer or said for answer, said in zip(answers, draft.held_out or answers, strict=True)]


def _letters(draft: Draft, choices: Choices, path: str | None) -> Column | None:
    if choices.right is not None and draft.chosen in (None, choices.columns[0]):
        return choices.columns[0], choices.right
    if path is None:
        return None
    if (letters := letters_of(draft.table, path, choices)) is not None:
        return path, letters
    if draft.chosen or _is_called(path, EXPECTED):
        return path, [_answer(cell, draft) for cell in draft.table.usable(path)]
    raise not_a_choice(*next((place, cell) for place, cell in draft.table.rows([path]) if not is_blank(cell)), path)


def _answer(cell: Any, draft: Draft) -> Any:
    if is_blank(cell):
        return None
    if isinstance(cell, bool):
        return draft.layout.truth_words[cell]
    if is_conversation(cell) or is_message(cell):
        return said_in(cell[-1] if isinstance(cell, list) else cell)
    return cell if isinstance(cell, list) else as_answer(cell)  # a list means any of these answers


def _is_called(path: str | None, names: tuple[str, ...]) -> bool:
    return spelling(path) in map(spelling, names)
