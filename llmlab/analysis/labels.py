"""From a swept value's label back to its number, its settings and its place on an axis."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from llmlab.analysis.words import Floats
from llmlab.protocol import RunInfo
from llmlab.settings import OFF, PARAMETERS, Settings, sweepable


def numbers_of(labels: Sequence[str]) -> Floats:
    """The number that each label stands for, or NaN for `off`. A value with no rows yet has only its label."""
    written = pd.Series(labels, dtype=object).str.removeprefix("default (").str.removesuffix(")")
    return pd.to_numeric(written, errors="coerce").to_numpy(float)


def value_at(info: RunInfo, label: str) -> float | str:
    """The number that was sent for a label, or "off"."""
    return OFF if label == OFF else sweepable(info.parameter).kind(numbers_of([label])[0])


def settings_at(info: RunInfo, label: str) -> Settings:
    """The settings that send what the run sent for that label."""
    return Settings.from_dict(info.settings).overridden(**{info.parameter: value_at(info, label)})


def in_axis_order(parameter: str, labels: Sequence[str]) -> list[int]:
    """The labels' positions in the list, from left to right."""
    numbers = np.nan_to_num(numbers_of(labels), nan=-np.inf if off_comes_first(parameter) else np.inf)
    return [int(place) for place in np.argsort(numbers, kind="stable")]


def off_comes_first(parameter: str) -> bool:
    """`off` goes at the end where the parameter does least: top_k's large end, and a penalty's small one."""
    entry = PARAMETERS.get(parameter)
    return entry is not None and entry.neutral is not None and entry.neutral < float(np.median(entry.grid))
