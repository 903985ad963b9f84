import pickle

import pytest

from llmlab import Note
from llmlab.protocol.notes import worded
from tests.analysis.sweeps import sweep


def notes(odd_row, **about):
    run = sweep(
        lambda label, _, sample: odd_row if (label, sample) == ("1", 0) else {"served_model": "m", "text": label},
        **about,
    )
    return run.notes


def test_a_clean_run_has_only_its_own_notes():
    assert notes("fine", notes=[Note("dropped", "top_k was dropped.")]) == ["top_k was dropped."]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (None, "unfinished: it has 7 of 8 rows"),
        ({"error": "429 slow down"}, "The commonest error: 429 slow down"),
        ({"finish_reason": "length"}, "Cut off by the token limit: 1 of 8 rows (1 at temperature 1)"),
        ({"finish_reason": "content_filter"}, "content filter"),
        (" \n", "Empty: 1 of 8 rows"),
        ({"text": "", "finish_reason": "length", "reasoning_tokens": 32}, "reasoning used up the limit"),
        ({"cached": True}, "1 of 8 rows came from the store"),
        ({"served_model": "m-2"}, "m (7 rows), m-2 (1 row)"),
    ],
)
def test_what_would_mislead_is_said(row, expected):
    assert any(expected in note for note in notes(row))


def test_a_required_tool_call_that_did_not_come():
    called = {"text": "", "tool_calls": [{"id": "1", "name": "tide", "arguments": "{}"}]}
    assert "7 of 8 rows" in notes(called, options={"tool_choice": "required"})[0]
    assert notes(called, options={"tool_choice": "auto"}) == []


def test_scores_that_are_missing_or_model_labelled():
    missing, labelled = notes({"polite": 1.0}, scores=["polite"], model_labelled=["polite"])
    assert "no polite score: 7 of 8 rows" in missing
    assert "polite is model-labelled" in labelled


def test_one_sample_and_no_rows():
    assert "One sample" in notes("a", samples=1)[0]
    run = sweep(lambda *_: None)
    assert "0 of 8 rows" in run.notes[0]


def test_a_fallback_is_named():
    assert "tuned was not available" in notes("a", fallback_for="tuned")[0]


def test_a_note_is_a_sentence_and_a_record_whose_fix_an_interface_can_reword():
    note = pickle.loads(pickle.dumps(notes({"cached": True})[0]))
    assert (note, note.kind) == ("1 of 8 rows came from the store. fresh=True asks again.", "stored")
    assert worded(note, {"stored": "Tick it."}) == "1 of 8 rows came from the store. Tick it."
