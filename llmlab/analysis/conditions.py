"""A run's conditions as the keys of a table, as places on an axis, and as baselines for one another."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from llmlab.analysis.words import Flags
from llmlab.errors import InputError
from llmlab.protocol import ConditionInfo, RunInfo
from llmlab.settings import OFF, PARAMETERS, label_of, stored_as_written, sweepable
from llmlab.settings.extra import NOT_SENT, label_of_json

KEYS = ("variant", "parameter", "label", "value")


def keys_of(info: RunInfo) -> pd.DataFrame:
    """A line per condition, with the columns that tell them apart."""
    keys = pd.DataFrame({name: [getattr(condition, name) for condition in info.conditions] for name in KEYS})
    keys = keys.astype({"variant": "string", "parameter": "string", "label": "string", "value": float})
    is_swept = keys["parameter"].notna().any()
    needed = {"variant": info.variants, "parameter": is_swept and not info.parameter}
    return keys[[name for name in KEYS if needed.get(name, is_swept)]]


def in_axis_order(parameter: str | None, values: Sequence[float | None]) -> list[int]:
    """The values' places in the list, from left to right. None stands for `off` or a word, which keep their order."""
    numbers = np.nan_to_num(np.array(values, dtype=float), nan=-np.inf if off_comes_first(parameter) else np.inf)
    return [int(place) for place in np.argsort(numbers, kind="stable")]


def off_comes_first(parameter: str | None) -> bool:
    """`off` goes at the end where the parameter does least: top_k's large end, and a penalty's small one."""
    entry = PARAMETERS.get(parameter or "")
    return entry is not None and entry.neutral is not None and entry.neutral < float(np.median(entry.grid))


def curves_of(info: RunInfo) -> dict[str, list[int]]:
    """Each variant's conditions along the swept parameter. With no such parameter, all of them as they are."""
    if info.parameter is None:
        return {"": list(range(len(info.conditions)))}
    curves: dict[str, list[int]] = {variant: [] for variant in info.variants}
    for number in in_axis_order(info.parameter, [condition.value for condition in info.conditions]):
        curves.setdefault(info.conditions[number].variant or "", []).append(number)
    return curves


def in_display_order(info: RunInfo) -> list[int]:
    return [number for curve in curves_of(info).values() for number in curve]


def plainest(info: RunInfo, among: Sequence[int]) -> int:
    """The first of these conditions that has its parameter off, or else neutral, or else the first of all."""

    def rank(number: int) -> int:
        condition = info.conditions[number]
        if condition.parameter is None or condition.label in (OFF, NOT_SENT):
            return 0
        entry = PARAMETERS.get(condition.parameter)
        return 1 if entry and condition.value is not None and condition.value == entry.neutral else 2

    return min(among, key=rank)


def baselines(info: RunInfo, wanted: float | str | None, answered: Flags) -> dict[int, tuple[int, str]]:
    """For each condition that has one: the condition to set it against, and what that is called."""
    if len(info.variants) > 1 and info.parameter and (wanted is None or wanted in info.variants):
        return _at_equal_values(info, str(wanted or info.variants[0]))
    found: dict[int, tuple[int, str]] = {}
    for curve in map(sorted, curves_of(info).values()):
        if wanted is None:
            baseline = plainest(info, [number for number in curve if answered[number]] or curve)
        else:
            baseline = _named(info, curve, wanted)
        name = str(info.conditions[baseline].label) if info.parameter else info.labels[baseline]
        found |= {number: (baseline, name) for number in curve if number != baseline}
    return found


def _at_equal_values(info: RunInfo, variant: str) -> dict[int, tuple[int, str]]:
    theirs = {_place(one): number for number, one in enumerate(info.conditions) if one.variant == variant}
    others = {number: one for number, one in enumerate(info.conditions) if one.variant != variant}
    if not any(_place(one) in theirs for one in others.values()):
        raise InputError("The variants have no value in common, so there is nothing to subtract. Use plot() or best().")
    return {number: (theirs[_place(one)], variant) for number, one in others.items() if _place(one) in theirs}


def _place(condition: ConditionInfo) -> float | str | None:
    """Its number, or else its word."""
    return condition.label if condition.value is None else condition.value


def _named(info: RunInfo, curve: list[int], wanted: float | str) -> int:
    names = {str(info.conditions[n].label) if info.parameter else info.labels[n]: n for n in curve}
    spellings = [str(wanted), label_of_json(wanted)]
    if info.parameter and wanted not in (*names, OFF):
        with suppress(InputError):
            parameter = sweepable(info.parameter)
            label = label_of(parameter, stored_as_written(parameter, wanted))
            spellings = [label, f"default ({label})"]
    for spelling in spellings:
        if spelling in names:
            return names[spelling]
    known = dict.fromkeys([*names, *info.variants])
    raise InputError(f"The baseline {wanted} is not one of this run's values or variants: {', '.join(known)}.")
