"""Servers that bill more than they were asked for, or count less than they wrote. The server keeps the books."""

import asyncio

import pytest

from llmlab import Budget, Estimate, Lab, Price
from llmlab.errors import BudgetExceeded, ProviderUnusable, RequestFailed
from tests.probe.test_probe import toy_model
from tests.stub import HANG_UP, chunk, reply_of, sse

pytestmark = pytest.mark.usefixtures("short_backoff")


class Till:
    """Answers with `reply(body)`, which gives what the request costs and what to send."""

    def __init__(self, stub, reply):
        self.bills, self.crowds, self._reply, self._inside = [], [], reply, 0
        stub.reply = self._answer

    async def _answer(self, body):
        bill, answer = self._reply(body)
        self.bills.append(bill)
        self._inside += 1
        self.crowds.append(self._inside)
        await asyncio.sleep(0.02)
        self._inside -= 1
        return answer


def test_one_request_goes_first_and_then_all_follow(stub):
    till = Till(stub, lambda body: (0, "fine"))
    lab = Lab("openai/gpt-4o", base_url=stub.url, api_key="k")
    for seed in (1, 2):
        till.crowds.clear()
        lab.sweep("a", "temperature", [0, 1], samples=40, seed=seed)
        assert till.crowds[:2] == [1, 1]
        assert max(till.crowds) > 8


def test_a_free_server_is_not_made_to_wait(stub):
    async def when_all_have_come(body):
        while len(stub.bodies) < 16:
            await asyncio.sleep(0.002)
        return "ok"

    stub.reply = when_all_have_come
    assert Lab("vllm/m", base_url=stub.url, timeout=20).sweep("a", "temperature", [0, 1]).frame.error.isna().all()


def test_a_server_that_ignores_max_tokens_is_sent_one_request(stub):
    till = Till(stub, lambda body: (0.96, reply_of("on and on", 10, 64_000)))
    lab = Lab("http/m", base_url=stub.url, prices=Price(0, 15))
    with pytest.raises(BudgetExceeded, match="went past max_tokens"):
        lab.sweep("a", "temperature", [0, 1], max_tokens=16)
    assert till.bills == [0.96]
    assert lab.last_run.frame[["cost", "contradiction"]].to_numpy().tolist() == [[0.96, "over max_tokens"]]


@pytest.mark.parametrize("usage", [True, False])
def test_nor_does_a_short_first_reply_hide_it(stub, usage):
    def reply(body):
        tokens = 20_000 if body["temperature"] > 1 else 2
        return tokens * 15e-6, reply_of("a " * tokens, 10, tokens) | ({} if usage else {"usage": None})

    till = Till(stub, reply)
    with pytest.raises(BudgetExceeded, match="went past max_tokens"):
        Lab("http/m", base_url=stub.url, prices=Price(0, 15)).sweep("a", "temperature", [0, 1, 1.5, 2], max_tokens=16)
    assert 0.3 <= sum(till.bills) < 0.31


def test_where_the_budget_can_bear_uncapped_replies_the_run_goes_on(stub):
    till = Till(stub, lambda body: (500e-6, reply_of("long", 10, 500)))
    run = Lab("http/m", base_url=stub.url, prices=Price(0, 1)).sweep("a", "temperature", [0, 1], max_tokens=16)
    assert list(run.frame.contradiction) == ["over max_tokens"] * 16
    assert 1 < max(till.crowds) <= 7  # $1 holds seven replies of 128,000 tokens


@pytest.mark.parametrize("counts", [(10, 0), (10, 1), (0, 100), (0, 0)])
def test_counts_that_cannot_be_true_are_charged_the_worst_case(stub, counts):
    till = Till(stub, lambda body: (110, reply_of("word " * 100, *counts)))
    lab = Lab("http/m", base_url=stub.url, budget=Budget(tokens=3000), prices=Price(1, 1))
    with pytest.raises(BudgetExceeded):
        lab.sweep("a", "temperature", [0, 1], samples=50, max_tokens=100)
    assert 500 < sum(till.bills) <= 3000
    assert lab.last_run.frame.cost.isna().all()


