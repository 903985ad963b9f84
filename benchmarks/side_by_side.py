"""The embedded model beside OpenVINO GenAI, CTranslate2, llama.cpp and transformers, and beside each shape's limit.

The method:
- A run is a new process, with the model loaded and warmed up on other text. Its rate is the tokens in the replies
  over the whole call, reading the prompts included. llmlab goes from text to a frame; the peers are handed tokens.
- In a heat, every peer does the shape once in float32, and once in 16 bits if it can. A run is stopped once it has
  taken a tenth longer than the quickest peer in float32, and at least PATIENCE seconds. The heat of a long
  shape is on its first few prompts.
- Then llmlab and the fastest peer in float32 take turns for ROUNDS rounds, or for those that start within
  ROUNDS_SECONDS, and their medians are compared. The heat doesn't count, since picking a winner flatters it.
- For a shape that is a task of `benchmarks.tune`, its mean time over ROUNDS seeds is set against the peer's sweep.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "ORT_DISABLE_TELEMETRY": "1"}

import psutil
from huggingface_hub import snapshot_download

from benchmarks.shapes import MODEL, SHAPES, Machine
from benchmarks.tune import TASKS, tuned, warm_lab
from llmlab.backends.local.loading import load
from llmlab.protocol import ignore
from tests.llamacpp import write_gguf

PATIENCE = 4
ROUNDS = 3
ROUNDS_SECONDS = 35
USUAL = ("standard", "short", "shared", "stream", "facts")
OFFLINE = ("unshare", "--user", "--map-root-user", "--net")  # OpenVINO has telemetry
NAMES = {"openvino": "OpenVINO GenAI", "ctranslate2": "CTranslate2", "llamacpp": "llama.cpp"}


@dataclass(frozen=True)
class Route:
    name: str
    python: tuple
    model: object
    exact: bool = True  # it computes in float32

    def __str__(self):
        return f"{NAMES.get(self.name, self.name)}, {'float32' if self.exact else '16 bits'}"

    def run(self, job, limit=None, **environment):
        """What it measured, or None if it was stopped at the limit."""
        job = job | {"route": self.name, "model": str(self.model), "exact": self.exact}
        command, pipe = [*self.python, "-m", "benchmarks.routes"], subprocess.PIPE
        environment = os.environ | {"HF_HUB_OFFLINE": "1"} | environment
        with tempfile.TemporaryFile("w+") as question:
            json.dump(job, question)
            question.seek(0)
            # Unbuffered, so that waiting for the first line reads no further.
            with subprocess.Popen(command, stdin=question, stdout=pipe, env=environment, bufsize=0) as process:
                process.stdout.readline()
                try:
                    output, _ = process.communicate(timeout=limit)
                except subprocess.TimeoutExpired:
                    for started in [*psutil.Process(process.pid).children(recursive=True), process]:
                        started.kill()
                    return None
        if process.returncode:
            sys.exit(f"{self} failed.")
        report = json.loads(output.splitlines()[-1])
        return report | {"rate": report["tokens"] / report["seconds"]}


def peer_routes(peers, llama_server, snapshot):
    """Those in float32 first. Each peer's form of the model is made on first use."""
    routes = []
    if peers:
        openvino, torch, models = peers / "openvino" / "bin", peers / "torch" / "bin", peers / "models"
        export = [openvino / "optimum-cli", "export", "openvino", "--task", "text-generation-with-past"]
        for name, command in {
            "openvino": [*OFFLINE, *export, "--weight-format", "fp16", "--model", snapshot],
            "ctranslate2": [torch / "ct2-transformers-converter", "--model", snapshot, "--output_dir"],
        }.items():
            if not (models / name).exists():
                subprocess.run([*command, models / name], env=os.environ | {"HF_HUB_OFFLINE": "1"}, check=True)
        for exact in (True, False):
            routes.append(Route("openvino", (*OFFLINE, openvino / "python"), models / "openvino", exact))
            routes.append(Route("transformers", (torch / "python",), snapshot, exact))
            if llama_server:
                gguf = models / f"{'float32' if exact else 'float16'}.gguf"
                if not gguf.exists():
                    write_gguf(gguf, gguf.stem)
                routes.append(Route("llamacpp", (sys.executable,), gguf, exact))
        routes.insert(
            1, Route("ctranslate2", (torch / "python",), models / "ctranslate2")
        )  # it has no 16 bits on a CPU
    return sorted(routes, key=lambda route: not route.exact)


