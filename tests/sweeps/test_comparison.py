import pytest

from llmlab.errors import InputError
from llmlab.sweeps.comparison import compare
from tests.analysis.sweeps import story, sweep, words_on

pytestmark = pytest.mark.filterwarnings("error")


def test_two_models_side_by_side():
    calm = sweep(story, ["0.2", "0.5"], samples=24, model="calm")
    wild = sweep(lambda _, *place: story("4", *place), ["0.5", "off"], samples=24, model="wild")
    both = compare(calm, wild)
    table, ax = both.summary(), both.plot()
    assert table[["run", "label"]].to_numpy().tolist() == [
        ["http/calm", "0.2"],
        ["http/calm", "0.5"],
        ["http/wild", "0.5"],
        ["http/wild", "off"],
    ]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["http/calm", "http/wild"]
    assert ax.lines[1].get_ydata() == pytest.approx(table["diversity"][:2])
    gap = both.differences("diversity").iloc[0]
    assert gap[["run", "label", "verdict"]].tolist() == ["http/wild", "0.5", "differs"]
    assert gap["difference"] == pytest.approx(table["diversity"][2] - table["diversity"][1])
    assert both.frame.groupby("run").size().tolist() == [48, 48]
    assert "own tokens" in words_on(both.plot("length"))
    assert "http/wild" in both._repr_html_()


def test_prompts_are_matched_by_text_and_the_rest_left_out():
    one = sweep(lambda _, prompt, __: {"prompt": "AB"[prompt], "completion_tokens": (10, 90)[prompt]}, prompts=2)
    other = sweep(lambda _, prompt, __: {"prompt": "CA"[prompt], "completion_tokens": (50, 10)[prompt]}, prompts=2)
    both = compare([one, other], names=["one", "other"])
    assert both.summary("length")["length"].tolist() == [10] * 4
    assert "left out: 2 prompts" in words_on(both.plot())


def test_runs_of_different_sizes_are_compared_at_equal_n():
    both = compare(*(sweep(lambda _, __, sample: f"own{sample}", samples=n) for n in (3, 9)))
    assert both.summary("vendi")["vendi"].tolist() == pytest.approx([3] * 4)
    assert both.names == ["run 1", "run 2"]


def test_other_differences_between_the_runs_are_flagged():
    plain = sweep(story, held={"max_tokens": 48})
    other = sweep(lambda *place: story(*place) | {"system": "Be brief."}, held={"max_tokens": 48, "top_p": 0.5})
    both = compare(plain, other)
    assert both.names == ["top_p=off", "top_p=0.5"]
    assert both.notes[0] == "The runs also differ in top_p and system prompt."
    assert "also differ in top_p and system prompt" in words_on(both.plot())


def test_a_score_that_one_run_lacks_is_shown_as_missing():
    both = compare(sweep(story, scores=["good"], model_labelled=["good"]), sweep(lambda *_: "a b", model="other"))
    assert "http/other: no good" in words_on(both.plot("good"))
    assert "model-labelled" in both.plot("good").get_title()
    assert both.plot().get_title() == "Diversity"


def test_runs_that_cannot_be_compared_are_refused():
    run = sweep(story)
    for others, message in (
        ([], "two or more runs"),
        ([run.frame], "two or more runs"),
        ([sweep(story, parameter="top_p")], "different parameters"),
        ([sweep(lambda *_: {"prompt": "Another"})], "no prompt in common"),
    ):
        with pytest.raises(InputError, match=message):
            compare(run, *others)
    with pytest.raises(InputError, match="2 different names"):
        compare(run, run, names=["a", "a"])
    with pytest.raises(InputError, match="no value in common"):
        compare(run, sweep(story, ["2"])).differences("length")
