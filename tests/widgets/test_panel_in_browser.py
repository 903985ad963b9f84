"""The panel in real JupyterLab. The kernel talks to this process's stub, or runs the embedded model."""

import asyncio

import pytest
from playwright.sync_api import expect

from tests.browser import HANDLE, IS_LAB, TYPESET
from tests.stub import chunk, sse
from tests.widgets.driving import AWKWARD

pytestmark = pytest.mark.slow


def open_panel(notebook, arguments=""):
    output = notebook.run(f"from llmlab import *\nlab = Lab({arguments})\npanel = lab.panel()\npanel")
    expect(output.locator(".llmlab-panel").locator(HANDLE)).to_have_count(8)
    return output


def click(panel, name):
    panel.get_by_role("button", name=name, exact=True).click()


def box(panel, label):
    return (
        panel.locator(f".llmlab-field:visible:has(small:text-is('{label}'))").locator("input, textarea, select").first
    )


def assert_literal(element):
    """The text is drawn as it stands: white space kept, and nothing made of its markup or its dollar signs."""
    expect(element).to_contain_text("你好")
    element.page.wait_for_timeout(500)  # MathJax comes after the text
    assert AWKWARD in element.inner_text()
    assert element.locator(f"{TYPESET}, img[src=x], b:text-is('bold')").count() == 0


def test_dragging_running_and_stopping_the_real_model(notebook):
    panel = open_panel(notebook, "settings=Settings(top_p=0.333, top_k=5000, max_tokens=8)")
    notebook.drag("temperature", 0.5)
    notebook.wait_until("abs(lab.settings.temperature - 1) < 0.04")  # to within a few pixels
    notebook.drag("frequency_penalty", 0)
    notebook.wait_until("lab.settings.frequency_penalty == exact(-2)")
    expect(panel.locator(".llmlab-request:visible")).to_contain_text('"frequency_penalty": -2')
    notebook.run("lab.settings.min_p = 0.0123")
    expect(panel.locator(".llmlab-setting-min_p input")).to_have_value("0.0123")
    click(panel, "Run")
    expect(panel.locator(".llmlab-output:visible")).to_contain_text("8 completion tokens")
    assert notebook.evaluate("(lab.settings.top_p, lab.settings.top_k, lab.settings.min_p)") == (0.333, 5000, 0.0123)

    # A reward for repeating keeps the model from ever ending.
    notebook.run("lab.settings = Settings(temperature=0, frequency_penalty=exact(-2), max_tokens=4000)")
    click(panel, "Run")
    expect(panel.locator(".llmlab-partial span")).not_to_be_empty()
    click(panel, "Stop")
    expect(panel.locator(".llmlab-output:visible")).to_contain_text("[unfinished]")
    expect(panel.get_by_role("button", name="Run", exact=True)).to_be_enabled()


def test_errors_streams_and_awkward_text_stay_in_the_panel(notebook, stub):
    panel = open_panel(notebook, f"'vllm/m', base_url={stub.url!r}, store=False")
    reply = panel.locator(".llmlab-output:visible")
    stub.reply = lambda _: (401, {"error": {"message": "no entry for $5 or $6"}})
    click(panel, "Run")
    expect(panel.get_by_role("alert")).to_contain_text("401")

    stub.reply = lambda _: sse(chunk(AWKWARD), *(chunk(f" word{number}") for number in range(3000)), pause=0.05)
    click(panel, "Run")
    assert_literal(reply)
    elsewhere = notebook.run("import time; time.sleep(0.5); print('another cell')")
    expect(reply).to_contain_text("word40")
    assert elsewhere.inner_text().strip() == "another cell"
    click(panel, "Stop")
    expect(panel.get_by_role("status")).to_have_text("Stopped.")
    expect(panel.get_by_role("alert")).to_have_count(0)

    stub.reply = lambda _: AWKWARD
    click(panel, "Run")
    expect(reply).to_contain_text("finish_reason")
    assert_literal(reply)

    click(panel, "Chat")
    box(panel, "Message").fill("Hello")
    click(panel, "Send")
    panel.locator(".llmlab-log summary").click()
    expect(panel.locator(".llmlab-log details")).to_contain_text('"content": "Hello"')
    assert_literal(panel.locator(".llmlab-log"))

    for display in ("panel.ask.reply", "panel.chat.chat"):
        assert_literal(notebook.run(display))
    # Without this, the checks above would pass in a JupyterLab that typesets nothing.
    expect(notebook.run("from IPython.display import HTML; HTML('$x_1$')").locator(TYPESET)).to_have_count(1)


