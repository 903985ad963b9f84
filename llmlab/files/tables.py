"""Tables as records of text, found under whatever people put above the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from llmlab.errors import InputError

SEPARATORS = (",", ";", "\t", "|")
HEADER_WITHIN_ROWS = 50
MAX_ROWS = 1_000_000
MAX_CELLS = 20_000_000
MAX_UNPACKED_BYTES = 250_000_000
_NO_SEPARATOR = "\0"
_QUIZ = ["question", "A", "B", "C", "D", "answer"]

Line = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its cells
Entry = tuple[str, dict[str, Any]]  # where it is, such as "row 3", and its values by column


class ErrorCell(str):
    """A formula's failure, such as #N/A."""


@dataclass(frozen=True)
class HeaderClues:
    """How to know the header: it has one of these names, the earlier the better."""

    names: Sequence[str]
    named_by_user: bool
    header: bool = True


@lru_cache(maxsize=4096)
def spelling(name: object) -> str:
    """A name without what people vary: letter case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_\-\u200b\ufeff]", "", str(name)).casefold()


def column_called(columns: list[str], names: Sequence[str]) -> str | None:
    for name in names:
        matching = [name] if name in columns else [found for found in columns if spelling(found) == spelling(name)]
        if len(matching) > 1:
            raise InputError(f"the columns {matching} could each be {name!r}. Rename all but one.")
        if matching:
            return matching[0]
    return None


def dug(value: Any, path: str) -> Any:
    """What is under a path such as `0.text`, or None. A name is looked up in each item of a list."""
    for key in path.split("."):
        if isinstance(value, list) and key.isdecimal():
            value = value[int(key)] if int(key) < len(value) else None
        elif isinstance(value, list):
            value = [item[key] for item in value if isinstance(item, dict) and key in item] or None
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, list | dict) and not value)


def delimited_records(text: str, clues: HeaderClues, usual: str, separator: str | None) -> list[Entry]:
    """The separator is the one that splits the header best, so that commas in prompts have no say."""
    if separator is not None and len(separator) != 1:
        raise InputError(f"separator can't be {separator!r}: in a table it is one character.")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if not clues.header:
        rows = list(_split(text, separator or usual))
        return records_of(rows, _implied_header(rows, clues), from_text=True)
    found = []
    for mark in [separator] if separator else SEPARATORS:
        with suppress(InputError):
            rows = list(islice(_split(text, mark, strict=False), HEADER_WITHIN_ROWS))
            if place := find_header(rows, clues):
                number, cells = rows[place[1]]
                found.append((place[0], number, -len(cells), mark, cells))
    if not found:
        with suppress(InputError):
            if header := _implied_header(rows := list(_split(text, separator or usual)), clues):
                return records_of(rows, header, from_text=True)
        marks = [separator or usual, *SEPARATORS]
        raise no_header([row for mark in marks for row in islice(_split(text, mark, strict=False), 1)], clues)
    _, number, _, mark, cells = min(found)
    padded = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])  # typed as "id, prompt"
    rows = list(_split(text, mark if len(cells) > 1 else _NO_SEPARATOR, padded=padded, first_row=number))
    return records_of(rows[1:], rows[0], from_text=True)


def _implied_header(rows: list[Line], clues: HeaderClues) -> Line | None:
    """MMLU's files have none. Each row is a question, four choices and a letter, which no header looks like."""
    is_quiz = all(len(cells) == len(_QUIZ) and cells[-1] in _QUIZ[1:-1] for _, cells in rows)
    has_questions = 2 * sum(" " in cells[0] for _, cells in rows) > len(rows)  # and not ids
    return (0, _QUIZ) if is_quiz and has_questions and not clues.named_by_user else None