def test_a_prompt_that_is_billed_beyond_its_bytes_is_held_at_that_from_then_on(stub):
    till = Till(stub, lambda body: (0.3, reply_of("A cat.", 30_000, 2)))
    with pytest.raises(BudgetExceeded):
        Lab("http/m", base_url=stub.url, prices=Price(10, 0)).sweep("a", "temperature", [1], samples=50)
    assert len(till.bills) == 3


@pytest.mark.parametrize("prices", [None, Price(0.01, 0.01), Price(0, 0)], ids=["unknown", "too low", "free"])
def test_a_cost_that_the_server_reports_is_the_rows_and_keeps_the_default_budget(stub, prices):
    till = Till(stub, lambda body: (0.07, reply_of("ok", 10, 16, cost=0.07)))
    lab = Lab("openrouter/new/model", base_url=stub.url, api_key="k", prices=prices)
    with pytest.raises(BudgetExceeded, match=r"of \$1 "):
        lab.sweep("a", "temperature", [0, 1], samples=50, max_tokens=16)
    assert 0.2 < sum(till.bills) <= 1
    assert lab.last_run.frame.cost.sum() == pytest.approx(sum(till.bills))


COUNTS = {"prompt_tokens": 10, "completion_tokens": 1}
OWN_KEY = COUNTS | {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}


@pytest.mark.parametrize(
    ("reply", "cost"),
    [
        (reply_of(cost=0.25), 0.25),
        (reply_of(cost=0), 0),
        (reply_of(usage=OWN_KEY), 0.21),
        (reply_of(usage=OWN_KEY | {"is_byok": False}), 0.01),
        ((200, reply_of(), {"X-LiteLLM-Response-Cost": "0.125"}), 0.125),
        (sse(chunk("ok", "stop"), {"choices": [], "usage": COUNTS | {"cost": 0.5}}), 0.5),
        *[(reply_of(cost=odd), 11e-6) for odd in (-1, "soon", True, {"usd": 1}, float("nan"), float("inf"))],
    ],
)
def test_each_way_of_reporting_a_cost(stub, reply, cost):
    stub.reply, budget = lambda body: reply, Budget(5)
    lab = Lab("http/m", base_url=stub.url, budget=budget, prices=Price(1, 1))
    assert lab.ask("a", max_tokens=9).cost == budget.spent_dollars == pytest.approx(cost)


@pytest.mark.parametrize("warm", [False, True], ids=["new connection", "kept alive"])
def test_a_dropped_request_is_posted_four_times_and_each_is_charged(stub, warm):
    budget = Budget(tokens=100_000)
    lab = Lab("http/m", base_url=stub.url, budget=budget)
    if warm:
        lab.ask("b", max_tokens=9)
    stub.reply, before = lambda body: HANG_UP, len(stub.bodies)
    with pytest.raises(RequestFailed, match="closed the connection"):
        lab.ask("a", max_tokens=1000)
    assert len(stub.bodies) - before == 4
    assert 4000 < budget.spent_tokens < 6000


def test_the_budget_stops_the_attempts_at_a_dropped_request(stub):
    stub.reply = lambda body: HANG_UP
    with pytest.raises(BudgetExceeded):
        Lab("http/m", base_url=stub.url, budget=Budget(tokens=3000)).ask("a", max_tokens=1000)
    assert len(stub.bodies) == 2


@pytest.mark.parametrize(("parameter", "values"), [("top_k", [5, 50]), ("repetition_penalty", [1, 1.5])])
@pytest.mark.parametrize("deaf", [False, True])
def test_the_estimate_covers_the_probe(stub, capsys, parameter, values, deaf):
    stub.reply = (lambda body: "a b c") if deaf else toy_model()
    lab = Lab("http/m", base_url=stub.url, prices=Price(1, 1))

    def sweep(**keywords):
        return lab.sweep("a", parameter, values, **{"samples": 2, "temperature": 1, "max_tokens": 8} | keywords)

    estimate = sweep(dry_run=True)
    assert (sweep(dry_run=True, check=False).requests, stub.bodies) == (4, [])
    sweep()
    assert estimate.headline in capsys.readouterr().err
    assert estimate.requests - 4 <= len(stub.bodies) <= estimate.requests == 4 + estimate.probes
    assert sum(body["max_tokens"] for body in stub.bodies) <= estimate.completion_tokens
    assert (sweep(dry_run=True, samples=3).requests, sweep(dry_run=True).requests) == (2, 0)


