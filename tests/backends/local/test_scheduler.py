import asyncio
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from llmlab.backends.local import LocalBackend, scheduler
from llmlab.backends.local.checkpoint import Checkpoint
from llmlab.backends.local.loading import load
from llmlab.backends.local.onnx_engine import OnnxEngine
from llmlab.backends.local.reader import BodyReader
from llmlab.protocol import ignore
from llmlab.sampling import order_of
from tests.tiny_model import complete, complete_all, request, user

ENDLESS = {"type": "json_schema", "json_schema": {"schema": {"type": "string", "minLength": 3000}}}


def written(replies):
    return [(reply.token_ids, reply.logprobs) for reply in replies]


def sweep(prompts, temperatures=(0, 0.3, 0.35, 1), samples=3, **body):
    return [request(p, temperature=t, seed=n, **body) for n in range(samples) for p in prompts for t in temperatures]


def work_of(backend, requests):
    before = backend.counts
    replies = complete_all(backend, requests)
    return replies, {name: count - getattr(before, name) for name, count in vars(backend.counts).items()}


def test_a_row_is_the_same_alone_in_a_sweep_and_unshared(tiny, tiny_folder):
    requests = sweep(["a", "Once upon a time", "Once upon a tide", "long " * 120], max_tokens=24)
    together, shared = work_of(tiny, requests)
    unshared_backend = LocalBackend(tiny_folder, share=False)
    complete(unshared_backend, "b", max_tokens=1)
    apart, unshared = work_of(unshared_backend, requests)
    assert written(together) == written(apart) == written(complete_all(tiny, [each])[0] for each in requests)
    assert shared["delivered"] == unshared["delivered"] == sum(len(reply.token_ids) for reply in together)
    assert shared["computed"] < 0.9 * unshared["computed"]


def test_the_same_holds_for_the_real_model(smol):
    requests = sweep([user("Name a fish."), user("Write a line about the sea.")], (0.7, 1.4), samples=2, max_tokens=8)
    together = complete_all(smol, requests)
    assert written(together[::3]) == written(complete_all(smol, [each])[0] for each in requests[::3])


class Bench:
    """A scheduler of its own, given all its rows before it starts, on an engine that records its largest batch."""

    def __init__(self, folder, budget_tokens=None):
        self.engine = OnnxEngine(Checkpoint(Path(folder)), ignore)
        self.scheduler = scheduler.Scheduler(self.engine, budget_tokens and budget_tokens * self.engine.token_bytes)
        self.reader = BodyReader(load(folder, "onnx", None, ignore), order_of("transformers"), share=True)
        self.reserved, self.batches = [], []
        reserve, step = self.engine.reserve, self.engine.step
        self.engine.reserve = lambda slots, room: (self.reserved.append(slots * room), reserve(slots, room))
        self.engine.step = lambda tokens: (self.batches.append(len(tokens)), step(tokens))[1]

    def run(self, requests):
        rows = [self.reader.row(each.body) for each in requests]
        self.scheduler._thread.submit(lambda: [self.scheduler.submit(row) for row in rows])
        for row in rows:
            row.done.result(timeout=60)
        return [(row.generated, row.logprobs) for row in rows]


def test_prompts_and_equal_continuations_are_computed_once(tiny_folder):
    bench = Bench(tiny_folder)
    rows = bench.run(sweep(["x" * 600 + "first", "x" * 600 + "second"], max_tokens=10))
    assert bench.scheduler.counts.prompt == 600 + len("first") + len("second")
    openings = {(n // 4 % 2, tuple(tokens[:k])) for n, (tokens, _) in enumerate(rows) for k in range(len(tokens))}
    assert bench.scheduler.counts.computed == len(openings)
    assert len(bench.batches) == 9  # both prompts advanced together


def test_free_slots_are_refilled_while_a_long_row_runs(tiny_folder):
    bench = Bench(tiny_folder, budget_tokens=4 * 64)
    bench.run(
        [
            request("a", max_tokens=60, response_format=ENDLESS),
            *(request(f"b{n}", max_tokens=6, seed=n) for n in range(20)),
        ]
    )
    assert (max(bench.batches), len(bench.batches)) == (4, 59)


def test_replies_that_outgrow_the_budget_pause_and_come_out_the_same(tiny_folder, monkeypatch):
    requests = sweep(["a", "bcd"], (0.2, 0.5), max_tokens=100, response_format=ENDLESS)
    roomy = Bench(tiny_folder)
    expected = roomy.run(requests)
    monkeypatch.setattr(scheduler, "HEADROOM", 20)
    bench = Bench(tiny_folder, budget_tokens=400)
    assert bench.run(requests) == expected
    assert max(bench.reserved) <= 400
    assert bench.scheduler.counts.computed > roomy.scheduler.counts.computed  # some did retrace


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.lists(st.tuples(st.sampled_from([1, 2, 3, 40, 70]), st.integers(1, 40), st.integers(0, 2)), max_size=12),
    budget=st.integers(1, 500),
)
def test_any_mix_under_any_budget_gives_each_row_its_own_reply(tiny, tiny_folder, monkeypatch, rows, budget):
    monkeypatch.setattr(scheduler, "HEADROOM", 4)
    monkeypatch.setattr(scheduler, "CHUNK", 13)
    requests = [request(("tide" * 20)[:size], max_tokens=limit, seed=seed) for size, limit, seed in rows]
    assert Bench(tiny_folder, budget).run(requests) == written(complete_all(tiny, [each])[0] for each in requests)


def test_no_max_tokens_does_not_reserve_the_context(tiny_folder):
    bench = Bench(tiny_folder, budget_tokens=2500)
    bench.run([request("a", seed=seed, stop=list("abcdefghijklmnopqrstuvwxyz")) for seed in range(4)])
    assert max(bench.batches) > 1


@pytest.mark.parametrize("last", [1, 2, 257, 300, 513])
def test_logits_do_not_depend_on_what_was_read_before(tiny, last):
    tokens = np.random.default_rng(0).integers(0, 256, 513).tolist()
    asyncio.run(tiny.logits([256]))
    everything = asyncio.run(tiny.logits(tokens, 513))
    asyncio.run(tiny.logits(tokens[:100]))
    np.testing.assert_allclose(asyncio.run(tiny.logits(tokens, last)), everything[-last:], atol=1e-5)


def test_cancelling_frees_the_row_and_spares_the_others(tiny):
    other = request("b", max_tokens=200, temperature=0)

    async def scenario():
        loop, started = asyncio.get_running_loop(), asyncio.Event()
        endless = request("a", stream=True, response_format=ENDLESS)
        doomed = asyncio.create_task(tiny.complete(endless, lambda _: loop.call_soon_threadsafe(started.set)))
        spared = asyncio.create_task(tiny.complete(other, ignore))
        await started.wait()
        doomed.cancel()
        reply = await spared
        await tiny.logits([1])  # the thread has finished its turn
        settled = tiny.counts.delivered
        for _ in range(5):
            await tiny.logits([1])
        assert tiny.counts.delivered == settled
        return reply

    assert written([asyncio.run(scenario())]) == written(complete_all(tiny, [other]))
