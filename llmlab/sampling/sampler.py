"""Run the stages in order, then either show the distribution or draw from it."""

import functools
import zlib
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llmlab.sampling.declaration import ALL, CUT, Places, Scores, Stage, softmax, spread
from llmlab.sampling.history import History
from llmlab.sampling.orders import Order, order_of

Params = Mapping[str, Any]  # a setting that is absent or None does nothing


class Left(NamedTuple):
    """The tokens that are left, with their scores. After a cut they are few, and whatever follows costs little."""

    scores: Scores
    size: int  # of the vocabulary
    tokens: Places = ALL

    @property
    def all_scores(self) -> Scores:
        return spread(self.scores, self.tokens, self.size)

    def token(self, place: int) -> int:
        return place if isinstance(self.tokens, slice) else int(self.tokens[place])

    def after(self, stage: Stage, params: Params, history: History, seed: int) -> "Left":
        if stage.truncates:
            asked = _asked(stage, params, history, seed)
            return self._only(stage.function(self.scores, params[stage.name], history, **asked))
        if not stage.rescales:  # it may know tokens by their ids, or bring some back
            return Left(apply(stage, self.all_scores, params, history, seed), self.size)
        left = self._only(self.scores.argmax(0, keepdims=True)) if stage.is_greedy(params) else self
        return left._replace(scores=apply(stage, left.scores, params, history, seed))

    def _only(self, places: Places) -> "Left":
        return Left(self.scores[places], self.size, places if isinstance(self.tokens, slice) else self.tokens[places])


class Way(NamedTuple):
    """One way through the stages, of the several that there are if some run by chance."""

    chance: float
    left: list[Left]  # before the first stage, and after each

    @property
    def final(self) -> Scores:
        last = self.left[-1]
        return spread(softmax(last.scores), last.tokens, last.size, 0)


@dataclass(frozen=True, eq=False)
class Distribution:
    """The next token's probabilities before and after the stages. Each figure is computed when it is first read."""

    _names: list[str]  # of the stages that ran
    _ways: list[Way]

    @functools.cached_property
    def raw(self) -> NDArray[np.float32]:
        return softmax(self._ways[0].left[0].scores)

    @functools.cached_property
    def final(self) -> NDArray[np.float32]:
        if len(self._ways) == 1:
            return self._ways[0].final
        return functools.reduce(np.add, (np.float32(way.chance) * way.final for way in self._ways))

    @property
    def kept(self) -> int:
        """The number of tokens that no stage cut."""
        return int(np.count_nonzero(self._alive[-1]))

    @functools.cached_property
    def entropy(self) -> float:
        """Of `final`, in bits."""
        return abs(float((self.final * np.log2(np.maximum(self.final, np.float32(1e-37)))).sum()))

    @functools.cached_property
    def stages(self) -> list[tuple[str, int]]:
        """Each stage that ran, and how many tokens were left after it."""
        return [(name, int(np.count_nonzero(flags))) for name, flags in zip(self._names, self._alive[1:], strict=True)]

    @functools.cached_property
    def _alive(self) -> list[NDArray[np.bool_]]:
        """The tokens that may be left before the first stage, and after each."""
        by_stage = zip(*([left.all_scores for left in way.left] for way in self._ways), strict=True)
        return [functools.reduce(np.maximum, scores) > CUT for scores in by_stage]

    def cut_by(self, token_id: int) -> str | None:
        """The stage that took this token out, if one did."""
        alive = [bool(flags[token_id]) for flags in self._alive]
        if alive[-1] or not any(alive):
            return None
        return self.stages[max(place for place, flag in enumerate(alive) if flag)][0]


def explain(
    logits: ArrayLike,
    params: Params,
    history: History | None = None,
    order: Order | str = "transformers",
    seed: int = 0,
) -> Distribution:
    """The distribution that `sample` draws from. A stage that runs by chance counts both ways, by that chance.

    Like `sample`, it moves the stages' states in `history` on by one step.
    """
    stages, scores = _active(order, params), np.asarray(logits, dtype=np.float32)
    ways = _ways(Left(scores, len(scores)), stages, params, history or History(), seed)
    return Distribution([stage.name for stage in stages], ways)


