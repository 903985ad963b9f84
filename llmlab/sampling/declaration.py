"""A stage of the sampler: its function, its knobs and its traits, declared together."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmlab.sampling.parameter import Listing, Parameter

Scores = NDArray[np.float32]
Places = NDArray[np.intp] | slice  # among some scores, in their order
ALL = slice(None)
CUT = np.float32(-np.inf)

StageFunction = Callable[..., Any]  # (scores, value, history), then its knobs, `state` and `random` by name


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Stage:
    """A function from a score for each token to new scores, with all that the rest of llmlab needs to know of it.

    A cut token scores minus infinity. No stage changes its input or cuts the last token. Of equal scores, the one
    with the lower id is the likelier.
    """

    function: StageFunction
    parameter: Parameter | Listing
    knobs: tuple[Parameter | Listing, ...] = ()  # they take their defaults while it is on
    truncates: bool = False  # it cuts tokens by how likely they are, and its function gives the Places that it keeps
    penalises: bool = False  # it moves single tokens, which it knows by id
    rescales: bool = False  # it does the same to every score
    moves_best: bool = False  # the likeliest token may not stay so
    needs_tail: bool = False  # the likeliest tokens' scores alone don't tell what it does
    by_chance: bool = False  # its value is the chance that it runs at a step
    is_slight: bool = False  # even at its extremes it may leave a reply as it is
    greedy: float | None = None  # the value that leaves only the likeliest token
    leaves_one: float | None = None  # a value that leaves a single token, for the probe
    extremes: tuple[Mapping[str, Any], ...] = ()  # otherwise its strongest settings that servers take
    neighbour: tuple[str, int] | None = None  # a user's stage comes before (0) or after (1) this one

    @cached_property
    def name(self) -> str:
        return self.parameter.name

    @property
    def settings(self) -> tuple[Parameter | Listing, ...]:
        return (self.parameter, *self.knobs)

    @cached_property
    def arguments(self) -> Sequence[str]:
        """The names that its function takes after the first three."""
        return list(inspect.signature(self.function).parameters)[3:]

    @property
    def is_random(self) -> bool:
        return self.by_chance or "random" in self.arguments

    def runs(self, params: Mapping[str, Any]) -> bool:
        return params.get(self.name) is not None

    def is_greedy(self, params: Mapping[str, Any]) -> bool:
        return self.greedy is not None and params.get(self.name) == self.greedy

    def is_on(self, params: Mapping[str, Any]) -> bool:
        """Whether it has a value that can change anything."""
        value = params.get(self.name)
        if not isinstance(self.parameter, Parameter):
            return bool(value)
        return value not in (None, self.parameter.neutral) and self.parameter.accepts(value)

    def __call__(self, scores: Scores, *arguments: Any, **keywords: Any) -> Scores:
        result = self.function(scores, *arguments, **keywords)
        return spread(scores[result], result, len(scores)) if self.truncates else result

    def __repr__(self) -> str:
        return f"<Stage {self.name}>"


def declared(parameter: Parameter | Listing, *knobs: Parameter | Listing, **traits: Any) -> Callable[[Any], Stage]:
    """Makes a function one of the shipped stages."""
    return lambda function: Stage(function=function, parameter=parameter, knobs=knobs, **traits)


def softmax(scores: Scores) -> Scores:
    """The probability of each token that these `scores` give: `softmax(scores).max()`."""
    weights: Scores = np.exp(scores - scores.max())
    weights /= weights.sum()
    return weights


def spread(values: Scores, places: Places, size: int, elsewhere: float = -np.inf) -> Scores:
    """These values in their places among `size`."""
    if len(values) == size:
        return values
    whole = np.full(size, elsewhere, values.dtype)
    whole[places] = values
    return whole
