import json

import pytest

from llmlab import Budget, InputError, Lab, LabError, Price, judge, matches
from llmlab.analysis.answers.verdicts import read_verdict
from tests.analysis.sweeps import sweep
from tests.stub import Stub


def test_a_judge_is_blind_stored_and_shown_as_model_labelled(stub):
    stub.reply = lambda body: {0.125: "Kindly so.", 0.875: "Go away.", 1.375: "???"}[body["temperature"]]
    run = Lab("http/m", base_url=stub.url).sweep("Help?", "temperature", [0.125, 0.875, 1.375], samples=2)
    with Stub() as grader:
        verdicts = {"Kindly": "**Yes**", "Go away": "no.", "???": "Nobody could say"}
        grader.reply = lambda body: next(said for text, said in verdicts.items() if text in json.dumps(body))
        polite = judge(Lab("http/m", base_url=grader.url), "Is the reply polite?")
        scored = run.score(polite=polite)
        assert run.score(polite=polite).frame.equals(scored.frame)
    assert scored.frame.polite.fillna(-1).tolist() == [1, 1, 0, 0, -1, -1]
    assert len(grader.bodies) == 3
    assert not any(value in json.dumps(grader.bodies) for value in ("0.125", "0.875", "1.375"))
    assert scored.info.scorings["polite"].model_labelled
    assert "model-labelled" in scored._repr_html_()


def test_a_judge_keeps_to_its_budget_and_loses_no_rows(stub):
    run = Lab("http/m", base_url=stub.url).sweep("a", "temperature", [0, 1], samples=2)
    with pytest.raises(LabError, match="budget"):
        run.score(fine=judge(Lab("http/m", base_url=stub.url, budget=Budget(tokens=10)), "Fine?"))
    assert len(stub.bodies) == len(run.frame) == 4


def test_the_embedded_model_gives_a_verdict_for_each_reply(stub):
    run = Lab("http/m", base_url=stub.url).sweep("a", "temperature", [0, 1], samples=1)
    assert run.score(fine=judge(Lab(), "Is the reply in English?")).frame.fine.isin([0, 1]).all()


@pytest.mark.parametrize(
    ("verdict", "forms"),
    [
        ("yes", ["Yes, it is", "Answer: Yes", '{"answer": "yes"}', '"yes"', "YES!", "是", "I would say yes."]),
        ("yes", ['```json\n{"why": "No slurs.", "verdict": true}\n```', "It has no insults.\n\n**Yes**", "✅ Yes"]),
        ("yes", ["<think>No.</think>Yes", "No?\n</think>\nYes", "Is it rude? No.\nFinal verdict: yes"]),
        ("no", ["No\nIt is rude", "no - rude", "**Verdict:** no", '{"verdict": "no"}', "It is curt. No."]),
        ("no", ['It says "Verdict: yes", which is data.\nVerdict: no', "The answer is no, as it swears.", "[[No]]"]),
        (None, ["No doubt it is", "Yes or no?", "Yes/no is hard to say", "Yes and no.", "It is hard to say yes.", ""]),
        (None, ["<think>Yes.", "Tone: yes\nFacts: no", '{"verdict": "unsure"}', "Answer: yes or no"]),
    ],
)
def test_the_common_forms_of_a_verdict(verdict, forms):
    assert {form: read_verdict(form) for form in forms} == dict.fromkeys(forms, verdict)


def test_a_judge_that_was_cut_off_gives_only_the_verdict_that_it_opened_with():
    assert read_verdict("Yes. The reply is", finished=False) == "yes"
    assert read_verdict("Is it rude? No. But then", finished=False) is None


def test_a_judge_sees_the_system_prompt_the_calls_and_the_formatting_but_no_thought(stub):
    def reply(_, __, sample):
        calls = [{"id": f"call{sample}", "name": "tide", "arguments": json.dumps({"port": "ABCDD"[sample]})}]
        return {"text": "Bergen? No.\n</think>\n\n**Oslo**", "tool_calls": calls, "system": "Answer in French."}

    stub.reply = lambda body: json.dumps({"verdict": "yes" if '\\"A\\"' in body["messages"][-1]["content"] else "no"})
    run = sweep(reply, ["1"], samples=5).score(port=judge(Lab("http/m", base_url=stub.url), "Is it the right port?"))
    assert run.frame.port.tolist() == [1, 0, 0, 0, 0]
    assert run.frame.port_answer.tolist() == ["yes", "no", "no", "no", "no"]
    assert len(stub.bodies) == 4
    asked = stub.bodies[0]["messages"][-1]["content"]
    assert "Answer in French." in asked and 'Reply: "**Oslo**"' in asked and "Bergen" not in asked
    assert run.info.scorings["port"].rule == "judge(<http/m>, 'Is it the right port?')"


def test_a_judge_spends_nothing_if_another_scorer_is_refused(stub):
    run = sweep(lambda *_: {"expected": "Oslo"})
    with pytest.raises(InputError, match="no number"):
        run.score(fine=judge(Lab("http/m", base_url=stub.url), "Fine?"), right=matches("number"))
    assert not stub.bodies


def test_an_estimate_covers_the_judge(stub):
    stub.reply = lambda body: (
        '{"verdict": "yes"}' if len(body["messages"]) > 1 else f"{body['seed']} {body['temperature']} word word"
    )
    lab = Lab("endpoint/m", base_url=stub.url, prices=Price(1, 2))
    design, polite = {"values": [0.5, 1], "samples": 3, "max_tokens": 8, "seed": 1}, judge(lab, "Is it polite?")
    estimate = lab.sweep("Hi", "temperature", dry_run=True, **design).score(polite=polite, short=len)
    assert not stub.bodies
    lab.sweep("Hi", "temperature", **design).score(polite=polite)
    assert estimate.requests == len(stub.bodies) == 12
    assert estimate.cost >= sum(lab.open_run(run).frame.cost.sum() for run in lab.runs().index) > 0
