"""Stopping keeps what was paid for, and stopping again gives that up."""

import asyncio
import itertools
import threading
from concurrent.futures import CancelledError

import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from llmlab import Budget, Lab, Price
from llmlab.client.jobs import wait
from llmlab.protocol import Delta, Notice, Waiting
from tests.scripts import saying
from tests.stub import Wire, chunk, sse


def held_back(stub, after=0, reply="ok"):
    """Answers the first requests at once, and the others when the event that it returns is set."""
    release = threading.Event()

    async def answer(body):
        is_held = len(stub.bodies) > after
        while is_held and not release.is_set():
            await asyncio.sleep(0.002)
        return reply

    stub.reply = answer
    return release


def until_stopping(job):
    return next(event.text for event in job if isinstance(event, Notice) and "Stopping" in event.text)


def test_interrupts_in_a_real_kernel(stub):
    kernel = KernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    kernel.start_kernel()
    client = kernel.client()

    def interrupted(posts, then):
        """The rows in `last_run` and in the store."""
        cell = client.execute("lab.sweep('a', 'temperature', [0, 1], samples=50)", stop_on_error=False)
        stub.wait_for(posts)
        kernel.interrupt_kernel()
        while "2 replies that are on the way" not in client.get_iopub_msg(timeout=60)["content"].get("text", ""):
            pass
        then()
        replies = iter(lambda: client.get_shell_msg(timeout=60), None)
        ending = next(reply for reply in replies if reply["parent_header"]["msg_id"] == cell)
        assert ending["content"]["ename"] == "KeyboardInterrupt"
        counts = {"counts": "len(lab.last_run.frame), int(lab.runs().rows.iloc[-1])"}
        answer = client.execute_interactive("import time; time.sleep(0.2)", user_expressions=counts, timeout=60)
        assert len(stub.bodies) == posts
        return answer["content"]["user_expressions"]["counts"]["data"]["text/plain"]

    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        client.execute(f"from llmlab import Lab; lab = Lab('http/m', base_url={stub.url!r}, concurrency=2)")
        assert interrupted(7, then=held_back(stub, after=5).set) == "(7, 7)"
        held_back(stub, after=10)
        assert interrupted(12, then=kernel.interrupt_kernel) == "(10, 10)"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


@pytest.mark.parametrize(("provider", "stream"), [("http", False), ("http", True), ("vllm", False)])
def test_cancel_keeps_the_replies_in_flight_and_starts_no_other(stub, provider, stream):
    release, ended = held_back(stub, after=3), threading.Event()
    lab = Lab(f"{provider}/m", base_url=stub.url, concurrency=4)
    job = lab.start_sweep("a", "temperature", [0, 1], samples=10, stream=stream)
    job.when_done(lambda done: done.cancelled and len(lab.last_run.frame) == 7 and ended.set())
    stub.wait_for(7)
    assert not job.stopping
    job.cancel()
    said = until_stopping(job)
    assert (said.kind, job.stopping, job.done) == ("stopping", True, False)
    assert "4 replies" in said
    release.set()
    assert ended.wait(30)
    assert (len(stub.bodies), job.stopping) == (7, False)
    assert lab.sweep("a", "temperature", [0, 1], samples=10, stream=stream).frame.cached.sum() == 7
    assert len(stub.bodies) == 20


def test_a_second_cancel_gives_them_up_and_the_budget_counts_them(stub):
    held_back(stub, after=1)
    budget = Budget(tokens=10**7)
    lab = Lab("http/m", base_url=stub.url, concurrency=4, budget=budget)
    job = lab.start_sweep("a", "temperature", [1], samples=10, max_tokens=1000)
    stub.wait_for(5)
    job.cancel()
    job.cancel()
    with pytest.raises(CancelledError):
        job.result()
    assert (len(stub.bodies), len(lab.last_run.frame)) == (5, 1)
    assert budget.spent_tokens > 4000


def test_a_request_that_waits_to_be_tried_again_is_not_sent_after_a_stop(stub):
    release = threading.Event()

    async def reply(body):
        if body["temperature"]:
            return (500, {"error": "oops"}, {"retry-after": "0.3"})
        while not release.is_set():
            await asyncio.sleep(0.002)
        return "ok"

    stub.reply = reply
    job = Lab("vllm/m", base_url=stub.url).start_sweep("a", "temperature", [0, 1], samples=1)
    next(event for event in job if isinstance(event, Waiting))
    job.cancel()
    threading.Timer(0.6, release.set).start()
    job.stop()
    assert (job.cancelled, len(stub.bodies)) == (True, 2)


def test_a_stopped_ask_keeps_its_reply_and_is_not_continued(stub):
    release = held_back(stub, reply=saying("Once upon", finish_reason="length"))
    lab = Lab("http/m", base_url=stub.url)
    job = lab.start_ask("a", stream=False, auto_continue=5)
    stub.wait_for(1)
    job.cancel()
    until_stopping(job)
    release.set()
    job.stop()
    assert (len(stub.bodies), list(lab.history.text)) == (1, ["Once upon"])


@pytest.mark.parametrize("reply", [saying("Hello"), saying(None, ("launch", "{}"))], ids=["text", "tool call"])
def test_a_stopped_turn_keeps_its_reply_out_of_the_history_and_runs_no_tool(stub, reply):
    launched, release = [], held_back(stub, reply=reply)

    def launch() -> None:
        """Launch it."""
        launched.append(True)

    chat = Lab("http/m", base_url=stub.url).chat(tools=[launch])
    job = chat.start("Go")
    stub.wait_for(1)
    job.cancel()
    release.set()
    job.stop()
    assert (chat.messages, len(chat.failed_turn.exchanges), launched, len(stub.bodies)) == ([], 1, [], 1)


@pytest.mark.parametrize("options", [{"model": "vllm/m"}, {"model": "http/m", "prices": Price(0, 0)}])
def test_a_free_stream_stops_at_the_first_interrupt(stub, options):
    stub.reply = lambda body: Wire(itertools.cycle(sse(chunk("la ")).pieces), pause=0.01)
    job = Lab(base_url=stub.url, **options).start_ask("a")

    def interrupt(event):
        if isinstance(event, Delta) and not job.stopping and not job.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wait(job, interrupt)
    assert job.cancelled


def test_leaving_a_paid_stream_early_stops_it(stub):
    stub.reply = lambda body: Wire(itertools.cycle(sse(chunk("la ")).pieces), pause=0.01)
    budget = Budget(tokens=10_000)
    for _ in Lab("http/m", base_url=stub.url, budget=budget).stream("a", max_tokens=500):
        break
    assert budget.spent_tokens > 500
