"""A limit on spending that requests in flight can't overshoot."""

import asyncio
import math
import os
from dataclasses import dataclass

from llmlab.client.prices import read_amount, total
from llmlab.errors import BudgetExceeded, InputError

# What one piece of work may spend at paid providers when the user names no budget.
DEFAULT_DOLLARS = 1.0
DEFAULT_TOKENS = 1_000_000  # where the price is unknown


@dataclass(frozen=True, slots=True)
class Spending:
    tokens: int
    dollars: float | None  # None where the price is unknown

    def __add__(self, other: "Spending") -> "Spending":
        return Spending(self.tokens + other.tokens, total([self.dollars, other.dollars]))


NOTHING = Spending(0, 0)


class Budget:
    """The most to spend: `Budget(10)` in US dollars, `Budget(tokens=2_000_000)`, or both.

    Any number of Labs, sweeps, chats and judges in one process may share it. Another process must make its own. A
    budget in dollars is refused where the price is unknown.

    With no budget, each run, probe or judging may spend $1 at paid providers, however many it uses. Where the price is
    unknown it may use 1,000,000 tokens, and still only $1 by the server's own bills. The profiles `http` and `endpoint`
    count as paid.
    """

    def __init__(self, dollars: float | None = None, *, tokens: int | None = None) -> None:
        if dollars is None and tokens is None:
            raise InputError("A Budget needs a limit: Budget(10) in US dollars, or Budget(tokens=2_000_000).")
        self.dollars = math.inf if dollars is None else read_amount("A budget's dollars", dollars)
        self.tokens = math.inf if tokens is None else read_amount("A budget's tokens", tokens)
        self.spent_dollars = 0.0
        self.spent_tokens = 0
        self.turn = asyncio.Lock()  # requests are let in in the order in which they came
        self._held_dollars = 0.0
        self._held_tokens = 0
        self._released = asyncio.Event()
        self._process = os.getpid()

    def covers(self, dollars: float | None, tokens: int) -> bool:
        if dollars is None and math.isfinite(self.dollars):
            raise BudgetExceeded(
                "This model's price is unknown, so a budget in dollars can't be kept. "
                "Give Lab(prices=Price(input=..., output=...)) in dollars per million tokens (with a fallback, "
                "a dict of them by model), or Budget(tokens=...)."
            )
        return self.spent_dollars + (dollars or 0) <= self.dollars and self.spent_tokens + tokens <= self.tokens

    def require_own_process(self) -> None:
        if self._process != os.getpid():
            raise InputError(
                "This Budget was made in another process, and each copy of it would spend the whole. "
                "Make a Budget and a Lab in each worker, or use threads."
            )

    def has_room_for(self, worst: Spending) -> bool:
        """Beside the attempts in flight."""
        held = self._held_dollars + (worst.dollars or 0), self._held_tokens + worst.tokens
        return not self._held_tokens or self.covers(*held)

    def hold(self, held: Spending) -> None:
        self._held_dollars += held.dollars or 0
        self._held_tokens += held.tokens

    def release(self, held: Spending, spent: Spending) -> None:
        """Swap what was held for what was spent."""
        self._held_dollars -= held.dollars or 0
        self._held_tokens -= held.tokens
        self.spent_dollars += spent.dollars or 0
        self.spent_tokens += spent.tokens
        self._released.set()

    async def next_release(self) -> None:
        self._released.clear()
        await self._released.wait()

    @property
    def _spent(self) -> str:
        parts = []
        if math.isfinite(self.dollars):
            parts.append(f"${self.spent_dollars:.4g} of ${self.dollars:g}")
        if math.isfinite(self.tokens):
            parts.append(f"{self.spent_tokens:,} of {self.tokens:,.0f} tokens")
        return f"{' and '.join(parts)} spent" if parts else "no limit"

    def __str__(self) -> str:
        return f"the budget ({self._spent})"

    def __repr__(self) -> str:
        return f"<Budget: {self._spent}>"


class DefaultDollars(Budget):
    """A model of unknown price is not refused, and counts here as far as its server says what it bills."""

    def __init__(self) -> None:
        super().__init__(DEFAULT_DOLLARS)

    def covers(self, dollars: float | None, tokens: int) -> bool:
        return super().covers(dollars or 0, tokens)
