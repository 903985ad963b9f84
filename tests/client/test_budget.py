import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from llmlab import Budget, Lab, LabError, Price
from llmlab.errors import BudgetExceeded


def completion(usage):
    return {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}], "usage": usage}


async def spend_it_all(body):
    await asyncio.sleep(0.01)
    return completion({"prompt_tokens": 10, "completion_tokens": body.get("max_tokens", 1000)})


def test_published_prices_give_the_estimate_and_each_rows_cost(stub):
    stub.reply = lambda body: completion({"prompt_tokens": 1000, "completion_tokens": 100})
    lab = Lab("openai/gpt-4o-mini", base_url=stub.url, api_key="k")
    estimate = lab.sweep("word " * 800, "temperature", [0, 1], samples=5, max_tokens=100, dry_run=True)
    assert stub.bodies == []
    assert lab.runs().empty
    assert (estimate.rows, estimate.requests, estimate.completion_tokens) == (10, 10, 1000)
    each = 1000 * 0.15e-6 + 100 * 0.60e-6  # OpenAI's list price
    assert estimate.cost == pytest.approx(10 * each, rel=0.05)
    run = lab.sweep("word " * 800, "temperature", [0, 1], samples=4, max_tokens=100)
    assert list(run.frame.cost) == pytest.approx([each] * 8)
    assert lab.sweep("word " * 800, "temperature", [0, 1], samples=5, max_tokens=100, dry_run=True).requests == 2


def test_requests_in_flight_from_two_labs_cannot_overshoot_a_shared_budget(stub):
    stub.reply, budget = spend_it_all, Budget(0.05)
    labs = [Lab("http/m", base_url=stub.url, budget=budget, prices=Price(1, 1), concurrency=64) for _ in range(2)]

    def sweep(lab, prompt):
        with pytest.raises(BudgetExceeded, match="larger budget"):
            lab.sweep(prompt, "temperature", [0, 1], samples=200, max_tokens=1000)
        return lab.last_run.frame

    with ThreadPoolExecutor() as threads:
        frames = list(threads.map(sweep, labs, "ab"))
    billed = len(stub.bodies) * 1010e-6
    assert 0.048 < billed <= 0.05
    assert sum(frame.cost.sum() for frame in frames) == pytest.approx(billed) == budget.spent_dollars


def test_short_replies_free_what_was_held_for_them(stub):
    lab = Lab("http/m", base_url=stub.url, budget=Budget(tokens=2000), concurrency=64)
    assert len(lab.sweep("a", "temperature", [0, 1], samples=50, max_tokens=1000).frame) == 100


def test_missing_usage_is_unknown_and_charged_its_worst_case(stub):
    stub.reply = lambda body: completion(None)
    lab = Lab("http/m", base_url=stub.url, budget=Budget(tokens=5000), prices=Price(1, 1))
    with pytest.raises(BudgetExceeded):
        lab.sweep("a", "temperature", [0, 1], samples=50, max_tokens=1000)
    assert len(stub.bodies) == 4
    assert lab.last_run.frame[["cost", "total_tokens"]].isna().all(axis=None)


def test_a_refused_attempt_costs_nothing(stub):
    busy = (429, {"error": {"message": "slow down"}}, {"retry-after-ms": "1"})
    stub.reply = lambda body: busy if len(stub.bodies) < 3 else completion({"prompt_tokens": 1, "completion_tokens": 2})
    budget = Budget(tokens=1000)
    Lab("http/m", base_url=stub.url, budget=budget).ask("a", max_tokens=500)
    assert budget.spent_tokens == 3


def test_dollars_cannot_be_budgeted_at_an_unknown_price(stub):
    with pytest.raises(BudgetExceeded, match="price is unknown"):
        Lab("qwen/m", base_url=stub.url, api_key="k", budget=Budget(10)).sweep("a", "temperature", [1])
    assert stub.bodies == []


@pytest.mark.parametrize(("prices", "limit", "calls"), [(None, "1,000,000 tokens", 9), (Price(2, 2), r"\$1 ", 4)])
def test_each_paid_sweep_has_a_default_budget_and_resumes(stub, prices, limit, calls):
    stub.reply = spend_it_all
    lab = Lab("http/m", base_url=stub.url, prices=prices)
    for sweeps in (1, 2):
        with pytest.raises(BudgetExceeded, match=limit):
            lab.sweep("a", "temperature", [1], samples=50, max_tokens=100_000)
        assert len(stub.bodies) == len(lab.last_run.frame) == calls * sweeps


@pytest.mark.parametrize("make", [Budget, lambda: Budget(-1), lambda: Budget(float("nan")), lambda: Lab(budget=10)])
def test_a_bad_budget_is_refused(make):
    with pytest.raises(LabError, match=r"[Bb]udget"):
        make()


def test_reasoning_that_is_counted_only_in_the_total_is_charged(stub):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 110}
    stub.reply = lambda body: {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}], "usage": usage}
    budget = Budget(1)
    lab = Lab("http/m", base_url=stub.url, budget=budget, prices=Price(1, 2))
    assert lab.ask("a", max_tokens=100).cost == budget.spent_dollars == pytest.approx(210e-6)
    assert budget.spent_tokens == 110


def test_a_price_may_be_numpy_numbers_under_the_models_full_name(stub):
    stub.reply = lambda body: "two words"
    lab = Lab("http/m", base_url=stub.url, prices={"http/m": Price(*np.float32([1, 2]))})
    run = lab.sweep("a", "temperature", [1], samples=1)
    assert lab.open_run(run.info.id).frame.cost[0] == pytest.approx(5e-6)


def test_an_estimate_counts_the_thinking_that_the_budget_does(stub):
    lab = Lab("http/m", base_url=stub.url, extra_body={"thinking_budget": 1000})
    assert lab.sweep("a", "temperature", [1], samples=2, max_tokens=10, dry_run=True).completion_tokens == 2020
