"""What each row of a table asks: by its layout, or by the user's column or template."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from llmlab.errors import InputError
from llmlab.files.choices import KEYS, VAGUE_KEYS, Choices, find_choices, letters_of
from llmlab.files.conversations import is_written_out, said_in, split_off_answer, without_gaps
from llmlab.files.layouts import ANSWERS, EXPECTED, LAYOUTS, QUESTION, READY, Layout, paths_inside
from llmlab.files.source_table import SourceTable
from llmlab.files.tables import is_blank, spelling
from llmlab.files.templates import as_text, fields_of, filled
from llmlab.protocol import Raw
from llmlab.protocol.history import check_messages


@dataclass
class Draft:
    """A table's prompts, and what went into them or was held out."""

    table: SourceTable
    chosen: str | None = None  # the column that the user named as the expected answers
    layout: Layout = field(default=Layout("template", ()))
    paths: list[str] = field(default_factory=list)
    prompts: list[Any] = field(default_factory=list)
    held_out: list[str | None] = field(default_factory=list)
    choices: Choices | None = None  # if they were added to the prompts
    is_one_column: bool = False  # whether the prompts stand for a whole column
    unsent: list[str] = field(default_factory=list)

    def texts(self) -> list[str]:
        return [
            "\n".join(map(said_in, prompt)) if isinstance(prompt, list) else getattr(prompt, "text", prompt)
            for prompt in self.prompts
        ]

    def answer_path(self, *, beside_choices: bool) -> str | None:
        names = (*self.layout.answers, *ANSWERS)
        names = () if any(self.held_out) else (*KEYS, *names, *VAGUE_KEYS) if beside_choices else names
        sent = set(map(spelling, self.paths))
        own, usual = ([name for name in group if spelling(name) not in sent] for group in (EXPECTED, names))
        return self.chosen or self.table.find_filled([*own, *usual]) or self.table.find(own)


def by_layout(table: SourceTable, chosen: str | None) -> Draft:
    draft = _joined(table, chosen, *_fitting_layout(table))
    if chosen in draft.paths:
        raise InputError(f"{chosen!r} would be both sent and expected. Say what to send with column= or template=.")
    if not _is_made_from_question(draft):
        _refuse_rivals(draft)
        _add_choices(draft)
    return draft


def by_column(table: SourceTable, chosen: str | None, column: str) -> Draft:
    inside = table.find(paths_inside(column))
    return _joined(table, chosen, Layout("column", ()), [inside or table.require(column, "column=")])


def by_template(table: SourceTable, chosen: str | None, template: str) -> Draft:
    """A field is one of the table's columns. If none is called that, `{prompt}` is what the layout would send."""
    fields = fields_of(template)
    wraps = "prompt" in fields and not table.find(["prompt"])
    draft = by_layout(table, chosen) if wraps else Draft(table, chosen)
    if any(isinstance(prompt, list) for prompt in draft.prompts):
        raise InputError("a template can't reword a conversation. Leave template= out.")
    paths = {name: table.require(name, "template=") for name in fields if not (wraps and name == "prompt")}
    cells = {name: table.usable(path) for name, path in paths.items()} | ({"prompt": draft.prompts} if wraps else {})
    draft.prompts, draft.is_one_column = [], False
    for row, values in enumerate(zip(*cells.values(), strict=True)):
        if all(map(is_blank, values)):
            raise _no_prompt(table, row, list(paths.values()))
        draft.prompts.append(filled(template, dict(zip(cells, values, strict=True))))
    return draft


def _fitting_layout(table: SourceTable) -> tuple[Layout, list[str]]:
    for layout in LAYOUTS:
        paths = [path for names in layout.parts if (path := table.find(names))]
        if len(paths) < len(layout.parts):
            continue
        if not layout.is_conversation or any(isinstance(cell, list) for cell in table.cells(paths[0])):
            return layout, [*paths, *filter(None, map(table.find, layout.then))]
    if table.is_file:
        raise InputError(f"no column is called 'prompt'. Choose from {table.columns[:20]} with column= or template=.")
    raise InputError(f"it needs a 'prompt' column, or template=. It has {table.columns[:20]}.")


