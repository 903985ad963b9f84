"""Time and peak memory of a sweep of 10,000 and of 100,000 rows, against a stub, with the store on."""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.dispatch import stub
from benchmarks.shapes import own_peak_bytes
from llmlab import Lab

VALUES = [0.2, 0.4, 0.6, 0.8, 1.0]
SHAPES = {"one prompt": lambda rows: (1, rows // 5), "many prompts": lambda rows: (rows // 20, 4)}


def measure(url, prompts, samples):
    """Runs in a process of its own, so that the peak is this sweep's."""
    texts = [f"Write one sentence about the number {number}." for number in range(prompts)]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        lab = Lab("vllm/m", base_url=url, concurrency=64, store=Path(folder) / "runs.db")

        def sweep():
            return lab.sweep(texts, "temperature", VALUES, samples=samples, max_tokens=16, progress=False)

        lab.sweep("Warm up.", "temperature", VALUES, samples=2, max_tokens=16).summary()
        marks = [time.perf_counter()]
        run = sweep()
        run.summary()
        marks.append(time.perf_counter())
        peak = own_peak_bytes()
        for step in (sweep, lambda: run.plot().savefig(Path(folder) / "p.png"), lambda: run.report(Path(folder) / "r")):
            step()
            marks.append(time.perf_counter())
    print(peak, *(end - start for start, end in itertools.pairwise(marks)))


def main():
    print(f"{'':13}{'rows':>8}{'sweep + summary':>17}{'x 10,000':>10}{'peak':>9}{'again':>8}{'plot':>8}{'report':>8}")
    with stub(0) as url:
        for name, shape in SHAPES.items():
            smallest = None
            for rows in (10_000, 100_000):
                command = [sys.executable, "-m", "benchmarks.scale", url, *map(str, shape(rows))]
                peak, seconds, *others = map(float, subprocess.check_output(command).split())
                smallest = smallest or seconds
                line = f"{name:13}{rows:8,}{seconds:15.1f} s{seconds / smallest:10.1f}{peak / 1e6:6.0f} MB"
                print(line + "".join(f"{other:6.1f} s" for other in others), flush=True)
    print("Targets for 100,000 rows: at most 12x, and under 1,000 MB.")


if __name__ == "__main__":
    measure(sys.argv[1], *map(int, sys.argv[2:])) if sys.argv[1:] else main()
