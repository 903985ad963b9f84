"""Some of a run's rows, with an `info` that is true of them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from llmlab.analysis.scoring.matching import ALL_ANSWERS, MOST_LABELS
from llmlab.analysis.tries import recounted
from llmlab.files.plain_columns import plain_values
from llmlab.protocol import ConditionInfo, Note, RunInfo
from llmlab.protocol.rows import RESERVED

_PICKED = Note(
    "picked",
    "The query kept other samples under one condition than under another, which can flatter either.",
    brief="rows picked by their outcome",
)


def subset(whole: pd.DataFrame, info: RunInfo, part: pd.DataFrame, query: str) -> tuple[pd.DataFrame, RunInfo]:
    """The rows that a query chose, and the conditions that still have any."""
    conditions, kept = planned_for(whole, info, part), np.unique(part["condition_id"])
    names = ("prompt_id", "condition_id", "sample_id")
    by_design = np.logical_and.reduce([whole[name].isin(part[name].unique()) for name in names]).sum() == len(part)
    cells = ["prompt_id", "condition_id"]
    splits_prompts = len(whole[cells].merge(part[cells].drop_duplicates())) > len(part)
    notes = info.notes if by_design or _PICKED in info.notes else [*info.notes, _PICKED]
    info = replace(info, conditions=[conditions[n] for n in kept], queries=[*info.queries, query], notes=notes, id=None)
    part = part.assign(condition_id=np.searchsorted(kept, part["condition_id"])).reset_index(drop=True)
    if splits_prompts:
        part, info = _without_scores_of_prompts(recounted(part, info), info)
    part.attrs = {ALL_ANSWERS: answers_of(whole)} | part.attrs
    return part, info


def _without_scores_of_prompts(part: pd.DataFrame, info: RunInfo) -> tuple[pd.DataFrame, RunInfo]:
    """A number that was made from all of a prompt's samples says nothing of some of them."""
    stale = [name for name, scoring in info.scorings.items() if scoring.kind in ("prompt", "distance")]
    cause = "since the query kept only some of the samples that it was made from"
    notes = [Note("score left out", f"{name} is left out, {cause}.", fix="Score again.", score=name) for name in stale]
    scorings = {name: scoring for name, scoring in info.scorings.items() if name not in stale}
    return part.drop(columns=stale), replace(info, scorings=scorings, notes=[*info.notes, *notes])


def answers_of(frame: pd.DataFrame) -> dict[str, list[Any]]:
    """The values of each of the user's columns that could hold labels."""
    prompts = frame.drop_duplicates("prompt_id").drop(columns=list(RESERVED), errors="ignore")
    distinct = {str(name): plain_values(column[~column.astype(str).duplicated()]) for name, column in prompts.items()}
    return {name: values for name, values in distinct.items() if len(values) <= MOST_LABELS}


def planned_for(whole: pd.DataFrame, info: RunInfo, part: pd.DataFrame) -> list[ConditionInfo]:
    """The conditions, less the rows that were left out on purpose. Rows that were never drawn are still missing."""
    drawn, kept = (np.bincount(frame["condition_id"], minlength=len(info.conditions)) for frame in (whole, part))
    return [
        replace(condition, planned=condition.planned - int(left_out))
        for condition, left_out in zip(info.conditions, drawn - kept, strict=True)
    ]
