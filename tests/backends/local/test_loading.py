import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from llmlab.backends.local import LocalBackend, download, graph
from llmlab.errors import InputError, ModelError
from tests.tiny_model import complete, weights, write_model

ASK = """
import sys
from llmlab.backends.local import LocalBackend
from llmlab.errors import ModelError
from llmlab.protocol import Advance
from tests.tiny_model import complete
def show(event):
    if not isinstance(event, Advance):
        print(event)
for name in sys.argv[1:]:
    try:
        print(complete(LocalBackend(name), "a", show, max_tokens=2, temperature=0).finish_reason)
    except ModelError as error:
        print(error)
"""


def greedy(folder):
    return complete(LocalBackend(str(folder)), "a", max_tokens=4, temperature=0).token_ids


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "gpt2"},
        {"hidden_act": "gelu"},
        {"use_sliding_window": True},
        {"layer_types": ["full_attention", "sliding_attention"]},
        {"rope_scaling": {"type": "yarn", "factor": 4}},
        {"rope_parameters": {"rope_theta": 1e4, "partial_rotary_factor": 0.5}},
        {"quantization_config": {"bits": 4}},
        {"architectures": ["LlamaForSequenceClassification"]},
        {"head_dim": 24},
        {"a_feature_of_next_year": 2},
    ],
    ids=lambda config: next(iter(config)),
)
def test_what_the_graph_lacks_is_refused_by_name(tmp_path, config):
    with pytest.raises(ModelError, match=f"{next(iter(config))}=.*transformers provider"):
        greedy(write_model(tmp_path, **config))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"num_hidden_layers": 10**9}, r"needs about [\d.]+ GB of memory, and [\d.]+ GB is free"),
        ({"num_hidden_layers": 3}, "calls for model.layers.2"),
        ({"hidden_size": None}, "missing or unusable"),
        ({"tensors": weights() | {"model.extra": np.ones(1, dtype=np.float32)}}, "doesn't explain: model.extra"),
    ],
)
def test_a_model_that_does_not_add_up(tmp_path, options, words):
    with pytest.raises(ModelError, match=words):
        greedy(write_model(tmp_path, **options))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_missing_or_damaged_file_is_an_error_until_it_is_mended(tmp_path, name):
    backend = LocalBackend(write_model(tmp_path))
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).unlink()
    with pytest.raises(ModelError, match=name):
        complete(backend, "a")
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(ModelError, match=f"{name}|damaged"):
        complete(backend, "a")
    (tmp_path / name).write_bytes(content)
    assert complete(backend, "a", max_tokens=1).token_ids


def test_a_hub_caches_folder_gives_its_current_snapshot(tmp_path):
    cache = tmp_path / "models--owner--tiny"
    first = write_model(cache / "snapshots" / ("a" * 40))
    assert greedy(cache) == greedy(Path(first) / "model.safetensors") == greedy(first)
    second = write_model(cache / "snapshots" / ("b" * 40), tensors=weights(seed=1))
    with pytest.raises(ModelError, match=f"Name one of its folders: {'a' * 40}, {'b' * 40}"):
        greedy(cache)
    (cache / "refs").mkdir()
    (cache / "refs" / "main").write_text("b" * 40 + "\n", encoding="utf-8")
    assert greedy(cache) == greedy(second) != greedy(first)


@pytest.mark.parametrize(
    ("files", "named", "words"),
    [
        (["adapter_config.json", "adapter_model.safetensors"], ".", "adapter.*merge_and_unload"),
        (["config.json", "adapter_config.json"], ".", "adapter.*merge_and_unload"),
        (["snapshots/c/adapter_config.json"], ".", "adapter.*merge_and_unload"),
        (["m.Q4.gguf"], ".", "GGUF.*llamacpp"),
        (["m.GGUF"], "m.GGUF", "GGUF.*llamacpp"),
        ([], "missing.gguf", "GGUF.*llamacpp"),
        (["checkpoint-500/config.json"], ".", "Name one of its folders: checkpoint-500"),
        (["m.onnx"], "m.onnx", "is a file. Name the folder"),
    ],
)
def test_other_things_that_people_call_a_model(tmp_path, files, named, words):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("{}", encoding="utf-8")
    with pytest.raises(ModelError, match=words):
        greedy(tmp_path / named)


