"""What the statistics and the plots need to know of a metric or a score."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from llmlab.analysis.intervals import AMOUNT, Means, Scale
from llmlab.analysis.samples import Samples
from llmlab.analysis.tries import Tries
from llmlab.analysis.words import Floats, Ints


@dataclass(frozen=True)
class Estimator:
    """The figures of a metric that is not a mean of rows. Its functions may be given any part of a run."""

    means: Callable[[Samples], Means]  # an entry per condition
    gaps: Callable[[Samples, Ints], Means]  # an entry per pair of conditions, the first minus the second
    relative: bool = False  # its figures only rank the conditions of one run, so compare() leaves them out


@dataclass(frozen=True, kw_only=True)
class Measure:
    """A built-in metric, a score or a numeric column, ready to be measured."""

    name: str
    title: str
    unit: str = ""  # the axis label
    compute: Callable[[Samples], Floats]  # a number per row, or NaN; their mean over a value is the metric
    estimator: Estimator | None = None  # in place of that mean, so that `compute` only says which rows have a part
    scale: Scale | None = AMOUNT  # None where it depends on the number of samples, and so has no interval
    ceiling: Callable[[Samples], Floats] | None = None  # the most that each row could have been, or NaN
    of_prompt: bool = False  # the rows of one prompt and condition share one number
    tries: Tries | None = None  # that number is what k of them achieve
    fooled: bool = False  # nonsense or a loop does well on it
    needs_text: bool = False  # an empty reply has no figure, and is not missing one
    in_logs: bool = False  # `compute` gives its logarithm, so values are compared by their ratio
    log_axis: bool = False
    less_is_better: bool = False
    in_tokens: bool = False  # so that two models' figures are in different units
    missing: str = "no row has a reply"  # why a run may have no figure for it

    def of(self, samples: Samples) -> Floats:
        if self.name not in samples.measured:
            samples.measured[self.name] = self.compute(samples) if len(samples) else np.empty(0)
        return samples.measured[self.name]


def column(name: str) -> Callable[[Samples], Floats]:
    return lambda samples: samples.numbers(name)
