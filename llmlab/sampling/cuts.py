"""The stages that look at the scores alone: temperature, and the ways to cut tokens."""

import math

import numpy as np
from numpy.typing import NDArray

from llmlab.sampling.declaration import ALL, CUT, Places, Scores, declared, softmax
from llmlab.sampling.history import History
from llmlab.sampling.parameter import Parameter

_BANDS_PER_NAT = 64
_USUAL_TAIL = 1000  # what top_p cuts seldom weighs more than this many of the last token that it keeps


@declared(
    Parameter(
        name="temperature",
        help="Lower favours the likely tokens, higher evens them out. 0 is greedy.",
        initial=0.2,
        default=0.15,
        neutral=1,
        minimum=0,
        slider=(0, 2, 0.01),
        usual=(0.01, 1),
        grid=(0, 0.25, 0.5, 0.75, 1, 1.25, 1.5),
        follows_rule=False,
        always_sent=True,
    ),
    rescales=True,
    greedy=0,
)
def temperature(scores: Scores, degrees: float, history: History) -> Scores:
    if degrees == 1:
        return scores
    if degrees == 0:
        return top_k(scores, 1, history)
    # With the best score moved to 0 and the divisor inside float32's range, only hopeless tokens can overflow.
    with np.errstate(over="ignore"):
        scaled: Scores = scores - scores.max()
        scaled /= np.float32(min(max(degrees, 1e-30), 1e30))
    return scaled


@declared(
    Parameter(
        name="top_p",
        help="Keeps the likeliest tokens until their probabilities add up to this.",
        initial=-1,
        default=0.9,
        neutral=1,
        minimum=0,
        above_minimum=True,
        maximum=1,
        slider=(0.01, 1, 0.01),
        grid=(0.1, 0.3, 0.5, 0.7, 0.9, 1),
    ),
    truncates=True,
    leaves_one=1e-6,  # no vocabulary is so large that its likeliest token has less
)
def top_p(scores: Scores, mass: float, history: History) -> Places:
    if mass >= 1:
        return ALL
    weights = scores - scores.max()
    total = float(np.exp(weights, out=weights).sum())
    wanted = total * mass * (1 - 1e-6)  # the tolerance lets 0.6 + 0.3 reach 0.9
    # Only the likeliest tokens need sorting. Those under the last bound weigh less than 1 - mass all together.
    for parts in (min(_USUAL_TAIL, len(scores)), len(scores)):
        head = np.flatnonzero(weights >= min(total * (1 - mass) / parts, 1))
        cumulative = np.sort(weights[head])[::-1].cumsum(dtype=np.float64)
        if cumulative[-1] >= wanted:
            break
    return _best_of(scores, head, int(cumulative.searchsorted(wanted)) + 1)


