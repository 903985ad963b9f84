"""A write that fails midway leaves what was there before."""

import os
import subprocess
import sys

import pytest

from llmlab import InputError, Settings

FULL_DISK = """
import resource, signal, sys
from llmlab import InputError, Lab, Settings
from llmlab.cli.lessons import copy_lessons

run = Lab("vllm/m", base_url=sys.argv[1], store=False).sweep("a", "temperature", [0, 1], samples=2)
writes = [lambda: run.report("report.html"), lambda: run.save("rows.jsonl"), lambda: run.save("rows.parquet")]
writes += [lambda: run.save("rows.csv"), lambda: Settings(stop=["x" * 2000]).save("settings.json")]
run.report(sys.argv[2])
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
for write in [*writes, lambda: copy_lessons(".")]:
    try:
        write()
    except InputError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs a limit on the size of files")
def test_a_full_disk_leaves_the_earlier_files_and_no_other(stub, tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    earlier = dict.fromkeys(["report.html", "rows.jsonl", "rows.parquet", "rows.csv", "settings.json"], "mine " * 999)
    for name, text in earlier.items():
        (folder / name).write_text(text, encoding="utf-8")
    command = [sys.executable, "-c", FULL_DISK, stub.url, tmp_path / "warm.html"]
    printed = subprocess.check_output(command, cwd=folder, encoding="utf-8")
    assert printed.count("File too large") == 6
    assert {file.name: file.read_text(encoding="utf-8") for file in folder.iterdir()} == earlier


@pytest.mark.skipif(os.name == "nt", reason="needs a named pipe")
def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe"):
        Settings().save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()
