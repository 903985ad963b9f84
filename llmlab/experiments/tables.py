"""Delimited text and spreadsheets as records of text, found under whatever people put above the header."""

import csv
import datetime
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from llmlab.errors import InputError

SEPARATORS = (",", ";", "\t", "|")
HEADER_WITHIN_ROWS = 50
MAX_UNPACKED_BYTES = 250_000_000
MAX_CELLS = 20_000_000
_NO_SEPARATOR = "\0"

Row = tuple[int, list[str]]  # its number as a spreadsheet shows it, and its cells
Record = tuple[str, dict[str, Any]]  # where it is, such as "row 3", and its values by column


class ErrorCell(str):
    """A formula's failure, such as #N/A."""


@dataclass(frozen=True)
class Wanted:
    """How to know the header: it has one of these names, the earlier the better."""

    names: Sequence[str]
    named_by_user: bool
    header: bool = True


def spelling(name: object) -> str:
    """A name without what people vary: letter case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_\-\u200b\ufeff]", "", str(name)).casefold()


def delimited_records(text: str, wanted: Wanted, usual: str, separator: str | None) -> list[Record]:
    """The separator is the one that splits the header best, so that commas in prompts have no say."""
    if separator is not None and len(separator) != 1:
        raise InputError(f"separator can't be {separator!r}: in a table it is one character.")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if not wanted.header:
        return _records(list(_split(text, separator or usual)), None, from_text=True)
    found = []
    for mark in [separator] if separator else SEPARATORS:
        with suppress(InputError):
            rows = list(islice(_split(text, mark, strict=False), HEADER_WITHIN_ROWS))
            if place := _find_header(rows, wanted):
                number, cells = rows[place[1]]
                found.append((place[0], number, -len(cells), mark, cells))
    if not found:
        first_rows = (next(_split(text, mark, strict=False), (1, [])) for mark in [separator or usual, *SEPARATORS])
        raise _no_header(max(first_rows, key=lambda row: len(row[1])), wanted)
    _, number, _, mark, cells = min(found)
    padded = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])  # typed as "id, prompt"
    rows = list(_split(text, mark if len(cells) > 1 else _NO_SEPARATOR, padded=padded, first_row=number))
    return _records(rows[1:], rows[0], from_text=True)


def sheet_records(path: Path, wanted: Wanted, sheet: str | int | None) -> list[Record]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        _refuse_oversize(path)
        with CalamineWorkbook.from_path(path) as book:
            worksheets = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
            names = [entry.name for entry in worksheets if entry.visible == SheetVisibleEnum.Visible]
            names = names if sheet is None else [_sheet_name([entry.name for entry in worksheets], sheet)]
            sheets = {name: _sheet_rows(book.get_sheet_by_name(name, load_merged_cells=True)) for name in names}
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it is damaged, has a password or is not an xlsx workbook ({error}). Save it anew.") from None
    sheets = {name: rows for name, rows in sheets.items() if rows}
    headers = {name: _find_header(rows[:HEADER_WITHIN_ROWS], wanted) for name, rows in sheets.items()}
    fitting = [name for name in sheets if headers[name] or not wanted.header]
    if len(fitting or sheets) > 1:
        held = "could each hold the prompts" if fitting else f"have no column called {wanted.names[0]!r}"
        raise InputError(f"the sheets {fitting or list(sheets)} {held}. Say where they are with sheet= and column=.")
    if not sheets:
        return []
    if not fitting:
        raise _no_header(max(next(iter(sheets.values()))[:HEADER_WITHIN_ROWS], key=lambda row: _span(row[1])), wanted)
    rows, place = sheets[fitting[0]], headers[fitting[0]]
    if place and wanted.header:
        return _records(rows[place[1] + 1 :], rows[place[1]], from_text=False)
    return _records(rows, None, from_text=False)


def _split(text: str, mark: str, *, strict: bool = True, padded: bool = False, first_row: int = 1) -> Iterator[Row]:
    lines, number = io.StringIO(text, newline=""), first_row - 1
    list(islice(csv.reader(lines, delimiter=mark), number))  # a title need not be well-formed
    try:
        for cells in csv.reader(lines, delimiter=mark, strict=strict, skipinitialspace=padded):
            number += 1
            if _span(cells):
                yield number, cells
    except csv.Error as error:
        raise InputError(
            f"row {number + 1} has a cell that opens with a quotation mark and doesn't close with one ({error}). "
            'Put the whole cell in quotation marks and double those inside it: """Hi,"" she said."'
        ) from None


def _find_header(rows: Sequence[Row], wanted: Wanted) -> tuple[int, int] | None:
    """The rank of the name that was found, and the header's index."""
    found, widest = [], 0
    for index, (_, cells) in enumerate(rows):
        names = set(map(spelling, cells))
        # A title is narrower than its table. Under a row that is not, a cell saying "question" is only data.
        if wanted.named_by_user or widest < max(2, _span(cells)):
            found += [(rank, index) for rank, name in enumerate(wanted.names) if spelling(name) in names]
        if sum(map(bool, cells)) > 1:
            widest = max(widest, _span(cells))
    return min(found, default=None)


def _no_header(row: Row, wanted: Wanted) -> InputError:
    number, cells = row
    if not cells:
        return InputError("it holds no prompts.")
    return InputError(
        f"no column is called {wanted.names[0]!r}. Row {number} has {[cell[:40] for cell in cells[:20]]}. If that is "
        "the header, name the prompts' column with column=. If there is no header, pass header=False."
    )


def _records(rows: list[Row], header: Row | None, *, from_text: bool) -> list[Record]:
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


def _letters(index: int) -> str:
    return (_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _sheet_name(names: list[str], sheet: str | int) -> str:
    matching = [name for name in names if name == sheet] or [n for n in names if spelling(n) == spelling(sheet)]
    if isinstance(sheet, int) and not matching and 0 <= sheet < len(names):
        return names[sheet]
    if not matching:
        raise InputError(f"there is no sheet {sheet!r}. Its sheets are {names}.")
    return matching[0]


def _sheet_rows(sheet: Any) -> list[Row]:
    rows = [list(map(_cell_text, row)) for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:  # a cell merged downwards belongs to each of its rows
            if left < len(row) and any(row):
                row[left] = rows[top][left]
    return [(number, cells) for number, cells in enumerate(rows, start=1) if _span(cells)]


def _cell_text(value: Any) -> str:
    match value:
        case str():
            return value
        case bool():
            return str(value).upper()
        case float():
            return f"{value:.15g}"  # the digits that a spreadsheet keeps
        case int() | datetime.date() | datetime.time() | datetime.timedelta():
            return str(value)
    return ErrorCell(value.value)


def _refuse_oversize(path: Path) -> None:
    """The reader fills a sheet's whole rectangle, so one far-off cell could take all the memory and the kernel."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"it unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB. Split it into smaller files.")
        for name in archive.namelist():
            if "worksheets/" in name:
                refuse_cells(_area(re.finditer(rb'\br="([A-Z]{1,3})(\d{1,7})"[^<>/]*>', archive.read(name))))


def _area(filled_cells: Iterable[re.Match[bytes]]) -> int:
    rows, columns = 0, {b""}
    for cell in filled_cells:
        rows = max(rows, int(cell[2]))
        columns.add(cell[1])
    return rows * max(sum((code - 64) * 26**power for power, code in enumerate(name[::-1])) for name in columns)


def refuse_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"a table spans {count:,} cells, over the limit of {MAX_CELLS:,}. Delete any far-off cells.")
