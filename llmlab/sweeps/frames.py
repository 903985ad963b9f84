"""Records to frames: a run's rows, the history of single asks, and the list of runs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from llmlab.analysis.scoring.matching import ALL_ANSWERS
from llmlab.files.plain_columns import DtypeName, as_json, dtype_name, plain_values, typed_column
from llmlab.protocol import COLUMNS, RowKey, RunInfo
from llmlab.protocol.contradictions import contradictions
from llmlab.protocol.rows import Record, free_name
from llmlab.store.store import Store
from llmlab.sweeps.subsets import answers_of

_RUN_ONLY = ("variant", "prompt_id", "parameter", "value", "label", "condition_id", "sample_id", "cached")
_OF_PROMPT = ("prompt", "prompt_kind", "system", "prompt_id")
_OF_CONDITION = ("provider", "model", "variant", "parameter", "value", "label", "fallback_for")


@dataclass(frozen=True)
class Layout:
    """What a row takes from its prompt, kept once and not on every record."""

    prompts: pd.DataFrame  # in one wording after another
    starts: list[int]  # for each condition, the line at which its wording starts

    def to_data(self) -> dict[str, Any]:
        cells, dtypes = {}, {}
        for name in self.prompts:
            cells[name], dtypes[name] = _storable(self.prompts[name])
        return {"prompts": cells, "dtypes": dtypes, "starts": self.starts}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        columns = {name: typed_column(name, data["prompts"][name], dtype) for name, dtype in data["dtypes"].items()}
        # A later llmlab may have taken the name of a user's column for one of its own.
        names = {name: free_name(name, columns) for name in columns if name not in _OF_PROMPT}
        return cls(pd.DataFrame(columns).rename(columns=names), data["starts"])


def run_frame(info: RunInfo, layout: Layout, records: Mapping[RowKey, Record]) -> pd.DataFrame:
    """The finished rows: by prompt, then condition, then sample."""
    rows = sorted(records)
    prompt, condition, sample = np.array(rows, dtype=int).reshape(-1, 3).T
    prompts = layout.prompts.iloc[np.array(layout.starts)[condition] + prompt].reset_index(drop=True)
    conditions = [info.conditions[number] for number in condition]
    known = {
        **{name: [getattr(one, name) for one in conditions] for name in _OF_CONDITION},
        **{name: prompts[name] for name in _OF_PROMPT},
        "condition_id": condition,
        "sample_id": sample,
        "cached": [records[row].get("cached", False) for row in rows],
        "sent": [dict(one.sent) for one in conditions],
        "dropped": [dict(one.dropped) for one in conditions],
    }
    frame = _typed([records[row] for row in rows], list(COLUMNS), known)
    frame = pd.concat([frame, prompts.drop(columns=list(_OF_PROMPT))], axis=1)
    if info.tuning and info.tuning.untried:  # a reply is read against the labels of the untried prompts too
        frame.attrs[ALL_ANSWERS] = answers_of(layout.prompts)
    return frame


def stored_run(store: Store, run: int) -> tuple[pd.DataFrame, RunInfo]:
    info, layout, records = store.run(run)
    return run_frame(info, Layout.from_data(layout), records), info


def history_frame(records: Sequence[Record]) -> pd.DataFrame:
    return _typed(records, [name for name in COLUMNS if name not in _RUN_ONLY], {})


def runs_frame(runs: Sequence[tuple[RunInfo, int, str]]) -> pd.DataFrame:
    """From each run's info, its number of rows and its first prompt."""
    columns = ["id", "created", "name", "provider", "model", "parameter", "values", "variants", "rows", "planned"]

    def line(info: RunInfo, rows: int, prompt: str) -> list[Any]:
        def distinct(name: str) -> list[str]:
            return list(dict.fromkeys(filter(None, (getattr(condition, name) for condition in info.conditions))))

        named = [", ".join(distinct(name)) for name in ("provider", "model", "parameter")]
        return [info.id, info.created, info.name, *named, distinct("label"), info.variants, rows, info.planned, prompt]

    frame = pd.DataFrame([line(*run) for run in runs], columns=[*columns, "prompt"]).set_index("id")
    return frame.assign(created=pd.to_datetime(frame["created"], utc=True))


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
    frame = pd.DataFrame(columns)
    return frame.assign(contradiction=contradictions(frame))


def _times(seconds: "pd.Series[Any]") -> "pd.Series[Any]":
    return pd.to_datetime(seconds.astype(float), unit="s", utc=True).dt.as_unit("us")