def sample(logits: ArrayLike, params: Params, history: History, seed: int, order: Order | str = "transformers") -> int:
    """Draw the next token: the one whose score is highest once Gumbel noise is added, which is an exact sample.

    The noise depends on the seed and the position alone. So two settings with one seed write the same text
    until the difference between them changes a token.
    """
    scores = np.asarray(logits, dtype=np.float32)
    left = Left(scores, len(scores))
    for stage in _active(order, params):
        if _comes_up(stage, params, history, seed):
            left = left.after(stage, params, history, seed)
    if len(left.scores) == 1:
        return left.token(0)
    # A huge score would round the noise away, so the best one is moved to 0 first.
    noisy = left.scores - left.scores.max()
    noisy += _gumbel_noise(seed, len(history.generated), left.size)[left.tokens]
    return left.token(int(noisy.argmax()))


def apply(stage: Stage, scores: Scores, params: Params, history: History, seed: int = 0) -> Scores:
    """Run one stage."""
    return stage(scores, params[stage.name], history, **_asked(stage, params, history, seed))


def _asked(stage: Stage, params: Params, history: History, seed: int) -> dict[str, Any]:
    """Whichever of its knobs, a state and a random generator a stage's function asks for."""
    given: dict[str, Any] = {
        knob.name: knob.default if params.get(knob.name) is None else params[knob.name] for knob in stage.knobs
    }
    if "state" in stage.arguments:
        given["state"] = history.states.setdefault(stage.name, {})
    if "random" in stage.arguments:
        given["random"] = _generator(stage, history, seed)
    return given


def keeps_state(order: Order, params: Params) -> bool:
    return any("state" in stage.arguments for stage in _active(order, params))


def caught_up(history: History, earlier: Iterable[Scores], params: Params, order: Order, seed: int) -> History:
    """`history` with the states that the stages would have, had they seen the logits of each of its tokens."""
    states: dict[str, dict[str, Any]] = {}
    if keeps_state(order, params):
        for position, logits in enumerate(earlier):
            sample(logits, params, replace(history, generated=history.generated[:position], states=states), seed, order)
    return replace(history, states=states)


def log_sum_exp(logits: Scores) -> float:
    """What to subtract from a logit to get its log-probability."""
    best = logits.max()
    return float(best) + float(np.log(np.exp(logits - best).sum()))


def _active(order: Order | str, params: Params) -> list[Stage]:
    stages = (order if isinstance(order, Order) else order_of(order)).stages
    return [stage for stage in stages if stage.runs(params)]


def _ways(left: Left, stages: Sequence[Stage], params: Params, history: History, seed: int) -> list[Way]:
    if not stages:
        return [Way(1, [left])]
    stage, *later = stages
    chance = params[stage.name] if stage.by_chance else 1
    # The row's own states follow the way that its seed takes, and the other way gets a copy.
    taken, ways = _comes_up(stage, params, history, seed), []
    for runs, share in ((not taken, 1 - chance if taken else chance), (taken, chance if taken else 1 - chance)):
        if share:
            own = history if runs == taken else replace(history, states=deepcopy(history.states))
            after = left.after(stage, params, own, seed) if runs else left
            ways += [Way(share * way.chance, [left, *way.left]) for way in _ways(after, later, params, own, seed)]
    return ways


def _comes_up(stage: Stage, params: Params, history: History, seed: int) -> bool:
    return not stage.by_chance or _generator(stage, history, seed).random() < params[stage.name]


def _generator(stage: Stage, history: History, seed: int) -> np.random.Generator:
    """Its numbers depend on the seed, the position and the stage alone, so rows stay coupled and repeat."""
    key = [len(history.generated), zlib.crc32(stage.name.encode())]
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))


@functools.lru_cache(maxsize=32)  # every value of a sweep asks for the same noise
def _gumbel_noise(seed: int, position: int, size: int) -> Scores:
    bits = np.random.SFC64(np.random.SeedSequence(seed, spawn_key=[position])).random_raw((size + 1) // 2)
    # The uniform is strictly between 0 and 1, or the noise would be infinite. A rare token wins on a tiny one,
    # and those keep all 32 bits, where a ready-made float32 uniform has 24.
    noise = bits.view(np.uint32)[:size].astype(np.float32)
    noise += 0.5
    noise *= np.float32(-(1 - 2**-23) / 2**32)
    for logarithm in (np.log1p, np.log):  # -log(-log(1 - uniform)), in place
        np.negative(logarithm(noise, out=noise), out=noise)
    return noise
