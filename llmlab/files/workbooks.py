"""An xlsx workbook as records of text: calamine reads the values, and openpyxl says how each is shown."""

import datetime
import io
import warnings
import zipfile
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from llmlab.errors import InputError
from llmlab.files.number_formats import shown_number, shown_time
from llmlab.files.tables import (
    HEADER_WITHIN_ROWS,
    Entry,
    ErrorCell,
    HeaderClues,
    Line,
    column_letters,
    find_header,
    no_header,
    records_of,
    refuse_cells,
    refuse_unpacked,
    spelling,
)

Place = tuple[int, int]  # a row and a column, from 0


@dataclass
class _Looks:
    formats: dict[Place, str] = field(default_factory=dict)
    formulas: list[Place] = field(default_factory=list)


def sheet_records(content: bytes, clues: HeaderClues, sheet: str | int | None) -> list[Entry]:
    try:
        sheets = _sheets(content, sheet)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever a damaged part happens to raise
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


def _sheets(content: bytes, sheet: str | int | None) -> dict[str, list[Line]]:
    import openpyxl
    from python_calamine import CalamineWorkbook

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        refuse_unpacked(sum(member.file_size for member in archive.infolist()))
        # openpyxl can't tell this, since it takes the attribute's absence for a yes.
        settings = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        is_stale = settings.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),  # of features that it would not save again
        closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True, keep_links=False)) as styled,
        CalamineWorkbook.from_filelike(io.BytesIO(content)) as book,
    ):
        if not styled.worksheets:
            raise InputError("no sheet in it can be read. If it is Strict Open XML, save it as an Excel Workbook.")
        names = [one.title for one in styled.worksheets if sheet is not None or one.sheet_state == "visible"]
        looks = {name: _looks(styled[name]) for name in (names if sheet is None else [_sheet_name(names, sheet)])}
        return {
            name: _sheet_rows(book.get_sheet_by_name(name, load_merged_cells=True), own, is_stale)
            for name, own in looks.items()
        }


def _sheet_name(names: list[str], sheet: str | int) -> str:
    matching = [name for name in names if name == sheet] or [n for n in names if spelling(n) == spelling(sheet)]
    if isinstance(sheet, int) and not matching and 0 <= sheet < len(names):
        return names[sheet]
    if not matching:
        raise InputError(f"there is no sheet {sheet!r}. Its sheets are {names}.")
    return matching[0]


def _looks(sheet: Any) -> _Looks:
    """This comes first, since calamine fills a sheet's whole rectangle, however large."""
    looks, width = _Looks(), 0
    sheet.reset_dimensions()  # the size that a file states is often wrong
    for row, cells in enumerate(sheet.iter_rows()):
        for column, cell in enumerate(cells):
            if cell.value is None:
                continue
            width = max(width, column + 1)
            refuse_cells((row + 1) * width)
            if cell.data_type != "s" and cell.number_format != "General":
                looks.formats[row, column] = cell.number_format
            if cell.data_type == "f":
                looks.formulas.append((row, column))
    return looks


def _sheet_rows(sheet: Any, looks: _Looks, is_stale: bool) -> list[Line]:
    values = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    for row, column in looks.formulas:
        result = values[row][column] if row < len(values) and column < len(values[row]) else None
        # openpyxl saves no result, and XlsxWriter saves 0 and asks for a recalculation.
        if result is None or (is_stale and result == 0 and result is not False):
            raise InputError(
                f"on {sheet.name!r}, the formula in cell {column_letters(column)}{row + 1} has never been worked out, "
                "as happens when a program writes the file. Open it in a spreadsheet, recalculate and save it."
            )
    rows = [
        [_cell_text(value, looks.formats.get((row, column), "General")) for column, value in enumerate(cells)]
        for row, cells in enumerate(values)
    ]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for cells in rows[top + 1 : bottom + 1]:  # a cell merged downwards belongs to each of its rows
            if left < len(cells) and any(cells):
                cells[left] = rows[top][left]
    return [(number, cells) for number, cells in enumerate(rows, start=1) if "".join(cells).strip()]


def _cell_text(value: Any, number_format: str) -> str:
    match value:
        case str() | None:
            return value or ""
        case bool():
            return str(value).upper()
        case float() | int():
            return shown_number(value, number_format)
        case datetime.date() | datetime.time() | datetime.timedelta():
            return shown_time(value, number_format)
    return ErrorCell(value.value)
