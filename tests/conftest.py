import os
import sys

import matplotlib
import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

matplotlib.use("agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

pytest_plugins = ["tests.stub", "tests.browser"]


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    """No test sees the developer's keys, model or run store."""
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_API_TOKEN")) or name in ("LLMLAB_MODEL", "LLM_REQUEST_TIMEOUT_SECONDS"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("LLMLAB_STORE", str(tmp_path / "default-store.db"))


@pytest.fixture
def short_backoff(monkeypatch):
    monkeypatch.setattr("llmlab.backends.retry.FIRST_WAIT_S", 0.001)


@pytest.fixture(autouse=True)
def no_open_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