def test_a_build_that_fails_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("LLMLAB_CACHE", str(tmp_path / "cache"))
    folder, write_graph = write_model(tmp_path / "model"), graph.write_graph

    def fill_the_disk(*arguments):
        write_graph(*arguments)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(graph, "write_graph", fill_the_disk)
    with pytest.raises(ModelError, match=r"No space left.*LLMLAB_CACHE"):
        greedy(folder)
    assert not list((tmp_path / "cache").rglob("*.onnx"))
    monkeypatch.setattr(graph, "write_graph", write_graph)
    assert len(greedy(folder)) == 4


def test_without_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ModelError, match="pip install onnxruntime"):
        greedy(write_model(tmp_path))


def test_a_downloaded_folder_works_and_is_never_written_to(tiny_folder, tmp_path):
    stick = download(tiny_folder, tmp_path / "stick")
    before = {path: path.stat().st_mtime_ns for path in stick.iterdir()}
    assert greedy(stick) == greedy(tiny_folder)
    assert download(tiny_folder, stick) == stick
    assert before == {path: path.stat().st_mtime_ns for path in stick.iterdir()}
    with pytest.raises(InputError, match=r"already has a different model\.safetensors"):
        download(write_model(tmp_path / "other", tensors=weights(seed=1)), stick)


def ask_in_a_new_home(home, hub_url, *models):
    home.mkdir(exist_ok=True)
    unset = ("HF_", "ORT_", "XDG_", "LLMLAB_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
    environment |= {"HOME": str(home), "HF_HOME": str(home / "hf"), "LLMLAB_CACHE": str(home / "llmlab")}
    environment |= {"HF_ENDPOINT": hub_url, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    command = [sys.executable, "-c", ASK, *models]
    root = Path(__file__).parents[3]
    return subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True, check=True)


@pytest.fixture
def hub(tiny_folder):
    """Enough of the hub's protocol to serve the tiny model as owner/tiny."""
    files = {path.name: path.read_bytes() for path in Path(tiny_folder).iterdir()}
    siblings = [{"rfilename": name, "size": len(content)} for name, content in files.items()]
    listing = json.dumps({"id": "owner/tiny", "sha": "a" * 40, "siblings": siblings}).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            known = "owner/tiny" in self.path
            content = files.get(self.path.rpartition("/")[2], listing) if known else b""
            self.send_response(200 if known else 404)
            self.send_header(*(("X-Repo-Commit", "a" * 40) if known else ("X-Error-Code", "RepoNotFound")))
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_download_shows_progress_happens_once_and_reports_to_nobody(hub, tiny_folder, tmp_path):
    home, size = tmp_path / "home", (Path(tiny_folder) / "model.safetensors").stat().st_size
    first = ask_in_a_new_home(home, hub.url, "owner/tiny", "owner/missing", "./no/such/folder")
    assert f"Progress(done={size}, total={size}, unit='B'" in first.stdout
    assert "\nlength\nThere is no folder or Hugging Face model called 'owner/missing'" in first.stdout
    assert "neither a folder nor" in first.stdout
    assert first.stderr == ""
    hub.paths.clear()
    assert ask_in_a_new_home(home, hub.url, "owner/tiny").stdout == "length\n"
    assert hub.paths == []
    # With its telemetry on, ONNX Runtime writes a device id under the home folder.
    assert {path.name for path in home.iterdir()} == {"hf", "llmlab"}


def test_no_network_and_no_cache_is_one_sentence(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = ask_in_a_new_home(tmp_path / "home", f"http://127.0.0.1:{deaf.getsockname()[1]}", "owner/tiny")
    assert result.stdout.startswith("owner/tiny isn't downloaded yet and the Hugging Face hub can't be reached")
    assert (result.stdout.count("\n"), result.stderr) == (1, "")
