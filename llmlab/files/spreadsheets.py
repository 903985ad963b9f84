"""Rows for a spreadsheet, where a model's text must stay text."""

import csv
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from llmlab.errors import InputError
from llmlab.files.plain_columns import as_json, plain_rows, plain_values
from llmlab.protocol import RunInfo

MAX_SHEET_ROWS = 1_048_575  # under the header
MAX_SHEET_COLUMNS = 16_384
MAX_CELL_UNITS = 32_767  # Excel counts in UTF-16, where an emoji is two
MAX_EXACT_INTEGER = 10**15

# Apostrophes already there get one more too, so that taking one off always gives the original.
_LIKE_A_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(?:\.[0-9]+)?")
# The format writes a control character as _xHHHH_, and XlsxWriter garbles text in which two such forms overlap.
_OVERLAPPING_ESCAPES = re.compile(r"(?<=_x[0-9A-Fa-f]{4})(?=_x|[\x00-\x1f\ufffe\uffff])")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    # Excel reads a file with no byte-order mark in the system's legacy encoding.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_csv_cell, frame))
        writer.writerows(map(_csv_cell, row) for row in plain_rows(frame))


def write_xlsx(frame: pd.DataFrame, info: RunInfo, path: Path) -> None:
    """The sheets "rows" and "run". Text too long for one cell goes on in further columns on the right."""
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

    if len(frame) > MAX_SHEET_ROWS:
        raise InputError(f"a sheet holds {MAX_SHEET_ROWS:,} rows, not {len(frame):,}. Save as .parquet or .csv.")
    about = pd.DataFrame(info.to_data().items(), columns=["name", "value"])
    try:
        with xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True}) as book:
            _write_sheet(book, "rows", frame)
            _write_sheet(book, "run", about)
    except FileCreateError as error:
        raise OSError(str(error)) from None


def _write_sheet(book: Any, name: str, frame: pd.DataFrame) -> None:
    # Rows are written in order, header first, so the cells that overflow are found beforehand.
    header, overflow = list(map(str, frame)), []
    for title, column in frame.items():
        cells = map(_cell, plain_values(column)) if column.dtype.kind not in "biufMm" else ()
        count = max((len(_pieces(cell)) for cell in cells if isinstance(cell, str)), default=1)
        overflow.append(len(header) - 1)
        header += [f"{title} (part {part})" for part in range(2, count + 1)]
    if len(header) > MAX_SHEET_COLUMNS:
        raise InputError(f"a sheet holds {MAX_SHEET_COLUMNS:,} columns, not {len(header):,}. Save as .parquet or .csv.")
    sheet = book.add_worksheet(name)
    sheet.freeze_panes(1, 0)
    sheet.set_row(0, None, book.add_format({"bold": True}))
    for index, title in enumerate(header):
        sheet.set_column(index, index, 60 if title in ("prompt", "text") else max(12, min(len(title) + 2, 30)))
        sheet.write_string(0, index, title)
    for row, values in enumerate(plain_rows(frame), start=1):
        for index, cell in enumerate(map(_cell, values)):
            if isinstance(cell, str):
                for part, piece in enumerate(_pieces(cell)):
                    sheet.write_string(row, overflow[index] + part if part else index, piece)
            elif isinstance(cell, bool):
                sheet.write_boolean(row, index, cell)
            elif cell is not None:
                sheet.write_number(row, index, cell)


def _pieces(text: str) -> list[str]:
    """The text in as many cells as it takes to hold it unchanged."""
    if len(text) <= MAX_CELL_UNITS // 2 and "_x" not in text:
        return [text]
    pieces = []
    for part in _OVERLAPPING_ESCAPES.split(text):
        fits = len(part.encode("utf-16-le")) // 2 <= MAX_CELL_UNITS
        size = MAX_CELL_UNITS if fits or part.isascii() else MAX_CELL_UNITS // 2
        pieces += [part[start : start + size] for start in range(0, len(part), size)]
    return pieces


def _cell(value: Any) -> str | float | None:
    """Text for whatever a cell can't hold exactly as a number."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, int) and abs(value) < MAX_EXACT_INTEGER:
        return value
    text = value if isinstance(value, str) else as_json(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _csv_cell(value: Any) -> str | float | None:
    cell = _cell(value)
    if isinstance(cell, str) and _LIKE_A_FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
