import pytest
from playwright.sync_api import expect

from tests.browser import TYPESET, lab_only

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


@pytest.fixture
def projector(notebook):
    notebook.page.set_viewport_size({"width": 1280, "height": 720})
    notebook.page.evaluate("window.jupyterapp.shell.expandLeft()")
    return notebook


@lab_only
def test_on_a_projector_the_bars_the_slider_and_an_error_are_in_view(projector):
    call = "Lab(store=False).explore('I like cats. I like dogs. I like', no_repeat_ngram_size=3, xtc_probability=0)"
    output = projector.run(f"from llmlab import Lab\n{call}")
    rows, box = output.locator(".llmlab-bars-row"), output.locator(".llmlab-start input[type=text]")
    expect(rows).to_have_count(13)
    output.locator(".llmlab-board").evaluate("board => board.scrollIntoView()")
    for name in ("temperature", "repetition_penalty", "xtc_threshold"):
        projector.drag(name, 0.45)
        for element in (rows.first, rows.last, output.locator(f".llmlab-setting-{name} .noUi-handle")):
            expect(element).to_be_in_viewport(ratio=0.99)
    label = output.get_by_text("cut by no_repeat_ngram_size")
    assert label.evaluate("label => label.scrollWidth <= label.clientWidth")

    box.fill("Roses are")
    box.press("Enter")
    expect(output.locator(".llmlab-so-far")).to_have_text("Roses are▏")
    box.fill("")
    box.press("Enter")
    expect(output.locator(".llmlab-message-error")).to_be_in_viewport()


@lab_only
def test_a_click_opens_a_branch_of_the_tree_and_a_drag_reweights_it(projector):
    output = projector.run(
        "from llmlab import Lab\nLab(store=False).tree({'a': 0.6, 'b': 0.3, 'c': 0.1}, max_tokens=3)"
    )
    replies = output.locator(".llmlab-bars-row.llmlab-reply")
    expect(replies).to_have_count(6)
    pick, branch = output.locator(".llmlab-picks button:enabled").first, output.locator(".llmlab-open").first
    assert pick.bounding_box()["y"] == pytest.approx(branch.bounding_box()["y"], abs=3)
    pick.click()
    expect(replies).to_have_count(9)
    projector.drag("temperature", 0)
    expect(replies).to_have_count(1)
    expect(replies).to_contain_text("100%")
