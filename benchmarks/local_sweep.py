"""The standard sweep on the embedded model, beside transformers and a llama.cpp server.

One chat prompt, 8 temperatures from 0.2 to 1.6, 8 samples each, 48 new tokens, no truncation. Every rate counts the
tokens in the replies, over the whole call, with the model already loaded. Each peer gets its best dtype or slot count.
Then all take turns for three rounds, and the medians are given.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.shapes import MODEL, STORY, Shape, Transformers, fastest, sweep_rate, transformers_peers
from llmlab import Lab

STANDARD = Shape((STORY,), "temperature", (0.2, 0.4, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6), samples=8, max_tokens=48)
WEIGHTS = 134_515_008  # a token costs one multiply and one add for each
SLOTS = (8, 16, 32, 64)
ROUNDS = 3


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


def embedded_rates(lab, seed):
    """Delivered tokens per second, and those computed for them."""
    backend = lab.client.dispatcher.backend
    before = backend.counts
    delivered = sweep_rate(lab, STANDARD, seed)
    after = backend.counts
    return delivered, delivered * (after.computed - before.computed) / (after.delivered - before.delivered)


def transformers_routes():
    """Each way to call `generate`, at its faster dtype, as a name and a function that measures it."""
    routes = []
    for way, method in (("loop", Transformers.loop), ("in one batch", Transformers.batch)):
        named = {f"transformers {way}, {peer.dtype}": peer for peer in transformers_peers()}
        if named:
            _, name = fastest([(f"transformers {way}", peer, method) for peer in named.values()], STANDARD)
            routes.append((name, partial(method, named[name], STANDARD)))
    return routes


def llama_route(binary, folder):
    """The server at its best slot count, as a name and a function that measures it."""
    from tests.llamacpp import ALIAS, serve, write_gguf

    gguf = write_gguf(Path(folder) / "model.gguf")

    def rate(slots):
        # A new server each time: a used one has the prompt in its slots, while the others read it anew.
        with serve(binary, gguf, slots, context=256) as url:
            return sweep_rate(Lab(f"llamacpp/{ALIAS}", base_url=url, store=False, concurrency=slots), STANDARD)

    slots = max(SLOTS, key=rate)
    return f"llama.cpp server, f16, {slots} slots", partial(rate, slots)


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
    lab, flops = embedded_lab(), matmul_flops()
    lab.ask("Hello", max_tokens=1)
    with tempfile.TemporaryDirectory() as folder:
        routes = transformers_routes()
        if arguments.llama_server:
            routes.append(llama_route(arguments.llama_server, folder))
        else:
            print("llama.cpp is left out: pass --llama-server PATH")
        # In turn, so that a change in the machine's speed falls on all alike.
        rounds = [[*embedded_rates(lab, seed), *(measure() for _, measure in routes)] for seed in range(ROUNDS)]
    ours, computed, *theirs = np.array(rounds).T
    print(f"{'The standard sweep':<48}{'tokens/s':>9}{'ratio':>8}  by round")
    print(f"{'llmlab, delivered':<48}{np.median(ours):>9.0f}")
    print(f"{'llmlab, computed':<48}{np.median(computed):>9.0f}")
    print(f"{f'float32 matmul limit ({flops / 1e9:.0f} GFLOP/s, NumPy)':<48}{flops / 2 / WEIGHTS:>9.0f}")
    for (name, _), rates in zip(routes, theirs, strict=True):
        print(f"{name:<48}{np.median(rates):>9.0f}{np.median(ours / rates):>7.2f}x  {(ours / rates).round(2)}")
    print(f"Peak memory of a first run, graph building included: {peak / 1e9:.2f} GB")
    print("Targets: 5x the transformers loop, 2x llama.cpp (aim: 3x), and under 1.5 GB.")


if __name__ == "__main__":
    main()
