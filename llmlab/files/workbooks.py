"""An xlsx workbook as records of text."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from llmlab.errors import InputError
from llmlab.files.tables import (
    HEADER_WITHIN_ROWS,
    Entry,
    HeaderClues,
    Line,
    find_header,
    no_header,
    records_of,
    refuse_cells,
    spelling,
)

MAX_UNPACKED_BYTES = 250_000_000

_FILLED_CELL = re.compile(rb'\br="([A-Z]{1,3})(\d{1,7})"[^<>/]*>')
# openpyxl saves no result, and XlsxWriter saves 0 and asks for a recalculation. Under t="str", empty text is a result.
_FORMULA = re.compile(
    rb'(?P<tag><c r="(?P<cell>\w+)"[^<>/]*>)\s*<f\b[^<>]*(?:/>|>[^<]*</f>)\s*(?:<v\b[^<>/]*>(?P<result>[^<]*))?'
)


class ErrorCell(str):
    """A formula's failure, such as #N/A."""


def sheet_records(path: Path, clues: HeaderClues, sheet: str | int | None) -> list[Entry]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        _refuse_unreadable(path)
        with CalamineWorkbook.from_path(path) as book:
            worksheets = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
            names = [entry.name for entry in worksheets if entry.visible == SheetVisibleEnum.Visible]
            names = names if sheet is None else [_sheet_name([entry.name for entry in worksheets], sheet)]
            sheets = {name: _sheet_rows(book.get_sheet_by_name(name, load_merged_cells=True)) for name in names}
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it is damaged, has a password or is not an xlsx workbook ({error}). Save it anew.") from None
    sheets = {name: rows for name, rows in sheets.items() if rows}
    headers = {name: find_header(rows[:HEADER_WITHIN_ROWS], clues) for name, rows in sheets.items()}
    fitting = [name for name in sheets if headers[name] or not clues.header]
    if len(fitting or sheets) > 1:
        held = "could each hold the prompts" if fitting else f"have no column called {clues.names[0]!r}"
        raise InputError(f"the sheets {fitting or list(sheets)} {held}. Say where they are with sheet= and column=.")
    if not sheets:
        return []
    if not fitting:
        raise no_header(next(iter(sheets.values()))[:HEADER_WITHIN_ROWS], clues)
    rows, place = sheets[fitting[0]], headers[fitting[0]]
    if place and clues.header:
        return records_of(rows[place[1] + 1 :], rows[place[1]], from_text=False)
    return records_of(rows, None, from_text=False)


def _sheet_name(names: list[str], sheet: str | int) -> str:
    matching = [name for name in names if name == sheet] or [n for n in names if spelling(n) == spelling(sheet)]
    if isinstance(sheet, int) and not matching and 0 <= sheet < len(names):
        return names[sheet]
    if not matching:
        raise InputError(f"there is no sheet {sheet!r}. Its sheets are {names}.")
    return matching[0]


def _sheet_rows(sheet: Any) -> list[Line]:
    rows = [list(map(_cell_text, row)) for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:  # a cell merged downwards belongs to each of its rows
            if left < len(row) and any(row):
                row[left] = rows[top][left]
    return [(number, cells) for number, cells in enumerate(rows, start=1) if "".join(cells).strip()]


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


def _refuse_unreadable(path: Path) -> None:
    """The reader fills a sheet's whole rectangle, however large, and takes a formula with no result for a blank."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"it unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB. Split it into smaller files.")
        names = archive.namelist()
        stale = "xl/workbook.xml" in names and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        for xml in (archive.read(name) for name in names if "worksheets/" in name):
            refuse_cells(_area(_FILLED_CELL.finditer(xml)))
            for formula in _FORMULA.finditer(xml):
                if (not formula["result"] and b't="str"' not in formula["tag"]) or (
                    stale and formula["result"] == b"0"
                ):
                    raise InputError(
                        f"the formula in cell {formula['cell'].decode()} has never been worked out, as happens when a "
                        "program writes the file. Open it in a spreadsheet, recalculate and save it."
                    )


def _area(filled_cells: Iterable[re.Match[bytes]]) -> int:
    rows, columns = 0, {b""}
    for cell in filled_cells:
        rows = max(rows, int(cell[2]))
        columns.add(cell[1])
    return rows * max(sum((code - 64) * 26**power for power, code in enumerate(name[::-1])) for name in columns)
