import pytest

from llmlab import InputError, Metric, matches, pass_at
from llmlab.analysis.samples import Samples
from llmlab.sweeps.display.replies import failures_html
from tests.analysis.sweeps import sweep

REPLIES = [["7", "7"], ["7", "It is <b>9</b>"], ["No idea", "8"]]


@pytest.fixture
def run():
    plain = sweep(lambda _, p, s: {"text": REPLIES[p][s], "expected": 7}, prompts=3, samples=2)
    return plain.score(right=matches("number"))


def test_the_worst_prompt_comes_first_with_what_was_expected_read_and_said(run):
    worst, other = run.failures("right").to_dict("records")
    assert worst == {
        "prompt_id": "p2",
        "prompt": "Prompt 2",
        "expected": "7",
        "score": 0,
        "failing": 4,
        "n": 4,
        "read": {"(no answer)": 2, "8": 2},
        "conditions": {"0.5": 2, "1": 2},
        "replies": ["No idea", "8"],
    }
    assert (other["score"], other["replies"]) == (0.5, ["It is <b>9</b>"])
    assert run.failures().equals(run.failures(pass_at(2, "right")))


def test_with_no_failure_it_is_empty(run):
    assert run.query("prompt_id == 'p0'").failures().empty


def test_a_number_fails_by_being_worse_than_the_mean(run):
    table = run.failures(Metric("size", lambda row: len(row.text), less_is_better=True))
    assert list(table["replies"]) == [["It is <b>9</b>"], ["No idea"]]
    with pytest.raises(InputError, match="not a score of single replies"):
        run.failures("diversity")


def test_the_report_and_the_html_show_them_as_text(run, tmp_path):
    for page in (failures_html(Samples(run.frame, run.info)), run.report(tmp_path / "a.html").read_text()):
        assert "2 of 3 prompts had a reply that fails right." in page
        assert "&lt;b&gt;9" in page
        assert "<b>9" not in page
    assert "No idea" not in run.report(tmp_path / "b.html", texts=False).read_text()
