"""Whether a pass-or-fail score has dropped by more than chance, under any of several conditions."""

import numpy as np
from scipy import special

from llmlab.analysis.intervals import ALPHA, holm
from llmlab.analysis.words import Floats, Ints


def p_of_drops(worse: Ints, better: Ints) -> Floats:
    """A p-value for each condition, from how many of its pairs changed each way, that allows for all the conditions.

    If nothing has changed, a pair that differs is as likely to differ one way as the other, however hard its prompt
    is and whether or not the server honours seeds. That is McNemar's exact test, here on one side.
    """
    return holm(special.bdtr(better, worse + better, 0.5))


def fewest_pairs(conditions: int) -> int:
    """With fewer, not even a drop from always right to always wrong would be more than chance."""
    return int(np.ceil(np.log2(conditions / ALPHA)))