def test_a_sweep_by_mouse(notebook, stub):
    stub.reply = lambda body: "{}" if body["temperature"] == 0.5 else AWKWARD
    panel = open_panel(notebook, f"'vllm/m', base_url={stub.url!r}, store=False")
    click(panel, "Sweep")
    box(panel, "Prompt").fill(AWKWARD)
    box(panel, "Values").fill("0.5, 1, 1.5")
    panel.get_by_label("Score valid JSON").check()
    expect(panel.locator(".llmlab-request:visible")).to_contain_text("valid_json=valid_json()")
    click(panel, "Estimate")
    expect(panel.get_by_role("status").first).to_contain_text("24 requests")
    click(panel, "Run sweep")
    expect(panel.locator("img.llmlab-plot")).to_be_visible()
    assert len(stub.bodies) == 24
    click(panel, "Outputs")
    assert_literal(panel.locator(".llmlab-result"))
    click(panel, "Best value")
    click(panel, "Use this value")
    expect(panel.locator(".llmlab-setting-temperature input")).to_have_value("0.5")
    click(panel, "Save")
    click(panel, "Save rows")
    expect(panel.locator(".llmlab-result").get_by_role("status")).to_contain_text("Saved")
    assert (notebook.folder / "rows.jsonl").exists()

    assert_literal(notebook.run("panel.sweep.run.grid()"))
    # A Run's own display holds a reply only where a note quotes one.
    notebook.run("def picky(row):\n    if row.value > 0.5: raise ValueError(row.text)\n    return 1")
    shown = notebook.run("panel.sweep.run.score(picky=picky)")
    expect(shown).to_contain_text(AWKWARD)
    notebook.page.wait_for_timeout(500)
    assert shown.locator(f"{TYPESET}, img[src=x]").count() == 0


def test_only_the_confirming_button_spends_and_only_once(notebook, stub):
    stub.reply = lambda body: "fine"
    prompts = notebook.folder / "p.txt"
    prompts.write_text("one\n")
    panel = open_panel(notebook, f"'endpoint/m', base_url={stub.url!r}, prices=Price(1, 1)")
    click(panel, "Sweep")
    box(panel, "Prompts").select_option(label="from a file")
    box(panel, "File").fill("p.txt")
    box(panel, "Values").fill("0.5, 1")
    panel.get_by_label("Ask again").check()
    expect(panel.locator(".llmlab-request:visible")).to_contain_text("fresh=True")
    panel.get_by_role("button", name="Run sweep").dblclick(delay=150)
    notebook.page.wait_for_timeout(500)  # the second click may start an estimate of its own
    notebook.wait_until("panel.sweep.activity.job and not panel.sweep.activity.busy")
    expect(panel.get_by_role("button", name="Send 16 requests")).to_be_visible()
    prompts.write_text("one\ntwo\n")
    click(panel, "Send 16 requests")
    confirm = panel.get_by_role("button", name="Send 32 requests")
    expect(confirm).to_be_visible()
    assert not stub.bodies
    confirm.dblclick()
    expect(panel.locator("img.llmlab-plot")).to_be_visible()
    click(panel, "Run sweep")
    expect(confirm).to_be_visible()
    assert len(stub.bodies) == 32


