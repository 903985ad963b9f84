"""One reply being written: it picks each token from the logits that it is shown, and knows when it is done."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from llguidance import LLMatcher

from llmlab.backends.local.grammar import constrain
from llmlab.backends.local.text import ReplyText
from llmlab.backends.local.vocabulary import Vocabulary
from llmlab.protocol import Advance, Emit, ignore
from llmlab.sampling import History, Order, Scores, sample


@dataclass(eq=False, kw_only=True)
class Generation:
    prompt: tuple[int, ...]
    max_tokens: int
    params: dict[str, Any]
    seed: int
    order: Order
    share: bool  # whether it may be computed together with rows that have written the same so far
    vocabulary: Vocabulary
    text: ReplyText
    stop_ids: frozenset[int] = frozenset()
    matcher: LLMatcher | None = None
    top_logprobs: int = 0
    on_token: Callable[[], None] | None = None
    emit: Emit = ignore

    done: Future[None] = field(default_factory=Future)  # cancelling it frees the row
    generated: list[int] = field(default_factory=list)
    logprobs: list[float | None] = field(default_factory=list)
    alternatives: list[list[tuple[str, float]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._history = History(self.prompt, self.generated, self.vocabulary)

    @property
    def ended(self) -> bool:
        return bool(self.generated) and self.generated[-1] in self.vocabulary.end_ids

    @property
    def finished(self) -> bool:
        return self.ended or self.text.stopped or len(self.generated) == self.max_tokens

    def advance(self, tokens: float, unread: float = 0) -> None:
        self.emit(Advance(tokens, left=unread + self.max_tokens - len(self.generated)))

    def write(self, logits: Scores, log_total: float) -> None:
        """Add one token. Subtracting `log_total` from a logit gives its log-probability."""
        if self.matcher and not self.generated:
            self.matcher = self.matcher.deep_copy()  # rows that are still waiting share one
        allowed = constrain(logits, self.matcher) if self.matcher else logits
        token = sample(allowed, self.params, self._history, self.seed, self.order)
        if self.matcher:
            self.matcher.consume_token(token)
        self.generated.append(token)
        self.logprobs.append(float(logits[token]) - log_total)
        if self.top_logprobs:
            best = np.argpartition(logits, -self.top_logprobs)[-self.top_logprobs :].tolist()
            best.sort(key=lambda token: (-logits[token], token))
            self.alternatives.append([(self.vocabulary.token_text(t), float(logits[t]) - log_total) for t in best])
        self.text.add(self.vocabulary.text_bytes(token))
        if token in self.stop_ids and not self.ended:
            self.text.stopped = True
        self.advance(1)
        if self.on_token:
            self.on_token()