def _split(text: str, mark: str, *, strict: bool = True, padded: bool = False, first_row: int = 1) -> Iterator[Line]:
    lines, number = io.StringIO(text, newline=""), first_row - 1
    list(islice(csv.reader(lines, delimiter=mark), number))  # a title need not be well-formed
    try:
        for cells in csv.reader(lines, delimiter=mark, strict=strict, skipinitialspace=padded):
            number += 1
            if _span(cells):
                refuse_rows(number - first_row)
                yield number, cells
    except csv.Error as error:
        raise InputError(
            f"row {number + 1} has a cell that opens with a quotation mark and doesn't close with one ({error}). "
            'Put the whole cell in quotation marks and double those inside it: """Hi,"" she said."'
        ) from None


def find_header(rows: Sequence[Line], clues: HeaderClues) -> tuple[int, int] | None:
    """The rank of the name that was found, and the header's index."""
    found, widest = [], 0
    for index, (_, cells) in enumerate(rows):
        names = set(map(spelling, cells))
        # A title is narrower than its table. Under a row that is not, a cell saying "question" is only data.
        if clues.named_by_user or widest < max(2, _width(cells)):
            found += [(rank, index) for rank, name in enumerate(clues.names) if spelling(name) in names]
        if sum(map(bool, cells)) > 1:
            widest = max(widest, _width(cells))
    return min(found, default=None)


def no_header(rows: Sequence[Line], clues: HeaderClues) -> InputError:
    if not rows:
        return InputError("it holds no prompts.")
    number, cells = max(rows, key=lambda row: _width(row[1]))
    return InputError(
        f"no column is called {clues.names[0]!r}. Row {number} has {[cell[:40] for cell in cells[:20]]}. If that is "
        "the header, name the prompts' column with column=. If there is no header, pass header=False."
    )


def records_of(rows: list[Line], header: Line | None, *, from_text: bool) -> list[Entry]:
    names = [name.strip() for name in header[1]] if header else []
    if repeated := [name for name, count in Counter(filter(None, names)).items() if header and count > 1]:
        raise InputError(f"the header has two columns called {repeated[0]!r}. Rename one.")
    rows = [row for row in rows if header is None or row[1] != header[1]]  # files joined end to end repeat it
    for number, cells in rows if header and from_text else ():
        if _span(cells) > _span(names) or len(cells) == 1 < sum(map(bool, names)):
            raise InputError(
                f"the header has {_span(names)} columns, but row {number} has {_span(cells)}: "
                f"{[cell[:40] for cell in cells[:20]]}. A cell that holds the separator or a line break needs "
                "quotation marks around it, and an empty cell still needs its separator."
            )
    used = {index for _, cells in rows for index, cell in enumerate(cells) if cell.strip()}
    # A column with no name goes by its letter, unless that would pass for a choice among columns called A and B.
    prefix = "column " if {"A", "B"} & set(names) or (header and {0, 1} <= used and not any(names[:2])) else ""
    columns = {index: prefix + column_letters(index) for index in used}
    columns |= {index: name for index, name in enumerate(names) if name}
    if len(set(columns.values())) < len(columns):
        raise InputError("a column holds values but has no name in the header. Give it one.")
    refuse_cells(len(rows) * len(columns))
    placed = sorted(columns.items())
    return [
        (f"row {number}", {name: cells[index] if index < len(cells) else "" for index, name in placed})
        for number, cells in rows
    ]


def _span(cells: Sequence[str]) -> int:
    """How many cells there are up to the last one that holds something."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


def _width(cells: Sequence[str]) -> int:
    """The filled cells, and the blank ones before them, since an index column has no name."""
    filled = [index for index, cell in enumerate(cells) if cell.strip()]
    return filled[0] + len(filled)


def column_letters(index: int) -> str:
    return (column_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def refuse_unpacked(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(f"it unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB. Split it into smaller files.")


def refuse_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"it has over {MAX_ROWS:,} rows, the limit. Split it.")


def refuse_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"a table spans {count:,} cells, over the limit of {MAX_CELLS:,}. Delete any far-off cells.")
