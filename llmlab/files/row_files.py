"""A run's rows in a file: JSON Lines and Parquet to load again, CSV and xlsx to look at."""

import json
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from llmlab.errors import InputError
from llmlab.files import format_1
from llmlab.files.plain_columns import (
    DtypeName,
    as_json,
    dtype_called,
    dtype_name,
    plain_rows,
    plain_values,
    typed_column,
    written_out,
)
from llmlab.files.spreadsheets import write_csv, write_xlsx
from llmlab.protocol import COLUMNS, Note, RunInfo
from llmlab.protocol.contradictions import contradictions
from llmlab.protocol.rows import free_name
from llmlab.writing import drafting

FORMAT = 2
KEY = "llmlab"  # under which a file describes itself: in the first line, or in Parquet's metadata
MAX_FILE_BYTES = 4_000_000_000
_NUMBER_LISTS = {"token_ids": "int32", "logprobs": "float64"}
_NOT_OURS = "Only a file that run.save() wrote can be loaded; for prompts, use read_prompts."

Description = dict[str, Any]


def save_rows(frame: pd.DataFrame, info: RunInfo, path: str | PathLike[str]) -> None:
    """Write the format that the name ends in. The file appears whole or not at all."""
    if changed := written_out(frame):
        note = Note("saved as text", f"Dates and other Python objects were saved as text, in: {', '.join(changed)}.")
        frame, info = frame.assign(**changed), replace(info, notes=[*info.notes, note])
    writers: dict[str, Callable[[Path], None]] = {
        ".jsonl": lambda draft: _write_lines(frame, info, draft),
        ".parquet": lambda draft: _write_parquet(frame, info, draft),
        ".csv": lambda draft: write_csv(frame, draft),
        ".xlsx": lambda draft: write_xlsx(frame, info, draft),
    }
    with drafting(path, "save rows") as draft:
        if (suffix := Path(path).suffix.lower()) not in writers:
            raise InputError(f"the name must end in one of {', '.join(writers)}.")
        writers[suffix](draft)


def load_rows(path: str | PathLike[str]) -> tuple[pd.DataFrame, RunInfo]:
    """What `save_rows` wrote as JSON Lines or Parquet."""
    source = Path(path).expanduser()
    try:
        if not (reader := {".jsonl": _read_lines, ".parquet": _read_parquet}.get(source.suffix.lower())):
            raise InputError("only .jsonl and .parquet keep a whole run. Save it as one of those.")
        if source.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"it is over the limit of {MAX_FILE_BYTES // 10**9} GB.")
        frame, description = reader(source)
        frame, info = _as_of_today(frame, description)
        if len(frame) != description["rows"]:
            note = Note("edited", f"The file was saved with {description['rows']:,} rows and now has {len(frame):,}.")
            info = replace(info, notes=[*info.notes, note])
        return frame, info
    except InputError as error:
        raise InputError(f"Can't load rows from {path}: {error}") from None
    except OSError as error:
        raise InputError(f"Can't load rows from {path}: {error.strerror or error}.") from None
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"Can't load rows from {path}: it is damaged ({type(error).__name__}: {error}).") from None


def _as_of_today(frame: pd.DataFrame, description: Description) -> tuple[pd.DataFrame, RunInfo]:
    """Columns that llmlab has gained since the file was saved are empty, and a user's of the same name makes way."""
    is_first = description["format"] == 1
    own = format_1.COLUMNS if is_first else description["own"]
    _require(frame, own)
    info = format_1.info_of_rows(frame, description["info"]) if is_first else RunInfo.from_data(description["info"])
    _require(frame, info.scores)
    names = {name: free_name(name, frame.columns) for name in COLUMNS if name in frame and name not in own}
    frame = frame.rename(columns=names)
    if is_first:
        frame = frame.assign(condition_id=pd.Index(info.labels).get_indexer(pd.Index(frame["label"])))
    if not frame["condition_id"].between(0, len(info.conditions) - 1).all():
        raise InputError(f"a row's condition_id is not one of the run's {len(info.conditions)}.")
    gained = {name: pd.Series([None] * len(frame), dtype=kind) for name, kind in COLUMNS.items() if name not in frame}
    frame = frame.assign(**gained)[[*COLUMNS, *(name for name in frame if name not in COLUMNS)]]
    if "contradiction" in gained:
        frame["contradiction"] = contradictions(frame)
    return frame, replace(info, scorings={names.get(name, name): scoring for name, scoring in info.scorings.items()})


def _require(frame: pd.DataFrame, columns: list[str]) -> None:
    if absent := [name for name in columns if name not in frame]:
        raise InputError(f"it lacks the columns {absent}.")


