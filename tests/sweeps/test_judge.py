import json

import pytest

from llmlab import Budget, Lab, LabError, judge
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
    ("said", "score"),
    [("Yes, it is", 1), ("No\nIt is rude", 0), ("no - rude", 0), ("No doubt it is", -1), ("Yes or no?", -1)],
)
def test_only_a_yes_or_no_that_stands_alone_is_a_verdict(stub, said, score):
    lab = Lab("http/m", base_url=stub.url)
    run = lab.sweep("a", "temperature", [1], samples=1, system="Answer in French.")
    stub.reply = lambda body: said
    assert run.score(obeys=judge(lab, "Does it obey?")).frame.obeys.fillna(-1).tolist() == [score]
    assert "Answer in French." in stub.bodies[-1]["messages"][-1]["content"]
