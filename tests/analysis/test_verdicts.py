"""Verdicts through the public calls, against a server whose truth is known."""

import asyncio
import random

import pandas as pd
import pytest

from llmlab import Lab, Run, Settings, bounded, compare, matches
from tests.analysis.sweeps import story, sweep
from tests.scripts import saying
from tests.stub import reply_of

TICKETS = pd.DataFrame({"prompt": [f"ticket {n}" for n in range(40)], "expected": "yes"})


def lab_at(stub, name="vllm/m", **options):
    return Lab(name, base_url=stub.url, api_key="k", **options)


def ticket(body):
    return int(body["messages"][-1]["content"].split()[1])


def luck(body):
    return random.Random(body["seed"]).random()


@pytest.mark.parametrize("samples", [1, 8])
def test_from_twenty_prompts_up_the_interval_is_about_the_task(stub, samples):
    stub.reply = lambda body: "yes" if ticket(body) >= (4 if body["model"] == "m" else 9) else "no"
    run = lab_at(stub).compare(TICKETS, {"model": ["vllm/m", "vllm/worse"]}, temperature=0, samples=samples)
    run = run.score(right=matches())
    assert run.summary().loc[0, ["right_low", "right_high"]].tolist() == pytest.approx([0.77, 0.97], abs=0.005)
    assert run.best("right").headline == "No variant is measurably better than the other"
    assert "prompts like these" in str(run.best("right"))
    assert run.summary(by="expected").right_low[0] == run.summary().right_low[0]
    assert samples == 1 or run.best("right", over="samples").headline == "Use vllm/m"
    assert run.query("prompt < 'ticket 2'").summary().attrs["over"] == "samples"


def test_failures_that_may_hide_wrong_replies_leave_no_verdict(stub):
    def reply(body):
        if luck(body) < {0.5: 0.7, 1: 0.5}[body["temperature"]]:
            return "yes"
        return "no" if body["temperature"] == 0.5 else (422, {"error": {"message": "Odd."}})

    stub.reply = reply
    run = lab_at(stub).sweep(TICKETS[:10], "temperature", [0.5, 1], samples=20).score(right=matches())
    failing, best = run.summary().iloc[1], run.best("right")
    assert failing.right_low < 0.5 < failing.right_high
    assert (best.withheld, best.headline) == (True, "No verdict: missing rows could change it")
    assert run.differences("right").verdict[0] == "missing rows could change it"


@pytest.mark.parametrize("lost", [None, {"error": "busy"}, {"good": None}], ids=["not drawn", "failed", "unscored"])
@pytest.mark.parametrize(("count", "headline"), [(2, "Use temperature = 0.5"), (45, "No verdict")])
def test_a_verdict_stands_only_if_the_missing_rows_could_not_undo_it(lost, count, headline):
    def reply(label, _, sample):
        return lost if label == "1" and sample < count else {"good": float(sample % 10 < (9 if label == "0.5" else 5))}

    assert sweep(reply, samples=100, scores=["good"]).best("good").headline.startswith(headline)


def test_a_prompt_with_no_answer_is_not_a_missing_row():
    def reply(label, prompt, _):
        return {"good": float(label == "1") if prompt < 2 else None}

    run = sweep(reply, prompts=6, samples=10, scores=["good"])
    assert run.best("good").headline == "Use temperature = 1"
    assert run.summary().good_low[1] > 0.8


@pytest.mark.parametrize(("flips", "verdict"), [(0, "same replies"), (1, "almost the same replies")])
def test_a_server_that_is_greedy_at_any_temperature_is_named(stub, flips, verdict):
    stub.reply = lambda body: "odd" if len(stub.bodies) <= flips else f"about {ticket(body)}"
    run = lab_at(stub).sweep(TICKETS[:5], "temperature", [1, 0], samples=8)
    assert run.differences("diversity").verdict.tolist() == [verdict]
    assert "no effect" in {note.kind for note in run.notes}
    assert "the same replies" in run.best("diversity").headline


@pytest.mark.parametrize("column", ["served_model", "system_fingerprint", "upstream"])
def test_a_model_that_changes_with_the_values_leaves_no_verdict_but_churn_does(column):
    churn = random.Random(0)

    def run_with(answerer):
        def reply(label, _, sample):
            return {column: answerer(label, sample), "good": float(label == "2"), "text": label}

        return sweep(reply, ["0.5", "1", "2"], samples=24)

    for answerer in (lambda label, _: "new" if label == "2" else "old", lambda label, n: f"{label == '2'}{n % 3}"):
        run = run_with(answerer)
        assert run.best("good").headline == "No verdict: the model changed along with the conditions"
        assert run.differences("good").verdict.tolist()[1] == "different models answered"
        assert any("fresh=True" in note for note in run.best("good").notes)
    for answerer in (lambda *_: churn.choice("abc"), lambda *_: str(churn.random()), lambda _, n: str(n > 11)):
        assert run_with(answerer).best("good").headline == "Use temperature = 2"


def test_two_runs_that_sent_the_same_compare_the_models_behind_one_name():
    old, new = (
        sweep(lambda *_, n=n: {"system_fingerprint": str(n), "good": float(n), "text": str(n)}, ["1"], samples=16)
        for n in (0, 1)
    )
    assert compare(old, new, names=["old", "new"]).best("good").variant == "new"
    assert not compare(old, new).best("good").withheld


def test_stored_rows_show_their_age():
    run = sweep(story)
    then = pd.Timestamp.now("UTC") - pd.Timedelta(days=40, hours=1)
    assert any("(40 days ago)" in note for note in Run(run.frame.assign(cached=True, created=then), run.info).notes)


