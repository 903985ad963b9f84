import math

import pytest

from llmlab.errors import InputError
from llmlab.explorer.bars import bars_html, outlook_frame, percent, plot_outlook
from llmlab.explorer.coloured import coloured
from llmlab.protocol import Completion
from llmlab.views.figures import png
from tests.explorer.test_exploration import THREE, explore


@pytest.mark.parametrize(
    ("probability", "text"), [(0, "0%"), (1e-9, "<0.1%"), (0.1234, "12.3%"), (0.9999, ">99.9%"), (1, "100%")]
)
def test_rounding_never_claims_certainty(probability, text):
    assert percent(probability) == text


def test_html_frame_and_figure_hold_the_same_numbers():
    outlook = explore(THREE, top_p=0.9).outlook()
    frame, page = outlook_frame(outlook), bars_html(outlook)
    assert frame["final"].tolist() == pytest.approx([2 / 3, 1 / 3, 0])
    assert all(part in page for part in ("--low:66.7%", "--low:60.0%", "cut by top_p", "top_p 0.9 (2 left)"))
    for ax, column in zip(plot_outlook(outlook).axes, ("raw", "final"), strict=True):
        assert [bar.get_width() for bar in ax.containers[0]] == pytest.approx(frame[column].tolist())


@pytest.mark.filterwarnings("error")
def test_dollars_markup_and_white_space_are_drawn_literally():
    outlook = explore(dict.fromkeys(["$$", "$x_$", "\n", "<b> "], 0.25)).outlook()
    figure = plot_outlook(outlook, "It costs $^ or $_")
    assert png(figure).startswith(b"\x89PNG")
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == [r"\$\$", r"\$x_\$", "↵", "<b>␣"]
    assert "&lt;b&gt;␣" in bars_html(outlook)


def test_a_coloured_reply_shades_by_surprise_and_lists_rivals():
    rivals = [[('"<i>', math.log(0.9))], [(" b", math.log(0.7))], []]
    logprobs = [math.log(0.9), math.log(0.001), None]
    page = coloured(Completion("", "stop", tokens=['"<i>', " a", "?"], logprobs=logprobs, alternatives=rivals)).markup
    assert "<i>" not in page
    assert page.index("20,0.04)") < page.index("20,0.75)") < page.index("underline dotted")
    assert "70.0%  ␣b\n30.0%  all others" in page
    assert "probability unknown" in page and "may be before or after" in page


def test_a_reply_without_logprobs_says_how_to_get_them():
    with pytest.raises(InputError, match="logprobs=5"):
        coloured(Completion("Hi", "stop"))