@pytest.mark.parametrize("how", ["a new panel", "Interrupt", "Interrupt in a cell"])
def test_work_that_goes_on_can_always_be_stopped(notebook, stub, how):
    stub.reply = lambda body: asyncio.sleep(0.2, "fine")
    arguments = f"'endpoint/m', base_url={stub.url!r}, concurrency=1"
    panel = open_panel(notebook, arguments)
    click(panel, "Sweep")
    box(panel, "Samples").fill("100")
    expect(panel.locator(".llmlab-request:visible")).to_contain_text("samples=100")
    click(panel, "Run sweep")
    click(panel, "Send 700 requests")
    notebook.run("first = lab\nfrom llmlab.client.running import running")
    notebook.wait_until("running()")
    if how == "a new panel":
        panel = open_panel(notebook, arguments)
        expect(panel.locator(".llmlab-elsewhere")).to_contain_text("Still running: a temperature sweep of endpoint/m")
        click(panel, "Stop that")
    else:
        if how == "Interrupt in a cell":
            notebook.start("import time; time.sleep(60)")
        notebook.page.wait_for_timeout(1000)
        notebook.interrupt()
        notebook.page.wait_for_timeout(500)
    notebook.wait_until("not running()")
    assert notebook.evaluate("len(first.last_run)") == len(stub.bodies) < 200


def test_keys_pressed_in_a_menu_stay_there(notebook):
    panel = open_panel(notebook)
    menu = panel.locator(".llmlab-setting-top_k select")
    menu.focus()
    notebook.page.keyboard.type("dd", delay=50)
    notebook.wait_until("lab.settings.top_k == 0")
    notebook.page.keyboard.press("ArrowDown")
    notebook.wait_until("lab.settings.top_k == 50")
    expect(menu).to_be_focused()


def test_a_refused_number_stops_run_and_the_key_line_follows_the_environment(notebook, stub):
    panel = open_panel(notebook, f"'vllm/m', base_url={stub.url!r}, store=False")
    panel.locator(".llmlab-setting-top_p input").fill("7")
    click(panel, "Run")
    expect(panel.locator(".llmlab-message-error")).to_contain_text("Mend the top_p box")
    expect(panel.locator(".llmlab-setting-top_p input")).to_have_value("7")
    assert not stub.bodies
    notebook.run("lab.use('groq/m')")
    expect(panel).to_contain_text("GROQ_API_KEY is not set")
    notebook.run("import os; os.environ['GROQ_API_KEY'] = 'unused'")
    expect(panel).to_contain_text("GROQ_API_KEY is set")


# Colab's page can't be had here. This kernel has its name, and loses what it is reported to lose.
LIKE_COLAB = """
import sys, threading, types, ipywidgets
sys.modules["google.colab"] = types.ModuleType("google.colab")
send = ipywidgets.Widget._send
ipywidgets.Widget._send = lambda *a, **k: threading.current_thread() is threading.main_thread() and send(*a, **k)
"""


@pytest.mark.skipif(IS_LAB, reason="needs Colab's pins")
def test_streams_stop_and_sweeps_show_where_a_thread_s_updates_are_lost(notebook, stub):
    notebook.run(LIKE_COLAB)
    panel = open_panel(notebook, f"'vllm/m', base_url={stub.url!r}, store=False")
    stub.reply = lambda _: sse(*(chunk(f" word{number}") for number in range(3000)), pause=0.05)
    click(panel, "Run")
    expect(panel.locator(".llmlab-output:visible")).to_contain_text("word20")
    click(panel, "Stop")
    expect(panel.get_by_role("status")).to_have_text("Stopped.")
    expect(panel.get_by_role("button", name="Run", exact=True)).to_be_enabled()
    stub.reply = lambda body: f"reply {body['seed']}"
    click(panel, "Sweep")
    click(panel, "Run sweep")
    expect(panel.locator("img.llmlab-plot")).to_be_visible()
    expect(panel.get_by_role("button", name="Run sweep")).to_be_enabled()
