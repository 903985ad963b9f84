"""The tree of replies: the logits after some openings, and from them each reply's exact probability."""

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from llmlab.errors import InputError
from llmlab.explorer.next_token import Candidates, ChosenToken, Source
from llmlab.protocol import Emit, Progress
from llmlab.sampling import Order, Scores, explain
from llmlab.sampling.sampler import keeps_state

LONGEST_REPLY = 32
MOST_BYTES = 400_000_000  # of logits
SEARCH = 40  # model calls that one growth may spend on finding the very likeliest replies
OPEN_BRANCHES = 4

Path = tuple[int, ...]  # a reply's token ids so far


@dataclass(frozen=True)
class Branch:
    """A finished reply, or an opening whose continuations are not shown."""

    path: Path
    tokens: list[str]
    chances: list[float]  # of each token, after those before it
    probability: float
    finish_reason: str | None  # None while it is open
    is_greedy: bool  # each of its tokens is the likeliest at its step


class Weights:
    """What one choice of settings makes of the known logits. Each opening goes through the sampler once, on demand."""

    def __init__(self, known: Mapping[Path, Candidates], params: Mapping[str, Any], order: Order) -> None:
        running = [stage for stage in order.stages if stage.is_on(params)]
        hides_a_draw = keeps_state(order, params) and any(stage.by_chance for stage in running)
        if drawing := [stage for stage in running if "random" in stage.arguments or (stage.by_chance and hides_a_draw)]:
            raise InputError(f"With {drawing[0].name} on, a reply's probability can't be worked out exactly. Sweep it.")
        self._known, self._params, self._order = known, params, order
        self._after: dict[Path, tuple[Scores, dict[str, Any]]] = {}

    def after(self, path: Path) -> Scores:
        """The next token's probabilities."""
        return self._step(path)[0]

    def chances(self, path: Path) -> list[float]:
        return [float(self.after(path[:place])[token]) for place, token in enumerate(path)]

    def of(self, path: Path) -> float:
        return math.prod(self.chances(path))

    def _step(self, path: Path) -> tuple[Scores, dict[str, Any]]:
        if path not in self._after:
            candidates, inherited = self._known[path], self._step(path[:-1])[1] if path else {}
            history = replace(candidates.history, states=deepcopy(inherited) if inherited else {})
            self._after[path] = explain(candidates.logits, self._params, history, self._order).final, history.states
        return self._after[path]


class ReplyTree:
    """Only `grow` calls the model, and never twice for one opening."""

    def __init__(self, source: Source, max_tokens: int, stop: Sequence[str] = ()) -> None:
        if max_tokens > LONGEST_REPLY:
            raise InputError(
                f"A tree's replies may have up to {LONGEST_REPLY} tokens, not {max_tokens:,}. Sweep longer ones."
            )
        self.source, self.max_tokens, self._stop = source, max_tokens, stop
        self._known: dict[Path, Candidates] = {}
        self._finished: dict[Path, str] = {}  # the replies that are shown, with their finish reasons
        self._shown: list[Path] = []  # those and the open branches, from top to bottom

    def weights(self, params: Mapping[str, Any], order: Order) -> Weights:
        return Weights(self._known, params, order)

    def branches(self, weights: Weights) -> list[Branch]:
        return [self.branch(path, weights) for path in self._shown]

    def branch(self, path: Path, weights: Weights) -> Branch:
        chances, reason = weights.chances(path), self._finished.get(path)
        is_greedy = bool(reason) and all(weights.after(path[:n]).argmax() == token for n, token in enumerate(path))
        return Branch(path, self.tokens(path), chances, math.prod(chances), reason, is_greedy)

    def tokens(self, path: Path) -> list[str]:
        return [self._known[()].name(token) for token in path]

    def text(self, path: Path) -> str:
        """As a reply's text, which leaves out the stop string."""
        text = self.source.join(self._chosen(path))
        return text[: min((text.index(stop) for stop in self._stop if stop in text), default=len(text))]

    async def grow(self, weights: Weights, replies: int, emit: Emit, within: Path = ()) -> None:
        """Show more of the likeliest replies that begin with `within`, and the greedy one among them."""
        wanted = len(self._finished) + replies
        try:
            await self._follow(within, weights, emit)
            frontier, searched = [(-1.0, within)], len(self._known) + SEARCH * max(replies // 5, 1)
            # An opening is at least as likely as any reply that it leads to, so replies come up likeliest first.
            while frontier and len(self._finished) < wanted:
                share, path = heapq.heappop(frontier)
                if self._finish_reason(path) or (path not in self._known and len(self._known) >= searched):
                    await self._follow(path, weights, emit)
                    emit(Progress(replies - wanted + len(self._finished), replies, "reply"))
                else:
                    await self._open(path, emit)
                if path in self._known:
                    for child in self._likeliest(path, weights, wanted):
                        heapq.heappush(frontier, (share * float(weights.after(path)[child[-1]]), child))
        finally:
            if self._finished:
                self._arrange(weights)

    async def _follow(self, path: Path, weights: Weights, emit: Emit) -> None:
        """Go on with the likeliest token to the end, and show that reply."""
        while not (reason := self._finish_reason(path)):
            await self._open(path, emit)
            path = (*path, int(weights.after(path).argmax()))
        self._finished[path] = reason

    async def _open(self, path: Path, emit: Emit) -> None:
        if path in self._known:
            return
        if self._known and len(self._known) * self._known[()].logits.nbytes > MOST_BYTES:
            raise InputError(
                f"The tree holds {len(self._known):,} openings, which is all it has room for. Start again."
            )
        candidates = await self.source.after(self._chosen(path), emit)
        assert candidates is not None
        self._known[path] = candidates

    def _arrange(self, weights: Weights) -> None:
        """Offer the likeliest branches that lead to no shown reply, and put likelier siblings above the others."""
        trunk = {path[:length] for path in self._finished for length in range(len(path))}
        off_trunk = (
            child
            for path in trunk
            for child in self._likeliest(path, weights, len(self._finished) + OPEN_BRANCHES)
            if child not in trunk and child not in self._finished
        )
        offered = []
        for path in sorted(off_trunk, key=lambda path: (-weights.of(path), path)):
            if not self._finish_reason(path):
                offered.append(path)
                if len(offered) == OPEN_BRANCHES:
                    break

        def place(path: Path) -> list[tuple[float, int]]:
            return [(-float(self._known[path[:n]].logits[token]), token) for n, token in enumerate(path)]

        self._shown = sorted([*self._finished, *offered], key=place)

    def _likeliest(self, path: Path, weights: Weights, count: int) -> Iterable[Path]:
        final = weights.after(path)
        best = np.argpartition(-final, min(count, len(final) - 1))[:count]
        return [(*path, int(token)) for token in best if final[token] > 0]

    def _finish_reason(self, path: Path) -> str | None:
        if path and self.source.ends_reply(path[-1]):
            return "stop"
        if self._stop and any(stop in self.source.join(self._chosen(path)) for stop in self._stop):
            return "stop"
        return "length" if len(path) == self.max_tokens else None

    def _chosen(self, path: Path) -> list[ChosenToken]:
        return [
            ChosenToken(token, text, 0) for token, text in zip(path, self.tokens(path) if path else (), strict=True)
        ]
