import pytest
from playwright.sync_api import expect

from tests.browser import TYPESET

pytestmark = pytest.mark.slow


def test_drag_pick_and_hand_over(notebook):
    output = notebook.run("from llmlab import Lab\nlab = Lab()\nlab.explore('Once upon a time, there was a')")
    rows = output.locator(".llmlab-bars-row")
    expect(rows).to_have_count(13)
    expect(output).to_contain_text("49,152 kept")

    notebook.drag("temperature", 0)
    expect(rows.first).to_contain_text("100%")
    expect(output.get_by_text("cut by temperature")).to_have_count(11)
    assert notebook.evaluate("lab.settings.temperature") == 0.2
    output.get_by_role("button", name="Use in lab").click()
    notebook.wait_until("lab.settings.temperature == 0")

    token, pick = rows.nth(11).locator("span").inner_text(), output.locator(".llmlab-picks button").nth(11)
    assert pick.bounding_box()["y"] == pytest.approx(rows.nth(11).bounding_box()["y"], abs=3)
    pick.click()
    expect(output.locator(".llmlab-so-far b")).to_have_text(token.replace("␣", " "))
    output.get_by_role("button", name="Step back").click()
    expect(output.locator(".llmlab-so-far b")).to_have_text("")


def test_text_stays_literal(notebook):
    tokens = ["$x_1$", "<b>粗</b>", " \n", '"><img src=x>']
    output = notebook.run(f"from llmlab import Lab\nlab = Lab()\nlab.explore(dict.fromkeys({tokens!r}, 0.25))")
    expect(output.locator(".llmlab-token > span")).to_have_text(["$x_1$", "<b>粗</b>", "␣↵", '"><img␣src=x>'])
    output.locator(".llmlab-picks button").nth(1).click()
    expect(output.locator(".llmlab-so-far")).to_contain_text("<b>粗</b>")

    notebook.run(
        "from llmlab.protocol import Completion\nfrom llmlab.explorer.coloured import coloured\n"
        f"reply = coloured(Completion('', 'stop', tokens={tokens!r}, logprobs=[-1] * 4))"
    )
    reply = notebook.run("reply")
    expect(reply).to_contain_text("$x_1$<b>粗</b>")
    expect(notebook.run("from IPython.display import HTML; HTML('$y$')").locator(TYPESET)).to_have_count(1)
    for shown in (output, reply):
        expect(shown.locator(f"{TYPESET}, img")).to_have_count(0)