@declared(
    Parameter(
        name="top_k",
        help="Keeps this many of the likeliest tokens.",
        kind=int,
        default=50,
        minimum=1,
        slider=(1, 200, 1),
        grid=(1, 2, 5, 10, 20, 50, 100),
    ),
    truncates=True,
    greedy=1,
    leaves_one=1,
)
def top_k(scores: Scores, count: int, history: History) -> Places:
    if count >= len(scores):
        return ALL
    # Each of `count` slices has a token this good, so the worse ones need no sorting to be cut.
    bound = np.maximum.reduceat(scores, np.arange(count) * (len(scores) // count)).min()
    return _best_of(scores, np.flatnonzero(scores >= bound), count)


@declared(
    Parameter(
        name="min_p",
        help="Keeps tokens at least this fraction as likely as the likeliest.",
        default=0.05,
        neutral=0,
        minimum=0,
        maximum=1,
        slider=(0, 1, 0.01),
        grid=(0, 0.02, 0.05, 0.1, 0.2, 0.4),
    ),
    truncates=True,
    greedy=1,
    leaves_one=1,
)
def min_p(scores: Scores, fraction: float, history: History) -> Places:
    if fraction == 0:
        return ALL
    # The tolerance lets 0.3 count as half of 0.6.
    return np.flatnonzero(scores - scores.max() >= math.log(fraction) * (1 + 1e-6))


@declared(
    Parameter(
        name="typical_p",
        help="Keeps the tokens whose surprise is nearest the expected surprise, until they add up to this.",
        default=1,
        neutral=1,
        minimum=0,
        above_minimum=True,
        maximum=1,
        slider=(0.01, 1, 0.01),
        grid=(0.2, 0.4, 0.6, 0.8, 0.9, 1),
        folded=True,
    ),
    truncates=True,
    moves_best=True,
    needs_tail=True,
    leaves_one=1e-6,
)
def typical_p(scores: Scores, mass: float, history: History) -> Places:
    if mass >= 1:
        return ALL
    # The floor spares the sums from infinities, and is so low that a token there has probability 0.
    shifted = np.maximum(scores - scores.max(), np.float32(-200))
    weights = np.exp(shifted)
    total = float(weights.sum())
    # Surprise minus entropy is the mean score minus the token's own.
    distance = np.abs(shifted - float((weights * shifted).sum()) / total)
    # Tokens are counted in narrow bands of distance, so that only the band where the mass is reached needs sorting.
    band = (distance * _BANDS_PER_NAT).astype(np.intp)
    reached = np.bincount(band, weights).cumsum()
    last = int(reached.searchsorted(reached[-1] * mass, side="right"))
    edge = np.flatnonzero(band == last)
    edge = edge[np.argsort(distance[edge], kind="stable")]
    lacking = reached[-1] * mass - (reached[last - 1] if last else 0)
    count = int(weights[edge].cumsum(dtype=np.float64).searchsorted(lacking, side="right")) + 1
    kept = band < last
    kept[edge[:count]] = True
    return np.flatnonzero(kept)


@declared(
    Parameter(
        name="top_n_sigma",
        help="Keeps tokens whose logit is within this many standard deviations of the highest.",
        minimum=0,
        above_minimum=True,
        slider=(0.1, 5, 0.05),
        grid=(0.5, 1, 1.5, 2, 3, 4),
        folded=True,
    ),
    truncates=True,
    needs_tail=True,
    leaves_one=1e-4,
)
def top_n_sigma(scores: Scores, deviations: float, history: History) -> Places:
    in_play = scores if scores.min() > CUT else scores[scores > CUT]
    return np.flatnonzero(scores >= scores.max() - deviations * in_play.std())


@declared(
    Parameter(
        name="xtc_probability",
        help="The chance, at each token, that all top choices but the weakest are cut.",
        default=0,
        neutral=0,
        minimum=0,
        maximum=1,
        slider=(0, 1, 0.01),
        grid=(0, 0.25, 0.5, 0.75, 1),
        folded=True,
    ),
    Parameter(
        name="xtc_threshold",
        help="XTC: a token this likely is a top choice. Over 0.5, none is cut.",
        default=0.1,
        minimum=0,
        maximum=1,
        slider=(0, 0.5, 0.01),
        grid=(0.02, 0.05, 0.1, 0.2, 0.3, 0.5),
        follows_rule=False,
        folded=True,
    ),
    truncates=True,
    moves_best=True,
    needs_tail=True,
    by_chance=True,
    extremes=({"xtc_probability": 1, "xtc_threshold": 0.02},),
)
def xtc(scores: Scores, chance: float, history: History, xtc_threshold: float) -> Places:
    # The tolerance lets 0.1 reach 0.1.
    top = np.flatnonzero((softmax(scores) >= xtc_threshold * (1 - 1e-6)) & (scores > CUT))
    if len(top) < 2:
        return ALL
    return np.delete(np.arange(len(scores)), top[np.argsort(-scores[top], kind="stable")[:-1]])


def _best_of(scores: Scores, places: NDArray[np.intp], count: int) -> Places:
    """The `count` best in these places, and of equal ones the first."""
    if count >= len(places):
        return places
    theirs = scores[places]
    lowest = np.partition(theirs, -count)[-count]
    kept = theirs > lowest
    kept[np.flatnonzero(theirs == lowest)[: count - np.count_nonzero(kept)]] = True
    return np.compress(kept, places)
