"""Metrics as a caller gives them: by name, or as objects."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from llmlab.analysis.intervals import Over
from llmlab.analysis.lookup import SEMANTIC_DIVERSITY
from llmlab.analysis.samples import Samples
from llmlab.analysis.scoring import Scorer, apply_scorers
from llmlab.errors import InputError
from llmlab.protocol import RunInfo
from llmlab.sweeps.meaning import semantic_diversity

Named = str | Scorer  # the name of a metric or a score, or an object such as a `Metric`


def measuring(
    frame: pd.DataFrame, info: RunInfo, metrics: Iterable[Any], over: Over | None
) -> tuple[Samples, list[Any]]:
    """The rows, scored by those of `metrics` that are objects, and the name of each."""
    scorers: dict[str, Scorer] = {}
    names = []
    for metric in metrics:
        if isinstance(metric, Scorer) and metric.name:
            if scorers.setdefault(metric.name, metric) is not metric:
                raise InputError(f"Two of the metrics are called {metric.name!r}. Name them with run.score().")
            names.append(metric.name)
        elif isinstance(metric, Scorer) or callable(metric):
            raise InputError('A scorer needs a name first, as in run.score(good=...).summary("good").')
        else:
            names.append(metric)
    # It is no entry of METRICS, so that nothing which goes through those can start a download.
    if SEMANTIC_DIVERSITY in names and SEMANTIC_DIVERSITY not in frame:
        scorers.setdefault(SEMANTIC_DIVERSITY, semantic_diversity())
    if scorers:
        frame, info = apply_scorers(frame, info, scorers)
    return Samples(frame, info, over), names
