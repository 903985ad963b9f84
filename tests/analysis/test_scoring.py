import json

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

from llmlab import InputError, Run, Scorer, bounded, matches, valid_json, valid_tool_call
from llmlab.analysis.scoring import free_score_name
from llmlab.protocol.rows import CAUSED_BY_REPLY
from tests.analysis.sweeps import sweep


def run_of(*rows):
    """Each row is the one reply to a prompt of its own."""
    return sweep(lambda _, prompt, __: rows[prompt], ["1"], prompts=len(rows), samples=1)


def scores(scorer, *rows):
    run = run_of(*rows).score(s=scorer)
    return [None if score != score else score for score in run.frame["s"]], run.info.notes


def test_a_tolerance_and_another_column():
    rows = [{"text": text, "answer": "3.14159"} for text in ("3.14", "3.2")]
    assert scores(matches("number", column="answer", tolerance=0.01), *rows)[0] == [1, 0]


def test_a_model_that_loops_on_digits_is_just_wrong():
    assert scores(matches("number"), {"text": "1" * 6000, "expected": "1"})[0] == [0]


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
    assert scores(valid_json(), *texts)[0] == [1, 1, 1, 0, 0, 0, 0, 0]
    found, (note,) = scores(valid_json(schema), *texts, "```json\n[]\n```")
    assert found == [1, 0, 0, 0, 0, 0, 0, 0, 0]
    assert note.fact == "1 of 9 replies fail s only because their JSON is in a code fence."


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
        ({"difficulty": len}, "can't be called 'difficulty'"),
        ({"correct": valid_json()}, "would replace the column 'correct_answer'"),
        ({"s": valid_json(), "s_answer": len}, "would replace the column 's_answer'"),
        ({"s": "exact"}, "must be a function"),
        ({"s": valid_json}, r"s=valid_json\(\)"),
        ({"s": matches()}, "column 'expected'"),
    ],
)
def test_bad_scorers_are_refused(scorers, message):
    with pytest.raises(InputError, match=message):
        run_of({"topic": "tides", "difficulty": 0.5, "correct_answer": "x"}).score(**scorers)


def test_bad_arguments_are_refused():
    with pytest.raises(InputError, match="Did you mean 'contains'"):
        matches("contain")
    with pytest.raises(InputError, match="tolerance"):
        matches("number", tolerance=-1)
    with pytest.raises(InputError, match="field can't be"):
        matches(field=3)
    for how, labels in (("label", "billing"), ("label", ["billing"]), ("exact", ["a", "b"])):
        with pytest.raises(InputError, match="labels is a list"):
            matches(how, labels=labels)
    for bounds in ((), (1, 1), (5, 0), (0, float("inf")), ("0", 1)):
        with pytest.raises(InputError, match="bounds can't be"):
            bounded(len, *bounds)
    with pytest.raises(InputError, match="A schema is"):
        valid_json("object")


def test_a_score_cannot_take_the_place_of_an_interval():
    for names in (["ok", "ok_low"], ["diversity_n"]):
        with pytest.raises(InputError, match="would clash"):
            run_of("a").score(**dict.fromkeys(names, bool))
    assert run_of("a").score(too_high=bool).frame["too_high"][0] == 1


def tide(port: str):
    """The next tide."""


def declares_bool(row) -> bool:
    raise ValueError


@pytest.mark.parametrize(
    ("scorer", "scale"),
    [
        (matches(), (True, 0, 1)),
        (valid_json(), (True, 0, 1)),
        (valid_tool_call(tide), (True, 0, 1)),
        (lambda row: row.text == "a", (True, 0, 1)),
        (lambda row: np.bool_(True) if row.text == "a" else None, (True, 0, 1)),
        (declares_bool, (True, 0, 1)),
        (lambda row: row.text.count("!"), (False, None, None)),
        (lambda row: float(row.text == "a"), (False, None, None)),
        (lambda row: row.text == "a" or 0.5, (False, None, None)),
        (bounded(lambda row: 1, 1, 5), (False, 1, 5)),
        (bounded(lambda row: 0, low=0), (False, 0, None)),
    ],
)
def test_the_scale_comes_from_what_is_declared_or_from_the_type_returned(scorer, scale):
    scoring = run_of(*({"text": text, "expected": "a"} for text in "ab")).score(s=scorer).info.scorings["s"]
    assert (scoring.pass_or_fail, scoring.low, scoring.high) == scale


