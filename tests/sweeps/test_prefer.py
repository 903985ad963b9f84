import json
import re

import pytest

from llmlab import Budget, InputError, Lab, LabError, Price, Run, compare, judge, prefer
from tests.analysis.sweeps import sweep, words_on
from tests.stub import reply_of

LABELS = ("0.125", "0.625", "1.375", "1.875")


def stories(labels=LABELS, **shape):
    """Each reply states its merit, which peaks at the second value."""
    merits = dict(zip(LABELS, (2, 4, 3, 1), strict=True))
    return sweep(lambda label, prompt, sample: f"merit {merits[label]} of tale {prompt}-{sample}", labels, **shape)


def shown(body):
    lines = re.findall(r'^([\w ]+): (".*")$', body["messages"][-1]["content"], re.MULTILINE)
    return {title: json.loads(text) for title, text in lines}


def fair(body):
    return json.dumps({"verdict": "A" if shown(body)["Reply A"] > shown(body)["Reply B"] else "B"})


@pytest.fixture
def liked(stub):
    stub.reply = fair
    return prefer(Lab("http/m", base_url=stub.url), "Which is the better story?")


def note(run, kind):
    return next(one for one in run.notes if one.kind == kind)


def test_each_pair_is_asked_blind_in_both_orders_once(stub, liked):
    run = stories(prompts=3, samples=10).score(liked=liked)
    orders = {(shown(body)["Reply A"], shown(body)["Reply B"]) for body in stub.bodies}
    assert len(stub.bodies) == len(orders) == len(run) and orders == {(b, a) for a, b in orders}
    assert all(a.split()[-1] == b.split()[-1] for a, b in orders)
    assert not any(label in json.dumps(stub.bodies) for label in LABELS)
    assert run.summary().liked.tolist() == pytest.approx([1 / 3, 1, 2 / 3, 0])
    assert "the order decided 0 of 60 pairs (0%)" in note(run, "order")
    assert run.score(liked=liked).frame.equals(run.frame) and len(stub.bodies) == len(run)


def test_the_score_goes_everywhere_marked_as_a_models(liked, tmp_path):
    run = stories(prompts=6, samples=8).score(liked=liked)
    best = run.best("liked")
    assert (best.value, best.ties, best.held_out) == (0.625, [], 1)
    assert run.differences("liked", baseline=0.125).difference.tolist() == pytest.approx([2 / 3, 1 / 3, -1 / 3])
    assert run.query("value != 0.625").summary().liked.tolist() == [0.5, 1, 0]
    assert len(run.summary("liked", by="prompt_id")) == 24
    for ending in ("jsonl", "parquet"):
        loaded = Run.load(run.save(tmp_path / f"rows.{ending}"))
        assert loaded.summary().equals(run.summary()) and loaded.info.scorings["liked"].model_labelled
    report = run.report(tmp_path / "report.html").read_text()
    assert "the order decided" in report
    for text in (report, str(best), run._repr_html_(), words_on(run.plot("liked")), words_on(run.tradeoff("liked"))):
        assert "model-labelled" in text
    with pytest.raises(InputError, match="only ranks the conditions of one run"):
        compare(run, run).best("liked")


def test_a_judge_that_always_takes_the_first_reply_decides_nothing(stub, liked, capsys):
    stub.reply = lambda _: "A"
    run = stories(samples=12).score(liked=liked)
    assert run.summary().liked.tolist() == [0.5] * 4 and len(run.best("liked").ties) == 3
    assert "the order decided 24 of 24 pairs (100%)" in note(run, "order")
    assert "the order decided 24 of 24" in "".join(capsys.readouterr())


def test_unread_answers_can_withhold_a_verdict(stub, liked):
    stub.reply = lambda body: fair(body) if int(shown(body)["Reply A"].split("-")[1]) < 10 else "Hard to say."
    run = stories(LABELS[:2], samples=30).score(liked=liked)
    assert run.best("liked").withheld and "no outcome for 20 pairs" in note(run, "unscored")


