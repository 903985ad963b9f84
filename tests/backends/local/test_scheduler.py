import asyncio
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from llmlab import Lab, raw
from llmlab.backends.local import LocalBackend, onnx_engine, pool, scheduler
from llmlab.backends.local.attention import REPLY_BLOCK
from llmlab.backends.local.checkpoint import Checkpoint
from llmlab.backends.local.loading import load
from llmlab.backends.local.onnx_engine import OnnxEngine
from llmlab.backends.local.reader import BodyReader
from llmlab.protocol import Advance, Progress, ignore
from llmlab.sampling import order_of
from llmlab.sweeps import runner
from tests.tiny_model import complete, complete_all, request, user, weights, write_model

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
    """A scheduler of its own, given all its rows before it starts, on an engine that records its work."""

    def __init__(self, folder, budget_tokens=None):
        self.engine = OnnxEngine(Checkpoint(Path(folder)), ignore)
        self.scheduler = scheduler.Scheduler(self.engine, budget_tokens and budget_tokens * self.engine.token_bytes)
        self.reader = BodyReader(load(folder, "onnx", None, ignore), order_of("transformers"), share=True)
        self.held, self.batches, self.passes = [], [], []
        step, one_pass = self.engine.step, self.engine._pass

        def recorded_step(sequences, tokens):
            stepped = step(sequences, tokens)
            self.batches.append(len(tokens))
            self.held.append(len({slot for sequence, _ in stepped for slot in sequence.slots}))
            return stepped

        self.engine.step = recorded_step
        self.engine._pass = lambda tokens, *rest: (self.passes.append(len(tokens)), one_pass(tokens, *rest))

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


def test_many_prompts_are_read_in_one_pass(tiny_folder):
    bench = Bench(tiny_folder)
    bench.run([request(f"Say {n:02}", max_tokens=1) for n in range(100)])
    assert bench.passes == [len("Say ") + 10 + 100]


def test_a_shared_opening_is_held_once(tiny_folder):
    bench = Bench(tiny_folder, budget_tokens=2000)
    prompts = [opening * 600 + ending for ending in "abcd" for opening in "xy"]
    bench.run(sweep(prompts, (1, 2), samples=4, max_tokens=8, response_format=ENDLESS))
    assert len(bench.batches) == 7  # all 64 rows ran together, though copies would fit for three
    assert 1200 < max(bench.held) <= 1200 + 8 + 64 * 7


def test_memory_is_given_back_and_the_last_prompt_is_kept(tiny_folder, monkeypatch):
    monkeypatch.setattr(pool, "FIRST_SLOTS", 64)
    monkeypatch.setattr(pool, "SPARE_SLOTS", 0)
    bench = Bench(tiny_folder)
    requests = sweep(["x" * 50], max_tokens=40, response_format=ENDLESS)
    first = bench.run(requests)
    bench.scheduler._thread.submit(lambda: None).result()
    assert max(bench.held) > len(bench.engine._pool.buffers[0]) == 64
    assert bench.run(requests) == first
    assert bench.scheduler.counts.prompt == 50 + 1


@pytest.mark.parametrize("kv_heads", [1, 2, 4])
def test_logits_are_the_same_to_the_bit_in_any_company(tmp_path, kv_heads):
    tensors = weights()
    for name in [name for name in tensors if "k_proj" in name or "v_proj" in name]:
        tensors[name] = np.tile(tensors[name], (2, 1))[: 16 * kv_heads]
    folder = write_model(tmp_path, tensors=tensors, num_key_value_heads=kv_heads, max_position_embeddings=4096)
    engine = Bench(folder).engine
    random = np.random.default_rng(kv_heads)
    opening = random.integers(0, 256, 3500).tolist()
    cuts = [(0, 1), (0, 17), (100, 28), (128, 1), (250, 60), (2100, 5), (3500, 200), (3500, 0), (90, 0)]
    prompts = [(*opening[:shared], *random.integers(0, 256, own).tolist()) for shared, own in cuts]

    def logits(prompts, copies):
        read = engine.read(prompts, [1] * len(prompts), lambda *_: None)
        sequences = [sequence for sequence, _ in read for _ in range(copies)]
        found = [[following[0] for _, following in read]]
        for step in range(REPLY_BLOCK + 3):
            stepped = engine.step(sequences, [step + n % copies for n in range(len(sequences))])
            sequences = [sequence for sequence, _ in stepped]
            found.append([following for _, following in stepped[::copies]])
        engine.read([(256,)], [1], lambda *_: None)  # so that nothing is left for the next call
        return np.array(found)

    alone = np.concatenate([logits([prompt], 1) for prompt in prompts], axis=1)
    np.testing.assert_array_equal(logits(prompts, 7), alone)


