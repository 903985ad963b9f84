"""No text in any widget is too small or too faint for a projector."""

import pytest
from playwright.sync_api import expect

from tests.legibility import illegible
from tests.stub import chunk, sse
from tests.widgets.test_panel_in_browser import box, click, open_panel

pytestmark = pytest.mark.slow


def test_the_check_finds_each_kind_of_fault(notebook):
    markup = """
        <p>fine</p> <p style="font-size: 11px">small</p> <p style="color: #777">grey</p>
        <p style="opacity: .4">faded</p>
        <p style="position: relative; isolation: isolate">
        <i style="position: absolute; inset: 0; z-index: -1; background: #333"></i>on a bar</p>
        <input type="text" value="typed" style="color: #aaa">"""
    output = notebook.run(f"import ipywidgets; ipywidgets.HTML({markup!r})")
    expect(output).to_contain_text("on a bar")
    assert [fault.split("'")[1] for fault in illegible(output)] == ["small", "grey", "faded", "on a bar", "typed"]


def test_the_panel(notebook, stub):
    stub.reply = lambda body: f"reply {body.get('seed')}"
    panel = open_panel(notebook, f"'mistral/m', base_url={stub.url!r}, api_key='k', prices=Price(0, 0), store=False")
    notebook.run("lab.settings = Settings(top_k=5, typical_p=0.9, dry_multiplier=0.8, logit_bias={'a': 1})")
    click(panel, "Run")
    panel.get_by_text("From stored to sent").click()
    expect(panel.get_by_role("cell", name="frequency_penalty")).to_be_visible()
    panel.locator(".llmlab-setting-top_p input").fill("7")
    click(panel, "Run")
    expect(panel.locator(".llmlab-message-error")).to_be_visible()
    notebook.assert_legible(panel)

    notebook.run(f"lab.use('vllm/m', base_url={stub.url!r}); lab.settings = Settings(max_tokens=9)")
    click(panel, "Sweep")
    click(panel, "Run sweep")
    expect(panel.locator("img.llmlab-plot")).to_be_visible()
    for page in ("Outputs", "Best value"):
        click(panel, page)
        notebook.evaluate("1")  # once the kernel has drawn it
        notebook.assert_legible(panel)

    notebook.run("def tide(port: str): return 1\npanel.chat.chat.say('Hi'); panel.chat.chat.tools = [tide]")
    stub.reply = lambda _: sse(chunk("half"), pause=0.1, drop=True)
    click(panel, "Chat")
    box(panel, "Message").fill("Hello")
    click(panel, "Send")
    expect(panel.get_by_role("button", name="Keep it")).to_be_enabled()
    panel.locator(".llmlab-log summary").click()
    notebook.assert_legible(panel)


@pytest.mark.parametrize("call", ["lab.explore(three, top_k=2)", "Tree(lab, three, max_tokens=3)"])
def test_the_explorer_and_the_tree(notebook, call):
    notebook.run("from llmlab import Lab\nfrom llmlab.widgets.tree import Tree")
    output = notebook.run(f"lab, three = Lab(), {{'a': 0.6, 'b': 0.3, 'c': 0.1}}\n{call}")
    expect(output.locator(".llmlab-parameter")).to_have_count(8)
    notebook.assert_legible(output)
    output.locator(".llmlab-controls").evaluate("controls => controls.style.width = '420px'")
    assert max(row.bounding_box()["height"] for row in output.locator(".llmlab-parameter").all()) <= 50