def _write_lines(frame: pd.DataFrame, info: RunInfo, path: Path) -> None:
    names, extra = list(frame.columns), {KEY: _describe(frame, info)}
    # A lone surrogate has no UTF-8 form, and its backslash escape is also JSON's.
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        for values in plain_rows(frame):
            file.write(_line(dict(zip(names, values, strict=True)) | extra))
            extra = {}
        if extra:
            file.write(_line(extra))


def _line(row: dict[str, Any]) -> str:
    # JSON allows these three as they are, but many readers take them for line ends.
    return as_json(row).replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085") + "\n"


def _read_lines(path: Path) -> tuple[pd.DataFrame, Description]:
    columns: dict[str, list[Any]] = {}
    description = None
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, start=1):
            try:
                row = json.loads(line) if line.strip() else {}
            except json.JSONDecodeError as error:
                raise InputError(
                    f"line {number} is not a whole row of JSON ({error.msg}). Mend or delete it."
                ) from None
            if not isinstance(row, dict):
                raise InputError(f"line {number} is not a JSON object. {_NOT_OURS}")
            if KEY in row:
                if description is not None:
                    raise InputError(f"a second run starts on line {number}. Keep each run in a file of its own.")
                description = _checked(row.pop(KEY))
            if row:
                columns = columns or {name: [] for name in row}
                if row.keys() != columns.keys():
                    raise InputError(f"line {number} differs from the first row in {sorted(row.keys() ^ columns)}.")
                for name, value in row.items():
                    columns[name].append(value)
    description = _checked(description)
    dtypes = dict(description["dtypes"])
    dtypes |= {name: "object" for name in columns if name not in dtypes}
    if absent := [name for name in dtypes if columns and name not in columns]:
        raise InputError(f"it lacks the columns {absent}.")
    typed = {name: typed_column(name, columns.pop(name, []), dtype) for name, dtype in dtypes.items()}
    return pd.DataFrame(typed, copy=False), description


def _write_parquet(frame: pd.DataFrame, info: RunInfo, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    description, arrays = _describe(frame, info), {}
    for name, dtype in description["dtypes"]:
        if _is_json_text(name, dtype):
            texts = (None if value is None else as_json(value) for value in plain_values(frame[name]))
            arrays[name] = pa.array((text and text.encode(errors="backslashreplace") for text in texts), pa.string())
        elif name in _NUMBER_LISTS:
            arrays[name] = pa.array(plain_values(frame[name]), pa.list_(pa.type_for_alias(_NUMBER_LISTS[name])))
        else:
            arrays[name] = pa.array(frame[name])
    with path.open("wb") as file:
        pq.write_table(pa.table(arrays, metadata={KEY: json.dumps(description)}), file, write_page_checksum=True)


def _read_parquet(path: Path) -> tuple[pd.DataFrame, Description]:
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        parquet = pq.ParquetFile(file, page_checksum_verification=True)
        description = _checked(json.loads((parquet.schema_arrow.metadata or {}).get(KEY.encode(), "null")))
        table = parquet.read()
    columns = {}
    for name, dtype in description["dtypes"]:
        if _is_json_text(name, dtype):
            values = json.loads(f"[{','.join(table[name].fill_null('null').to_pylist())}]")
            columns[name] = typed_column(name, values, dtype)
        elif name in _NUMBER_LISTS or dtype in ("Int64", "UInt64"):  # pandas would pass these through floats
            columns[name] = typed_column(name, table[name].to_pylist(), dtype)
        else:
            columns[name] = table[name].to_pandas().astype(dtype_called(dtype))
    return pd.DataFrame(columns, copy=False), description


def _is_json_text(name: str, dtype: DtypeName) -> bool:
    """Parquet's structs would give every dict the keys of all the others, and can't mix types."""
    return isinstance(dtype, dict) or (dtype == "object" and name not in _NUMBER_LISTS)


def _describe(frame: pd.DataFrame, info: RunInfo) -> Description:
    if not frame.columns.is_unique or not all(isinstance(name, str) and name != KEY for name in frame):
        raise InputError(f"each column needs a text name of its own, other than {KEY!r}. Rename them first.")
    dtypes = [(name, dtype_name(frame[name])) for name in frame]  # a list keeps its order if a tool sorts the keys
    return {"format": FORMAT, "rows": len(frame), "dtypes": dtypes, "own": list(COLUMNS), "info": info.to_data()}


def _checked(description: object) -> Description:
    if not isinstance(description, dict):
        raise InputError(f"nothing in it describes a run. {_NOT_OURS}")
    if int(description["format"]) > FORMAT:
        raise InputError(
            f"it has format {description['format']}, and this llmlab reads up to {FORMAT}. Upgrade llmlab."
        )
    return description
