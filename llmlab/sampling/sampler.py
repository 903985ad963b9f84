"""Run the stages in order, then either show the distribution or draw from it."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llmlab.errors import InputError
from llmlab.sampling.stages import CUT, STAGES, History, Scores
from llmlab.settings.catalogue import suggest

_PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty", "no_repeat_ngram_size")
ORDERS = {
    "transformers": (*_PENALTIES, "temperature", "top_k", "top_p", "min_p"),
    "vllm": (*_PENALTIES, "temperature", "min_p", "top_k", "top_p"),
    "llamacpp": (*_PENALTIES, "top_k", "top_p", "min_p", "temperature"),
}
NO_HISTORY = History()


@dataclass(frozen=True, eq=False)
class Distribution:
    """The next token's probabilities before and after the stages."""

    raw: NDArray[np.float32]
    final: NDArray[np.float32]
    kept: int  # tokens that no stage cut
    entropy: float  # of `final`, in bits
    stages: list[tuple[str, int]]  # each stage that ran, and how many tokens were left after it
    _alive: list[NDArray[np.bool_]]  # before the first stage, and after each

    def cut_by(self, token_id: int) -> str | None:
        """The stage that took this token out, if one did."""
        for (name, _), (before, after) in zip(self.stages, itertools.pairwise(self._alive), strict=True):
            if before[token_id] and not after[token_id]:
                return name
        return None


def stages_of(order: str) -> tuple[str, ...]:
    if order not in ORDERS:
        raise InputError(f"There is no sampler order {order!r}. {suggest(order, ORDERS)}")
    return ORDERS[order]


def explain(
    logits: ArrayLike, params: Mapping[str, Any], history: History = NO_HISTORY, order: str = "transformers"
) -> Distribution:
    """The distribution that `sample` draws from. A parameter that is absent or None does nothing."""
    raw = scores = np.asarray(logits, dtype=np.float32)
    alive, stages = [raw > CUT], []
    for name, scores in _staged(raw, params, history, order):
        alive.append(scores > CUT)
        stages.append((name, int(np.count_nonzero(alive[-1]))))
    final = _softmax(scores)
    entropy = abs(float((final * np.log2(np.maximum(final, np.float32(1e-37)))).sum()))
    return Distribution(_softmax(raw), final, int(np.count_nonzero(alive[-1])), entropy, stages, alive)


def sample(
    logits: ArrayLike, params: Mapping[str, Any], history: History, seed: int, order: str = "transformers"
) -> int:
    """Draw the next token: the one whose score is highest once Gumbel noise is added, which is an exact sample.

    The noise depends on the seed and the position alone. So two settings with one seed write the same text
    until the difference between them changes a token.
    """
    scores = np.asarray(logits, dtype=np.float32)
    for _, after in _staged(scores, params, history, order):
        scores = after
    if params.get("temperature") == 0:
        return int(scores.argmax())
    # A huge score would round the noise away, so the best one is moved to 0 first.
    noisy = scores - scores.max()
    noisy += _gumbel_noise(seed, len(history.generated), len(scores))
    return int(noisy.argmax())


def log_sum_exp(logits: Scores) -> float:
    """What to subtract from a logit to get its log-probability."""
    best = logits.max()
    return float(best) + float(np.log(np.exp(logits - best).sum()))


def _staged(scores: Scores, params: Mapping[str, Any], history: History, order: str) -> Iterator[tuple[str, Scores]]:
    for name in stages_of(order):
        if params.get(name) is not None:
            scores = STAGES[name](scores, params[name], history)
            yield name, scores


def _softmax(scores: Scores) -> NDArray[np.float32]:
    weights: NDArray[np.float32] = np.exp(scores - scores.max())
    weights /= weights.sum()
    return weights


@functools.lru_cache(maxsize=32)  # every value of a sweep asks for the same noise
def _gumbel_noise(seed: int, position: int, size: int) -> Scores:
    bits = np.random.SFC64(np.random.SeedSequence(seed, spawn_key=[position])).random_raw((size + 1) // 2)
    # Strictly between 0 and 1, or the noise would be infinite. A rare token wins on a tiny value here,
    # and those keep all 32 bits, where a ready-made float32 uniform has 24.
    uniform = (bits.view(np.uint32)[:size].astype(np.float32) + 0.5) * np.float32((1 - 2**-23) / 2**32)
    noise: Scores = -np.log(-np.log1p(-uniform))
    return noise
