"""A real JupyterLab on loopback, driven through headless Chromium. One server and one browser serve all tests.

Ask for the `notebook` fixture, and mark the test slow.
"""

import ast
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pytest

CHROMIUM_NAMES = ["chromium", "chromium-browser", "google-chrome", "chrome"]
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
USER_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
TIMEOUT_S = 90


@dataclass
class Server:
    url: str
    token: str
    folder: Path


class Notebook:
    """An open notebook with a kernel of its own. `page` is Playwright's."""

    def __init__(self, page, folder):
        self.page, self.folder = page, folder

    def run(self, code):
        """Run `code` in a new last cell, wait for it to end, and return a locator of its output."""
        index, errors = self.page.evaluate(
            """async code => {
                const app = window.jupyterapp, notebook = app.shell.currentWidget.content;
                const index = notebook.widgets.length;
                notebook.model.sharedModel.insertCell(index, {cell_type: "code", source: code});
                notebook.activeCellIndex = index;
                await app.commands.execute("notebook:run-cell");
                const outputs = notebook.widgets[index].model.outputs.toJSON();
                return [index, outputs.filter(o => o.output_type == "error").map(o => o.traceback.join("\\n"))];
            }""",
            code,
        )
        assert not errors, errors[0]
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea")

    def evaluate(self, expression):
        """The value of a Python expression in the kernel. Its repr must be a literal."""
        result = self.page.evaluate(
            """async expression => {
                const kernel = window.jupyterapp.shell.currentWidget.sessionContext.session.kernel;
                const request = {code: "", silent: true, user_expressions: {value: `repr(${expression})`}};
                return (await kernel.requestExecute(request).done).content.user_expressions.value;
            }""",
            expression,
        )
        assert result["status"] == "ok", result
        return ast.literal_eval(ast.literal_eval(result["data"]["text/plain"]))

    def wait_until(self, expression):
        deadline = time.monotonic() + TIMEOUT_S
        while not self.evaluate(f"bool({expression})"):
            assert time.monotonic() < deadline, f"Never true: {expression}"
            self.page.wait_for_timeout(100)

    def drag(self, parameter, fraction, within=None):
        """Drag a parameter's slider with the mouse to this fraction of its track."""
        control = (within or self.page).locator(f".llmlab-setting-{parameter}:visible")
        control.locator(".noUi-handle").hover()
        track = control.locator(".noUi-base").bounding_box()
        self.page.mouse.down()
        self.page.mouse.move(track["x"] + fraction * track["width"], track["y"], steps=8)
        self.page.mouse.up()

    def set_dark(self, dark):
        self.page.emulate_media(color_scheme="dark" if dark else "light")
        self.page.wait_for_selector(f"body[data-jp-theme-light={str(not dark).lower()}]", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")


@pytest.fixture(scope="session")
def chromium():
    path = next(filter(None, map(shutil.which, CHROMIUM_NAMES)), None)
    if path is None:
        pytest.skip(f"needs Chromium on PATH, as one of: {', '.join(CHROMIUM_NAMES)}")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="session")
def jupyter_server(chromium, tmp_path_factory):
    home, folder, token = tmp_path_factory.mktemp("jupyter"), tmp_path_factory.mktemp("notebooks"), secrets.token_hex()
    for plugin, values in USER_SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values), encoding="utf-8")
    # Session fixtures start before the one that hides the developer's keys and model from each test.
    private = ("_API_KEY", "_API_TOKEN", "LLMLAB_MODEL")
    environment = {name: value for name, value in os.environ.items() if not name.endswith(private)} | {
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        "IPYTHONDIR": str(home / "ipython"),
        "LLMLAB_STORE": str(home / "store.db"),
        "PYTHONPATH": str(Path(__file__).parent.parent),
    }
    options = [
        "--no-browser",
        "--allow-root",
        "--expose-app-in-browser",
        "--ServerApp.ip=127.0.0.1",
        "--ServerApp.port=0",
        f"--ServerApp.root_dir={folder}",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    log = home / "log.txt"
    with log.open("wb") as output:
        command = [sys.executable, "-m", "jupyterlab", *options]
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + TIMEOUT_S
        # The server writes this file, with its port, a moment after it logs that it is running.
        while not (written := b"".join(path.read_bytes() for path in home.glob("runtime/jpserver-*.json"))):
            assert process.poll() is None and time.monotonic() < deadline, log.read_bytes()
            time.sleep(0.2)
        about = json.loads(written)
        yield Server(f"http://127.0.0.1:{about['port']}", token, folder)
    finally:
        process.terminate()
        process.wait()


@pytest.fixture
def notebook(chromium, jupyter_server):
    from playwright.sync_api import expect

    name = uuid.uuid4().hex
    folder = jupyter_server.folder / name
    folder.mkdir()
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(metadata={"kernelspec": kernel}), folder / "test.ipynb")
    page = chromium.new_page(viewport={"width": 1320, "height": 1500})
    page.set_default_timeout(TIMEOUT_S * 1000)
    expect.set_options(timeout=TIMEOUT_S * 1000 / 2)
    page.goto(f"{jupyter_server.url}/lab/workspaces/{name}/tree/{name}/test.ipynb?token={jupyter_server.token}")
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'", polling=200
    )
    page.evaluate("window.jupyterapp.restored.then(() => window.jupyterapp.shell.collapseLeft())")
    page.wait_for_selector("#jupyterlab-splash", state="detached")
    yield Notebook(page, folder)
    page.evaluate("window.jupyterapp.serviceManager.sessions.shutdownAll()")
    page.close()
