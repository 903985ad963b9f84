"""What a sweep would send and cost, known before its first request."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from llmlab.client.budget import longest_reply
from llmlab.client.context import estimate_tokens
from llmlab.sweeps.plan import Plan


@dataclass(frozen=True, repr=False)
class Estimate:
    rows: int
    requests: int  # the other rows are in the store
    prompt_tokens: int  # estimated from the text's length
    completion_tokens: int  # if every reply runs to its cap
    cost: float | None  # US dollars for those tokens; None where the price is unknown
    notes: tuple[str, ...] = ()

    @property
    def headline(self) -> str:
        cost = "The price is unknown" if self.cost is None else f"Up to about {_dollars(self.cost)}"
        return (
            f"{self.requests:,} requests for {self.rows:,} rows: about {self.prompt_tokens:,} prompt tokens and "
            f"at most {self.completion_tokens:,} completion tokens. {'No charge' if self.cost == 0 else cost}."
        )

    def __repr__(self) -> str:
        return "\n".join([self.headline, *self.notes])


def estimate(plan: Plan, pending: Collection[int], notes: Collection[str]) -> Estimate:
    tariff = plan.client.tariff
    prompt_tokens = completion_tokens = 0
    cost = 0.0
    for cell, count in Counter(position // plan.samples for position in pending).items():
        request = plan.cell_request(cell)
        prompt, completion = estimate_tokens(request.body), longest_reply(request)
        prompt_tokens += count * prompt
        completion_tokens += count * completion
        cost += count * tariff(prompt, completion, 0) if tariff else 0
    known = tariff is not None or not pending
    return Estimate(plan.size, len(pending), prompt_tokens, completion_tokens, cost if known else None, tuple(notes))


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${max(amount, 0.0001):.4f}"
