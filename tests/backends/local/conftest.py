import os

import pytest

from llmlab.backends.local import LocalBackend
from tests.tiny_model import SMOL, encode, write_model


@pytest.fixture(autouse=True)
def private_graphs(request, tmp_path_factory, monkeypatch):
    """Throwaway models leave nothing in the developer's cache. The real ones keep their graphs there."""
    if not ({"smol"} & set(request.fixturenames) or request.node.get_closest_marker("slow")):
        monkeypatch.setitem(os.environ, "LLMLAB_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def tiny(tiny_folder):
    backend = LocalBackend(tiny_folder)
    encode(backend, "loaded")
    return backend


@pytest.fixture(scope="module")
def smol():
    return LocalBackend(SMOL)
