import json
import random

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from llmlab import Budget, Lab, Price, Run, bounded, compare, extra, judge, majority, matches, pass_at, prompt_set
from llmlab.errors import BudgetExceeded, InputError, LabError
from tests.stub import reply_of

RATES = {0.2: 0.75, 0.6: 0.9, 1.4: 0.2}
RIGHT = matches("contains")


def questions(count):
    return pd.DataFrame({"prompt": [f"Question {number}" for number in range(count)], "expected": "yes"})


def number_of(body):
    return int(body["messages"][-1]["content"].split()[-1])


def answering(rate):
    """A model that is right with this chance, and whose luck is its seed's."""
    return lambda body: "yes" if random.Random(body["seed"]).random() < rate(body) else "no"


@pytest.fixture
def lab(stub, tmp_path):
    stub.reply = answering(lambda body: RATES[body["temperature"]])
    return Lab("vllm/m", base_url=stub.url, store=tmp_path / "runs.db")


def tune(lab, prompts=None, **keywords):
    keywords = {"score": RIGHT, "max_tokens": 4, **keywords}
    return lab.tune(questions(12) if prompts is None else prompts, "temperature", list(RATES), **keywords)


def counts(run):
    return run.frame.groupby("value").size().to_dict()


def test_it_finds_the_best_and_drops_the_worst_first(lab, stub):
    best = tune(lab)
    assert (best.value, best.stopped, best.settled) == (0.6, "settled", True)
    assert best.headline == "Use temperature = 0.6: it is within 0.05 of the best"
    assert counts(best.run)[1.4] == 24 < counts(best.run)[0.2] == counts(best.run)[0.6]
    assert len(stub.bodies) == len(best.run) == best.run.info.planned
    assert "it takes 20 or more" in str(best)


def test_it_resumes_from_the_store_and_shares_rows_with_sweeps(lab, stub):
    lab.sweep(questions(12), "temperature", list(RATES), samples=2, max_tokens=4)
    stopped = tune(lab, margin=0.01, max_rows=150)
    assert (stopped.stopped, stopped.settled, len(stopped.run)) == ("row limit", False, 120)
    assert "Not settled" in stopped.headline and "More samples" in str(stopped)
    best = tune(lab, margin=0.01)
    assert len(stub.bodies) == len(best.run) > 120
    assert str(tune(lab, margin=0.01)) == str(best) and len(stub.bodies) == len(best.run)
    assert list(lab.runs()["rows"]) == list(lab.runs()["planned"]) == [72, 120, len(best.run), len(best.run)]
    assert not tune(lab, margin=0.01, fresh=True).run.frame["cached"].any()


def test_more_prompts_come_before_more_samples_in_an_order_that_the_file_does_not_set(lab):
    prompts = questions(600)
    best, reversed_ = tune(lab, prompts), tune(lab, prompts[::-1])
    assert not best.run.frame["sample_id"].any() and reversed_.run.frame["cached"].all()
    seen = best.run.query("value == 1.4").frame["prompt_id"].astype(int)
    assert seen.min() < 150 and seen.max() > 450
    assert "That holds for other prompts like these too." in best.reasons
    assert "More prompts would narrow that, and 576" in str(tune(lab, prompts, margin=0.001, max_rows=80))


def test_a_value_that_was_dropped_on_easy_prompts_does_not_look_better_for_it(lab, stub):
    prompts = questions(400)
    first = set(tune(lab, prompts, max_rows=72).run.frame["prompt_id"].astype(int))
    lost_when_hot = set(sorted(first)[:8])

    def rate(body):
        number, heat = number_of(body), body["temperature"]
        is_easy = number in first and number != max(first)
        return (is_easy and not (heat > 1 and number in lost_when_hot)) or (number % 5 == heat * 5 and heat < 1)

    stub.reply = answering(rate)
    best = tune(lab, prompts, fresh=True, margin=0.1)
    plain, shown = (
        best.run.frame.groupby("value")["score"].mean(),
        best.run.summary("score").set_index("value")["score"],
    )
    assert plain.idxmax() == 1.4
    assert shown.idxmin() == 1.4 and shown.idxmax() == best.value
    drawn = [line.get_ydata() for line in best.run.plot("score").lines]
    assert any(list(line) == pytest.approx(list(shown)) for line in drawn)


