"""Records to frames: a sweep's rows, the history of single asks, and the list of runs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from llmlab.files.plain_columns import DtypeName, as_json, dtype_name, plain_values, typed_column
from llmlab.protocol import COLUMNS, RunInfo
from llmlab.protocol.rows import Record
from llmlab.store.store import Store

SWEEP_ONLY = ("prompt_id", "parameter", "value", "label", "sample_id", "cached")


@dataclass(frozen=True)
class Layout:
    """What a row takes from its position in the plan, kept once and not on every record."""

    prompts: pd.DataFrame
    values: list[float | None]
    accounts: dict[str, list[dict[str, Any]]]  # by kind of prompt, then by value: what was sent and dropped
    fallback_for: str | None

    def to_data(self) -> dict[str, Any]:
        cells, dtypes = {}, {}
        for name in self.prompts:
            cells[name], dtypes[name] = _storable(self.prompts[name])
        return vars(self) | {"prompts": cells, "dtypes": dtypes}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        columns = {name: typed_column(name, data["prompts"][name], dtype) for name, dtype in data["dtypes"].items()}
        return cls(pd.DataFrame(columns), data["values"], data["accounts"], data["fallback_for"])


def sweep_frame(info: RunInfo, layout: Layout, records: Mapping[int, Record]) -> pd.DataFrame:
    """The finished rows, in plan order."""
    positions = sorted(records)
    cells, samples = np.divmod(np.array(positions, dtype=int), info.samples)
    cases, points = np.divmod(cells, len(info.labels))
    prompts = layout.prompts.iloc[cases].reset_index(drop=True)
    accounts = [layout.accounts[kind][point] for kind, point in zip(prompts["prompt_kind"], points, strict=True)]
    known = {
        "provider": info.provider,
        "model": info.model,
        "parameter": info.parameter,
        "fallback_for": layout.fallback_for,
        "value": np.array(layout.values, dtype=float)[points],
        "label": np.array(info.labels, dtype=object)[points],
        "sample_id": samples,
        "cached": [records[position].get("cached", False) for position in positions],
        "sent": [dict(account["sent"]) for account in accounts],
        "dropped": [dict(account["dropped"]) for account in accounts],
    } | {name: prompts[name] for name in prompts if name in COLUMNS}
    frame = _typed([records[position] for position in positions], list(COLUMNS), known)
    return pd.concat([frame, prompts.drop(columns=list(COLUMNS), errors="ignore")], axis=1)


def stored_run(store: Store, run: int) -> tuple[pd.DataFrame, RunInfo]:
    info, layout, records = store.run(run)
    return sweep_frame(info, Layout.from_data(layout), records), info


def history_frame(records: Sequence[Record]) -> pd.DataFrame:
    return _typed(records, [name for name in COLUMNS if name not in SWEEP_ONLY], {})


def runs_frame(runs: Sequence[Record]) -> pd.DataFrame:
    columns = ["id", "created", "provider", "model", "parameter", "labels", "rows", "planned", "prompt"]
    frame = pd.DataFrame(runs, columns=columns).rename(columns={"labels": "values"}).set_index("id")
    return frame.assign(created=_times(frame["created"]).dt.floor("s"))


def _storable(column: "pd.Series[Any]") -> tuple[list[Any], DtypeName]:
    """A column as JSON data. One that could not be read back is kept as text, so that its run still opens."""
    try:
        dtype, cells = dtype_name(column), json.loads(as_json(plain_values(column)))
        typed_column(str(column.name), cells, dtype)
    except (ValueError, TypeError):
        return [None if cell is None else str(cell) for cell in plain_values(column)], "object"
    return cells, dtype


def _typed(records: Sequence[Record], names: Sequence[str], known: Mapping[Any, Any]) -> pd.DataFrame:
    columns = {}
    for name in names:
        cells = known[name] if name in known else [record.get(name) for record in records]
        # Through object, so that a large seed beside a missing one never passes through a float.
        column = pd.Series(cells, index=pd.RangeIndex(len(records)), dtype=object)
        columns[name] = _times(column) if name == "created" else column.astype(pd.api.types.pandas_dtype(COLUMNS[name]))
    return pd.DataFrame(columns)


def _times(seconds: "pd.Series[Any]") -> "pd.Series[Any]":
    return pd.to_datetime(seconds.astype(float), unit="s", utc=True).dt.as_unit("us")
