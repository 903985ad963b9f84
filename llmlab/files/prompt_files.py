"""Prompt files as a frame with a row per prompt."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmlab.errors import InputError
from llmlab.files.json_records import json_records
from llmlab.files.tables import (
    Entry,
    HeaderClues,
    delimited_records,
    refuse_cells,
    refuse_rows,
    spelling,
)
from llmlab.files.templates import as_text, fields_of, filled
from llmlab.files.workbooks import ErrorCell, sheet_records
from llmlab.protocol import Prompt, Raw
from llmlab.protocol.history import check_messages
from llmlab.resources import shipped
from llmlab.settings.catalogue import suggest

if TYPE_CHECKING:
    import pandas as pd

MAX_FILE_BYTES = 50_000_000
SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm")
PROMPT_NAMES = ("prompt", "messages", "question", "prompts", "questions", "text", "input")
OTHER_NAMES = {
    "id": ("id", "prompt_id"),
    "system": ("system", "system_prompt"),
    "expected": ("expected", "expected_answer", "expected_output"),
}
SOURCE = "llmlab source"  # the key in a frame's `attrs` that says where its prompts came from
RAW_SETS = ("openings",)


def read_prompts(
    path: str | PathLike[str],
    *,
    column: str | None = None,
    sheet: str | int | None = None,
    template: str | None = None,
    raw: bool = False,
    header: bool = True,
    separator: str | None = None,
    encoding: str = "utf-8-sig",
) -> "pd.DataFrame":
    """Read a file of prompts as a frame: `prompt`, any `id`, `system` and `expected`, then its other columns.

    Args:
        path: A txt, CSV, TSV, JSON, JSON Lines or xlsx file.
        column: The prompts' column, if it has no usual name.
        sheet: A workbook's sheet, by name or number.
        template: Builds each prompt from columns, as in "Answer: {Body}".
        raw: Make texts to continue, with no chat template.
        header: False if the table has none.
        separator: A table's, or the line between a txt file's prompts.
        encoding: If the text is not UTF-8.

    Example:
        read_prompts("tickets.xlsx", column="Body")
    """
    try:
        if column is not None and template is not None:
            raise InputError("column= and template= both say where the prompt is. Give one.")
        if not isinstance(header, bool):  # in pandas, header=0 means the opposite of False
            raise InputError(
                f"header can't be {header!r}: it is True or False. The header's row is found by its names."
            )
        named = fields_of(template) if template is not None else [] if column is None else [str(column)]
        clues = HeaderClues(named or PROMPT_NAMES, bool(named), header)
        records = _read(Path(path).expanduser(), clues, sheet, separator, encoding)
        frame = _frame(records, clues, template, raw)
        about = {"file": Path(path).name, "sheet": sheet, "template": template}
        frame.attrs[SOURCE] |= {name: str(fact) for name, fact in about.items() if fact is not None}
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


def _read(path: Path, clues: HeaderClues, sheet: str | int | None, separator: str | None, encoding: str) -> list[Entry]:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"its name must end in one of {', '.join(SUFFIXES)}. Save it as one of those.")
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"it has {size:,} bytes, over the limit of {MAX_FILE_BYTES // 10**6} MB. Split it.")
    if suffix in (".xlsx", ".xlsm"):
        return sheet_records(path, clues, sheet)
    if sheet is not None:
        raise InputError("only an xlsx workbook has sheets. Leave sheet= out.")
    text = _unfenced(_text(path, encoding))
    if suffix in (".json", ".jsonl", ".ndjson"):
        return json_records(text, clues.names)
    if suffix != ".txt" or _is_table(text, clues):
        return delimited_records(text, clues, "," if suffix == ".csv" else "\t", separator)
    return _text_records(text, separator)


def _text(path: Path, encoding: str) -> str:
    try:
        return path.read_bytes().decode(encoding)
    except (UnicodeDecodeError, LookupError) as error:
        raise InputError(f'{error}. Save it as UTF-8, or name its encoding, such as encoding="cp1252".') from None


def _unfenced(text: str) -> str:
    """Without the Markdown fence around a file that was pasted from a chat. Line numbers stay."""
    fenced = re.fullmatch(r"```\w*(\r?\n.*\n)```", text.rstrip(), flags=re.DOTALL) if text.count("```") == 2 else None
    return fenced[1] if fenced else text


def _is_table(text: str, clues: HeaderClues) -> bool:
    """Spreadsheets export tables as txt too. A column's name, asked for or in a tabbed first line, shows it."""
    names, first_line = set(map(spelling, clues.names)), text.lstrip().partition("\n")[0].split("\t")
    if clues.named_by_user:
        return names != {"prompt"} or "prompt" in map(spelling, first_line)
    return len(first_line) > 1 and not names.isdisjoint(map(spelling, first_line))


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


