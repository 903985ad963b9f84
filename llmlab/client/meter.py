"""What each attempt passes on its way out and back: the budgets, and the flight of its job."""

import json
import math
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from llmlab.client.budget import NOTHING, Budget, Spending
from llmlab.client.flight import Flight, current_flight
from llmlab.client.prices import Price, Tariff, billed_tokens
from llmlab.errors import BudgetExceeded
from llmlab.protocol import Completion, Request
from llmlab.protocol.contradictions import END_TOKENS, fewest_tokens

TEMPLATE_TOKENS = 128  # room for what a server's chat template adds, a default system prompt included
UNCAPPED_REPLY_TOKENS = 128_000
REPLIES_PER_TRUST = 4  # until the cap has cut a reply, one more request is trusted to it for each so many within it
PROPORTIONS = Price(1, 8)  # of a price that is known only from bills: output is seldom dearer than this


def longest_reply(request: Request) -> int:
    cap = request.sent.get("max_tokens", 0)  # some servers read a number below 1 as no limit
    if cap < 1 or request.thinking_room is None:
        return int(max(cap, UNCAPPED_REPLY_TOKENS))
    return int(cap + request.thinking_room)


@dataclass(eq=False)
class Bills:
    """What one model's replies have shown of how much a request can cost there."""

    overrun: int = 0  # the longest reply that went past its cap
    cuts_replies: bool = False  # one has been seen to end at its cap
    tried: set[str] = field(default_factory=set)  # the settings under which one has kept within it
    kept_within: int = 0  # how many have
    trusted: int = 0  # requests in flight that rely on a cap which has cut no reply yet
    unseen_prompt: int = 0  # the most prompt tokens billed beyond what a body can hold, as for an image's URL
    markup: float = 0  # the highest ratio of a billed cost to the price


class Charge:
    """Charges the attempts at one request to some budgets."""

    def __init__(self, request: Request, budgets: tuple[Budget, ...], tariff: Tariff | None, bills: Bills) -> None:
        self._budgets, self._tariff, self._bills = budgets, tariff, bills
        # No tokenizer makes more than one token of a byte.
        self._prompt = len(json.dumps(request.body, ensure_ascii=False).encode(errors="replace")) + TEMPLATE_TOKENS
        self._cap = longest_reply(request)
        self._settings = None if request.url is None or bills.cuts_replies else repr(request.fields)
        self._held, self._is_trusted = NOTHING, False

    async def reserve(self) -> None:
        """Set the worst case aside, waiting while the attempts in flight hold what it needs."""
        async with AsyncExitStack() as turns:
            for budget in self._budgets:
                budget.require_own_process()
                await turns.enter_async_context(budget.turn)
            while full := self._full_budget():
                await full.next_release()
            # A short reply doesn't show that the cap works, and other settings or prompts may bring a long one.
            bills = self._bills
            is_proven = self._settings is None or bills.cuts_replies
            self._is_trusted = self._settings in bills.tried and bills.trusted < bills.kept_within // REPLIES_PER_TRUST
            bills.trusted += self._is_trusted
            self._held = self._worst_case(capped=is_proven or self._is_trusted)
            for budget in self._budgets:
                budget.hold(self._held)

    def settle(self, billed: Completion | None) -> None:
        self._bills.trusted -= self._is_trusted
        spent = NOTHING if billed is None else self._learn_from(billed)
        for budget in self._budgets:
            budget.release(self._held, spent)

    def _full_budget(self) -> Budget | None:
        """One that has no room just now. The worst case is read anew, since the last bill may have raised it."""
        worst = self._worst_case()
        for budget in self._budgets:
            if not budget.covers(worst.dollars, worst.tokens):
                raise self._refusal(worst, budget)
        return next((budget for budget in self._budgets if not budget.has_room_for(worst)), None)

    def _worst_case(self, *, capped: bool = True) -> Spending:
        bills = self._bills
        reply = self._cap if capped and not bills.overrun else max(self._cap, UNCAPPED_REPLY_TOKENS, bills.overrun)
        return self._priced(self._prompt + bills.unseen_prompt, reply)

    def _priced(self, prompt: int, reply: int, cached: int = 0) -> Spending:
        dollars = self._tariff(prompt, reply, cached) if self._tariff else None
        if markup := self._bills.markup:
            dollars = max(dollars or 0, markup * self._listed_price(prompt, reply, cached))
        return Spending(prompt + reply, dollars)

    def _listed_price(self, prompt: int, reply: int, cached: int) -> float:
        return (self._tariff and self._tariff(prompt, reply, cached)) or PROPORTIONS(prompt, reply, cached)

    def _learn_from(self, completion: Completion) -> Spending:
        """What it cost. Counts that are missing or can't be true are replaced by the most that they could be."""
        bills, usage, counted = self._bills, completion.usage, billed_tokens(completion)
        if counted:
            prompt, reply = counted
        else:
            prompt, reply = self._prompt + bills.unseen_prompt, max(self._cap, bills.overrun)
            written = completion.text + (completion.reasoning or "")
            if fewest_tokens(written) > reply + END_TOKENS:
                reply = len(written.encode(errors="replace"))
        if reply > self._cap + END_TOKENS:
            bills.overrun = max(bills.overrun, reply)
        elif completion.finish_reason:
            bills.cuts_replies = bills.cuts_replies or completion.finish_reason == "length"
            bills.tried.add(self._settings or "")
            bills.kept_within += 1
        bills.unseen_prompt = max(bills.unseen_prompt, prompt - self._prompt)
        cached = min(usage.cached_tokens or 0, prompt) if counted else 0
        if usage.cost is None:
            return self._priced(prompt, reply, cached)
        if usage.cost > (self._priced(prompt, reply, cached).dollars or 0):
            bills.markup = usage.cost / self._listed_price(prompt, reply, cached)
        return Spending(prompt + reply, usage.cost)

    def _refusal(self, worst: Spending, budget: Budget) -> BudgetExceeded:
        need = f"{worst.tokens:,} tokens" + (f" (${worst.dollars:.2g})" if worst.dollars else "")
        fact = f"The next request could take {need}, more than is left of {budget}."
        fix = "Give a larger budget, as in Lab(..., budget=Budget(10))"
        if self._bills.overrun:
            return BudgetExceeded(
                f"This server went past max_tokens, so nothing caps a reply. {fact} {fix}. If the server knows "
                "the cap by another name, use that, as in Lab(..., profile={'max_tokens': 'max_completion_tokens'})."
            )
        return BudgetExceeded(f"{fact} {fix}, or a lower max_tokens.")


@dataclass(slots=True)
class RequestMeter:
    """Lets no attempt start once the work is stopping, and times the attempt without its wait in the queue."""

    charge: Charge | None
    is_awaited: bool  # work that is stopped waits for this reply
    flight: Flight = field(default_factory=current_flight)
    sent_at: float = math.nan

    async def reserve(self) -> None:
        self.flight.check_open()
        if self.charge:
            await self.charge.reserve()
            try:
                self.flight.check_open()
            except BaseException:
                self.charge.settle(None)
                raise
        if self.is_awaited:
            self.flight.depart()
        self.sent_at = time.perf_counter()

    def settle(self, billed: Completion | None) -> None:
        if self.is_awaited:
            self.flight.land()
        if self.charge:
            self.charge.settle(billed)
