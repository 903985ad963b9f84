"""What a run would send and cost, known before its first request."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product, starmap
from math import ceil, inf
from statistics import fmean
from typing import Self

from llmlab.client.budget import NOTHING, Budget, Spending
from llmlab.client.client import Client
from llmlab.client.context import estimate_tokens
from llmlab.client.meter import longest_reply
from llmlab.client.prices import total
from llmlab.protocol import Note, Request, RowKey
from llmlab.sweeps.plan import Plan

OVER_BUDGET = "over budget"


@dataclass(frozen=True, repr=False)
class Estimate:
    """What `dry_run=True` gives in place of a Run. Estimates add up, with `+` or `sum`.

    Attributes:
        requests: For the rows that the store lacks, and for probes. A dry run makes no paid request itself.
        probes: How many of the requests, at most, check that the server honours what is varied.
        prompt_tokens: Estimated from the text's length.
        completion_tokens: If every reply runs to its cap.
        cost: US dollars for those tokens, or None where the price is unknown.

    Example:
        estimate = lab.sweep("Hi", "temperature", max_tokens=20, dry_run=True)
        estimate.requests, estimate.cost
    """

    rows: int = 0
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = 0.0
    notes: tuple[Note, ...] = ()
    probes: int = 0
    needs: dict[Budget, Spending] = field(default_factory=dict, compare=False)  # what it asks of each budget
    row_tokens: int = 0  # of one row's prompt and its longest reply, on average

    @classmethod
    def of(cls, batches: Iterable[tuple[Client, Request, int]]) -> Self:
        """For sending each request that many times, with no rows and no notes but on the budget."""
        requests = prompt_tokens = completion_tokens = 0
        cost: float | None = 0.0
        needs: dict[Budget, Spending] = {}
        for client, request, count in batches:
            prompt, completion = estimate_tokens(request.asked), longest_reply(request)
            dollars = count * client.tariff(prompt, completion, 0) if client.tariff else None
            requests += count
            prompt_tokens += count * prompt
            completion_tokens += count * completion
            cost = total([cost, dollars])
            for budget in client.budgets:
                needs[budget] = needs.get(budget, NOTHING) + Spending(count * (prompt + completion), dollars)
        return cls(0, requests, prompt_tokens, completion_tokens, cost, _shortfalls(needs), 0, needs)

    def score(self, **scorers: object) -> "Estimate":
        """With what these `scorers` would send too, if every reply were new to the judges among them.

        Example:
            lab.sweep(prompts, "temperature", dry_run=True).score(polite=judge(other_lab, "Is it polite?"))
        """
        senders = [scorer for scorer in scorers.values() if hasattr(scorer, "estimate")]
        return sum((sender.estimate(self.rows, self.row_tokens) for sender in senders), self)

    def exceeds(self, other: "Estimate") -> bool:
        return any(
            getattr(self, name) > getattr(other, name) for name in ("requests", "prompt_tokens", "completion_tokens")
        )

    @property
    def headline(self) -> str:
        cost = "The price is unknown" if self.cost is None else f"Up to about {_dollars(self.cost)}"
        probes = f" ({self.probes:,} of them to check the server)" if self.probes else ""
        return (
            f"{self.requests:,} requests{probes} for {self.rows:,} rows: about {self.prompt_tokens:,} prompt tokens "
            f"and at most {self.completion_tokens:,} completion tokens. {'No charge' if self.cost == 0 else cost}."
        )

    def __add__(self, other: "Estimate") -> "Estimate":
        if not isinstance(other, Estimate):
            return NotImplemented
        needs = self.needs | {budget: self.needs.get(budget, NOTHING) + need for budget, need in other.needs.items()}
        notes = dict.fromkeys(note for note in (*self.notes, *other.notes) if note.kind != OVER_BUDGET)
        counts = ("rows", "requests", "prompt_tokens", "completion_tokens", "probes")
        return Estimate(
            **{name: getattr(self, name) + getattr(other, name) for name in counts},
            cost=total([self.cost, other.cost]),
            notes=(*notes, *_shortfalls(needs)),
            needs=needs,
            row_tokens=max(self.row_tokens, other.row_tokens),
        )

    def __radd__(self, other: int) -> "Estimate":
        return self if other == 0 else NotImplemented  # where `sum` starts

    def __repr__(self) -> str:
        return "\n".join([self.headline, *self.notes])


def estimate(
    plan: Plan, pending: Iterable[RowKey], probes: list[tuple[Client, Request]], notes: Iterable[Note]
) -> Estimate:
    if tuning := plan.design.tuning:
        sampling, rows = _dearest(plan, tuning.max_rows), tuning.max_rows
        fact = f"That is the row limit. The first round has {plan.size:,} rows, and tuning stops as soon as it can."
        notes = [Note("row limit", fact), *notes]
    else:
        sampling, rows = _of_cells(plan, Counter(row[:2] for row in pending)), plan.size
    probing = Estimate.of((client, request, 1) for client, request in probes)
    sampling = replace(sampling, rows=rows, notes=tuple(notes), row_tokens=_row_tokens(plan))
    return sampling + replace(probing, probes=len(probes))


def _of_cells(plan: Plan, counts: Mapping[tuple[int, int], int]) -> Estimate:
    return Estimate.of((plan.conditions[cell[1]].client, plan.unseeded(*cell), count) for cell, count in counts.items())


def _dearest(plan: Plan, rows: int) -> Estimate:
    """Nobody knows which conditions will stay in the running, so all the rows are put down to the dearest."""
    each, more = divmod(rows, len(plan.order))
    counts = {prompt: each + (place < more) for place, prompt in enumerate(plan.order[:rows])}
    estimates = [
        _of_cells(plan, {(prompt, condition): count for prompt, count in counts.items()})
        for condition in range(len(plan.conditions))
    ]
    most = {name: max(getattr(one, name) for one in estimates) for name in ("prompt_tokens", "completion_tokens")}
    return replace(max(estimates, key=lambda one: inf if one.cost is None else one.cost), **most)


def _row_tokens(plan: Plan) -> int:
    cells = product(range(len(plan.prompts)), range(len(plan.conditions)))
    return ceil(
        fmean(estimate_tokens(request.asked) + longest_reply(request) for request in starmap(plan.unseeded, cells))
    )


def _shortfalls(needs: dict[Budget, Spending]) -> tuple[Note, ...]:
    short = (budget for budget, need in needs.items() if not budget.covers(need.dollars, need.tokens))
    return tuple(Note(OVER_BUDGET, f"That could be more than is left of {budget}.") for budget in short)


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${max(amount, 0.0001):.4f}"
