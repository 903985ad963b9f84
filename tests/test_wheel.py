import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_wheel_works_outside_the_checkout(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout

    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", Path(__file__).parent.parent)
    venv.create(tmp_path / "new", with_pip=True)
    programs = tmp_path / "new" / ("Scripts" if os.name == "nt" else "bin")
    run(programs / "pip", "install", "-q", "--no-compile", *tmp_path.glob("llmlab-*.whl"))

    sweep = ["sweep", "Name a colour.", "--values", "0,1", "--max-tokens", "8", "--settings", "cold", "--out", "out"]
    assert "diversity" in run(programs / "llmlab", *sweep)
    assert len((tmp_path / "out" / "rows.jsonl").read_bytes().splitlines()) == 16
    run(programs / "llmlab", "lessons", "course", "--no-open")
    assert len(list((tmp_path / "course").glob("*.ipynb"))) == 13
    assert "torch" not in run(programs / "pip", "freeze")