def _joined(table: SourceTable, chosen: str | None, layout: Layout, paths: list[str]) -> Draft:
    draft = Draft(table, chosen, layout, paths, is_one_column=len(paths) == 1 and paths[0] in table.columns)
    main = max(len(layout.parts) - 1, 0)
    # No row does without its question or instruction, though some sets leave that whole column empty.
    needed = slice(main, main + 1 if table.find_filled([paths[main]]) else None)
    for row, (place, *cells) in enumerate(table.rows(paths)):
        if all(map(is_blank, cells[needed])):
            raise _no_prompt(table, row, paths[needed])
        prompt, answer = cells[0], None
        if len(cells) == 1 and isinstance(prompt, list):
            prompt, answer = _conversation(place, prompt, paths[0])
        elif len(cells) > 1 or not isinstance(prompt, Raw):
            texts = [_text(place, cell, path) for cell, path in zip(cells, paths, strict=True) if not is_blank(cell)]
            prompt = "\n\n".join(texts)
        draft.prompts.append(prompt)
        draft.held_out.append(answer)
    return draft


def _conversation(place: str, messages: list[Any], path: str) -> tuple[list[Any], str | None]:
    try:
        if spelling(path) != "prompt":
            return split_off_answer(messages)
        messages = list(map(without_gaps, messages))
        check_messages(messages)
    except InputError as error:
        raise InputError(f"the conversation in {place} can't be sent. {error}") from None
    return messages, None  # under this name, a last message of the assistant's is there to be continued


def _text(place: str, cell: Any, path: str) -> str:
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        return "\n\n".join(cell)  # such as several retrieved passages
    if type(cell) is not int and not isinstance(cell, str):
        raise InputError(
            f"the {path!r} in {place} is {as_text(cell)[:60]}, not text. Put it in quotation marks, or word it with "
            "template=."
        )
    if spelling(path) != "prompt" and is_written_out(str(cell)):
        raise InputError(f"{place} has a conversation written out as text. Put it in a .jsonl file, as a list.")
    return str(cell)


def _is_made_from_question(draft: Draft) -> bool:
    """Whoever put a prompt beside each question has chosen what goes into it. One prompt for all is only a preface."""
    if draft.layout is not READY or (question := draft.table.find_filled(QUESTION)) is None:
        return False
    if len(set(draft.texts())) == 1 < len(set(map(as_text, draft.table.cells(question)))):
        raise _unclear(draft, question)
    return True


def _refuse_rivals(draft: Draft) -> None:
    table, used = draft.table, {*map(draft.table.column_of, draft.paths), draft.chosen}
    for path in filter(None, (table.find([name]) for name in draft.layout.rivals)):
        if table.column_of(path) in used:
            continue
        for prompt, cell in zip(draft.texts(), table.cells(path), strict=True):
            # Sets made for training often have a `text` that spells out the prompt and its answer.
            spells_out = path == "text" and prompt.strip().partition("\n")[0] in as_text(cell)
            if not (is_blank(cell) or as_text(cell).strip() in prompt or spells_out):
                if table.is_file or draft.layout is not READY:
                    raise _unclear(draft, path)
                draft.unsent.append(path)  # whoever builds a frame has said what its prompts are
                break


def _add_choices(draft: Draft) -> None:
    answer = draft.answer_path(beside_choices=True)
    if (choices := find_choices(draft.table, answer)) is None:
        return
    texts, are_texts = draft.texts(), all(isinstance(prompt, str) for prompt in draft.prompts)
    if choices.are_in(texts) and (draft.layout is READY or not are_texts or _are_data(draft, choices, answer)):
        return
    if not are_texts or (choices.is_vague and not (answer and letters_of(draft.table, answer, choices))):
        raise _unclear(draft, *choices.columns)
    draft.prompts, draft.choices, draft.is_one_column = choices.added_to(texts, draft.layout.request), choices, False


def _are_data(draft: Draft, choices: Choices, answer: str | None) -> bool:
    """Such as the `a` and `b` that a sum was made from."""
    with suppress(InputError):
        return choices.is_vague and not (answer and letters_of(draft.table, answer, choices))
    return choices.is_vague


def _no_prompt(table: SourceTable, row: int, paths: list[str]) -> InputError:
    cells = {name: table.cells(name)[row] for name in table.columns}
    held = {name: str(cell)[:40] for name, cell in cells.items() if not is_blank(cell)}
    return InputError(f"{table.places[row]} has nothing under {paths}, but has {held}. Fill it in or delete it.")


def _unclear(draft: Draft, *others: str) -> InputError:
    own, more = (" ".join(f"{{{path}}}" for path in paths) for paths in (draft.paths, others))
    is_text = not any(isinstance(prompt, list) for prompt in draft.prompts)
    way = f'template="{own} {more}" or template="{own}"' if is_text else f'column="{draft.paths[0]}"'
    return InputError(
        f"it has {list(others)} beside {draft.paths}, and whether that is part of the prompt can't be told. Say what "
        f"to send, as in {way}, or rename what is not to be sent."
    )
