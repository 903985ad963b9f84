"""Whole processes, from start to exit, beside `import litellm`. Each figure is the median of five."""

import argparse
import os
import statistics
import subprocess
import sys
import time

QUIET = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}  # or importing it downloads a table


def seconds(*command):
    times = []
    for _ in range(6):  # the first fills the file cache and writes the bytecode
        start = time.perf_counter()
        subprocess.run(command, env=QUIET, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litellm-python", default=sys.executable, metavar="PATH", help="a Python that has litellm")
    peer = seconds(parser.parse_args().litellm_python, "-c", "import litellm")
    print(f"{'import litellm':28}{peer * 1000:6.0f} ms")
    for name, words, target in [
        ("import llmlab", ["-c", "import llmlab"], "target: 10x"),
        ("llmlab --help", ["-m", "llmlab", "--help"], "target: 10x"),
        ("import, and make a Lab()", ["-c", "from llmlab import Lab; Lab()"], ""),
    ]:
        ours = seconds(sys.executable, *words)
        print(f"{name:28}{ours * 1000:6.0f} ms{peer / ours:6.0f}x  {target}")


if __name__ == "__main__":
    main()