def job_for(shape, model, llama_server):
    texts = [model.template.render(chat, None, think=True) for chat in shape.chats()]
    prompts = [model.vocabulary.encode(text, add_special_tokens=False) for text in texts]
    opening = len(list(itertools.takewhile(lambda column: len(set(column)) == 1, zip(*prompts, strict=False))))
    return vars(shape) | {
        "texts": shape.prompts,
        "prompts": prompts,
        "opening": min(opening, min(map(len, prompts)) - 1),
        "rows": len(prompts) * len(shape.temperatures) * shape.samples,
        "end": min(model.vocabulary.end_ids),
        "seed": 0,
        "cores": min(psutil.cpu_count(logical=False), len(os.sched_getaffinity(0))),
        "llama_server": llama_server,
    }


def heat(routes, job):
    """Prints each route's run, and gives the fastest in float32."""
    finished = {}
    for route in routes:
        limit = max(PATIENCE, 1.1 * min(run["seconds"] for run in finished.values())) if finished else None
        run = route.run(job, limit)
        show(route, [run]) if run else print(f"  {route!s:<38}stopped after {limit:.1f} s", flush=True)
        if run and route.exact:
            finished[route] = run
    return max(finished, key=lambda route: finished[route]["rate"], default=None)


def show(name, runs):
    rate, seconds = (statistics.median(run[figure] for run in runs) for figure in ("rate", "seconds"))
    each = f"  {[round(run['rate']) for run in runs]}" if len(runs) > 1 else ""
    print(f"  {name!s:<38}{rate:7.0f} tokens/s{seconds:7.2f} s{each}", flush=True)
    return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, metavar="FOLDER", help="it has the environments `openvino` and `torch`")
    parser.add_argument("--llama-server", metavar="PATH", help="a llama-server compiled for this CPU")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=USUAL)
    arguments = parser.parse_args()
    if arguments.llama_server and not arguments.peers:
        parser.error("--llama-server needs --peers, where its models are kept.")

    model = load(MODEL, "onnx", None, ignore)
    snapshot = snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    ours, peers = (
        Route("llmlab", (sys.executable,), MODEL),
        peer_routes(arguments.peers, arguments.llama_server, snapshot),
    )
    if not arguments.llama_server:
        print("llama.cpp is left out." if peers else "The peers are left out: pass --peers and --llama-server.")
    for name in arguments.shapes:
        shape = SHAPES[name]
        job = job_for(shape, model, arguments.llama_server)
        print(f"\n{shape.title} ({job['rows']:,} rows; the first prompt has {len(job['prompts'][0]):,} tokens)")
        machine = Machine.measured()  # for each shape, since a shared machine's speed drifts
        print(f"  This machine: {machine.flops / 1e9:.0f} GFLOP/s in float32, and {machine.bandwidth / 1e9:.0f} GB/s.")
        if peers and shape.heat_prompts:
            print(f"  The heat is on {shape.heat_prompts} prompts, and the medians are of all.")
        rival = heat(
            peers, job_for(replace(shape, prompts=shape.prompts[: shape.heat_prompts]), model, arguments.llama_server)
        )
        runs, deadline = {route: [] for route in (ours, rival) if route}, time.monotonic() + ROUNDS_SECONDS
        for seed in range(ROUNDS):
            if time.monotonic() < deadline:
                for route, done in runs.items():
                    done.append(route.run(job | {"seed": seed}))
        rate = show("llmlab, median", runs[ours])
        for run in runs[ours]:
            rows = [(job["prompts"][number], reply) for number, reply in run["replies"]]
            run["limit"] = run["tokens"] / machine.least_seconds(snapshot, rows)
        limit = statistics.median(run["limit"] for run in runs[ours])
        verdict = f"llmlab is at {rate / limit:.0%} of the limit, {limit:.0f} tokens/s"
        if rival:
            ratio = rate / show(f"{rival}, median", runs[rival])
            verdict += f", and {ratio:.2f}x the fastest peer" + (f" (target: {shape.target}x)" if shape.target else "")
        print(f"  {verdict}. Peak memory: {max(run['peak_bytes'] for run in runs[ours]) / 1e9:.2f} GB.")
        if rival and name in TASKS:
            _, seconds = tuned(warm_lab(), name, ROUNDS)
            own, theirs = (statistics.median(run["seconds"] for run in runs[route]) for route in (ours, rival))
            parts = f"{own / theirs:.2f} from the engine, times {seconds / own:.2f} from fewer rows"
            print(f"  tune takes {seconds / theirs:.2f} of the time of the peer's sweep (target: 0.5): {parts}.")

    crowded = SHAPES["crowded"]
    with tempfile.TemporaryDirectory() as cache:
        first = ours.run(job_for(crowded, model, None), LLMLAB_CACHE=cache)
    print(f"\n{crowded.title}, graph building included: {first['peak_bytes'] / 1e9:.2f} GB at the peak (target: 1.5).")


if __name__ == "__main__":
    main()