def _frame(records: list[Entry], clues: HeaderClues, template: str | None, raw: bool) -> "pd.DataFrame":
    import pandas as pd

    records = [record for record in records if not all(map(_is_blank, record[1].values()))]
    if not records:
        raise InputError("it holds no prompts.")
    refuse_rows(len(records))
    columns = list(dict.fromkeys(name for _, values in records for name in values))
    refuse_cells(len(records) * len(columns))
    sources = _sources(columns, clues, template)
    used = [] if template else list(sources.values())
    roles = {role: column_called([c for c in columns if c not in used], names) for role, names in OTHER_NAMES.items()}
    table: dict[str, list[Any]] = {"prompt": [_prompt(record, sources, template, raw) for record in records]}
    for role, name in roles.items():
        if name is not None:
            table[role] = [_role_value(record, name, role) for record in records]
    for name in columns:
        if name not in [*used, *roles.values()]:
            cells = (values.get(name) for _, values in records)
            table[f"input_{name}" if name in table else name] = [None if cell == "" else cell for cell in cells]
    if any(table.get("id", ())):
        _check_ids(records, table["id"])
    else:
        table.pop("id", None)
    # As objects, a missing cell stays None and whole numbers beside it stay whole.
    frame = pd.DataFrame(table, dtype=object)
    frame.attrs[SOURCE] = {"column": used[0]} if used else {}
    return frame


def _sources(columns: list[str], clues: HeaderClues, template: str | None) -> dict[str, str]:
    """The column behind each of the template's fields, or behind the one prompt."""
    if not (clues.header or clues.named_by_user) and len(columns) == 1:
        return {"prompt": columns[0]}
    sources = {}
    for names in [[name] for name in clues.names] if template else [clues.names]:
        if (found := column_called(columns, names)) is None:
            raise InputError(f"no column is called {names[0]!r}. Choose from {columns[:20]} with column= or template=.")
        sources[names[0]] = found
    return sources


def column_called(columns: list[str], names: Sequence[str]) -> str | None:
    for name in names:
        matching = [name] if name in columns else [found for found in columns if spelling(found) == spelling(name)]
        if len(matching) > 1:
            raise InputError(f"the columns {matching} could each be {name!r}. Rename all but one.")
        if matching:
            return matching[0]
    return None


def _prompt(record: Entry, sources: dict[str, str], template: str | None, raw: bool) -> Prompt:
    place, values = record
    cells = {field: _usable(record, name) for field, name in sources.items()}
    if all(map(_is_blank, cells.values())):
        held = {name: str(value)[:40] for name, value in values.items() if not _is_blank(value)}
        raise InputError(f"{place} has nothing under {[*sources.values()]}, but has {held}. Fill it in or delete it.")
    prompt = next(iter(cells.values())) if template is None else filled(template, cells)
    if isinstance(prompt, list) and not raw:
        try:
            check_messages(prompt)
        except InputError as error:
            raise InputError(f"the conversation in {place} can't be sent. {error}") from None
        return prompt
    if type(prompt) is not int and not isinstance(prompt, str):
        raise InputError(f"the prompt in {place} is {as_text(prompt)[:60]}, not text. Put it in quotation marks.")
    if template is None and "messages" in map(spelling, sources.values()) and re.match(r"\s*\[\s*\{", str(prompt)):
        raise InputError(f"{place} has a conversation written out as text. Put it in a .jsonl file, as a list.")
    return Raw(str(prompt)) if raw else str(prompt)


def _role_value(record: Entry, name: str, role: str) -> object:
    value = _usable(record, name)
    if _is_blank(value):
        return None
    if role == "expected" and isinstance(value, list):
        return value  # any of these answers
    return as_text(value).strip() if role == "id" else as_text(value)


def _usable(record: Entry, name: str) -> Any:
    place, values = record
    if isinstance(value := values.get(name), ErrorCell):
        raise InputError(
            f"{place} has the formula error {value} under {name!r}. Mend the formula. If the text should start "
            "with =, + or -, type an apostrophe before it."
        )
    return value


def _check_ids(records: list[Entry], ids: Sequence[str | None]) -> None:
    places: dict[str, str] = {}
    for (place, _), name in zip(records, ids, strict=True):
        if name is None:
            raise InputError(f"{place} has no id, though other prompts have. Give it one, or rename the column.")
        if places.setdefault(name, place) is not place:
            raise InputError(f"{places[name]} and {place} both have the id {name!r}. Change one, or rename the column.")


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())
