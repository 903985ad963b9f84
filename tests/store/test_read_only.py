import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from llmlab import Lab
from tests.test_formats import VERSIONS, restored

# Root may write anything, so the reader becomes another user once it has imported what it needs.
READER = """
import json, os, sys
from llmlab import Lab, StoreError

url, scratch, *paths = sys.argv[1:]

def use(path):
    lab, refusals = Lab("vllm/m", base_url=url, store=path), []
    seen = [list(map(int, lab.runs().rows)), len(lab.open_run(1).frame), len(lab.history)]
    for write in (lambda: lab.sweep("a", "temperature", [0, 1]), lambda: lab.ask("a"), lambda: lab.delete_run(1)):
        try:
            write()
        except StoreError as error:
            refusals.append("read-only" in str(error))
    return [*seen, refusals]

Lab("vllm/m", base_url=url, store=scratch).sweep("warm", "temperature", [0], samples=1)
Lab(store=scratch).runs(), Lab(store=scratch).open_run(1), Lab(store=scratch).history
if os.getuid() == 0:
    os.setuid(65534)
print(json.dumps([use(path) for path in paths]))
"""


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_a_read_only_store_of_either_format_is_read_and_nothing_is_sent_that_it_could_not_keep(stub, tmp_path):
    lab = Lab("vllm/m", base_url=stub.url, store=tmp_path / "live.db")
    lab.sweep("a", "temperature", [0, 1])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        old = restored(VERSIONS[0] / "runs.sql", folder)
        for side in ("", "-wal", "-shm"):  # as a killed kernel leaves it, with its rows still in the log
            shutil.copy(tmp_path / f"live.db{side}", folder / f"killed.db{side}")
        lab.client.store._close()
        closed = shutil.copy(tmp_path / "live.db", folder / "closed.db")
        before = {file: file.read_bytes() for file in folder.iterdir()}
        for file in before:
            file.chmod(0o444)
        folder.chmod(0o555)
        arguments = [stub.url, tmp_path / "scratch.db", old, folder / "killed.db", closed]
        printed = subprocess.check_output([sys.executable, "-c", READER, *arguments])
        assert {file: file.read_bytes() for file in folder.iterdir()} == before
    all_stored = [[16], 16, 0, [True, True]]
    assert json.loads(printed) == [[[4], 4, 1, [True, True, True]], all_stored, all_stored]
    assert len(stub.bodies) == 16 + 1
