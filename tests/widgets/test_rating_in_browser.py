"""The rating widget in real JupyterLab."""

import re

import pytest

from tests.browser import lab_only

pytestmark = pytest.mark.slow

MERITS = {0.1257: "fair", 0.6257: "good"}
CELLS = (
    "window.jupyterapp.shell.currentWidget.content.widgets.map(cell => cell.model.type + cell.model.sharedModel.source)"
)


@pytest.fixture
def rate(notebook, stub):
    stub.reply = lambda body: f"{MERITS[body['temperature']]} <b>tale</b> $x$ {body['seed']}"

    def rate():
        sweep = f"sweep('Tell one.', 'temperature', {list(MERITS)}, samples=20, seed=1)"
        notebook.run(f"from llmlab import Lab\nrun = Lab('endpoint/m', base_url={stub.url!r}, store='runs.db').{sweep}")
        board = notebook.run("run.rate()").locator(".llmlab-rating[data-keys]")
        board.locator(".llmlab-rating-reply").first.wait_for()
        return board

    return rate


def wait_for_picks(board, picks):
    from playwright.sync_api import expect

    expect(board.get_by_role("status")).to_contain_text(re.compile(rf"\b{picks} picks?\b"))
    expect(board.locator(".llmlab-rating-answered")).to_have_count(0)


def good_is_left(board):
    return board.locator(".llmlab-rating-reply").first.inner_text().startswith("good <b>tale</b> $x$")


@lab_only
def test_mouse_and_keys_pick_blind_and_the_picks_survive_a_restart(notebook, rate):
    board, page = rate(), notebook.page
    cells = page.evaluate(CELLS)
    board.get_by_role("button", name="Left" if good_is_left(board) else "Right").click()
    wait_for_picks(board, 1)
    for key in (
        "Enter",
        "x",
        "m",
        "a",
        "b",
        "d",
        "d",
        "3",
        "z",
        "ArrowUp",
    ):  # each would change the notebook or leave the cell
        page.keyboard.press(key)
    for key, picks in (("t", 2), ("ArrowDown", 3), ("u", 2), ("Backspace", 1), ("u", 0)):
        page.keyboard.press(key)
        wait_for_picks(board, picks)
    for picks in range(1, 11):
        assert "leader is clear" not in board.inner_text().replace("No leader", "")
        page.keyboard.press([("2", "1"), ("ArrowRight", "ArrowLeft")][picks % 2][good_is_left(board)])
        wait_for_picks(board, picks)
        assert not re.search(r"temperature|\.[16]257", board.evaluate("board => board.outerHTML"))
    assert "The leader is clear" in board.inner_text()
    assert page.evaluate(CELLS) == cells
    notebook.assert_legible(board)

    page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    wait_for_picks(rate(), 10)
    assert notebook.evaluate("(run.best('preference').value, run.best('preference').score)") == (0.6257, 1)


def test_keys_pressed_while_the_kernel_is_busy_pick_only_the_pair_on_show(notebook, rate):
    board = rate()
    board.locator(".llmlab-rating-prompt").click()
    notebook.assert_legible(board)
    notebook.start("import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)")
    for key in "1212":
        notebook.page.keyboard.press(key)
    (notebook.folder / "go").touch()
    wait_for_picks(board, 1)
    assert notebook.evaluate("int(run.frame.preference.count())") == 2