def test_what_leaves_nothing_to_choose_is_not_asked(stub, liked):
    odd = [{"text": "plain"}, {"error": "bad JSON", "error_kind": "invalid"}, {"error": "HTTP 500"}, {"text": "x"}]
    run = sweep(lambda label, _, sample: odd[sample] if label == "1" else "<think>Hm.</think>plain").score(liked=liked)
    assert len(stub.bodies) == 2
    assert run.frame.liked.fillna(-1).tolist() == [0.5, 1, -1, 0, 0.5, 0, -1, 1]


def test_a_change_of_model_withholds_the_verdict(liked):
    run = sweep(lambda label, _, sample: {"text": f"{label} {sample}", "served_model": f"m{label}"}, samples=20)
    assert run.score(liked=liked).best("liked").withheld


def test_it_is_estimated_budgeted_and_resumed(stub):
    lab = Lab("endpoint/m", base_url=stub.url, prices=Price(1, 2))
    design = {"values": [0.5, 1], "samples": 10, "max_tokens": 20, "seed": 1}
    estimate = lab.sweep("Hi", "temperature", dry_run=True, **design).score(liked=prefer(lab, max_tokens=8))
    stub.reply = lambda body: (
        reply_of(fair(body), 100, 5) if len(body["messages"]) > 1 else f"{body['temperature']} {body['seed']}"
    )
    run = lab.sweep("Hi", "temperature", **design)
    with pytest.raises(LabError, match="budget"):
        run.score(liked=prefer(Lab("endpoint/m", base_url=stub.url, budget=Budget(tokens=1000)), max_tokens=8))
    assert 20 < len(stub.bodies) < 40
    assert run.score(liked=prefer(lab, max_tokens=8)).summary().liked.tolist() == [0, 1]
    assert estimate.requests == len(stub.bodies) == 40
    assert estimate.cost >= 20 * (100 * 1 + 5 * 2) / 1e6


def test_grades_keep_their_scale(stub, tmp_path):
    stub.reply = lambda body: "Grade: " + shown(body)["Reply"].split()[1].replace("1", "none")
    run = stories(samples=12).score(vivid=judge(Lab("http/m", base_url=stub.url), "How vivid is it?", scale=4))
    table = Run.load(run.save(tmp_path / "rows.jsonl")).summary()
    assert table.vivid.fillna(0).tolist() == [2, 4, 3, 0]
    assert table.vivid_low.min() >= 1 and table.vivid_high.max() == 4
    assert "from 1 (least) to 4 (most)" in stub.bodies[0]["messages"][-1]["content"]
    assert run.info.scorings["vivid"].rule == "judge(<http/m>, 'How vivid is it?', scale=4)"
    assert "model-labelled" in words_on(run.plot("vivid"))


def test_bad_input_is_refused_before_anything_is_sent(stub, liked):
    lab = Lab("http/m", base_url=stub.url)
    for scale in (1, True, 4.5, "5", 101):
        with pytest.raises(InputError, match="scale can't be"):
            judge(lab, "How good?", scale=scale)
    with pytest.raises(InputError, match="takes a Lab and a question"):
        prefer("Which?", lab)
    with pytest.raises(InputError, match="two or more conditions"):
        stories(LABELS[:1]).score(fine=judge(lab, "Fine?"), liked=liked)
    with pytest.raises(InputError, match="replace the column 'liked_pairs'"):
        sweep(lambda label, *_: {"text": label, "liked_pairs": "mine"}).score(liked=liked)
    assert not stub.bodies


def test_the_embedded_model_always_chooses_and_grades():
    lab = Lab()
    run = stories(LABELS[:2], samples=1).score(liked=prefer(lab), vivid=judge(lab, "How vivid is it?", scale=5))
    assert run.frame.liked.sum() == 1 and run.frame.vivid.isin(range(1, 6)).all()