def test_texts_that_are_read_together_get_the_logits_that_they_would_alone(tiny):
    random = np.random.default_rng(0)
    opening = random.integers(0, 256, 150).tolist()
    texts = [[*opening[:shared], *random.integers(0, 256, 1 + shared % 37).tolist()] for shared in range(0, 150, 5)]
    asked = [(text, int(random.integers(len(text))) + 1) for text in [*texts, *texts[:5]]]

    async def together():
        return [logits async for logits in tiny.logits_of_each(asked)]

    for one, found in zip(asked, asyncio.run(together()), strict=True):
        np.testing.assert_array_equal(found, asyncio.run(tiny.logits(*one)))


def test_weights_in_16_bits_are_computed_with_in_32(tmp_path):
    halves = {name: tensor.astype(np.float16) for name, tensor in weights().items()}
    widened = {name: tensor.astype(np.float32) for name, tensor in halves.items()}
    folders = write_model(tmp_path / "16", tensors=halves), write_model(tmp_path / "32", tensors=widened)
    np.testing.assert_array_equal(*(asyncio.run(LocalBackend(folder).logits([1, 2, 3], 3)) for folder in folders))


def test_a_cancelled_reading_stops_and_leaves_no_half_read_prompt(tiny, tiny_folder):
    bench, long = Bench(tiny_folder), request("tide" * 400, max_tokens=4, seed=0)
    row = bench.reader.row(long.body)
    row.emit = lambda _: row.done.cancel()
    bench.scheduler.submit(row)
    bench.scheduler._thread.submit(lambda: None).result()
    assert len(bench.passes) == 1
    assert bench.run([long]) == written(complete_all(tiny, [long]))


def test_progress_moves_before_any_row_is_done(tiny_folder, monkeypatch):
    monkeypatch.setattr(runner, "PROGRESS_SECONDS", 0.001)
    one_pass = OnnxEngine._pass
    monkeypatch.setattr(OnnxEngine, "_pass", lambda *arguments: (time.sleep(0.02), one_pass(*arguments)))
    lab = Lab(f"local/{tiny_folder}", store=False)
    job = lab.start_sweep(raw("ebb " * 250), "temperature", [0.5, 1], samples=2, max_tokens=8)
    events = list(job)
    assert not any(isinstance(event, Advance) for event in events)
    ticks = [event for event in events if isinstance(event, Progress)]
    reached = [tick.done + tick.underway for tick in ticks]
    assert reached == sorted(reached)
    assert reached[-1] == 4
    assert any(0 < tick.underway < 3 and not tick.done and tick.tokens < 1000 for tick in ticks)  # while it reads
    assert 1000 < max(tick.tokens for tick in ticks) <= 1000 + job.result().frame.completion_tokens.sum()


def test_free_slots_are_refilled_while_a_long_row_runs(tiny_folder):
    bench = Bench(tiny_folder, budget_tokens=61 + 3 * 9)
    bench.run(
        [
            request("a", max_tokens=60, response_format=ENDLESS),
            *(request(f"b{n}", max_tokens=6, seed=n) for n in range(20)),
        ]
    )
    assert len(bench.batches) == 59
    assert 4 <= max(bench.batches) < 21


def test_a_cap_that_replies_never_reach_does_not_keep_the_batch_small(tiny_folder):
    bench = Bench(tiny_folder, budget_tokens=600)
    brief = {"type": "json_schema", "json_schema": {"schema": {"enum": ["high tide", "low tide"]}}}
    bench.run([request(f"{n}", max_tokens=256, seed=n, response_format=brief) for n in range(40)])
    assert bench.batches[0] == 2
    assert max(bench.batches) > 20


def test_replies_that_outgrow_the_budget_pause_and_come_out_the_same(tiny_folder, monkeypatch):
    requests = sweep(["a", "bcd"], (0.2, 0.5), max_tokens=100, response_format=ENDLESS)
    roomy = Bench(tiny_folder)
    expected = roomy.run(requests)
    monkeypatch.setattr(scheduler, "HEADROOM", 20)
    bench = Bench(tiny_folder, budget_tokens=400)
    assert bench.run(requests) == expected
    assert max(bench.held) <= 400
    assert bench.scheduler.counts.computed > roomy.scheduler.counts.computed  # some did retrace


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.lists(
        st.tuples(st.sampled_from([1, 2, 40, 128, 129, 300]), st.integers(1, 40), st.integers(0, 2)), max_size=12
    ),
    budget=st.integers(1, 500),
)
def test_any_mix_under_any_budget_gives_each_row_its_own_reply(tiny, tiny_folder, monkeypatch, rows, budget):
    monkeypatch.setattr(scheduler, "HEADROOM", 4)
    monkeypatch.setattr(onnx_engine, "PASS_TOKENS", 13)
    monkeypatch.setattr(pool, "FIRST_SLOTS", 8)
    requests = [request(("tide" * 80)[:size], max_tokens=limit, seed=seed) for size, limit, seed in rows]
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
    np.testing.assert_array_equal(asyncio.run(tiny.logits(tokens, last)), everything[-last:])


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
