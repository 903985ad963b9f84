import asyncio
import itertools

import pytest

from llmlab import Lab, Settings
from llmlab.backends import retry
from llmlab.backends.dispatcher import Dispatcher
from llmlab.backends.throttle import Throttle
from llmlab.errors import InputError, ProviderUnusable, RateLimited, RequestFailed, TransientFailure
from llmlab.protocol import Usage, Waiting, ignore
from llmlab.providers import Target, build_request, get_profile
from tests.stub import chunk, sse

NO = {"error": {"message": "no"}}
pytestmark = pytest.mark.usefixtures("short_backoff")


def lab_at(stub, **options):
    return Lab("http/m", base_url=stub.url, store=False, **options)


def in_turn(*replies):
    script = itertools.chain(replies, itertools.repeat(replies[-1]))
    return lambda body: next(script)


class Ledger:
    def __init__(self):
        self.entries = []

    async def reserve(self):
        self.entries.append("reserved")

    def settle(self, billed):
        self.entries.append(billed and billed.usage)


def test_a_wait_follows_the_hint_and_is_announced(stub):
    stub.reply = in_turn((429, NO, {"retry-after-ms": "40"}), (500, NO), "ok")
    job = lab_at(stub).start_ask("Hi")
    waits = [event for event in job if isinstance(event, Waiting)]

    assert job.result().text == "ok"
    assert 0.04 <= waits[0].seconds <= 0.05
    assert "429" in waits[0].reason
    assert "500" in waits[-1].reason
    assert stub.bodies == [stub.bodies[0]] * 3