INVALID = (
    400,
    {"error": {"message": "Failed to generate JSON.", "code": "json_validate_failed", "failed_generation": "{"}},
)
BLOCKED = 400, {"error": {"message": "The prompt was filtered.", "code": "content_filter", "param": "prompt"}}


@pytest.mark.parametrize("failure", ["invalid", "blocked", "filtered", "slow"])
def test_a_failure_that_the_reply_caused_fails_the_score(stub, failure):
    def reply(body):
        if luck(body) < {0.5: 0.8, 1: 0.3}[body["temperature"]]:
            return "yes"
        if body["temperature"] == 0.5:
            return "no"
        if failure == "slow":
            return asyncio.sleep(30)
        return {"invalid": INVALID, "blocked": BLOCKED, "filtered": saying("", finish_reason="content_filter")}[failure]

    stub.reply = reply
    lab = lab_at(stub, timeout=0.5, concurrency=64)
    for _ in range(2):  # running it again must not redraw the failures until they pass
        run = lab.sweep(TICKETS[:4], "temperature", [0.5, 1], samples=10).score(right=matches())
        truth = [sum(luck({"seed": int(seed)}) < rate for seed in run.frame.seed.unique()) / 40 for rate in (0.8, 0.3)]
        assert run.summary().right.tolist() == pytest.approx(truth)
        assert run.best("right").headline == "Use temperature = 0.5"


def test_a_count_is_not_a_share_whatever_values_it_gave():
    run = sweep(story).score(count=lambda row: 0, passes=lambda row: False, share=bounded(lambda row: 0, 0, 1))
    assert [run.plot(name).get_ylabel() for name in ("count", "passes", "share")] == [
        "mean score",
        "share of replies",
        "mean score",
    ]


def test_a_value_added_after_the_model_was_swapped_is_no_winner_until_all_are_redrawn(stub):
    def serve(model, text):
        stub.reply = lambda body: reply_of(text, 5, 1) | {"id": f"{len(stub.bodies)}", "system_fingerprint": model}

    def best(values, **options):
        return lab.sweep(TICKETS[:4], "temperature", values, **options).score(right=matches()).best("right")

    lab = lab_at(stub)
    serve("old", "no")
    best([0, 0.5])
    serve("new", "yes")
    assert best([0, 0.5, 1]).withheld
    assert best([0, 0.5, 1], fresh=True).headline == "Every value gave the same replies"


def test_two_deployments_of_one_name_are_compared_as_meant(stub):
    def reply(body):
        colour = stub.requests[-1].headers["deployment"]
        return reply_of({"blue": "no", "green": "yes"}[colour], 5, 1) | {
            "id": str(len(stub.bodies)),
            "system_fingerprint": colour,
        }

    stub.reply = reply
    blue, green = (lab_at(stub, headers={"deployment": colour}) for colour in ("blue", "green"))
    run = blue.compare(TICKETS[:4], {"blue": {}, "green": {"model": green, "top_k": 5}}).score(right=matches())
    assert run.best("right").headline == "Use green"
    assert "address or headers" in run._repr_html_()


def test_what_a_replys_own_numbers_contradict_is_noted_and_not_measured(stub):
    stub.reply = lambda body: reply_of("word " * 100, 2050, 0) | {"id": str(len(stub.bodies))}
    run = lab_at(stub, context=99_999).sweep("word " * 15_000, "temperature", [1], samples=2)
    assert {"prompt cut", "uncounted"} <= {note.kind for note in run.notes}
    assert run.summary().words.tolist() == [100]


def test_a_stored_zero_is_named_with_what_it_sent(stub):
    lab = lab_at(stub, settings=Settings.from_dict({"top_k": 0, "min_p": 0}))
    notes = " ".join(lab.sweep("Hi", "temperature", [1], samples=1).notes)
    assert "top_k 0, which stands for the default, so 50 was sent" in notes
    assert "0.05 was sent" in notes


def test_where_less_is_better_a_failed_reply_is_still_the_worst():
    def reply(label, _, sample):
        return (
            {"error": "bad", "error_kind": "invalid"}
            if label == "1" and sample % 5
            else "yes"
            if sample % 4 or label == "1"
            else "no"
        )

    run = sweep(reply, samples=60).score(wrong=lambda row: row.text != "yes")
    assert run.best("wrong", minimize=True).headline == "Use temperature = 0.5"
    assert "no effect" not in {note.kind for note in run.notes}


def test_the_remedy_fits_why_the_rows_are_missing():
    def reasons(lost):
        return " ".join(
            sweep(lambda label, _, n: lost if label == "1" and n > 3 else {"good": 1.0}, samples=30, scores=["good"])
            .best("good")
            .reasons
        )

    assert "Running it again" in reasons({"error": "busy"})
    assert "Running it again" not in reasons({"good": None})
    assert "Give every reply a score" in reasons({"good": None})


def test_an_upstream_that_a_variant_asks_for_is_no_change_of_model(stub):
    def reply(body):
        (upstream,) = body["provider"]["only"]
        return reply_of({"a": "no", "b": "yes"}[upstream], 5, 1) | {"id": str(len(stub.bodies)), "provider": upstream}

    stub.reply = reply
    run = lab_at(stub).compare(TICKETS[:4], {name: {"extra_body": {"provider": {"only": [name]}}} for name in "ab"})
    assert run.score(right=matches()).best("right").headline == "Use b"


def test_stored_rows_that_do_not_say_who_answered_are_flagged_beside_those_that_do():
    run = sweep(
        lambda label, *_: {"cached": True} if label == "0.5" else {"system_fingerprint": "new", "reply_id": "1"}
    )
    assert "was not recorded for 4 of 8 rows" in " ".join(run.best("length").notes)
