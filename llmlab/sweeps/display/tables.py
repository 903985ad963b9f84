"""Summaries and differences as people read them: each figure beside its interval."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from llmlab.analysis.intervals import ALPHA
from llmlab.protocol import RunInfo
from llmlab.sweeps.display.captions import number, span

_COUNTS = ("n", "failed", "empty")


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[tuple[str, str]]]  # each cell is a figure and its small print

    def __str__(self) -> str:
        cells = [[f"{figure} ({aside})" if aside else figure for figure, aside in row] for row in self.rows]
        widths = [max(map(len, column)) for column in zip(self.headers, *cells, strict=True)]
        lines = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in (self.headers, *cells))
        return "\n".join(lines)


def summary_table(summary: pd.DataFrame, info: RunInfo) -> Table:
    """`str()` of it suits a terminal. Counts that are all 0 and metrics with no figure are left out."""
    counts = [name for name in _COUNTS if name == "n" or summary[name].any()]
    parts = {f"{name}_{part}" for name in summary for part in ("low", "high", "n")}
    keys = _keys(summary, info.parameter)
    metrics = [str(name) for name in summary if name not in {*keys, "value", *_COUNTS, *parts}]
    metrics = [name for name in metrics if summary[name].notna().any()]
    rows = []
    for row in summary.to_dict("records"):
        cells = _key_cells(row, keys) + [(f"{row[name]:,}", "") for name in counts]
        for name in metrics:
            n = row.get(f"{name}_n", row["n"])
            asides = [
                span(row.get(f"{name}_low", pd.NA), row.get(f"{name}_high", pd.NA)),
                f"n={n:,}" if n != row["n"] else "",
            ]
            cells.append((number(row[name]), ", ".join(filter(None, asides))))
        rows.append(cells)
    return Table([*keys.values(), *counts, *map(info.marked, metrics)], rows)


def differences_table(gaps: pd.DataFrame, parameter: str | None = None) -> Table:
    kind = "ratio" if "ratio" in gaps else "difference"
    keys = _keys(gaps, parameter)
    if not parameter or "variant" in gaps:
        keys["baseline"] = "against"
    rows = [
        [
            *_key_cells(row, keys),
            (
                ("+" if kind == "difference" and row[kind] > 0 else "") + number(row[kind]),
                span(row["low"], row["high"]),
            ),
            (f"{row['pairs']:,}", ""),
            (row["verdict"], _p_value(row["p_holm"], len(gaps))),
        ]
        for row in gaps.to_dict("records")
    ]
    return Table([*keys.values(), kind, "pairs", "verdict"], rows)


def _keys(table: pd.DataFrame, parameter: str | None) -> dict[str, str]:
    """The header of each column that names a condition."""
    headers = {"variant": "variant", "parameter": "parameter", "label": "value" if "parameter" in table else parameter}
    return {name: str(header) for name, header in headers.items() if name in table}


def _key_cells(row: dict[Any, Any], keys: dict[str, str]) -> list[tuple[str, str]]:
    return [("" if pd.isna(row[key]) else row[key], "") for key in keys]


def _p_value(p: float, comparisons: int) -> str:
    """An interval is for its line alone and p is for the whole table, so one can leave out 0 while p is large."""
    if pd.isna(p):
        return ""
    figure = "p < 0.001" if p < 0.001 else f"p = {p:.2g}"
    return f"{figure}, allowing for {comparisons} comparisons" if comparisons > 1 and p > ALPHA else figure
