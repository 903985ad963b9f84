"""The table that prompts are made from: a file's records or a user's frame, looked up by loosely spelt names."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from llmlab.errors import InputError
from llmlab.files.plain_columns import plain_values
from llmlab.files.tables import ErrorCell, column_called, dug, is_blank


class SourceTable:
    """A path is a column's name, or goes on into its cells, as `body.messages` and `turns.0` do."""

    def __init__(self, frame: pd.DataFrame, places: Sequence[str] | None = None) -> None:
        self.frame, self.columns = frame, list(frame.columns)
        self.is_file = places is not None
        self.places = places or [f"row {number}" for number in range(1, len(frame) + 1)]
        self._cells: dict[str, list[Any]] = {}

    def find(self, paths: Iterable[str]) -> str | None:
        """The first of these that the table has, as the table spells it."""
        for path in paths:
            if found := column_called(self.columns, [path]):
                return found
            name, _, inside = path.partition(".")
            found = column_called(self.columns, [name]) if inside else None
            if found and any(cell is not None for cell in self.cells(f"{found}.{inside}")):
                return f"{found}.{inside}"
        return None

    def find_filled(self, paths: Iterable[str]) -> str | None:
        """As `find`, but a column with nothing in it is passed over."""
        found = filter(None, (self.find([path]) for path in paths))
        return next((path for path in found if not all(map(is_blank, self.cells(path)))), None)

    def require(self, path: str, option: str) -> str:
        if (found := self.find([str(path)])) is None:
            raise InputError(f"no column is called {path!r}. Choose from {self.columns[:20]} with {option}.")
        return found

    def column_of(self, path: str) -> str:
        return path if path in self.columns else path.partition(".")[0]

    def cells(self, path: str) -> list[Any]:
        if path not in self._cells:
            if path in self.columns:
                self._cells[path] = [without_arrays(cell) for cell in plain_values(self.frame[path])]
            else:
                name, _, inside = path.partition(".")
                self._cells[path] = [dug(cell, inside) for cell in self.cells(name)]
        return self._cells[path]

    def usable(self, path: str) -> list[Any]:
        """The cells, if they can be sent or scored against."""
        for place, cell in zip(self.places, self.cells(path), strict=True):
            if isinstance(cell, ErrorCell):
                raise InputError(
                    f"{place} has the formula error {cell} under {path!r}. Mend the formula. If the text should start "
                    "with =, + or -, type an apostrophe before it."
                )
        return self.cells(path)

    def rows(self, paths: Iterable[str]) -> Iterable[tuple[Any, ...]]:
        """Each row's place, and its usable cells under these paths."""
        return zip(self.places, *map(self.usable, paths), strict=True)


def without_arrays(value: Any) -> Any:
    """Python's own lists and numbers, where `pd.read_parquet` gives NumPy's."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {key: without_arrays(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return without_arrays(value.tolist())
    return [without_arrays(item) for item in value] if isinstance(value, list | tuple) else value