def test_a_pass_or_fail_score_is_true_or_false_to_a_later_scorer():
    run = run_of("a", "b").score(a=lambda row: row.text == "a").score(both=lambda row: row.a and len(row.text) < 9)
    assert run.info.scorings["both"].pass_or_fail
    assert run.frame.dtypes[["a", "both"]].tolist() == [float, float]


def test_a_score_must_keep_to_its_bounds():
    assert scores(bounded(lambda row: np.float32(1.0000001), 0, 1), "a")[0] == [1]
    with pytest.raises(InputError, match="gave 7, outside its bounds of 0 to 5"):
        scores(bounded(lambda row: 7, 0, 5), "a")


def test_a_count_that_raises_on_a_cut_off_reply_is_not_made_zero():
    rows = ["[]", "[1]", {"text": "[1,", "finish_reason": "length"}]
    assert scores(lambda row: len(json.loads(row.text)), *rows)[0] == [0, 1, None]


@pytest.mark.parametrize(
    "failure",
    [*({"error": "No.", "error_kind": kind} for kind in CAUSED_BY_REPLY), {"finish_reason": "content_filter"}],
)
def test_a_failure_that_the_reply_caused_fails_a_pass_or_fail_score(failure):
    def reply(_, prompt, sample):
        return {"text": "1", "expected": ["1", None][prompt]} | [{}, failure, {"error": "Down."}][sample]

    frame = (
        sweep(reply, ["1"], prompts=2, samples=3)
        .score(
            right=matches("number"),
            own=lambda row: None if pd.isna(row.expected) else row.text == row.expected,
            json=valid_json(),
            size=lambda row: len(row.text),
        )
        .frame.fillna({"right": -1, "own": -1, "json": -1})
    )
    assert frame["right"].tolist() == frame["own"].tolist() == [1, 0, -1, -1, -1, -1]
    assert frame["json"].tolist() == [1, 0, -1, 1, 0, -1]
    assert frame["right_answer"].notna().tolist() == [True, False, False, True, False, False]
    assert not frame["size"].eq(0).any()


def test_scoring_again_replaces_the_score_its_answers_and_its_notes():
    run = run_of({"text": "It is 4", "expected": "4"}).score(s=matches("exact"))
    assert [note.kind for note in run.info.notes] == ["none pass"]
    run = run.score(s=matches("number"))
    assert (run.frame.s[0], run.frame.s_answer[0], run.info.notes) == (1, "4", [])
    assert run.info.scorings["s"].columns("s") == ["s", "s_answer"]
    with pytest.raises(InputError, match="can't be called 's_answer'"):
        run.score(s_answer=len)
    assert "s_answer" not in run.score(s=lambda row: True).frame


def test_a_free_name_is_one_that_scoring_takes():
    run = run_of({"text": "a", "expected": "a", "correct": 0.5, "correct_2_answer": "b"})
    name = free_score_name("correct", run.frame.columns)
    assert run.score(**{name: matches()}).frame.loc[0, ["correct", "correct_3"]].tolist() == [0.5, 1]
    assert free_score_name("right", run.frame.columns) == "right"


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_answers_and_scales_are_saved(tmp_path, suffix):
    run = run_of(*({"text": text, "expected": "1"} for text in ("½", "?"))).score(s=matches("number"))
    loaded = Run.load(run.save(tmp_path / f"rows.{suffix}"))
    assert loaded.frame.s_answer.equals(run.frame.s_answer)
    assert loaded.info.scorings == run.info.scorings
    assert loaded.score(s=matches("exact")).frame.s_answer.tolist() == ["0.5", "?"]


