"""Prompt files as a frame with a row per prompt."""

import gzip
import io
import json
import re
import zlib
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from llmlab.errors import InputError
from llmlab.files.json_records import json_records
from llmlab.files.layouts import PROMPT_NAMES, SOURCE
from llmlab.files.tables import (
    HEADER_WITHIN_ROWS,
    Entry,
    HeaderClues,
    delimited_records,
    is_blank,
    refuse_cells,
    refuse_rows,
    refuse_unpacked,
    spelling,
)
from llmlab.files.templates import fields_of
from llmlab.files.workbooks import sheet_records
from llmlab.protocol import Raw
from llmlab.resources import shipped
from llmlab.settings.catalogue import suggest

if TYPE_CHECKING:
    import pandas as pd

MAX_FILE_BYTES = 50_000_000
FORMATS = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".parquet")
SUFFIXES = (*FORMATS, ".gz")  # which may follow any of them
RAW_SETS = ("openings",)


def read_prompts(
    path: str | PathLike[str],
    *,
    column: str | None = None,
    expected: str | None = None,
    sheet: str | int | None = None,
    template: str | None = None,
    raw: bool = False,
    header: bool = True,
    separator: str | None = None,
    encoding: str | None = None,
) -> "pd.DataFrame":
    """Read a file of prompts as a frame: `prompt`, any `id`, `system` and `expected`, then its other columns.

    Args:
        path: A txt, CSV, TSV, JSON, JSON Lines, xlsx or Parquet file, which may be gzipped.
        column: The prompts' column, if it has no usual name. It alone is sent.
        expected: The column of the expected answers, if it has no usual name.
        sheet: A workbook's sheet, by name or by position from 0.
        template: Builds each prompt from columns, by their names in the file, as in "Answer: {Body}". Other braces,
            such as JSON's, stay as they are. In a template that has `{{`, doubled braces stand for single ones. If no
            column is called `prompt`, `{prompt}` is what would be sent without a template.
        raw: Make texts to continue, with no chat template.
        header: False if the table has none. Its columns are then `A`, `B` and so on.
        separator: A table's. In a txt file it is the line between prompts of several lines, such as "---", or "" for a
            blank line.
        encoding: If the text is neither UTF-8 nor UTF-16 with its byte-order mark, as in "cp1252". It is never guessed.

    Example:
        read_prompts("tickets.xlsx", column="Body", expected="Team")
    """
    try:
        if column is not None and template is not None:
            raise InputError("column= and template= both say where the prompt is. Give one.")
        if not isinstance(header, bool):  # in pandas, header=0 means the opposite of False
            raise InputError(
                f"header can't be {header!r}: it is True or False. The header's row is found by its names."
            )
        named = fields_of(template) if template is not None else [] if column is None else [str(column)]
        if template is not None and "prompt" in named:  # which may be any layout's
            named = []
        clues = HeaderClues(named or PROMPT_NAMES, bool(named), header)
        records = _read(Path(path).expanduser(), clues, sheet, separator, encoding)
        frame = _frame(records, clues, raw, column=column, template=template, expected=expected)
        about = {"file": Path(path).name, "sheet": sheet, "template": template}
        frame.attrs[SOURCE] = {key: str(fact) for key, fact in about.items() if fact is not None} | frame.attrs[SOURCE]
        return frame
    except InputError as error:
        raise InputError(f"Can't read prompts from {path}: {error}") from None
    except OSError as error:
        raise InputError(f"Can't read prompts from {Path(path).absolute()}: {error.strerror or error}.") from None


def prompt_set(name: str) -> "pd.DataFrame":
    """The prompts whose `name` is stories, facts, extraction, openings or chinese: `prompt_set("facts")`."""
    files = prompt_set_files()
    if name not in files:
        raise InputError(f"There is no prompt set {name!r}. {suggest(name, list(files))}")
    return read_prompts(files[name], raw=name in RAW_SETS)


def prompt_set_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted((shipped("data") / "prompts").iterdir()) if path.suffix in SUFFIXES}


def _read(
    path: Path, clues: HeaderClues, sheet: str | int | None, separator: str | None, encoding: str | None
) -> list[Entry]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in FORMATS:
        raise InputError(f"its name must end in one of {', '.join(FORMATS)}, with or without .gz. Save it as one.")
    content = _content(path)
    if suffix in (".xlsx", ".xlsm"):
        return sheet_records(content, clues, sheet)
    if sheet is not None:
        raise InputError("only an xlsx workbook has sheets. Leave sheet= out.")
    if suffix == ".parquet":
        return _parquet_records(content)
    text = _unfenced(_text(content, encoding))
    if suffix in (".json", ".jsonl", ".ndjson"):
        return json_records(text, clues.names)
    if suffix != ".txt" or _is_table(text, clues):
        return delimited_records(text, clues, "," if suffix == ".csv" else "\t", separator)
    return _text_records(text, separator)


