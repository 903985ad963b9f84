"""From a name to the metric, the score or the column that it stands for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from llmlab.analysis.intervals import RATE, Scale
from llmlab.analysis.measure import Measure, column
from llmlab.analysis.metrics import METRICS
from llmlab.analysis.preference import as_preference
from llmlab.analysis.samples import Samples
from llmlab.analysis.tries import Tries
from llmlab.analysis.variety import pseudo_values
from llmlab.analysis.words import Floats
from llmlab.errors import InputError
from llmlab.protocol import COLUMNS, ScoreInfo
from llmlab.settings.catalogue import suggest

SEMANTIC_DIVERSITY = "semantic_diversity"


def counting(plain: Measure, tries: Tries) -> Measure:
    missing = f"it needs {tries.k} or more scored samples of a prompt"
    metric = replace(plain, title=tries.title, unit="share of prompts solved", scale=RATE, missing=missing, tries=tries)
    if tries.k == 1:
        return replace(metric, compute=column(tries.score), of_prompt=False)
    return replace(metric, compute=tries.values, of_prompt=True)


def _distances(plain: Measure, _: ScoreInfo) -> Measure:
    """Its column has each reply's mean distance to the others, and it is treated as `diversity` is."""

    def compute(samples: Samples) -> Floats:
        means, values = samples.numbers(plain.name), np.full(len(samples), np.nan)
        known = ~np.isnan(means)
        cells = samples.cell[known]
        values[known] = pseudo_values(means[known] * (np.bincount(cells)[cells] - 1), cells)
        return values

    return replace(METRICS["diversity"], name=plain.name, title=plain.title, unit=plain.unit, compute=compute)


# How each kind of score departs from the plain mean of its column. A saved run has only the kind's name.
KINDS: dict[str, Callable[[Measure, ScoreInfo], Measure]] = {
    "preference": lambda plain, _: as_preference(plain),
    "row": lambda plain, _: plain,
    "prompt": lambda plain, _: replace(plain, of_prompt=True),
    "tries": lambda plain, scoring: counting(plain, Tries(**scoring.details)),
    "distance": _distances,
}


def metric_named(name: str, samples: Samples, also: Sequence[str] = ()) -> Measure:
    """A built-in metric, or one for a score or any other numeric column. An error suggests `also` too."""
    if isinstance(name, str) and name in METRICS:
        return METRICS[name]
    frame = samples.frame
    numeric = [one for one in frame if pd.api.types.is_numeric_dtype(frame[one])]
    if name not in numeric:
        if why := [note for note in samples.info.notes if note.kind == "score left out" and note.score == name]:
            raise InputError(why[0])
        known = dict.fromkeys(
            [*(str(one) for one in numeric if one not in COLUMNS), *METRICS, SEMANTIC_DIVERSITY, *also]
        )
        raise InputError(f"There is no metric or score {name!r}. {suggest(name, known)}")
    scoring = samples.info.scorings.get(name, ScoreInfo(pass_or_fail=frame[name].dtype.kind == "b"))
    scale = _scale_of(frame[name], scoring)
    plain = Measure(
        name=name,
        title=scoring.title or name,
        unit=scoring.unit or ("share of replies" if scale.rate else "mean score"),
        compute=column(name),
        scale=scale,
        less_is_better=scoring.less_is_better,
        missing="no row has a score",
    )
    return KINDS[scoring.kind](plain, scoring)


def _scale_of(scores: "pd.Series[Any]", scoring: ScoreInfo) -> Scale:
    # A file from before scorers declared their scale has nothing to go by but its numbers.
    if scoring.pass_or_fail or (scoring.pass_or_fail is None and scores.dropna().isin([0, 1]).all()):
        return RATE
    return Scale(-math.inf if scoring.low is None else scoring.low, math.inf if scoring.high is None else scoring.high)