def test_backoff_doubles_with_jitter(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT_S", 0.5)

    def waits():
        retries = retry.Retries()
        return [retries.wait_after(TransientFailure("no"), others_succeed=False) for _ in range(4)]

    *first, last = waits()
    assert all(low <= wait <= low * 1.25 for wait, low in zip(first, [0.5, 1, 2], strict=True))
    assert last is None
    assert waits()[:3] != first


def test_a_rate_limit_is_waited_out_for_as_long_as_other_requests_succeed():
    retries = retry.Retries()
    assert all(retries.wait_after(RateLimited("no"), others_succeed=True) for _ in range(50))


def test_a_wait_can_be_interrupted(stub):
    stub.reply = in_turn((429, NO, {"retry-after": "100"}))
    job = lab_at(stub).start_ask("Hi")
    for event in job:
        if isinstance(event, Waiting):
            job.cancel()
    assert job.cancelled
    assert len(stub.bodies) == 1


@pytest.mark.parametrize(
    ("reply", "kind", "attempts"),
    [
        ((500, NO), TransientFailure, 4),
        ((429, NO), ProviderUnusable, 9),
        ((429, NO, {"retry-after": "3600"}), ProviderUnusable, 1),
        ((400, NO), RequestFailed, 1),
        (sse(chunk("Hal"), NO), TransientFailure, 1),
        (sse(chunk(reasoning="Hm"), NO), TransientFailure, 1),
        (sse(chunk(role="assistant"), NO), TransientFailure, 4),
    ],
)
def test_how_often_a_request_is_tried(stub, reply, kind, attempts):
    stub.reply = in_turn(reply)
    with pytest.raises(kind):
        list(lab_at(stub).stream("Hi"))
    assert len(stub.bodies) == attempts


def test_a_spent_quota_stops_a_sweep_and_keeps_its_rows(stub):
    stub.reply = in_turn("a", "b", (429, {"error": {"code": "insufficient_quota"}}))
    lab = lab_at(stub, concurrency=1)
    with pytest.raises(ProviderUnusable, match="quota"):
        lab.sweep("Hi", "temperature", [0.5, 1], samples=50)
    assert (len(stub.bodies), lab.last_run.frame.text.tolist()) == (3, ["a", "b"])


@pytest.mark.parametrize("concurrency", [1, 16])
def test_one_sample_that_always_fails_is_only_that_rows_error(stub, concurrency):
    stub.reply = lambda body: (503, NO) if body["temperature"] == 1 else "ok"
    run = lab_at(stub, concurrency=concurrency).sweep("Hi", "temperature", [0.5, 1, 1.5], samples=4)
    assert run.frame.error.notna().tolist() == [False] * 4 + [True] * 4 + [False] * 4


@pytest.mark.parametrize("reply", [lambda body: (502, NO), lambda body: asyncio.sleep(600)], ids=["gateway", "hung"])
def test_a_server_that_answers_nothing_stops_a_sweep(stub, reply):
    stub.reply = reply
    with pytest.raises(ProviderUnusable, match="is the server up"):
        lab_at(stub, concurrency=2, timeout=0.5).sweep("Hi", "temperature", [0.5, 1], samples=100)
    assert len(stub.bodies) < 25


def test_a_server_that_dies_is_given_time_to_restart_and_then_is_unusable(stub):
    lab = lab_at(stub)
    lab.ask("Hi")
    stub.stop()
    job = lab.start_ask("Hi")
    assert sum(isinstance(event, Waiting) for event in job) == 3
    with pytest.raises(ProviderUnusable, match="Can't reach"):
        job.result()


def test_concurrency_adapts_to_what_the_server_allows(stub):
    active = refused = 0

    async def four_at_a_time(body):
        nonlocal active, refused
        if active >= 4:
            refused += 1
            return (429, NO)
        active += 1
        await asyncio.sleep(0.01)
        active -= 1
        return "ok"

    stub.reply = four_at_a_time
    run = lab_at(stub, concurrency=64).sweep("Hi", "temperature", [0.5, 1], samples=100)
    assert run.frame.text.tolist() == ["ok"] * 200
    assert refused < 150  # the first burst alone accounts for up to 60


def test_the_throttle_halves_once_for_a_burst_and_grows_back():
    async def scenario():
        throttle = Throttle(8)
        for _ in range(8):
            await throttle.__aenter__()
        for _ in range(5):
            throttle.rate_limited(sent_at=0, retry_after=None)
        assert throttle.limit == 4
        for _ in range(100):
            throttle.succeeded()
        assert throttle.limit == 8

    asyncio.run(scenario())


@pytest.mark.parametrize("already_admitted", [False, True])
def test_a_cancelled_waiter_takes_no_place_with_it(already_admitted):
    async def scenario():
        throttle = Throttle(1)
        async with throttle:
            first, second = (asyncio.ensure_future(throttle.__aenter__()) for _ in range(2))
            await asyncio.sleep(0)
            if not already_admitted:
                first.cancel()
        first.cancel()
        await asyncio.wait_for(second, 10)
        assert first.cancelled()

    asyncio.run(scenario())


def test_every_attempt_is_metered_even_a_cancelled_one(stub):
    async def hang_on_the_fourth(body):
        return await asyncio.sleep(600) if len(stub.bodies) > 3 else [(429, NO), sse(), "a b"][len(stub.bodies) - 1]

    async def scenario():
        target = Target(get_profile("http"), "m", stub.url)
        dispatcher, request, ledger = Dispatcher(target), build_request(target, "Hi", Settings()), Ledger()
        await dispatcher.send(request, ignore, ledger)
        hanging = asyncio.ensure_future(dispatcher.send(request, ignore, ledger))
        while len(stub.bodies) < 4:
            await asyncio.sleep(0.005)
        hanging.cancel()
        await asyncio.wait([hanging])
        await dispatcher.close()
        return ledger.entries

    stub.reply = hang_on_the_fourth
    entries = asyncio.run(scenario())
    assert entries[::2] == ["reserved"] * 4
    assert entries[1::2] == [None, Usage(), Usage(1, 2, 3), Usage()]


@pytest.mark.parametrize("concurrency", [0, -1, 1.5, "many", True])
def test_a_bad_concurrency_is_refused(stub, concurrency):
    with pytest.raises(InputError, match="concurrency"):
        lab_at(stub, concurrency=concurrency)


def test_a_generic_profile_needs_an_address_to_send():
    with pytest.raises(InputError, match="base_url"):
        Lab("http/m", store=False).ask("Hi")
