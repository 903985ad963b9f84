"""Whether replies hold together: which ones fall apart into nonsense, and which are stuck in a loop."""

from collections.abc import Sequence

import numpy as np

from llmlab.analysis.constraints import is_constrained
from llmlab.analysis.samples import Samples
from llmlab.analysis.words import Floats
from llmlab.protocol.completion import PLACEHOLDER_LOGPROB

READER_COLUMN = "reader_surprise"  # what `worst_stretch` gave for the logprobs of a model that read the reply later
STRETCH = 32  # tokens
NONSENSE = 5.5  # nats a token, or a perplexity of 245. Odd prose stays under 5, and word salad is over 7
NONSENSE_TO_A_READER = 6.5  # it knows less than the writer did, and has not seen the prompt
NONSENSE_UNDER_A_SCHEMA = 8  # which forces tokens that the model would not have chosen
_ONE_RARE_WORD = 8  # nats that any stretch is let off, so that a name can't condemn a short answer
_UNKNOWN = 10  # for a token so unlikely that the server gave no logprob
_MOST = 15  # for any token, so that no one or two can decide


def worst_stretch(logprobs: Sequence[float | None] | Floats) -> float:
    """The highest mean surprise over any stretch of a reply, so that a sound start can't hide a wild end."""
    numbers = np.array(logprobs, dtype=float, ndmin=1)
    known = numbers > PLACEHOLDER_LOGPROB
    if not known.any():
        return np.nan
    totals = np.concatenate([[0], np.where(known, np.minimum(-numbers, _MOST), _UNKNOWN).cumsum()])
    stretch = min(STRETCH, len(numbers))
    return float(max((totals[stretch:] - totals[:-stretch]).max() - _ONE_RARE_WORD, 0) / stretch)


def own_surprise(samples: Samples) -> Floats:
    """Each reply's worst stretch by the logprobs that it came with, or NaN."""
    own = np.full(len(samples), np.nan)
    has_own = samples.has_text & samples.frame["logprobs"].notna().to_numpy()
    own[has_own] = [worst_stretch(logprobs) for logprobs in samples.frame["logprobs"][has_own]]
    return own


def nonsense(samples: Samples) -> Floats:
    """1 for a reply that falls apart, 0 for one that doesn't, and NaN where no model has read it."""
    own, forced = own_surprise(samples), np.array([is_constrained(one) for one in samples.info.conditions])
    limit = np.where(forced[samples.frame["condition_id"].to_numpy(int)], NONSENSE_UNDER_A_SCHEMA, NONSENSE)
    excess = np.where(np.isnan(own), samples.numbers(READER_COLUMN) - NONSENSE_TO_A_READER, own - limit)
    return np.where(np.isnan(excess), np.nan, excess > 0)
