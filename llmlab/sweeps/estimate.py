"""What a run would send and cost, known before its first request."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from llmlab.client.budget import Budget, longest_reply
from llmlab.client.context import estimate_tokens
from llmlab.client.prices import total
from llmlab.protocol import Note, RowKey
from llmlab.sweeps.plan import Plan


@dataclass(frozen=True, repr=False)
class Estimate:
    """What `dry_run=True` gives in place of a Run.

    Example:
        estimate = lab.sweep("Hi", "temperature", max_tokens=20, dry_run=True)
        estimate.requests, estimate.cost
    """

    rows: int
    requests: int  # the other rows are in the store
    prompt_tokens: int  # estimated from the text's length
    completion_tokens: int  # if every reply runs to its cap
    cost: float | None  # US dollars for those tokens; None where the price is unknown
    notes: tuple[Note, ...] = ()

    @property
    def headline(self) -> str:
        cost = "The price is unknown" if self.cost is None else f"Up to about {_dollars(self.cost)}"
        return (
            f"{self.requests:,} requests for {self.rows:,} rows: about {self.prompt_tokens:,} prompt tokens and "
            f"at most {self.completion_tokens:,} completion tokens. {'No charge' if self.cost == 0 else cost}."
        )

    def __repr__(self) -> str:
        return "\n".join([self.headline, *self.notes])


def estimate(plan: Plan, pending: Collection[RowKey], notes: Collection[Note]) -> Estimate:
    prompt_tokens = completion_tokens = 0
    cost: float | None = 0.0
    needs: dict[Budget, tuple[float | None, int]] = {}
    for (prompt_number, condition), count in Counter(row[:2] for row in pending).items():
        client, request = plan.conditions[condition].client, plan.unseeded(prompt_number, condition)
        prompt, completion = estimate_tokens(request.body), longest_reply(request)
        dollars = count * client.tariff(prompt, completion, 0) if client.tariff else None
        prompt_tokens += count * prompt
        completion_tokens += count * completion
        cost = total([cost, dollars])
        for budget in client.budgets:
            so_far, tokens = needs.get(budget, (0, 0))
            needs[budget] = total([so_far, dollars]), tokens + count * (prompt + completion)
    short = [
        Note("over budget", f"That could be more than is left of {budget}.")
        for budget, need in needs.items()
        if not budget.covers(*need)
    ]
    return Estimate(plan.size, len(pending), prompt_tokens, completion_tokens, cost, (*notes, *short))


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${max(amount, 0.0001):.4f}"
