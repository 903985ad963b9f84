"""Run every benchmark in turn, each in a process of its own. Nothing else should be running."""

import argparse
import subprocess
import sys

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--peers", metavar="FOLDER", help="it has the environments `openvino` and `torch`")
parser.add_argument("--llama-server", metavar="PATH", help="a llama-server compiled for this CPU")
parser.add_argument("--litellm-python", metavar="PATH", default=sys.executable, help="a Python that has litellm")
arguments = parser.parse_args()

peers = {"--peers": arguments.peers, "--llama-server": arguments.llama_server}
BENCHMARKS = {
    "side_by_side": [f"{option}={path}" for option, path in peers.items() if path],
    "tune": [],
    "samplers": [],
    "interfaces": [],
    "features": [],
    "dispatch": [],
    "scale": [],
    "metrics": [],
    "redraw": [],
    "startup": ["--litellm-python", arguments.litellm_python],
}

failed = []
for name, options in BENCHMARKS.items():
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options], check=False).returncode:
        failed.append(name)
sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
