"""One function per parameter, from a score for each token to new scores. A cut token scores minus infinity.

No stage changes its input or cuts the last token. Of equal scores, the one with the lower id is the likelier.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float32]
CUT = np.float32(-np.inf)


@dataclass(frozen=True)
class History:
    """The tokens so far, which the penalties look at."""

    prompt: Sequence[int] = ()
    generated: Sequence[int] = ()

    def tokens(self) -> NDArray[np.intp]:
        return np.array([*self.prompt, *self.generated], dtype=np.intp)


def repetition_penalty(scores: Scores, penalty: float, history: History) -> Scores:
    seen = history.tokens()
    scores = scores.copy()
    scores[seen] = np.where(scores[seen] > 0, scores[seen] / penalty, scores[seen] * penalty)
    return scores


def frequency_penalty(scores: Scores, penalty: float, history: History) -> Scores:
    used, counts = np.unique(np.array(history.generated, dtype=np.intp), return_counts=True)
    scores = scores.copy()
    scores[used] -= penalty * counts
    return scores


def presence_penalty(scores: Scores, penalty: float, history: History) -> Scores:
    scores = scores.copy()
    scores[list(set(history.generated))] -= penalty
    return scores


def no_repeat_ngram_size(scores: Scores, size: int, history: History) -> Scores:
    tokens = history.tokens()
    if len(tokens) < size:
        return scores
    # Narrow all positions down to those that came after the same size - 1 tokens as the next one will.
    positions = np.arange(size - 1, len(tokens))
    for back in range(1, size):
        positions = positions[tokens[positions - back] == tokens[-back]]
        if not positions.size:
            return scores
    allowed = scores.copy()
    allowed[tokens[positions]] = CUT
    # Something has to come next, so a ban on everything gives way.
    return allowed if allowed.max() > CUT else scores


def temperature(scores: Scores, degrees: float, history: History) -> Scores:
    if degrees == 0:
        return top_k(scores, 1, history)
    # With the best score moved to 0 and the divisor inside float32's range, only hopeless tokens can overflow.
    with np.errstate(over="ignore"):
        scaled: Scores = (scores - scores.max()) / np.float32(min(max(degrees, 1e-30), 1e30))
    return scaled


def top_k(scores: Scores, count: int, history: History) -> Scores:
    if count >= len(scores):
        return scores
    return _keep(scores, count, lowest=scores.max() if count == 1 else np.partition(scores, -count)[-count])


def top_p(scores: Scores, mass: float, history: History) -> Scores:
    if mass >= 1:
        return scores
    best = scores.max()
    weights = np.exp(scores - best)
    total = float(weights.sum())
    # Tokens under this bound weigh less than 1 - mass all together, so they need no sorting to be cut.
    head = np.sort(scores[np.flatnonzero(weights >= total * (1 - mass) / len(scores))])[::-1]
    cumulative = np.exp(head - best).cumsum(dtype=np.float64)
    # The tolerance lets 0.6 + 0.3 reach 0.9.
    count = min(int(cumulative.searchsorted(total * mass * (1 - 1e-6))) + 1, len(head))
    return _keep(scores, count, lowest=head[count - 1])


def min_p(scores: Scores, fraction: float, history: History) -> Scores:
    if fraction == 0:
        return scores
    # The tolerance lets 0.3 count as half of 0.6.
    return _only(scores, np.flatnonzero(scores - scores.max() >= math.log(fraction) * (1 + 1e-6)))


def _keep(scores: Scores, count: int, lowest: np.float32) -> Scores:
    """The `count` best tokens, the worst of which scores `lowest`."""
    better = np.flatnonzero(scores > lowest)
    return _only(scores, np.concatenate([better, np.flatnonzero(scores == lowest)[: count - len(better)]]))


def _only(scores: Scores, tokens: NDArray[np.intp]) -> Scores:
    kept = np.full_like(scores, CUT)
    kept[tokens] = scores[tokens]
    return kept


STAGES: dict[str, Callable[[Scores, Any, History], Scores]] = {
    stage.__name__: stage
    for stage in (
        repetition_penalty,
        frequency_penalty,
        presence_penalty,
        no_repeat_ngram_size,
        temperature,
        top_k,
        top_p,
        min_p,
    )
}
