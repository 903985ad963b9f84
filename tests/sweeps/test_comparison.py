import pytest

from llmlab import matches
from llmlab.errors import InputError
from llmlab.sweeps.comparison import compare
from tests.analysis.sweeps import story, sweep, words_on

pytestmark = pytest.mark.filterwarnings("error")


def test_two_models_side_by_side():
    calm = sweep(story, ["0.2", "0.5"], samples=24, model="calm")
    wild = sweep(lambda _, *place: story("4", *place), ["0.5", "off"], samples=24, model="wild")
    both = compare(calm, wild)
    table, ax = both.summary(), both.plot("diversity")
    assert table[["variant", "label"]].to_numpy().tolist() == [
        ["http/calm", "0.2"],
        ["http/calm", "0.5"],
        ["http/wild", "0.5"],
        ["http/wild", "off"],
    ]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["http/calm", "http/wild"]
    assert ax.lines[1].get_ydata() == pytest.approx(table["diversity"][:2])
    gap = both.differences("diversity").iloc[0]
    assert gap[["variant", "label", "verdict"]].tolist() == ["http/wild", "0.5", "differs"]
    assert gap["difference"] == pytest.approx(table["diversity"][2] - table["diversity"][1])
    assert both.frame.groupby("variant").size().tolist() == [48, 48]
    assert "own tokens" in words_on(both.plot("length"))
    assert "http/wild" in both._repr_html_()


def test_prompts_are_matched_by_text_and_the_rest_left_out():
    one = sweep(lambda _, prompt, __: {"prompt": "AB"[prompt], "completion_tokens": (10, 90)[prompt]}, prompts=2)
    other = sweep(lambda _, prompt, __: {"prompt": "CA"[prompt], "completion_tokens": (50, 10)[prompt]}, prompts=2)
    both = compare([one, other], names=["one", "other"])
    assert both.summary("length")["length"].tolist() == [10] * 4
    assert "left out: 2 prompts" in words_on(both.plot("length"))


def test_runs_of_different_sizes_are_compared_at_equal_n():
    both = compare(*(sweep(lambda _, __, sample: f"own{sample}", samples=n) for n in (3, 9)))
    assert both.summary("vendi")["vendi"].tolist() == pytest.approx([3] * 4)
    assert both.info.variants == ["run 1", "run 2"]


def test_other_differences_between_the_runs_are_flagged():
    plain = sweep(story, held={"max_tokens": 48})
    other = sweep(lambda *place: story(*place) | {"system": "Be brief."}, held={"max_tokens": 48, "top_p": 0.5})
    both = compare(plain, other)
    assert both.info.variants == ["top_p=off", "top_p=0.5"]
    assert both.notes[0] == "The runs also differ in top_p and system prompt."
    assert "also differ in top_p and system prompt" in words_on(both.plot("length"))


def test_a_score_that_the_runs_do_not_share_is_refused_until_they_are_scored_together():
    one, other = sweep(story).score(right=lambda row: True), sweep(lambda *_: "a b", model="other")
    for second, cause in ((other, "http/other was not scored"), (other.score(right=lambda row: 0), "different rules")):
        both = compare(one, second)
        with pytest.raises(InputError, match=cause):
            both.plot("right")
        rescored = both.score(right=lambda row: row.text == "a b")
        assert rescored.best("right").variant == "http/other"
        assert not any("left out" in note for note in rescored.notes)


def test_runs_of_different_parameters_are_ranked():
    both = compare(
        sweep(story, ["0.1"], parameter="min_p", samples=40), sweep(story, ["0.9"], parameter="top_p", samples=40)
    )
    assert both.info.labels == ["min_p = 0.1", "top_p = 0.9"]
    assert (both.best("good").parameter, both.best("good").value) == ("min_p", 0.1)
    assert len(both.plot("good").get_yticklabels()) == 2


def test_runs_that_cannot_be_compared_are_refused():
    run = sweep(story)
    for others, message in (
        ([], "two or more runs"),
        ([run.frame], "two or more runs"),
        ([sweep(lambda *_: {"prompt": "Another"})], "no prompt in common"),
    ):
        with pytest.raises(InputError, match=message):
            compare(run, *others)
    with pytest.raises(InputError, match="2 different names"):
        compare(run, run, names=["a", "a"])
    with pytest.raises(InputError, match="no value in common"):
        compare(run, sweep(story, ["2"])).differences("length")


def test_scores_that_only_look_alike_are_left_out():
    def shorter_than(limit):
        return lambda row: len(row.text) < limit

    def expecting(answer):
        return sweep(lambda *_: {"text": "yes", "expected": answer}).score(good=matches())

    plain = sweep(lambda *_: "a reply")
    for runs in (
        [plain.score(good=shorter_than(limit)) for limit in (3, 30)],
        [expecting("yes"), expecting("no")],
        [sweep(lambda *_: {"good": 0.0}, scores=["good"]), expecting("yes")],
    ):
        with pytest.raises(InputError, match="good is left out"):
            compare(*runs).best("good")
    assert compare(*(plain.score(good=shorter_than(3)) for _ in range(2))).info.scores == ["good"]


def test_a_swept_parameter_is_never_named_as_off():
    runs = sweep(story, parameter="top_p", held={"min_p": 0}), sweep(story, parameter="min_p", held={"top_p": 1})
    assert compare(*runs).info.variants == ["top_p", "min_p"]


def test_prompts_that_share_only_their_numbers_are_not_paired():
    def numbered(question):
        return sweep(lambda _, n, __: {"prompt": f"{n}. {question}{n}", "No": n, "q": f"{question}{n}"}, prompts=3)

    with pytest.raises(InputError, match="no prompt in common"):
        compare(numbered("a"), numbered("z"))
