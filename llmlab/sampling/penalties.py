"""The stages that work against tokens which the text has already used."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from llmlab.sampling.declaration import CUT, Scores, declared
from llmlab.sampling.history import History
from llmlab.sampling.parameter import Listing, Parameter

_LARGEST_PENALTY = 1e30  # it must stay a number in float32, so that the least bad token is left


@declared(
    Parameter(
        name="frequency_penalty",
        help="Makes a token less likely for each time the reply has used it.",
        initial=-1,
        default=0.3,
        neutral=0,
        slider=(-2, 2, 0.05),
        grid=(-0.5, 0, 0.5, 1, 1.5, 2),
    ),
    penalises=True,
    moves_best=True,
    extremes=({"frequency_penalty": 2}, {"frequency_penalty": -2}),
)
def frequency_penalty(scores: Scores, penalty: float, history: History) -> Scores:
    used, counts = np.unique(np.array(history.generated, dtype=np.intp), return_counts=True)
    scores = scores.copy()
    scores[used] -= penalty * counts
    return scores


@declared(
    Parameter(
        name="presence_penalty",
        help="Makes a token less likely once the reply has used it at all.",
        default=0.0,
        neutral=0,
        slider=(-2, 2, 0.05),
        grid=(-0.5, 0, 0.5, 1, 1.5, 2),
    ),
    penalises=True,
    moves_best=True,
    is_slight=True,
    extremes=({"presence_penalty": 2}, {"presence_penalty": -2}),
)
def presence_penalty(scores: Scores, penalty: float, history: History) -> Scores:
    scores = scores.copy()
    scores[list(set(history.generated))] -= penalty
    return scores


@declared(
    Parameter(
        name="repetition_penalty",
        help="Above 1, makes the tokens of the prompt and the reply less likely.",
        default=1.2,
        neutral=1,
        minimum=0,
        above_minimum=True,
        slider=(0.5, 2, 0.01),
        grid=(1, 1.1, 1.2, 1.3, 1.5, 2),
    ),
    penalises=True,
    moves_best=True,
    extremes=({"repetition_penalty": 2}, {"repetition_penalty": 0.5}),
)
def repetition_penalty(scores: Scores, penalty: float, history: History) -> Scores:
    seen = history.tokens()
    scores = scores.copy()
    scores[seen] = np.where(scores[seen] > 0, scores[seen] / penalty, scores[seen] * penalty)
    return scores


@declared(
    Parameter(
        name="no_repeat_ngram_size",
        help="Forbids any run of this many tokens from occurring twice.",
        kind=int,
        default=3,
        minimum=1,
        slider=(1, 10, 1),
        grid=(1, 2, 3, 4, 6),
    ),
    penalises=True,
    moves_best=True,
    extremes=({"no_repeat_ngram_size": 1}, {"no_repeat_ngram_size": 2}),
)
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


def _breakers(given: Any) -> list[str]:
    if not isinstance(given, list | tuple) or not given or not all(isinstance(text, str) and text for text in given):
        raise ValueError("it must be a list of one or more strings, none empty")
    return list(given)


@declared(
    Parameter(
        name="dry_multiplier",
        help="Makes a token less likely if it would extend a repeated passage.",
        default=0,
        neutral=0,
        minimum=0,
        slider=(0, 5, 0.05),
        grid=(0, 0.2, 0.4, 0.8, 1.5, 3),
        folded=True,
    ),
    Parameter(
        name="dry_base",
        help="DRY: the penalty grows by this factor for each further token of the repeat.",
        default=1.75,
        minimum=1,
        slider=(1, 4, 0.05),
        grid=(1, 1.25, 1.5, 1.75, 2.5, 4),
        follows_rule=False,
        folded=True,
    ),
    Parameter(
        name="dry_allowed_length",
        help="DRY: a repeat may be this many tokens long for free.",
        kind=int,
        default=2,
        minimum=1,
        slider=(1, 20, 1),
        grid=(1, 2, 3, 5, 8),
        follows_rule=False,
        folded=True,
    ),
    Parameter(
        name="dry_penalty_last_n",
        help="DRY: how many tokens it looks back, through the reply and the prompt.",
        kind=int,
        default=64,
        minimum=1,
        slider=(8, 2048, 8),
        grid=(8, 16, 32, 64, 256, 1024),
        follows_rule=False,
        folded=True,
    ),
    Listing(
        name="dry_sequence_breakers",
        help="DRY: a repeat doesn't reach across these strings.",
        example='["\\n", "."]',
        read=_breakers,
        default=["\n", ":", '"', "*"],
    ),
    penalises=True,
    moves_best=True,
    extremes=({"dry_multiplier": 100, "dry_allowed_length": 1},),
)
def dry(
    scores: Scores,
    multiplier: float,
    history: History,
    dry_base: float,
    dry_allowed_length: int,
    dry_penalty_last_n: int,
    dry_sequence_breakers: Sequence[str],
) -> Scores:
    tokens = [*history.prompt[-dry_penalty_last_n:], *history.generated][-dry_penalty_last_n:]
    if not multiplier:
        return scores
    reach = _since_breaker(tokens, history, dry_sequence_breakers)
    scores = scores.copy()
    for token, length in _repeats_extended(tokens, reach, dry_allowed_length).items():
        if not any(breaker in history.tokenizer.token_text(token) for breaker in dry_sequence_breakers):
            log_penalty = math.log(multiplier) + (length - dry_allowed_length) * math.log(dry_base)
            scores[token] -= math.exp(min(log_penalty, math.log(_LARGEST_PENALTY)))
    return scores


def _since_breaker(tokens: list[int], history: History, breakers: Sequence[str]) -> int:
    """How many tokens come after the one in which the last breaker ends."""
    pieces = [history.tokenizer.token_text(token) for token in tokens]
    text = "".join(pieces)
    end = max((text.rfind(breaker) + len(breaker) for breaker in breakers if breaker in text), default=0)
    starts = list(accumulate(map(len, pieces), initial=0))[:-1]
    return len(tokens) - bisect_left(starts, end)


def _repeats_extended(tokens: list[int], longest: int, shortest: int) -> dict[int, int]:
    """For each token that would extend a repeat: the length of that repeat, counted up to `longest`."""
    backwards = tokens[::-1]
    # The Z algorithm: how far the text, read backwards from each earlier point, matches its own end.
    matches, start, end = [0] * len(tokens), 0, 0
    found: dict[int, int] = {}
    for point in range(1, len(tokens)):
        length = min(matches[point - start], end - point) if point < end else 0
        while point + length < len(tokens) and backwards[length] == backwards[point + length]:
            length += 1
        matches[point] = length
        if point + length > end:
            start, end = point, point + length
        if min(length, longest) >= shortest:
            following = backwards[point - 1]
            found[following] = max(found.get(following, 0), min(length, longest))
    return found
