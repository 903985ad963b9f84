from functools import partial

import pytest

from llmlab.cli import main
from llmlab.cli.output import write_run


@pytest.fixture
def llmlab(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert main(words) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def rows_only(monkeypatch):
    """Plots are slow to draw."""
    monkeypatch.setattr("llmlab.cli.commands.write_run", partial(write_run, rows_only=True))


@pytest.fixture
def server(stub):
    return "--model", "http/m", "--base-url", stub.url
