"""A frame's columns as plain JSON values, and back."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from llmlab.errors import InputError
from llmlab.protocol import COLUMNS

ROWS_AT_ONCE = 10_000

DtypeName = str | dict[str, Any]  # a categorical's is a dict


def plain_rows(frame: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    for start in range(0, len(frame), ROWS_AT_ONCE):
        part = frame.iloc[start : start + ROWS_AT_ONCE]
        yield from zip(*(plain_values(column) for _, column in part.items()), strict=True)


def plain_values(column: "pd.Series[Any]") -> list[Any]:
    """Python's own values, with None for each missing one and ISO 8601 for times."""
    values: list[Any] = np.where(column.isna(), np.array(None), column.to_numpy(dtype=object)).tolist()
    if column.dtype.kind in "Mm":
        return [None if value is None else value.isoformat() for value in values]
    return values


def written_out(frame: pd.DataFrame) -> dict[str, "pd.Series[Any]"]:
    """The user's columns that hold what JSON can't, such as a `datetime.date`, with those values as text."""
    changed = {}
    for name, column in frame.items():
        if name not in COLUMNS and column.dtype.kind not in "biufMm":
            values = plain_values(column)
            if not all(map(_is_json, values)):
                texts = [value if _is_json(value) else str(value) for value in values]
                changed[str(name)] = pd.Series(texts, index=frame.index, dtype=object)
    return changed


def as_json(value: object) -> str:
    return _ENCODER.encode(value)


def dtype_name(column: "pd.Series[Any]") -> DtypeName:
    """The name that brings a column's dtype back."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = pd.Series(column.dtype.categories, name=column.name)
        return {"of": dtype_name(categories), "categories": plain_values(categories), "ordered": column.dtype.ordered}
    return str(column.dtype)


def dtype_called(name: DtypeName) -> Any:
    if isinstance(name, dict):
        return pd.CategoricalDtype(pd.Index(typed_column("", name["categories"], name["of"])), name["ordered"])
    # "str" is the default dtype for text, which before pandas 3 is "object".
    return pd.Series([""]).dtype if name == "str" else pd.api.types.pandas_dtype(name)


def typed_column(name: str, values: list[Any], dtype_name: DtypeName) -> "pd.Series[Any]":
    given = pd.Series(values, dtype=object)
    try:
        column: pd.Series[Any] = given.astype(dtype_called(dtype_name))
    except (ValueError, TypeError) as error:
        raise InputError(f"{name!r} was saved as {dtype_name}, and now holds something else ({error}).") from None
    # Pandas turns "no" into True and 1.5 into 1 without a word.
    if column.dtype.kind not in "Mm" and (kept := plain_values(column)) != (wanted := plain_values(given)):
        row = next(row for row, value in enumerate(wanted) if value != kept[row])
        raise InputError(f"row {row + 1} has {values[row]!r:.60} under {name!r}, which was saved as {column.dtype}.")
    return column


def _is_json(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_json(item) for key, item in value.items())
    if isinstance(value, list | tuple | np.ndarray):
        return all(map(_is_json, value))
    return isinstance(value, str | int | float | np.integer | np.floating | np.bool_ | None)


def _unwrapped(value: Any) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_unwrapped)
