"""One sweep, run again and again until it ends, against a server that fails in every way at once."""

import asyncio
import contextlib
import multiprocessing
import random
from collections import Counter
from dataclasses import dataclass

import pytest

from llmlab import Budget, BudgetExceeded, Lab, Price, ProviderUnusable
from llmlab.backends import retry
from tests.stub import HANG_UP, reply_of

PROMPTS, VALUES, SAMPLES, CAP, CONCURRENCY = ["p0", "p1", "p2"], [0.5, 1, 1.5], 6, 50, 8
PRICE = Price(1, 2)
FAULTS = {"drop": 5, "429": 5, "500": 8, "invalid": 3, "no usage": 4, "zero usage": 4, None: 71}

pytestmark = pytest.mark.usefixtures("short_backoff")


@dataclass
class Bill:
    run: int
    sample: tuple[str, float, int]
    dollars: float
    text: str | None  # None if it never left the server


class Server:
    """Keeps its own books. In some runs it ignores max_tokens above a temperature, or bills above the price."""

    def __init__(self, stub, seed):
        self.bills, self.run, self.model = [], 0, "A"
        self.rambles_from, self.markup = 9, 1
        self._seed, self._attempts = seed, Counter()
        stub.reply = self._answer

    async def _answer(self, body):
        sample = body["messages"][0]["content"], body["temperature"], body["seed"]
        self._attempts[sample] += 1
        chance = random.Random(f"{self._seed} {sample} {self._attempts[sample]}")  # whatever order they come in
        (fault,) = chance.choices(list(FAULTS), list(FAULTS.values()))
        if fault in ("429", "500"):
            return (int(fault), {"error": {"message": "not now"}}, {"retry-after-ms": "1"})
        rambles = body["temperature"] >= self.rambles_from
        tokens = 20_000 if rambles else chance.randint(1, CAP - 1)
        if rambles or self.markup > 1:
            fault = None  # a bill above the worst case can only be known from its reply
        text = f"{self.model}-{len(self.bills)}" + " la" * (min(tokens, CAP) - 1)
        dollars = self.markup * PRICE(10, tokens, 0)
        self.bills.append(Bill(self.run, sample, dollars, None if fault == "drop" else text))
        reply = reply_of(text, 10, 0 if fault == "zero usage" else tokens, cost=dollars if self.markup > 1 else None)
        reply |= {"id": f"id-{len(self.bills)}", "system_fingerprint": f"fp_{self.model}"}
        await asyncio.sleep(chance.random() / 200)
        return {
            "drop": HANG_UP,
            "invalid": (400, {"error": {"code": "json_validate_failed", "failed_generation": text}}),
            "no usage": reply | {"usage": None},
        }.get(fault, reply)


def start(url, store, dollars):
    retry.FIRST_WAIT_S = 0.001
    lab = Lab("http/m", base_url=url, store=store, prices=PRICE, budget=Budget(dollars), concurrency=CONCURRENCY)
    return lab.start_sweep(PROMPTS, "temperature", VALUES, samples=SAMPLES, max_tokens=CAP)


def until_killed(url, store, dollars):
    with contextlib.suppress(BudgetExceeded, ProviderUnusable):
        start(url, store, dollars).result()


@pytest.fixture(scope="module")
def processes():
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs a quick way to start processes")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "llmlab.sweeps.drawing", "llmlab.backends.http"])
    return context


@dataclass
class Story:
    server: Server
    budgets: dict[int, float]  # by run, as the server numbers them
    cut_short: set[int]  # the runs that were killed, or stopped at once
    runs: list  # every Run in the store. The last is whole


def play(stub, store, seed, processes):
    chance, server, budgets, cut_short = random.Random(seed), Server(stub, seed), {}, set()
    swap, is_listed = chance.randrange(1, 8), chance.random() < 0.5
    for server.run in range(1, 100):
        if server.run == swap:
            server.model = "B"
        listing = [{"id": "m", "root": server.model if is_listed else "alias", "pricing": server.run}]
        stub.models = listing if server.run == swap or chance.random() < 0.7 else lambda: (500, {})
        server.rambles_from, server.markup = chance.choice([9, 9, 9, 0, 1.5]), chance.choice([1, 1, 1, 5])
        dollars = budgets[server.run] = chance.choice([0.002, 0.005, 0.05, 0.5])
        ending, moment = chance.choice(["kill", "stop", "stop at once", None]), len(stub.bodies) + chance.randint(1, 15)
        if ending == "kill":
            process = processes.Process(target=until_killed, args=(stub.url, store, dollars), daemon=True)
            process.start()
            while process.is_alive() and len(stub.bodies) < moment:
                process.join(0.001)
            process.kill()
            process.join()
        else:
            job = start(stub.url, store, dollars)
            while ending and not job.done and len(stub.bodies) < moment:
                job.drain(0.001)
            if ending:
                job.stop(at_once=ending == "stop at once")
            try:
                if not (ending and job.cancelled) and is_whole(job.result()):
                    break
            except (BudgetExceeded, ProviderUnusable):
                pass
        if ending in ("kill", "stop at once"):
            cut_short.add(server.run)
            Lab("http/m", base_url=stub.url).start_models().drain(1)  # until what was on the wire has arrived
    lab = Lab(store=store)
    return Story(server, budgets, cut_short, [lab.open_run(run) for run in lab.runs().index])


def is_whole(run):
    return (run.frame.error.isna() | run.frame.error_kind.notna()).all()


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 60))])
def test_nothing_is_lost_or_paid_for_twice_and_no_budget_is_passed(stub, tmp_path, processes, seed):
    story = play(stub, tmp_path / "runs.db", seed, processes)
    bills, last = story.server.bills, story.runs[-1]
    assert len(last.frame) == len(PROMPTS) * len(VALUES) * SAMPLES == last.frame.text.nunique()
    assert is_whole(last)

    kept = {text for run in story.runs for text in run.frame.text.dropna()}
    lost = Counter(bill.run for bill in bills if bill.text and bill.text not in kept)
    assert lost.keys() <= story.cut_short
    assert max(lost.values(), default=0) <= CONCURRENCY

    finished = set()
    for bill in bills:
        model = (bill.text or "")[:1]
        assert (bill.sample, model) not in finished
        if bill.text in kept:
            finished.add((bill.sample, model))

    for run, dollars in story.budgets.items():
        paid = [bill.dollars for bill in bills if bill.run == run]
        assert sum(paid) - max(paid, default=0) <= dollars

    for run in story.runs:
        answered = run.frame[run.frame.error.isna()]
        assert list(answered.system_fingerprint) == [f"fp_{text[0]}" for text in answered.text]
        # Only the model decides this score, so any winner would be a change of model.
        if len(answered):
            assert not run.score(new=lambda row: row.text[0] == "B").best("new").headline.startswith("Use")
