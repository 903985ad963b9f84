"""Whether replies hold together: which ones fall apart into nonsense, and which are stuck in a loop."""

from collections.abc import Sequence

import numpy as np

from llmlab.analysis.samples import Samples
from llmlab.analysis.words import Floats
from llmlab.protocol.completion import PLACEHOLDER_LOGPROB

READER_COLUMN = "reader_surprise"  # what `worst_stretch` gave for the logprobs of a model that read the reply later
STRETCH = 32  # tokens
NONSENSE = 5.5  # nats a token, or a perplexity of 245. Odd prose stays under 5, and word salad is over 7
NONSENSE_TO_A_READER = 6.5  # it knows less than the writer did, and has not seen the prompt
_ONE_RARE_WORD = 8  # nats that any stretch is let off, so that a name can't condemn a short answer
_UNKNOWN = 10  # for a token so unlikely that the server gave no logprob
_MOST = 15  # for any token, since a schema can force one that the model would never have chosen


def worst_stretch(logprobs: Sequence[float | None] | Floats) -> float:
    """The highest mean surprise over any stretch of a reply, so that a sound start can't hide a wild end."""
    numbers = np.array(logprobs, dtype=float, ndmin=1)
    known = numbers > PLACEHOLDER_LOGPROB
    if not known.any():
        return np.nan
    totals = np.concatenate([[0], np.where(known, np.minimum(-numbers, _MOST), _UNKNOWN).cumsum()])
    stretch = min(STRETCH, len(numbers))
    return float(max((totals[stretch:] - totals[:-stretch]).max() - _ONE_RARE_WORD, 0) / stretch)


def nonsense(samples: Samples) -> Floats:
    """1 for a reply that falls apart, 0 for one that doesn't, and NaN where no model has read it."""
    own = np.full(len(samples), np.nan)
    has_own = samples.has_text & samples.frame["logprobs"].notna().to_numpy()
    own[has_own] = [worst_stretch(logprobs) for logprobs in samples.frame["logprobs"][has_own]]
    excess = np.where(np.isnan(own), samples.numbers(READER_COLUMN) - NONSENSE_TO_A_READER, own - NONSENSE)
    return np.where(np.isnan(excess), np.nan, excess > 0)
