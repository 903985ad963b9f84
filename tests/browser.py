"""A real JupyterLab on loopback, driven through headless Chromium. One server and one browser serve all tests.

Ask for the `notebook` fixture, and mark the test slow. Where JupyterLab is not installed, as beside Colab's pins, the
same tests run in Notebook 6.
"""

import ast
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import nbformat
import pytest

from tests.legibility import illegible

CHROMIUM_NAMES = ["chromium", "chromium-browser", "google-chrome", "chrome"]
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LAB_OPTIONS = [
    "--expose-app-in-browser",
    "--ServerApp.jpserver_extensions=jupyter_lsp=False",
    "--LabApp.news_url=",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
USER_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
TIMEOUT_S = 90
IS_LAB = find_spec("jupyterlab") is not None
HANDLE = ".noUi-handle, .ui-slider-handle"  # of a slider, in ipywidgets 8 and 7
TYPESET = "mjx-container, .MathJax"
lab_only = pytest.mark.skipif(not IS_LAB, reason="needs JupyterLab")


@dataclass
class Server:
    url: str
    token: str
    folder: Path


class Notebook:
    """An open notebook with a kernel of its own. `page` is Playwright's."""

    KERNEL = "window.jupyterapp.shell.currentWidget.sessionContext.session.kernel"

    def __init__(self, page, folder):
        self.page, self.folder = page, folder

    def open(self, server):
        name = self.folder.name
        self.page.goto(f"{server.url}/lab/workspaces/{name}/tree/{name}/test.ipynb?token={server.token}")
        self.page.wait_for_function(f"{self.KERNEL.replace('.', '?.')}?.status == 'idle'", polling=200)
        self.page.evaluate("window.jupyterapp.restored.then(() => window.jupyterapp.shell.collapseLeft())")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def close(self):
        self.page.evaluate("window.jupyterapp.serviceManager.sessions.shutdownAll()")
        self.page.close()

    def run(self, code, *, fails=False):
        """Run `code` in a new last cell, wait for it to end, and return a locator of its output."""
        output, errors = self._run(code)
        assert bool(errors) == fails, errors
        return output

    def start(self, code):
        """Run `code` without waiting for it."""
        self.page.evaluate(f"code => void {self.KERNEL}.requestExecute({{code}})", code)

    def interrupt(self):
        self.page.evaluate(f"{self.KERNEL}.interrupt()")

    def _run(self, code):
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
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index).locator(".jp-OutputArea"), errors

    def evaluate(self, expression):
        """The value of a Python expression in the kernel. Its repr must be a literal."""
        result = self._user_expression(f"repr({expression})")
        assert result["status"] == "ok", result
        return ast.literal_eval(ast.literal_eval(result["data"]["text/plain"]))

    def _user_expression(self, value):
        request = {"code": "", "silent": True, "user_expressions": {"value": value}}
        reply = self.page.evaluate(
            f"async request => (await {self.KERNEL}.requestExecute(request).done).content", request
        )
        return reply["user_expressions"]["value"]

    def wait_until(self, expression):
        deadline = time.monotonic() + TIMEOUT_S
        while not self.evaluate(f"bool({expression})"):
            assert time.monotonic() < deadline, f"Never true: {expression}"
            self.page.wait_for_timeout(100)

    def drag(self, parameter, fraction, within=None):
        """Drag a parameter's slider with the mouse to this fraction of its track."""
        control = (within or self.page).locator(f".llmlab-setting-{parameter}:visible")
        control.locator(HANDLE).hover()
        track = control.locator(".noUi-base, .ui-slider").bounding_box()
        self.page.mouse.down()
        self.page.mouse.move(track["x"] + fraction * track["width"], track["y"], steps=8)
        self.page.mouse.up()

    def assert_legible(self, element):
        """In this locator, light and dark, no text is under 12 px or a contrast of 4.5:1."""
        faults = []
        for dark in (True, False):
            self.set_dark(dark)
            faults += [f"{'dark' if dark else 'light'}: {fault}" for fault in dict.fromkeys(illegible(element))]
        assert not faults, "\n".join(faults)

    def set_dark(self, dark):
        self.page.emulate_media(color_scheme="dark" if dark else "light")
        self.page.wait_for_selector(f"body[data-jp-theme-light={str(not dark).lower()}]", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")


class ClassicNotebook(Notebook):
    KERNEL = "Jupyter.notebook.kernel"

    def open(self, server):
        # At its start, the page asks the kernel for widgets in two ways. The second answer makes it draw its outputs
        # again, which blanks any widget that is already there. So both answers must be in before a cell is run.
        with self.page.expect_console_message(lambda message: "jupyter.widget.control" in message.text):
            self.page.goto(f"{server.url}/notebooks/{self.folder.name}/test.ipynb?token={server.token}")
        self.page.evaluate(f"{self.KERNEL}.widget_manager._get_comm_info()")
        self.page.wait_for_selector(".kernel_idle_icon")

    def close(self):
        self.page.evaluate("new Promise(done => Jupyter.notebook.session.delete(done, done))")
        self.page.close()

    def start(self, code):
        self.page.evaluate(f"code => void {self.KERNEL}.execute(code, {{}}, {{silent: false}})", code)

    def set_dark(self, dark):
        """Notebook 6 has one theme."""

    def _run(self, code):
        index, errors = self.page.evaluate(
            """code => new Promise(done => {
                const cell = Jupyter.notebook.insert_cell_at_bottom("code"), index = Jupyter.notebook.ncells() - 1;
                const errors = () => cell.output_area.toJSON().filter(o => o.output_type == "error");
                cell.set_text(code);
                cell.events.one("finished_iopub.Kernel", function ended(_, {msg_id}) {
                    if (msg_id == cell.last_msg_id) done([index, errors().map(o => o.traceback.join("\\n"))]);
                    else cell.events.one("finished_iopub.Kernel", ended);
                });
                cell.execute(false);
            })""",
            code,
        )
        return self.page.locator("#notebook .cell").nth(index).locator(".output"), errors

    def _user_expression(self, value):
        return self.page.evaluate(
            """value => new Promise(done => Jupyter.notebook.kernel.execute(
                "", {shell: {reply: ({content}) => done(content.user_expressions.value)}}, {user_expressions: {value}}
            ))""",
            value,
        )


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
    server = "ServerApp" if IS_LAB else "NotebookApp"
    options = ["--no-browser", "--allow-root", f"--{server}.ip=127.0.0.1", f"--{server}.port={_free_port()}"]
    options += LAB_OPTIONS if IS_LAB else []
    log = home / "log.txt"
    with log.open("wb") as output:
        command = [sys.executable, "-m", "jupyterlab" if IS_LAB else "notebook", *options]
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + TIMEOUT_S
        # The server writes this file, with its port, a moment after it logs that it is running.
        while not (written := b"".join(path.read_bytes() for path in home.glob("runtime/*server-*.json"))):
            assert process.poll() is None and time.monotonic() < deadline, log.read_bytes()
            time.sleep(0.2)
        about = json.loads(written)
        yield Server(f"http://127.0.0.1:{about['port']}", token, folder)
    finally:
        process.terminate()
        process.wait()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return placeholder.getsockname()[1]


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
    opened = (Notebook if IS_LAB else ClassicNotebook)(page, folder)
    opened.open(jupyter_server)
    yield opened
    opened.close()
