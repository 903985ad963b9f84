"""Whether the model that answered lines up with the conditions, so that a change of model could pass for an effect."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from llmlab.analysis.samples import Samples
from llmlab.analysis.words import Flags, Ints
from llmlab.protocol import ConditionInfo

SIGNS = {"served_model": "served model", "system_fingerprint": "fingerprint", "upstream": "upstream provider"}
_ROUTING = ("provider", "models", "route", "api_base", "service_tier")
_BY_CHANCE = 0.01
_COMMONEST = 20


def meant_models(samples: Samples) -> Ints:
    """For each row, a number for the model that was asked for. `extra_body` may hold a router's choice of it."""
    asked = [
        f"{one.model_name} {one.server} {[one.extra_body.get(name) for name in _ROUTING]}"
        for one in samples.info.conditions
    ]
    return np.asarray(pd.factorize(pd.Series(asked))[0][samples.group])


def signs_that_vary(samples: Samples) -> Iterator[tuple[str, "pd.Series[str]", bool]]:
    """Each column that varies among rows meant for one model: its name, those rows' values, and whether it lines up."""
    meant = meant_models(samples)
    for column in SIGNS:
        said = samples.frame[column].reset_index(drop=True)[samples.answered].dropna()
        for _, values in said.groupby(meant[said.index]):
            if values.nunique() > 1:
                yield column, values, _lines_up(values, samples.group[values.index])


def other_model_answered(samples: Samples, sides: Ints, pair: Ints, left: Ints, right: Ints) -> Flags:
    """For paired rows, whether they had different answerers where that is more than the usual churn."""
    unlike = np.zeros(len(pair), bool)
    for _, values, lines_up in signs_that_vary(samples):
        if lines_up:
            answerer = np.full(len(samples), -1)
            answerer[values.index] = pd.factorize(values)[0]
            unlike |= (answerer[left] != answerer[right]) & (np.minimum(answerer[left], answerer[right]) >= 0)
    conditions = samples.info.conditions
    # Where two runs sent the very same, the change of model is what is being compared.
    asked_alike = np.array([_asked(conditions[one]) == _asked(conditions[other]) for one, other in sides], bool)
    return np.asarray(unlike & ~asked_alike[pair])


def _asked(condition: ConditionInfo) -> tuple[object, ...]:
    return condition.fields, condition.system, condition.template


def _lines_up(values: "pd.Series[str]", group: Ints) -> bool:
    """Hosted APIs vary these from request to request, so it takes a perfect split or Pearson's test."""
    counts = values.value_counts()
    common = counts.index[counts > 1][:_COMMONEST]
    table = pd.crosstab(group, values.where(values.isin(common), "").to_numpy()).to_numpy()
    if min(table.shape) < 2:
        return False
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    p = special.chdtrc((table.shape[0] - 1) * (table.shape[1] - 1), ((table - expected) ** 2 / expected).sum())
    return bool(p < _BY_CHANCE or (np.count_nonzero(table, axis=1) == 1).all())