def test_estimates_add_up_and_are_held_against_the_budget_together(stub):
    lab = Lab("http/m", base_url=stub.url, prices=Price(0, 100), budget=Budget(1))
    one, other = (lab.sweep(prompt, "temperature", [1], samples=6, max_tokens=1000, dry_run=True) for prompt in "ab")
    both = sum([one, other])
    assert (both.rows, both.requests, both.completion_tokens, both.cost) == (12, 12, 12_000, pytest.approx(1.2))
    assert [note.kind for note in one.notes] == []
    assert [note.kind for note in (both + one).notes] == ["over budget"]
    assert (one + Estimate(cost=None)).cost is None
    assert one + Estimate() == one


@pytest.mark.parametrize(("provider", "most"), [("http", 12), ("vllm", 45)])
@pytest.mark.parametrize("reply", [(500, {"error": "oops"}), (400, {"error": "no"}), {"choices": []}, HANG_UP])
def test_a_server_that_only_fails_is_given_up_on_early(stub, provider, most, reply):
    stub.reply = lambda body: reply
    with pytest.raises(ProviderUnusable, match=r"only fails|is the server up"):
        Lab(f"{provider}/m", base_url=stub.url).sweep(["a", "b", "c"], "temperature", [0, 0.5, 1, 1.5])
    assert len(stub.bodies) <= most


def test_so_is_one_that_breaks_midway_and_its_rows_are_kept(stub):
    stub.reply = lambda body: "ok" if len(stub.bodies) <= 100 else (500, {"error": "oops"})
    lab = Lab("http/m", base_url=stub.url)
    with pytest.raises(ProviderUnusable, match="oops"):
        lab.sweep(list("abcdefgh"), "temperature", [0, 1], samples=100)
    assert len(stub.bodies) <= 150
    assert lab.last_run.frame.error.isna().sum() == 100


@pytest.mark.parametrize(("status", "concurrency"), [(500, 1), (500, 16), (400, 16)])
@pytest.mark.parametrize(
    "fails",
    [lambda prompt, value: prompt < 4, lambda prompt, value: 5 <= prompt < 9, lambda prompt, value: value != 1],
    ids=["first prompts", "middle prompts", "all values but one"],
)
def test_a_server_that_fails_on_part_of_a_run_is_not_given_up_on_then_or_later(stub, fails, status, concurrency):
    def reply(body):
        return (status, {"error": "no"}) if fails(int(body["messages"][0]["content"]), body["temperature"]) else "ok"

    stub.reply = reply
    lab = Lab("http/m", base_url=stub.url, concurrency=concurrency)
    for _ in range(2):
        frame = lab.sweep([str(n) for n in range(12)], "temperature", [0, 0.5, 1], samples=1).frame
        assert list(frame.error.notna()) == [fails(int(row.prompt), row.value) for row in frame.itertuples()]


def test_a_short_outage_loses_no_row(stub):
    stub.reply = lambda body: (500, {"error": "oops"}) if 20 < len(stub.bodies) <= 38 else "ok"
    assert Lab("vllm/m", base_url=stub.url).sweep("a", "temperature", [0, 1], samples=50).frame.error.isna().all()


def test_one_easy_prompt_does_not_open_the_gates_to_a_server_that_ignores_the_cap(stub):
    bills = []

    async def reply(body):
        tokens = 5 if body["messages"][0]["content"] == "0" else 3000
        bills.append(tokens * 1e-4)
        await asyncio.sleep(0.02)
        return reply_of("w " * tokens, 4, tokens)

    stub.reply = reply
    lab = Lab("http/m", base_url=stub.url, prices=Price(0, 100))
    with pytest.raises(BudgetExceeded):
        lab.sweep(list(map(str, range(40))), "temperature", [0.5, 1], max_tokens=20)
    assert sum(bills) == pytest.approx(0.301)