def _content(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"it is cut short or is not gzipped ({error}). Fetch it again, or rename it.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"it holds more than the limit of {MAX_FILE_BYTES // 10**6} MB. Split it.")
    if content.startswith(b"version https://git-lfs."):
        raise InputError("it is only a pointer that Git LFS left. Fetch the file itself with `git lfs pull`.")
    return content


def _text(content: bytes, encoding: str | None) -> str:
    try:
        # Three bytes hold a byte-order mark, and are too few to guess anything else from.
        text = content.decode(encoding or json.detect_encoding(content[:3]))
    except (UnicodeError, LookupError) as error:
        raise InputError(f'{error}. Save it as UTF-8, or name its encoding, such as encoding="cp1252".') from None
    if "\0" in text:
        raise InputError(
            "it has NUL characters, so it is UTF-16 read as something else, or is not text. Leave encoding= out, or "
            'pass encoding="utf-16-le" if the file has no byte-order mark.'
        )
    return text.removeprefix("\ufeff")


def _parquet_records(content: bytes) -> list[Entry]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file, size = pq.ParquetFile(io.BytesIO(content)), 0
        refuse_rows(file.metadata.num_rows)
        refuse_cells(file.metadata.num_rows * len(file.schema_arrow))
        rows = []
        for batch in file.iter_batches(1000):
            refuse_unpacked(size := size + batch.nbytes)
            rows += batch.to_pylist()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"it is damaged or is not Parquet ({error}). Save or fetch it anew.") from None
    return [(f"row {number}", row) for number, row in enumerate(rows, start=1)]


def _unfenced(text: str) -> str:
    """Without the Markdown fence around a file that was pasted from a chat. Line numbers stay."""
    fenced = re.fullmatch(r"```\w*(\r?\n.*\n)```", text.rstrip(), flags=re.DOTALL) if text.count("```") == 2 else None
    return fenced[1] if fenced else text


def _is_table(text: str, clues: HeaderClues) -> bool:
    """Spreadsheets export tables as txt too. A column's name shows it, if it is asked for or heads a column."""
    names = set(map(spelling, clues.names))
    if clues.named_by_user and names != {"prompt"}:
        return True
    first, *others = (line.split("\t") for line in re.split(r"[\r\n]+", text.strip(), maxsplit=HEADER_WITHIN_ROWS))
    if len(first) == 1 and not clues.header:
        return False
    return any(not names.isdisjoint(map(spelling, cells)) for cells in [first, *(row for row in others if row[1:])])


def _text_records(text: str, separator: str | None) -> list[Entry]:
    lines = re.split(r"\r\n|\r|\n", text)  # splitlines would also cut at U+2028 and form feeds
    refuse_rows(len(lines) - 1)
    if separator is None:
        return [(f"line {number}", {"prompt": line}) for number, line in enumerate(lines, start=1) if line.strip()]
    blocks: list[tuple[int, list[str]]] = [(1, [])]
    for number, line in enumerate(lines, start=1):
        if line.strip() == separator.strip():
            blocks.append((number + 1, []))
        else:
            blocks[-1][1].append(line)
    return [(f"line {number}", {"prompt": "\n".join(block).strip("\n")}) for number, block in blocks]


def _frame(records: list[Entry], clues: HeaderClues, raw: bool, **named: str | None) -> "pd.DataFrame":
    import pandas as pd

    from llmlab.files.prompt_frames import prompt_frame
    from llmlab.files.source_table import SourceTable

    records = [record for record in records if not all(map(is_blank, record[1].values()))]
    if not records:
        raise InputError("it holds no prompts.")
    refuse_rows(len(records))
    columns = list(dict.fromkeys(name for _, values in records for name in values))
    refuse_cells(len(records) * len(columns))
    cells = {name: [None if (cell := values.get(name)) == "" else cell for _, values in records] for name in columns}
    if not (clues.header or clues.named_by_user) and len(columns) == 1:
        cells = {"prompt": cells[columns[0]]}
    frame = prompt_frame(SourceTable(pd.DataFrame(cells, dtype=object), [place for place, _ in records]), **named)
    if raw and any(isinstance(prompt, list) for prompt in frame["prompt"]):
        raise InputError("it holds conversations, which are not text to continue. Leave raw=True out.")
    if raw:
        frame["prompt"] = pd.Series(map(Raw, frame["prompt"]), dtype=object)
    return frame
