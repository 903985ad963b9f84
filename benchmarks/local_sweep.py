"""The standard sweep on the embedded model, beside transformers and a llama.cpp server.

One chat prompt, 8 temperatures from 0.2 to 1.6, 8 samples each, 48 new tokens, no truncation. Every rate counts the
tokens in the replies, over the whole call, with the model already loaded. Each peer gets its best dtype or slot count.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.shapes import MODEL, STORY, Shape, Transformers, fastest, sweep_rate, transformers_peers
from llmlab import Lab

STANDARD = Shape((STORY,), "temperature", (0.2, 0.4, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6), samples=8, max_tokens=48)
WEIGHTS = 134_515_008  # a token costs one multiply and one add for each
SLOTS = (8, 16, 32, 64)


def embedded_lab():
    return Lab(f"local/{MODEL}", store=False)


def first_run_peak_bytes():
    """In a process of its own with an empty graph cache, so that building the graph counts."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "benchmarks.local_sweep", "--first-run"]
        output = subprocess.check_output(command, env=os.environ | {"LLMLAB_CACHE": cache})
    return int(output.split()[-1])


def own_peak_bytes():
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def matmul_flops(size=2048):
    matrix, seconds = np.ones((size, size), dtype=np.float32), []
    for _ in range(8):
        start = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def embedded_rates():
    """Delivered tokens per second, and those computed for them: the medians of three seeds."""
    lab, delivered, computed = embedded_lab(), [], []
    lab.ask("Hello", max_tokens=1)
    backend = lab.client.dispatcher.backend
    for seed in range(3):
        before = backend.counts
        delivered.append(sweep_rate(lab, STANDARD, seed))
        after = backend.counts
        computed.append(delivered[-1] * (after.computed - before.computed) / (after.delivered - before.delivered))
    return statistics.median(delivered), statistics.median(computed)


def llama_rate(binary):
    from tests.llamacpp import ALIAS, serve, write_gguf

    rates = {}
    with tempfile.TemporaryDirectory() as folder:
        gguf = write_gguf(Path(folder) / "model.gguf")
        for slots in SLOTS:
            with serve(binary, gguf, slots, context=256) as url:
                rates[slots] = sweep_rate(
                    Lab(f"llamacpp/{ALIAS}", base_url=url, store=False, concurrency=slots), STANDARD
                )
    slots = max(rates, key=rates.get)
    return rates[slots], f"llama.cpp server, f16, {slots} slots"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-server", metavar="PATH", help="a llama-server compiled for this CPU")
    parser.add_argument("--first-run", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.first_run:
        sweep_rate(embedded_lab(), STANDARD)
        print(own_peak_bytes())
        return

    peak = first_run_peak_bytes()  # first, since a child's peak starts from its parent's size
    delivered, computed = embedded_rates()
    flops = matmul_flops()
    print(f"{'The standard sweep':<48}{'tokens/s':>9}{'ratio':>8}  target")
    print(f"{'llmlab, delivered':<48}{delivered:>9.0f}")
    print(f"{'llmlab, computed':<48}{computed:>9.0f}")
    print(f"{f'float32 matmul limit ({flops / 1e9:.0f} GFLOP/s, NumPy)':<48}{flops / 2 / WEIGHTS:>9.0f}")

    def compare(rate, name, target=""):
        print(f"{name:<48}{rate:>9.0f}{delivered / rate:>7.1f}x  {target}", flush=True)

    if arguments.llama_server:
        compare(*llama_rate(arguments.llama_server), "2x, aim 3x")
    else:
        print("llama.cpp is left out: pass --llama-server PATH")
    if peers := transformers_peers():
        compare(*fastest([("transformers loop", peer, Transformers.loop) for peer in peers], STANDARD), "5x")
        compare(*fastest([("transformers, one batch", peer, Transformers.batch) for peer in peers], STANDARD))
    print(f"Peak memory of a first run, graph building included: {peak / 1e9:.2f} GB (target: under 1.5)")


if __name__ == "__main__":
    main()
