"""A forked child works, or is told at once why it can't. Its parent is unharmed."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PRELUDE = """
import gc, os, sys
from llmlab import Budget, Lab, LabError

def in_child(work):
    if os.fork() == 0:
        try:
            print(work(), flush=True)
        except LabError as error:
            print(error, flush=True)
        gc.collect()
        sys.exit()  # through every finalizer, which must leave the parent's connections alone
    assert os.wait()[1] == 0
"""


def printed_by(code, *arguments):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + code, *arguments]
    ended = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=100)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout.splitlines()


def test_a_servers_lab_works_on_both_sides(stub, tmp_path):
    code = """
lab = Lab("vllm/m", base_url=sys.argv[1], store=sys.argv[2], timeout=5)
limited = Lab("vllm/m", base_url=sys.argv[1], store=False, budget=Budget(tokens=10_000))
def sweep(prompt):
    return int(lab.sweep(prompt, "temperature", [0, 1], max_tokens=9, progress=False).frame.text.count())
sweep("before")
in_child(lambda: sweep("child"))
in_child(lambda: limited.ask("a", max_tokens=9))
print(sweep("after"), sweep("child"), len(lab.runs()))
"""
    child, budget, parent = printed_by(code, stub.url, tmp_path / "runs.db")
    assert (child, parent, len(stub.bodies)) == ("16", "16 16 4", 3 * 16)
    assert "Budget was made in another process" in budget


@pytest.mark.slow
def test_a_local_model_and_a_parents_job_say_why_they_cannot():
    code = """
lab = Lab(store=False)
lab.ask("Hi", max_tokens=1)
job = lab.start_ask("la " * 500, max_tokens=2000, temperature=2)
in_child(lambda: [lab.ask("Hi", max_tokens=1)])
in_child(lambda: Lab(store=False).ask("Hi", max_tokens=1))
in_child(job.result)
job.stop()
print(lab.ask("Hi", max_tokens=1).finish_reason)
"""
    own, new, job, parent = printed_by(code)
    assert "spawn" in own == new
    assert "forked" in job
    assert parent == "length"
