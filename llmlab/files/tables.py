"""Tables as records of text, found under whatever people put above the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from llmlab.errors import InputError

SEPARATORS = (",", ";", "\t", "|")
HEADER_WITHIN_ROWS = 50
MAX_ROWS = 1_000_000
MAX_CELLS = 20_000_000
_NO_SEPARATOR = "\0"

Line = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its cells
Entry = tuple[str, dict[str, Any]]  # where it is, such as "row 3", and its values by column


@dataclass(frozen=True)
class HeaderClues:
    """How to know the header: it has one of these names, the earlier the better."""

    names: Sequence[str]
    named_by_user: bool
    header: bool = True


def spelling(name: object) -> str:
    """A name without what people vary: letter case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_\-\u200b\ufeff]", "", str(name)).casefold()


def delimited_records(text: str, clues: HeaderClues, usual: str, separator: str | None) -> list[Entry]:
    """The separator is the one that splits the header best, so that commas in prompts have no say."""
    if separator is not None and len(separator) != 1:
        raise InputError(f"separator can't be {separator!r}: in a table it is one character.")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if not clues.header:
        return records_of(list(_split(text, separator or usual)), None, from_text=True)
    found = []
    for mark in [separator] if separator else SEPARATORS:
        with suppress(InputError):
            rows = list(islice(_split(text, mark, strict=False), HEADER_WITHIN_ROWS))
            if place := find_header(rows, clues):
                number, cells = rows[place[1]]
                found.append((place[0], number, -len(cells), mark, cells))
    if not found:
        marks = [separator or usual, *SEPARATORS]
        raise no_header([row for mark in marks for row in islice(_split(text, mark, strict=False), 1)], clues)
    _, number, _, mark, cells = min(found)
    padded = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])  # typed as "id, prompt"
    rows = list(_split(text, mark if len(cells) > 1 else _NO_SEPARATOR, padded=padded, first_row=number))
    return records_of(rows[1:], rows[0], from_text=True)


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
    columns = {index: _letters(index) for index in used} | {index: name for index, name in enumerate(names) if name}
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


def _letters(index: int) -> str:
    return (_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def refuse_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"it has over {MAX_ROWS:,} rows, the limit. Split it.")


def refuse_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"a table spans {count:,} cells, over the limit of {MAX_CELLS:,}. Delete any far-off cells.")
