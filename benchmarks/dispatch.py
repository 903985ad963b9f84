"""Requests per second through `lab.sweep`, beside the async openai SDK, against a stub in its own process.

A sweep also plans, prices and records each sample and builds the frame; the SDK only sends and parses.
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from openai import AsyncOpenAI

from llmlab import Lab

PROMPT = "Write one sentence about the sea."
TEMPERATURES = [0.25, 0.5, 0.75, 1.0]
ROUNDS = 7
# Delay in seconds, requests in flight, requests.
CASES = [(0, 64, 2048), (0.2, 256, 3072)]


def stub(delay):
    return served("tests.stub", "--delay", str(delay))


@contextmanager
def served(*module_and_arguments):
    command = [sys.executable, "-m", *module_and_arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def through_llmlab(url, in_flight, count, *, stored):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        lab = Lab("vllm/m", base_url=url, concurrency=in_flight, store=stored and Path(folder) / "runs.db")
        started = time.perf_counter()
        samples = count // len(TEMPERATURES)
        frame = lab.sweep(PROMPT, "temperature", TEMPERATURES, samples=samples, max_tokens=16, progress=False).frame
        seconds = time.perf_counter() - started
    assert (frame.error.isna() & ~frame.cached).sum() == count
    return count / seconds


def through_openai(url, in_flight, count):
    async def run():
        seeds, texts = iter(range(count)), []

        async def worker():
            for seed in seeds:
                reply = await client.chat.completions.create(
                    model="m",
                    messages=[{"role": "user", "content": PROMPT}],
                    temperature=TEMPERATURES[seed % len(TEMPERATURES)],
                    max_tokens=16,
                    seed=seed,
                )
                texts.append(reply.choices[0].message.content)

        async with AsyncOpenAI(base_url=url, api_key="unused") as client:
            started = time.perf_counter()
            await asyncio.gather(*(worker() for _ in range(in_flight)))
            return len(texts) / (time.perf_counter() - started)

    return asyncio.run(run())


def main():
    clients = {
        "openai SDK, async": through_openai,
        "llmlab, store off": partial(through_llmlab, stored=False),
        "llmlab, store on": partial(through_llmlab, stored=True),
    }
    lines = [f"{'delay':>7} {'in flight':>9}  {'client':18} {'requests/s':>10} {'x SDK':>6} {'of ideal':>8}"]
    for delay, in_flight, count in CASES:
        with stub(delay) as url:
            for client in clients.values():
                client(url, 4, 4)  # imports are not what is measured
            # In turn, so that a change in the machine's load falls on all alike.
            rounds = [[client(url, in_flight, count) for client in clients.values()] for _ in range(ROUNDS)]
        rates = [statistics.median(column) for column in zip(*rounds, strict=True)]
        for name, rate in zip(clients, rates, strict=True):
            ideal = f"{rate * delay / in_flight:.0%}" if delay else ""
            lines.append(
                f"{delay * 1000:4.0f} ms {in_flight:9}  {name:18} {rate:10,.0f} {rate / rates[0]:6.1f} {ideal:>8}"
            )
    print("\n".join(lines))


if __name__ == "__main__":
    main()
