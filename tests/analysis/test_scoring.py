import json

import pytest
from pydantic import BaseModel

from llmlab.analysis.scoring import matches, valid_json
from llmlab.errors import InputError
from tests.analysis.sweeps import sweep


def run_of(*rows):
    return sweep(lambda _, __, sample: rows[sample], ["1"], samples=len(rows))


def scores(scorer, *rows):
    run = run_of(*rows).score(s=scorer)
    return [None if score != score else score for score in run.frame["s"]], run.info.notes


@pytest.mark.parametrize(
    ("how", "expected", "right", "wrong"),
    [
        ("exact", "Paris", [" paris.\n", "PARIS"], ["Paris, France", ""]),
        ("exact", "北京", ["北京。"], ["北京市"]),
        ("exact", 4.0, ["4", "４"], ["42"]),
        ("exact", ["grey", "gray"], ["Gray"], ["blue"]),
        ("contains", "4", ["It is 4.", "答案是4个", "3-4", "- 4"], ["42", "It is -4.", "4.5", "1.4", "4,000"]),
        ("contains", "New York", ["in new\nyork!"], ["New Yorker"]),
        ("contains", "北京", ["首都是北京市"], ["南京"]),
        ("contains", "C++", ["Use C++."], ["Use C."]),
        ("regex", r"^\d{3}-\d+$", ["555-12"], ["x555-12"]),
        ("number", "1200", ["2 x 600 = 1,200.", "$1200.00", "1.2e3", "共1200元"], ["1200 or 5", "-1200", "none"]),
        ("number", -0.5, ["-.5", "−0.50", "-1/2", "是-0.5", "-$0.50"], ["0.5", "0-0.5"]),
        ("number", 0, ["0.0"], ["1e-12", ""]),
        ("number", "9007199254740993", ["9007199254740993"], ["9007199254740992"]),
    ],
)
def test_matches(how, expected, right, wrong):
    found, notes = scores(matches(how), *({"text": text, "expected": expected} for text in right + wrong))
    assert found == [1] * len(right) + [0] * len(wrong)
    assert not notes


def test_a_tolerance_and_another_column():
    rows = [{"text": text, "answer": "3.14159"} for text in ("3.14", "3.2")]
    assert scores(matches("number", column="answer", tolerance=0.01), *rows)[0] == [1, 0]


def test_a_model_that_loops_on_digits_is_just_wrong():
    assert scores(matches("number"), {"text": "1" * 6000, "expected": "1"}) == ([0], [])


def test_a_prompt_with_no_answer_is_not_scored():
    assert scores(matches("contains"), *({"text": "a", "expected": e} for e in ("a", None, " ")))[0] == [1, None, None]


class Tide(BaseModel):
    height: int


@pytest.mark.parametrize("schema", [Tide, Tide.model_json_schema()])
def test_valid_json(schema):
    texts = [
        '{"height": 3}',
        '{"height": "3"}',
        "[]",
        '{"height":',
        "NaN",
        "",
        "[" * 100_000,
        '```json\n{"height": 3}\n```',
    ]
    assert scores(valid_json(), *texts) == ([1, 1, 1, 0, 0, 0, 0, 0], [])
    assert scores(valid_json(schema), *texts) == ([1, 0, 0, 0, 0, 0, 0, 0], [])


def test_failed_rows_are_not_scored_and_cut_off_ones_are():
    rows = ["{}", {"text": "{}", "error": "closed"}, {"text": "{", "finish_reason": "length"}]
    run = run_of(*rows).score(json=valid_json())
    assert run.summary("json").loc[0, ["json", "n", "failed"]].tolist() == [0.5, 2, 1]


def test_a_scorer_that_raises_loses_no_rows_and_does_not_flatter_cut_off_ones():
    rows = ['{"ok": true}', "{}", {"text": '{"ok', "finish_reason": "length"}]
    found, notes = scores(lambda row: json.loads(row.text)["ok"], *rows)
    assert found == [1, None, 0]
    assert "raised on 2 rows" in notes[0].fact
    assert "KeyError: 'ok'" in notes[0].quote


def test_a_scorer_that_always_raises_scores_nothing():
    found, notes = scores(lambda row: row.txet, "a", {"finish_reason": "length"})
    assert found == [None, None]
    assert "Did you mean 'text'" in notes[0]
    assert "not a str" in scores(lambda row: "1", "a")[1][0]


def test_a_row_gives_any_column_and_earlier_scores():
    run = run_of({"text": "abc", "items": 2, "Unit price": 5})
    scored = run.score(a=lambda row: row.items * row["Unit price"], b=lambda row: row.a + 1).frame
    assert scored.loc[0, ["a", "b"]].tolist() == [10, 11]
    assert "a" not in run.frame


def test_a_frame_scorer_gets_the_answered_rows():
    class Lengths:
        def score_frame(self, frame):
            return frame["text"].str.len()

    assert scores(Lengths(), "a", {"error": "x"}, "abc")[0] == [1, None, 3]


@pytest.mark.parametrize(
    ("scorers", "message"),
    [
        ({"text": len}, "can't be called 'text'"),
        ({"length": len}, "can't be called 'length'"),
        ({"topic": len}, "can't be called 'topic'"),
        ({"s": "exact"}, "must be a function"),
        ({"s": valid_json}, r"s=valid_json\(\)"),
        ({"s": matches()}, "column 'expected'"),
    ],
)
def test_bad_scorers_are_refused(scorers, message):
    with pytest.raises(InputError, match=message):
        run_of({"topic": "tides"}).score(**scorers)


def test_bad_arguments_are_refused():
    with pytest.raises(InputError, match="Did you mean 'contains'"):
        matches("contain")
    with pytest.raises(InputError, match="tolerance"):
        matches("number", tolerance=-1)
    with pytest.raises(InputError, match="A schema is"):
        valid_json("object")


def test_a_score_cannot_take_the_place_of_an_interval():
    for names in (["ok", "ok_low"], ["diversity_n"]):
        with pytest.raises(InputError, match="would clash"):
            run_of("a").score(**dict.fromkeys(names, bool))
    assert run_of("a").score(too_high=bool).frame["too_high"][0] == 1
