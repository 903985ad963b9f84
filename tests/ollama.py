"""A real Ollama on loopback, serving the embedded model. It has a home of its own, and downloads nothing."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx

from tests.llamacpp import write_gguf

MODEL = "smol"
CONTEXT = 512
_START_LIMIT_S = 60
# ChatML. Ollama lets a model call tools only if its template has a place for them.
_TEMPLATE = """{{ if .Tools }}<|im_start|>system
Tools: {{ range .Tools }}{{ .Function.Name }} {{ end }}<|im_end|>
{{ end }}{{ range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": \
{{ .Function.Arguments }}}{{ end }}{{ end }}{{ if not (and $last (eq .Role "assistant")) }}<|im_end|>
{{ if $last }}<|im_start|>assistant
{{ end }}{{ end }}{{ end }}"""


def find_binary():
    return os.environ.get("LLMLAB_OLLAMA") or shutil.which("ollama")


@contextmanager
def serve(binary, home, *, go_engine=False):
    """Yields the base URL. The model is made the first time that `home` is used."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        address = f"127.0.0.1:{placeholder.getsockname()[1]}"
    options = {"HOST": address, "NO_CLOUD": 1, "NUM_PARALLEL": 6, "CONTEXT_LENGTH": CONTEXT, "NEW_ENGINE": go_engine}
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    environment |= {f"OLLAMA_{name}": str(value) for name, value in options.items()}
    with (
        (home / "log").open("ab") as log,
        subprocess.Popen([binary, "serve"], env=environment, stdout=log, stderr=log, start_new_session=True) as server,
    ):
        try:
            deadline = time.monotonic() + _START_LIMIT_S
            while not _is_up(f"http://{address}"):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Ollama didn't start:\n{(home / 'log').read_text(errors='replace')[-2000:]}")
                time.sleep(0.1)
            if not (modelfile := home / "Modelfile").exists():
                # Threads that spin while they wait for each other crawl on a busy machine.
                lines = [f"FROM {write_gguf(home / 'model.gguf')}", f'TEMPLATE """{_TEMPLATE}"""']
                modelfile.write_text("\n".join([*lines, "PARAMETER num_thread 1"]))
                create = [binary, "create", MODEL, "-f", modelfile]
                subprocess.run(create, env=environment, stdout=log, stderr=log, check=True)
            yield f"http://{address}"
        finally:
            os.killpg(server.pid, signal.SIGKILL)  # with the process that runs the model


def _is_up(url):
    try:
        return httpx.get(f"{url}/api/version", trust_env=False).is_success
    except httpx.TransportError:
        return False
