"""A limit on spending that requests in flight can't overshoot."""

import asyncio
import json
import math
from contextlib import ExitStack
from dataclasses import dataclass

from llmlab.client.prices import Tariff, billed_tokens, cost_of, read_amount
from llmlab.errors import BudgetExceeded, InputError
from llmlab.protocol import Request, Usage

# What one piece of work may spend at paid providers when the user names no budget.
DEFAULT_DOLLARS = 1.0
DEFAULT_TOKENS = 1_000_000  # where the price is unknown
TEMPLATE_TOKENS = 128  # room for what a server's chat template adds, a default system prompt included
UNCAPPED_REPLY_TOKENS = 128_000


def longest_reply(request: Request) -> int:
    return int(request.sent.get("max_tokens", UNCAPPED_REPLY_TOKENS) + (request.body.get("thinking_budget") or 0))


@dataclass(frozen=True, slots=True)
class WorstCase:
    prompt_tokens: int
    completion_tokens: int
    dollars: float | None

    @classmethod
    def of(cls, request: Request, tariff: Tariff | None) -> "WorstCase":
        # No tokenizer makes more than one token of a byte.
        prompt = len(json.dumps(request.body, ensure_ascii=False).encode(errors="replace")) + TEMPLATE_TOKENS
        reply = longest_reply(request)
        return cls(prompt, reply, tariff(prompt, reply, 0) if tariff else None)

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


class Budget:
    """The most to spend: `Budget(10)` in US dollars, `Budget(tokens=2_000_000)`, or both.

    Any number of Labs and sweeps in one process may share it. An attempt whose usage is never reported is charged
    its worst case.
    """

    def __init__(self, dollars: float | None = None, *, tokens: int | None = None) -> None:
        if dollars is None and tokens is None:
            raise InputError("A Budget needs a limit: Budget(10) in US dollars, or Budget(tokens=2_000_000).")
        self.dollars = math.inf if dollars is None else read_amount("A budget's dollars", dollars)
        self.tokens = math.inf if tokens is None else read_amount("A budget's tokens", tokens)
        self.spent_dollars = 0.0
        self.spent_tokens = 0
        self._held_dollars = 0.0
        self._held_tokens = 0
        self._turn = asyncio.Lock()
        self._settled = asyncio.Event()

    def covers(self, dollars: float | None, tokens: int) -> bool:
        if dollars is None and math.isfinite(self.dollars):
            raise BudgetExceeded(
                "This model's price is unknown, so a budget in dollars can't be kept. "
                "Give Lab(prices=Price(input=..., output=...)) in dollars per million tokens (with a fallback, "
                "a dict of them by model), or Budget(tokens=...)."
            )
        return self.spent_dollars + (dollars or 0) <= self.dollars and self.spent_tokens + tokens <= self.tokens

    async def hold(self, worst: WorstCase) -> None:
        """Set the worst case aside, waiting while the attempts in flight hold what it needs."""
        async with self._turn:
            while self.covers(worst.dollars, worst.tokens):
                dollars, tokens = self._held_dollars + (worst.dollars or 0), self._held_tokens + worst.tokens
                if not self._held_tokens or self.covers(dollars, tokens):
                    self._held_dollars, self._held_tokens = dollars, tokens
                    return
                self._settled.clear()
                await self._settled.wait()
        need = f"{worst.tokens:,} tokens" + (f" (${worst.dollars:.2g})" if worst.dollars else "")
        raise BudgetExceeded(
            f"The next request could take {need}, more than is left of {self!r}. "
            "Give a larger budget, as in Lab(..., budget=Budget(10)), or a lower max_tokens."
        )

    def release(self, worst: WorstCase, dollars: float, tokens: int) -> None:
        """Swap what was held for what was spent."""
        self._held_dollars -= worst.dollars or 0
        self._held_tokens -= worst.tokens
        self.spent_dollars += dollars
        self.spent_tokens += tokens
        self._settled.set()

    def __repr__(self) -> str:
        parts = []
        if math.isfinite(self.dollars):
            parts.append(f"${self.spent_dollars:.4g} of ${self.dollars:g}")
        if math.isfinite(self.tokens):
            parts.append(f"{self.spent_tokens:,} of {self.tokens:,.0f} tokens")
        return f"<Budget: {' and '.join(parts)} spent>" if parts else "<Budget: no limit>"


@dataclass(frozen=True, slots=True)
class BudgetMeter:
    """Charges each attempt at one request to some budgets."""

    budgets: tuple[Budget, ...]
    worst: WorstCase
    tariff: Tariff | None

    async def reserve(self) -> None:
        with ExitStack() as undo:
            for budget in self.budgets:
                await budget.hold(self.worst)
                undo.callback(budget.release, self.worst, 0, 0)
            undo.pop_all()

    def settle(self, usage: Usage | None) -> None:
        if usage is None:
            dollars, tokens = 0.0, 0
        elif (billed := billed_tokens(usage)) is None:
            dollars, tokens = self.worst.dollars or 0, self.worst.tokens
        else:
            dollars, tokens = cost_of(usage, self.tariff) or 0, sum(billed)
        for budget in self.budgets:
            budget.release(self.worst, dollars, tokens)