@pytest.mark.parametrize("limits", [{}, {"margin": 0.001, "max_rows": 80}])
def test_the_run_says_the_same_wherever_it_is_read(lab, tmp_path, limits):
    best = tune(lab, questions(60), **limits)
    loaded = [Run.load(best.run.save(tmp_path / name)) for name in ("rows.jsonl", "rows.parquet")]
    for run in (best.run, *loaded, lab.open_run(1).score(score=RIGHT)):
        assert (run.best("score").headline, run.best("score").reasons) == (best.headline, best.reasons)
        assert_frame_equal(run.summary("score"), best.run.summary("score"))
        assert "unfinished" not in [note.kind for note in run.notes]
    if not limits:
        assert best.headline in loaded[0].report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Not settled" in best.run.query("prompt_id < '13' and value < 1").best("score").headline
    assert "tuned" in [note.kind for note in compare(best.run, loaded[0]).notes]


def test_other_verdicts_allow_for_the_rounds(lab):
    run = tune(lab).run
    plain = Run(run.frame, type(run.info)(**vars(run.info) | {"tuning": None}))
    assert run.info.tuning.rounds > 1
    expected = (plain.differences("score")["p_holm"] * run.info.tuning.rounds).clip(upper=1)
    assert list(run.differences("score")["p_holm"]) == pytest.approx(list(expected))


def test_it_stops_at_the_budget_with_what_it_has(stub, lab):
    answer = stub.reply
    stub.reply = lambda body: reply_of(answer(body))
    options = {"base_url": stub.url, "store": False}
    best = tune(Lab("vllm/m", budget=(budget := Budget(tokens=1500)), **options), margin=0.001)
    assert (best.stopped, best.settled, best.withheld) == ("budget", False, False)
    assert 72 < len(best.run) == len(stub.bodies) and budget.spent_tokens <= 1500
    assert "stopped at the budget" in best.headline
    with pytest.raises(BudgetExceeded):
        tune(Lab("vllm/m", budget=Budget(tokens=600), **options))


def test_a_dry_run_prices_the_row_limit_at_the_dearest_variant(stub):
    lab = Lab("vllm/m", base_url=stub.url, store=False, prices=Price(0, 1000))
    call = {"prompts": questions(12), "parameter": {"max_tokens": [4, 10]}, "score": RIGHT}
    estimate = lab.tune(**call, max_rows=500, dry_run=True)
    assert (estimate.requests, estimate.completion_tokens, estimate.cost) == (500, 5000, pytest.approx(5))
    with pytest.raises(BudgetExceeded, match="nothing was sent"):
        lab.tune(**call, max_rows=501, within=estimate)
    assert stub.bodies == []


def test_variants_words_and_the_lowest_score(lab, stub):
    stub.reply = lambda body: "word " * {"low": 1, "high": 9}[body["effort"]]
    size = bounded(lambda row: len(row.text.split()), 0, 10)
    best = lab.tune("Hi", extra("effort"), ["high", "low"], score={"size": size}, margin=1, minimize=True)
    assert (best.value, best.metric, best.score, best.settled) == ("low", "size", 1, True)
    assert best.differences["low"].item() < 8 == pytest.approx(best.differences["difference"].item())
    variants = {name: {"extra_body": {"effort": name}} for name in ("low", "high")}
    assert lab.tune("Hi", variants, score=size, margin=1).variant == "high"


def test_a_function_sees_each_reply_once(lab):
    seen = []
    best = tune(lab, score=lambda row: seen.append(row.seed) or row.text == "yes")
    assert len(seen) == len(best.run)
    assert list(best.run.frame["score"]) == list(best.run.frame["text"] == "yes")