@pytest.mark.parametrize(
    ("scorer", "rule"),
    [
        (matches(), "matches('exact')"),
        (matches("number", tolerance=0.1, field="n"), "matches('number', tolerance=0.1, field='n')"),
        (matches("label", labels={"yes", "no"}), "matches('label', labels=['no', 'yes'])"),
        (valid_json(), "valid_json()"),
        (valid_json(Tide), "valid_json(Tide)"),
        (valid_json({"type": "array"}), "valid_json({'type': 'array'})"),
        (valid_tool_call([tide]), "valid_tool_call([tide])"),
        (bounded(lambda row: len(row.text), 0, 9), "bounded(lambda row: len(row.text), low=0, high=9)"),
    ],
)
def test_a_scorer_reads_as_its_call(scorer, rule):
    assert isinstance(scorer, Scorer)
    run = run_of({"text": "1", "expected": ["1", "no"]}).score(s=scorer)
    assert repr(scorer) == run.info.scorings["s"].rule == rule


def test_a_built_in_scorer_can_be_called_inside_a_function():
    rows = ({"text": text, "expected": expected} for text, expected in (("It is 4", 4), ("5", 4), ("4", None)))
    assert scores(lambda row: matches("number")(row), *rows)[0] == [1, 0, None]


def test_equal_json_and_equal_calls_are_one_answer():
    calls = [
        [{"id": name, "name": "tide", "arguments": text}]
        for name, text in (("a", '{"port":"x"}'), ("b", '{ "port": "x" }'))
    ]
    rows = (
        {"text": text, "tool_calls": made}
        for text, made in zip(('{"a":1,"b":2}', '{"b": 2, "a": 1}'), calls, strict=True)
    )
    frame = run_of(*rows).score(json=valid_json(), call=valid_tool_call(tide)).frame
    assert set(frame.json_answer) == {'{"a": 1, "b": 2}'}
    assert set(frame.call_answer) == {'tide({"port": "x"})'}


def test_a_score_that_fails_every_row_shows_what_it_read():
    (note,) = scores(matches("exact"), {"text": "It is Oslo.", "expected": "Oslo"})[1]
    assert note.quote == "Where 'oslo' was expected, it read 'it is oslo'."
    assert "oslo" not in (note.fact + note.brief).lower()


def test_labels_are_the_expected_answers_and_contains_notes_replies_that_list_them():
    teams = ["billing", "shipping", "account", "other"]
    rows = [{"text": "It is not a billing, shipping or account ticket.", "expected": team} for team in teams[:2]]
    rows += [{"error": "Down.", "expected": "account"}, {"text": "Other.", "expected": "other"}]
    rows += [{"text": "Other, or account.", "expected": "other"}]
    found, (note,) = scores(matches("label"), *rows)
    assert (found, note.fact) == ([0, 0, None, 1, 0], "s could read no answer in 3 of 4 replies, which fail.")
    found, (note,) = scores(matches("contains"), *rows)
    assert found == [1, 1, None, 1, 1]
    assert note.fact == "3 of the 4 replies that pass s also name another prompt's answer."
    assert [note.kind for note in scores(matches("label"), rows[3])[1]] == ["one label"]


def test_a_few_answers_that_the_rule_does_not_fit_are_left_out_and_named():
    found, (note,) = scores(matches("number"), *({"text": "1", "expected": cell} for cell in ("1", "2", "unknown")))
    assert found == [1, 0, None]
    assert note == "s leaves out 1 prompt with no number to expect. The first has 'unknown'."


def test_the_grid_shows_what_was_read_beside_what_was_expected():
    rows = [{"text": "So <b>17</b>.", "expected": f"{'Working. ' * 50}<i> #### 18"}, {"text": "Hm", "expected": [4, 5]}]
    page = run_of(*rows).score(right=matches("number")).grid().markup
    for shown in ("&lt;i&gt; #### 18", "right 0 · read: 17", "expected: 4 or 5", "right 0 · read no answer"):
        assert shown in page


def test_the_grid_does_not_repeat_a_reply_that_was_read_whole():
    run = run_of({"text": "It is in Lisbon.", "expected": "Lisbon"}).score(right=matches("contains"))
    assert "right 1 · read whole" in run.grid().markup
