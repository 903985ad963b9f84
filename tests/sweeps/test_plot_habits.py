"""A plot behaves as seaborn's does."""

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from matplotlib.colors import to_hex

from llmlab import InputError
from llmlab.cli.lessons import execute
from llmlab.resources import shipped
from tests.analysis.sweeps import story, sweep, words_on

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("what", [None, "length"])
def test_pyplot_saves_it(what, tmp_path):
    drawn = sweep(story).plot(what)
    plt.savefig(tmp_path / "plot.png")
    assert drawn.figure is plt.gcf()
    assert np.std(plt.imread(tmp_path / "plot.png")) > 0.05


def test_it_takes_blank_current_axes_and_leaves_used_ones_alone():
    run, blank = sweep(story), plt.subplot(1, 2, 2)
    assert run.plot("length") is blank
    assert run.plot("length").figure is not blank.figure


def test_a_title_and_a_colour_now_or_later():
    ax = sweep(story).plot("length", title="Mine", color="purple")
    assert (ax.get_title(), to_hex(ax.lines[0].get_color())) == ("Mine", "#800080")
    plt.title("Later")
    ax.figure.draw_without_rendering()
    assert not any(ax.title.get_window_extent().overlaps(text.get_window_extent()) for text in ax.texts)
    with pytest.raises(InputError, match="color can't be"):
        sweep(story).plot("length", color="purpel")


def test_runs_on_one_ax_get_a_colour_each_a_legend_and_one_heading():
    ax = sweep(story, ["0.5", "1"], model="calm").plot("length")
    ax.set_title("Mine")
    sweep(story, ["1", "2", "off"], model="wild").plot("length", ax=ax)
    legend = ax.get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["http/calm", "http/wild"]
    assert len({line.get_color() for line in legend.get_lines()}) == 2
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0.5", "1", "2", "off"]
    assert (ax.get_title(), words_on(ax).count("held fixed")) == ("Mine", 1)
    with pytest.raises(InputError, match="shows temperature"):
        sweep(story, parameter="top_p").plot("length", ax=ax)
    ax.clear()
    assert sweep(story, parameter="top_p").plot("length", ax=ax).get_legend() is None


def test_in_a_notebook_each_plot_shows_once(tmp_path):
    root = str(shipped("data").parent)
    cells = [
        f"import sys; sys.path.insert(0, {root!r})\nfrom tests.analysis.sweeps import story, sweep\nrun = sweep(story)",
        "run.plot()",
        "run.plot('length')",
        "for name in ('length', 'diversity'):\n    run.plot(name)",
        "run.plot('length').set_title('Mine')",
        "figure = run.plot()",
        "figure",
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), tmp_path / "n.ipynb")
    shown = [
        sum("image/png" in out.get("data", {}) for out in cell.outputs) for cell in execute(tmp_path / "n.ipynb").cells
    ]
    assert shown == [0, 1, 1, 2, 1, 1, 1]


def test_on_plain_subplots_the_heading_and_the_legend_are_in_the_picture():
    figure, ax = plt.subplots()
    for model in ("calm", "wild"):
        sweep(story, model=model).plot("length", ax=ax)
    figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().y0 >= 0
    assert ax.title.get_window_extent().y1 <= figure.bbox.y1
