"""What the sampler makes of one set of candidates, cut down to what fits a chart."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmlab.explorer.next_token import Candidates
from llmlab.explorer.unseen import Cases, cases, guesses
from llmlab.sampling import Distribution, History, Order, explain
from llmlab.sampling.sampler import apply

PROMOTED = 3  # the likeliest final tokens always get a bar, however unlikely they were raw


@dataclass(frozen=True, slots=True)
class Bar:
    """One token, or with no id all the others. `final` and `final_high` differ where unseen tokens leave it open."""

    token_id: int | None
    text: str
    raw: float
    final: float
    final_high: float
    cut_by: str | None = None
    penalty: float = 0.0  # what the penalties, each taken alone, add to its logit


@dataclass(frozen=True, slots=True)
class Outlook:
    bars: list[Bar]
    tail: Bar | None
    vocabulary: int | None  # None where some tokens are unseen
    kept: int | None  # None, like the entropy, where it depends on unseen tokens
    entropy: float | None
    raw_entropy: float | None
    order: str
    stages: list[tuple[str, Any, int | None]]  # each active stage, its value, and the tokens left after it
    origin: str

    @property
    def rows(self) -> list[Bar]:
        return [*self.bars, self.tail] if self.tail else self.bars

    @property
    def uncertain(self) -> bool:
        return any(bar.final_high > bar.final for bar in self.rows)


class Forecaster:
    """Does once what doesn't depend on the settings, so that a slider's move costs one pass of the sampler."""

    def __init__(self, candidates: Candidates, rows: int) -> None:
        self.candidates = candidates
        self.logits = guesses(candidates, {})[0]  # with stand-ins for any unseen tokens
        self._known = len(candidates.logits)
        self._likeliest: list[int] = np.argsort(-candidates.logits, kind="stable")[:rows].tolist()
        untouched = explain(self.logits, {})
        self.raw = untouched.raw[: self._known]
        self._raw_entropy = None if candidates.unseen else untouched.entropy

    def outlook(self, params: Mapping[str, Any], order: Order, history: History) -> Outlook:
        ways = cases(self.candidates, params, order, history)
        first = ways[0][0]
        shown = self._shown(first)
        bars = [self._bar(*token, ways) for token in zip(shown, self._penalties(shown, params, order), strict=True)]
        settled = all(result.kept == first.kept and not result.final[self._known :].any() for result, _ in ways)
        stages = [(name, params[name], None if self.candidates.unseen else left) for name, left in first.stages]
        return Outlook(
            bars=bars,
            tail=self._tail(bars, ways),
            vocabulary=None if self.candidates.unseen else self._known,
            kept=first.kept if settled else None,
            entropy=first.entropy if settled else None,
            raw_entropy=self._raw_entropy,
            order=order.name,
            stages=stages,
            origin=" ".join([self.candidates.origin, *_on_chance(order, params)]),
        )

    def _shown(self, result: Distribution) -> list[int]:
        """The likeliest raw tokens, so that bars stay in place, with room made for any that a penalty lifts."""
        final = result.final[: self._known]
        third = np.sort(final[self._likeliest])[-PROMOTED:][0]
        rivals = np.flatnonzero(final > third)
        leaders = rivals[np.argsort(-final[rivals], kind="stable")[:PROMOTED]].tolist()
        lifted = [token_id for token_id in leaders if token_id not in self._likeliest]
        spare = [token_id for token_id in reversed(self._likeliest) if token_id not in leaders][: len(lifted)]
        return [token_id for token_id in self._likeliest if token_id not in spare] + lifted

    def _penalties(self, shown: list[int], params: Mapping[str, Any], order: Order) -> list[float]:
        logits, history = self.candidates.logits, self.candidates.history
        change = np.zeros(len(shown))
        for stage in order.stages:
            if stage.penalises and stage.runs(params):
                change += apply(stage, logits, params, history)[shown] - logits[shown]
        return list(map(float, np.nan_to_num(change, neginf=0)))  # a ban shows as a cut

    def _bar(self, token_id: int, penalty: float, ways: Cases) -> Bar:
        finals = [float(result.final[token_id]) * scale for result, scale in ways]
        stages = [result.cut_by(token_id) for result, _ in ways]
        text, raw = self.candidates.name(token_id), float(self.raw[token_id])
        return Bar(token_id, text, raw, *_span(finals), stages[0] if all(stages) else None, penalty)

    def _tail(self, bars: list[Bar], ways: Cases) -> Bar | None:
        others, unseen = self._known - len(bars), self.candidates.unseen
        if not others and not unseen:
            return None
        shown = [bar.token_id for bar in bars]

        def rest(probabilities: NDArray[Any]) -> float:
            # Summed, not taken from 1, so that a tail which was cut is exactly 0.
            return float(np.delete(probabilities, shown).sum())  # type: ignore[arg-type]

        text = f"{others:,} others" if not unseen else f"{others:,} others + unseen" if others else "unseen"
        finals = [max(rest(result.final) * scale + (1 - scale), 0) for result, scale in ways]
        return Bar(None, text, rest(self.raw) + unseen, *_span(finals))


def _on_chance(order: Order, params: Mapping[str, Any]) -> Iterator[str]:
    for stage in order.stages:
        if stage.by_chance and 0 < (params.get(stage.name) or 0) < 1:
            yield f"{stage.name} is a chance, so Final averages the draws with and without its cut."
        elif "random" in stage.arguments and stage.runs(params):
            yield f"{stage.name} is random, so Final is its outcome for one seed."


def _span(finals: list[float]) -> tuple[float, float]:
    low, high = min(finals), max(finals)
    return (low, high) if high - low > 5e-4 else (finals[0], finals[0])