def test_a_judge_has_one_default_budget_for_all_the_rounds(stub, lab):
    answer = stub.reply

    def reply(body):
        if body["model"] != "judge":
            return f"{answer(body)} {body['seed']} {body['temperature']}"
        return reply_of(json.dumps({"verdict": "yes" if 'Reply: "yes' in body["messages"][-1]["content"] else "no"}))

    stub.reply = reply
    paid = Lab("openai/judge", base_url=stub.url, api_key="key", store=False, prices=Price(0, 10_000))
    best = tune(lab, score=judge(paid, "Is it yes?", max_tokens=2), margin=0.001)
    assert best.stopped == "budget" and best.run.frame["score"].notna().all()
    assert 72 < sum(body["model"] == "judge" for body in stub.bodies) <= 100


def test_failed_rows_that_could_change_it_leave_no_verdict(lab, stub):
    stub.reply = lambda body: (400, {"error": "no"}) if body["temperature"] == 0.2 and number_of(body) < 3 else "yes"
    best = tune(lab)
    assert (best.stopped, best.withheld, best.settled) == ("missing rows", True, False)
    assert len(best.run) < 600


def test_a_broken_off_tune_keeps_its_rows_and_claims_nothing(lab, stub):
    answer = stub.reply
    stub.reply = lambda body: answer(body) if len(stub.bodies) < 90 else (401, {"error": "revoked"})
    with pytest.raises(LabError, match="revoked"):
        tune(lab, margin=0.001)
    assert 72 <= len(lab.last_run) < lab.last_run.info.planned == lab.runs()["planned"].item()
    assert lab.last_run.score(score=RIGHT).best("score").withheld


def test_labels_of_untried_prompts_count(lab, stub):
    prompts = questions(500).assign(expected=["sales"] * 499 + ["billing"])
    stub.reply = lambda body: "sales" if body["temperature"] == 0.2 else "sales or billing"
    run = tune(lab, prompts, score=matches("label")).run
    assert set(run.frame["expected"]) == {"sales"}
    assert list(run.summary("score")["score"]) == [1, 0, 0]


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"score": None}, "Give a scorer"),
        ({"score": "diversity"}, "Give a scorer"),
        ({"score": matches}, "Call it"),
        ({"score": matches("number")}, "doesn't fit"),
        ({"score": pass_at(2, "right")}, "single replies"),
        ({"score": bounded(len, 0)}, "both bounds"),
        ({"score": {"text": RIGHT}}, "can't be called"),
        ({"margin": 0}, "above 0"),
        ({"margin": 5}, "less than the score's range"),
        ({"max_rows": 10}, "first round has 72"),
        ({"samples": 4}, "no keyword"),
    ],
)
def test_bad_input_is_refused_before_any_request(lab, stub, keywords, said):
    with pytest.raises(InputError, match=said):
        tune(lab, **keywords)
    assert stub.bodies == []


def test_one_value_and_an_unbounded_score_are_refused(lab):
    with pytest.raises(InputError, match="nothing to choose"):
        lab.tune("Hi", "temperature", [1], score=lambda row: True)
    with pytest.raises(InputError, match="both bounds"):
        tune(lab, score=lambda row: len(row.text))


def test_greedy_variants_of_the_embedded_model_take_one_reply_to_each_prompt():
    facts = prompt_set("facts").head(3)
    best = Lab(store=False).tune(facts, "max_tokens", [1, 10], score=RIGHT, temperature=0)
    assert (best.value, best.settled, len(best.run)) == (10, True, 6)
    assert "no chance is involved" in str(best)


def test_stored_picks_stay_a_preference_in_a_tuned_run(lab):
    rating = tune(lab).run.rate()
    for _ in range(5):
        rating.left.click()
    again = tune(lab).run
    assert again.info.scores == ["score", "preference"]
    assert_frame_equal(again.summary("preference"), rating.run.summary("preference"))


def test_a_judges_verdicts_are_no_answers_to_vote_on(lab, stub):
    run = lab.sweep(questions(2), "temperature", [0.6], samples=3, max_tokens=4)
    stub.reply = lambda body: "yes"
    with pytest.raises(InputError, match="picks none out"):
        run.score(fine=judge(lab, "Is it fine?"), vote=majority(3, "fine"))
