import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from llmlab.errors import InputError
from llmlab.settings import MAX_TOKENS, PARAMETERS
from llmlab.views import figures
from tests.analysis.sweeps import story, sweep, words_on

pytestmark = pytest.mark.filterwarnings("error")  # a missing glyph or a collapsed layout is a failure


def ticks(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def test_a_curve_draws_the_summary_in_order_of_value():
    run = sweep(story, ["1", "0.25", "0.5"], samples=8, held={"top_p": 0.9, "stop": ["END", "x"]})
    ax, table = run.plot("diversity"), run.summary().sort_values("value")
    assert ax.lines[0].get_xydata() == pytest.approx(table[["value", "diversity"]].to_numpy())
    assert np.unique(ax.collections[0].get_paths()[0].vertices[:, 1]) == pytest.approx(
        np.unique(table[["diversity_low", "diversity_high"]])
    )
    assert "held fixed: top_p=0.9, 2 stop strings" in words_on(ax)
    assert "n = 8 per value" in words_on(ax)


@pytest.mark.parametrize("what", ["length", "finish_reasons", "tokens", "cost"])
def test_a_plot_draws_only_on_the_axes_that_it_is_given(what):
    left, right = Figure(figsize=(10, 5)).subplots(1, 2)
    assert sweep(lambda *_: {"cost": 0.25}).plot(what, ax=left) is left
    assert left.has_data()
    assert not right.has_data()


@pytest.mark.parametrize(
    ("parameter", "expected"), [("top_k", ["1", "5", "off"]), ("presence_penalty", ["off", "1", "5"])]
)
def test_off_stands_apart_at_the_end_where_the_parameter_does_least(parameter, expected):
    run = sweep(story, ["5", "off", "1"], parameter=parameter)
    ax = run.plot("length")
    assert ticks(ax) == ticks(run.plot("finish_reasons")) == expected
    assert [
        list(line.get_xdata()) for line in ax.lines if line.get_marker() == "o" and line.get_linestyle() == "-"
    ] == [[1, 5]]


@pytest.mark.parametrize("parameter", [*PARAMETERS.values(), MAX_TOKENS], ids=lambda parameter: parameter.name)
def test_every_default_grid_leaves_room_for_its_labels(parameter):
    labels = [f"{value:g}" for value in parameter.grid]
    ax = sweep(lambda *_: "a b", [*labels, "off"], parameter=parameter.name, samples=2).plot("length")
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) == len(labels) + 1
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert ax.lines[1].get_xdata() == pytest.approx(parameter.grid)
    assert ("scale" in ax.get_xlabel()) == (ax.get_xscale() != "linear")


def test_missing_rows_are_visible():
    def reply(label, prompt, sample):
        if label == "2" or (label, sample) == ("1", 3):
            return None
        return {"error": "busy"} if (label, sample) == ("1", 0) else {"finish_reason": "length"}

    run = sweep(reply, ["0.5", "1", "2", "3"])
    ax = run.plot("length")
    for phrase in ("unfinished: 11 of 16 rows", "1 failed", "10 of 11 cut off", "n down to 2 of 4", "no figure at 2"):
        assert phrase in words_on(ax)
    assert [list(line.get_xdata()) for line in ax.lines if line.get_markerfacecolor() == "white"] == [[1]]
    assert np.isnan(ax.lines[0].get_ydata()[2])
    bars = run.plot("finish_reasons")
    assert [text.get_text() for text in bars.get_legend().get_texts()] == ["length (cut off)", "failed", "not run"]
    assert [stack.datavalues.tolist() for stack in bars.containers] == [
        [1, 0.5, 0, 1],
        [0, 0.25, 0, 0],
        [0, 0.25, 1, 0],
    ]


def test_the_legend_clears_a_two_line_tick_label():
    ax = sweep(story, ["5", "default (50)"], parameter="top_k").plot("tokens")
    ax.figure.draw_without_rendering()
    assert not ax.get_legend().get_window_extent().overlaps(ax.xaxis.label.get_window_extent())


def test_token_bars_split_the_usage_and_count_what_is_unknown():
    def reply(_, __, sample):
        return {"completion_tokens": 30 if sample else None, "reasoning_tokens": 20}

    ax = sweep(reply).plot("tokens")
    assert [stack.datavalues[0] for stack in ax.containers] == [9, 20, 10]
    assert "2 without token counts" in words_on(ax)


@pytest.mark.parametrize("name", ["$$", "$x_$", r"\$^$", "a\nb", "_hidden"])
def test_names_are_drawn_literally(name):
    run = sweep(lambda *_: {name: 1.0, "finish_reason": name}, model=name, scores=[name], model_labelled=[name])
    shown = name.replace("\n", "↵")
    for ax, expected in ((run.plot(name), f"{shown} (model-labelled)"), (run.plot("finish_reasons"), shown)):
        ax.figure.draw_without_rendering()
        drawn = [text._preprocess_math(text.get_text()) for text in ax.findobj(Text)]
        assert (expected, False) in drawn


@pytest.mark.parametrize("has_font", [True, False])
def test_chinese_is_never_a_row_of_boxes(has_font, monkeypatch):
    if not has_font:
        monkeypatch.setattr(figures, "fonts", lambda: ["DejaVu Sans"])
    elif len(figures.fonts()) == 1:
        pytest.skip("no Chinese font is installed")
    ax = sweep(lambda *_: {"礼貌": 1.0}).plot("礼貌")
    ax.figure.savefig(io.BytesIO())
    assert ax.get_title() == ("礼貌" if has_font else r"\u793c\u8c8c")
    assert ("install" in words_on(ax)) != has_font


@pytest.mark.parametrize(
    "run",
    [
        sweep(lambda *_: None),
        sweep(lambda *_: {"error": "down"}),
        sweep(lambda *_: "", ["off"]),
        sweep(story, ["1"], samples=1, scores=["good"]),
        sweep(lambda *_: {"completion_tokens": None}, [str(value) for value in range(40)], samples=2),
    ],
    ids=["no rows", "all failed", "all empty", "one row", "no usage and many values"],
)
def test_the_overview_of_an_awkward_run(run):
    figure = run.plot()
    figure.draw_without_rendering()
    for ax in figure.axes:
        assert (
            np.isfinite(ax.dataLim.intervaly).all()
            or "Nothing to draw" in words_on(ax)
            or ax.get_title() == "How replies ended"
        )


def test_the_tradeoff_has_a_named_point_for_each_value():
    run = sweep(story, ["0.2", "1", "off"], samples=16)
    ax = run.tradeoff("good")
    assert ax.lines[1].get_xydata() == pytest.approx(
        run.summary(["diversity", "good"])[["diversity", "good"]].to_numpy()
    )
    assert {"0.2", "1", "off"} <= {text.get_text() for text in ax.texts}


def test_what_cannot_be_drawn_is_explained():
    run = sweep(story)
    for what, message in (
        ("cost", "pass prices="),
        ("perplexity", "needs logprobs"),
        ("finish_reason", "'finish_reasons'"),
    ):
        with pytest.raises(InputError, match=message):
            run.plot(what)
    with pytest.raises(InputError, match="name one thing"):
        run.plot(ax=Figure().subplots())


def test_a_whole_array_of_axes_is_explained():
    run = sweep(story)
    with pytest.raises(InputError, match="one matplotlib Axes"):
        run.plot("length", ax=Figure().subplots(1, 2))
