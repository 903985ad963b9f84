"""The stage that favours, hinders or bans chosen tokens."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from llmlab.errors import InputError
from llmlab.sampling.declaration import CUT, Scores, declared
from llmlab.sampling.history import History
from llmlab.sampling.parameter import Listing

_LARGEST_BIAS = 1e6


def _pairs(given: Any) -> list[list[Any]]:
    """As [token, bias] pairs, in which JSON can tell an id from text. A bias of False is a ban."""
    if isinstance(given, Mapping):
        if digits := [key for key in given if isinstance(key, str) and key.isdecimal()]:
            raise ValueError(
                f"{digits[0]!r} could be a token's id or its text. In a list of pairs it can't be mistaken: "
                f'[[{digits[0]}, -100]] is the id, and [["{digits[0]}", -100]] the text'
            )
        given = list(given.items())
    if not isinstance(given, list | tuple) or not all(isinstance(p, list | tuple) and len(p) == 2 for p in given):
        raise ValueError('it must give a bias for each token\'s text or id, as in {" the": -5}')
    return [[_token(token), _bias(bias)] for token, bias in given]


def _token(token: object) -> str | int:
    if isinstance(token, Integral) and not isinstance(token, bool) and int(token) >= 0:
        return int(token)
    if isinstance(token, str) and token:
        return token
    raise ValueError(f"{token!r} is neither a token's text nor its id")


def _bias(bias: object) -> float:
    if bias is False or bias == -math.inf:
        return False
    if bias is not True and isinstance(bias, Real) and abs(float(bias)) <= _LARGEST_BIAS:
        return float(bias)
    raise ValueError(f"a bias is a number of at most {_LARGEST_BIAS:,.0f} either way, or False to ban, not {bias!r}")


@declared(
    Listing(
        name="logit_bias",
        help="Makes tokens, named by text or id, more (+) or less (-) likely. false bans one.",
        example='{" the": -5, "Sure": false}',
        read=_pairs,
    ),
    penalises=True,
    moves_best=True,
    extremes=({"logit_bias": {1000: 100}}, {"logit_bias": {2000: 100}}),
)
def logit_bias(scores: Scores, pairs: Sequence[Sequence[Any]], history: History) -> Scores:
    biased = scores.copy()
    for key, bias in pairs:
        for token in history.tokenizer.token_ids(key) if isinstance(key, str) else [key]:
            if token >= len(scores):
                raise InputError(f"logit_bias names the token {token}, but this model's ids end at {len(scores) - 1}.")
            biased[token] += CUT if bias is False else bias
    # Something has to come next, so a ban on everything gives way.
    return biased if biased.max() > CUT else scores
