"""Variants: other models, wordings and settings in one run."""

import asyncio
import subprocess
import sys
import time
from html import unescape

import openai
import pandas as pd
import pytest

from llmlab import Budget, BudgetExceeded, InputError, Lab, Price, Run, SweepRefused, compare, matches, read_prompts
from tests.analysis.sweeps import words_on
from tests.stub import Stub

TICKETS = (
    "Body,topic,expected\nRefund me,billing,billing\nWhere is it?,shipping,shipping\nCharged twice,billing,billing\n"
)
ANSWERS = {"Refund me": "billing", "Where is it?": "shipping", "Charged twice": "billing"}


def lab_at(stub, name="vllm/m", **options):
    return Lab(name, base_url=stub.url, api_key="k", **options)


def right_if_asked_which(body):
    asked = body["messages"][-1]["content"]
    return next(team for ticket, team in ANSWERS.items() if ticket in asked) if "Which" in asked else "no idea"


@pytest.fixture
def tickets(tmp_path):
    (tmp_path / "tickets.csv").write_text(TICKETS)
    return tmp_path / "tickets.csv"


def test_a_curve_per_variant(stub):
    stub.reply = lambda body: " word" * int(10 * body["temperature"] + 100 * body["top_p"])
    run = lab_at(stub).sweep("Hi", "temperature", [1, 0.5], by={"top_p": [0.9, 0.1]}, samples=30)
    table = run.summary("length")
    assert table[["variant", "value", "length"]].to_numpy().tolist() == [
        ["top_p=0.9", 1, 100],
        ["top_p=0.9", 0.5, 95],
        ["top_p=0.1", 1, 20],
        ["top_p=0.1", 0.5, 15],
    ]
    assert (run.frame.groupby("sample_id").seed.nunique() == 1).all()
    assert run.differences("length")["difference"].tolist() == [-80, -80]
    assert run.differences("length", baseline=0.5)["difference"].tolist() == [5, 5]
    assert run.differences("length", baseline="top_p=0.1")["difference"].tolist() == [80, 80]
    best = run.best("length")
    assert (best.variant, best.value) == ("top_p=0.9", 1)
    assert [text.get_text() for text in run.plot("length").get_legend().get_texts()] == ["top_p=0.9", "top_p=0.1"]
    assert run.heatmap("length").images[0].get_array().tolist() == [[95, 100], [15, 20]]
    assert any(ax.images for ax in run.plot().axes)


def test_each_thing_that_a_variant_may_change_reaches_its_own_server_alone(stub, tickets):
    with Stub() as second:
        other = Lab("http/big", base_url=second.url, api_key="other key", store=False)
        variants = {
            "plain": {},
            "terse": {"system": "One word."},
            "reworded": {"template": "Which team? {Body} ({topic})"},
            "large": {"model": other},
            "named": {"model": "vllm/small"},
            "extra": {"extra_body": {"routing": {"b": 2}}, "min_p": 0.1, "logprobs": 0},
        }
        lab = lab_at(stub, extra_body={"routing": {"a": 1}})
        run = lab.compare(read_prompts(tickets, column="Body"), variants, samples=1, temperature=1, check=False)
    rows = run.frame[run.frame.prompt_id == "0"].set_index("variant")
    assert list(rows.index) == list(variants)
    assert rows.prompt["reworded"] == "Which team? Refund me (billing)"
    assert set(rows.Body) == {"Refund me"}
    assert rows.seed.nunique() == 1
    assert [(body["model"], "routing" in body) for body in second.bodies] == [("big", False)] * 3
    assert {request.headers["authorization"] for request in second.requests} == {"Bearer other key"}
    assert {request.headers["authorization"] for request in stub.requests} == {"Bearer k"}
    assert sum(body["messages"][0]["content"] == "One word." for body in stub.bodies) == 3
    assert sum(body["model"] == "small" for body in stub.bodies) == 3
    assert [body["routing"] for body in stub.bodies if body.get("logprobs")] == [{"a": 1, "b": 2}] * 3
    pd.testing.assert_frame_equal(lab.open_run(run.info.id).frame, run.frame, check_dtype=False)


def test_a_variants_system_prompt_replaces_a_prompts_own(stub):
    chat = [{"role": "system", "content": "Old."}, {"role": "user", "content": "b"}]
    prompts = pd.DataFrame({"prompt": ["a", chat], "system": ["Old.", None]})
    lab_at(stub, concurrency=1).compare(prompts, {"own": {}, "new": {"system": "New."}}, samples=1)
    assert [body["messages"][0]["content"] for body in stub.bodies] == ["Old.", "New."] * 2


def test_a_frame_needs_no_prompt_column_if_every_variant_words_it(stub):
    cells, lab = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), lab_at(stub)
    run = lab.compare(cells, {"template": ["{a}{b}", "{b}{a}"]}, samples=1)
    assert list(run.frame.prompt) == ["1x", "x1", "2y", "y2"]
    assert run.info.variants == ["template #1", "template #2"]
    with pytest.raises(InputError, match="needs a 'prompt' column"):
        lab.compare(cells, {"worded": {"template": "{a}"}, "not": {}})


def test_the_winner_its_file_and_its_report_say_all_that_made_them(stub, tickets, tmp_path):
    stub.reply = right_if_asked_which
    variants = {"bare": {}, "asked": {"template": "Which team? {Body}", "top_k": 5}}
    lab = lab_at(stub, extra_body={"ignore_eos": True})
    run = lab.compare(read_prompts(tickets, column="Body"), variants, system="Triage.", name="June", max_tokens=9)
    run = run.score(right=matches("exact"), short=lambda row: len(row.text) < 99)
    best = run.best("right")
    assert (best.headline, best.variant, best.value, best.ties) == ("Use asked", "asked", None, [])
    assert "-1" not in repr(best.settings) + best._repr_html_().replace("-1.00", "")

    sent = next(body for body in stub.bodies if "Which" in body["messages"][-1]["content"])
    with openai.OpenAI(base_url=stub.url, api_key="k") as sdk:
        sdk.chat.completions.create(model="m", messages=sent["messages"], seed=sent["seed"], extra_body=best.kwargs)
    assert stub.bodies[-1] == sent

    for name in ("rows.jsonl", "rows.parquet"):
        assert Run.load(run.save(tmp_path / name)).info == run.info
    page = unescape(run.report(tmp_path / "report.html").read_text(encoding="utf-8"))
    facts = ("June", "tickets.csv", "Triage.", "Which team? {Body}", "ignore_eos=true", "matches('exact')")
    for fact in (*facts, "lambda row: len(row.text) < 99", run.info.created[:10]):
        assert fact in page
    assert lab.runs().loc[run.info.id, ["name", "variants"]].tolist() == ["June", ["bare", "asked"]]


@pytest.mark.parametrize("first", [{"column": "Body"}, {"template": "{topic}: {Body}"}])
def test_two_wordings_that_were_swept_apart_are_paired_by_their_cells(stub, tickets, first):
    stub.reply, lab = right_if_asked_which, lab_at(stub)
    one = lab.sweep(read_prompts(tickets, **first), "temperature", [1])
    other = lab.sweep(read_prompts(tickets, template="Which team? {Body}")[::-1], "temperature", [1], name="asked")
    both = compare(one, other).score(right=matches())
    assert both.frame.groupby("prompt_id").expected.nunique().tolist() == [1, 1, 1]
    assert both.differences("right").loc[0, ["variant", "difference", "pairs"]].tolist() == ["asked", 1, 24]
    assert "differ in template" in both.notes[0]


def test_other_prompts_are_not_paired_by_their_topic_or_answer_but_can_be_by_a_named_column(stub):
    def swept(*prompts):
        table = pd.DataFrame({"prompt": prompts, "topic": "fish", "expected": ["a", "b"], "id": ["x", "y"]})
        return lab_at(stub).sweep(table, "temperature", [1], samples=1)

    runs = swept("a fish?", "b fish?"), swept("a: un fish", "b: un fish")
    with pytest.raises(InputError, match="no prompt in common"):
        compare(*runs)
    assert len(compare(*runs, on="id")) == 4


@pytest.mark.parametrize(
    ("name", "variants", "error", "message"),
    [
        ("vllm/m", {"a": {"top_k": 5}, "b": {"top_k": 5.0}}, SweepRefused, "a and b would send the same request"),
        ("vllm/m", {"a": {}, "b": {"template": "{prompt}"}}, SweepRefused, "same request"),
        ("vllm/m", {"a": {}, "b": {"model": "vllm/m"}}, SweepRefused, "same request"),
        ("groq/m", {"a": {"top_p": 0.9}, "b": {"min_p": 0.1}}, SweepRefused, "min_p=0.1 would not be sent"),
        ("vllm/m", {"a": {"top_k": 1, "top_p": 0.9}, "b": {"temperature": 0}}, SweepRefused, "both decode greedily"),
        ("vllm/m", {"a": {"tempalte": "x"}}, InputError, "Did you mean 'template'"),
        ("vllm/m", {"a": {"template": "{Bdy}"}}, InputError, "no column is called"),
        ("vllm/m", {"top_p": 0.9}, InputError, "must be a list"),
        ("vllm/m", {"max_tokens": [8, 16]}, InputError, "can't also be held"),
        ("vllm/m", {}, InputError, "Name each"),
        ("vllm/m", {"top_k": range(1, 200), "seed": range(200)}, InputError, "Split it"),
    ],
)
def test_a_comparison_that_would_mean_nothing_is_refused_before_any_request(stub, name, variants, error, message):
    with pytest.raises(error, match=message):
        lab_at(stub, name).compare("Hi", variants, max_tokens=4)
    assert not stub.requests


def test_two_labs_of_one_model_are_the_same_variant(stub):
    with pytest.raises(SweepRefused, match="same request"):
        lab_at(stub).compare("Hi", {"model": [lab_at(stub), lab_at(stub)]})


def test_one_greedy_variant_is_noted_and_all_are_refused(stub):
    lab = lab_at(stub)
    run = lab.sweep("Hi", "top_p", [0.5, 0.9], by={"temperature": [0, 1]}, samples=1)
    assert any("Under temperature=0" in note for note in run.notes)
    with pytest.raises(SweepRefused, match="can change nothing"):
        lab.sweep("Hi", "top_p", [0.5, 0.9], by={"system": ["a", "b"]}, temperature=0)
    with pytest.raises(InputError, match="being swept"):
        lab.sweep("Hi", "top_p", by={"top_p": [0.5]})


@pytest.mark.parametrize("budget", [None, 0.5])
def test_all_the_models_share_one_budget(stub, budget):
    stub.reply = lambda body: "word " * 100
    price = Price(0, 1000)  # ten cents a reply
    labs = [lab_at(stub, f"endpoint/{name}", prices=price) for name in "bc"]
    lab = lab_at(stub, "endpoint/a", prices=price, budget=budget and Budget(budget))
    estimate = lab.compare("Hi", {"model": [lab, *labs]}, max_tokens=100, dry_run=True)
    assert (estimate.requests, estimate.cost, estimate.notes[-1].kind) == (24, pytest.approx(2.4), "over budget")
    with pytest.raises(BudgetExceeded):
        lab.compare("Hi", {"model": [lab, *labs]}, max_tokens=100)
    assert (budget or 1) - 0.21 < 0.1 * len(stub.bodies) <= (budget or 1) + 1e-9


def test_another_labs_own_budget_holds_too(stub):
    other = lab_at(stub, "vllm/other", budget=Budget(tokens=1))
    with pytest.raises(BudgetExceeded):
        lab_at(stub, budget=Budget(5)).compare("Hi", {"model": [other]})
    assert not stub.bodies


def test_a_query_is_a_run_and_a_summary_splits_by_a_column(stub, tickets):
    stub.reply = lambda body: "billing"
    run = lab_at(stub).sweep(read_prompts(tickets, column="Body"), "temperature", [0.5, 1], samples=4)
    run = run.score(right=matches())
    topic = "billing"  # noqa: F841, since the queries read it
    part = run.query("topic == @topic and value > 0.5")
    assert (len(run), len(part), part.info.labels) == (24, 8, ["1"])
    assert not {"unfinished", "picked"} & {note.kind for note in part.notes}
    assert "where topic == @topic" in part._repr_html_()
    split = run.summary("right", by="topic")
    assert split[["topic", "label", "right", "n"]].to_numpy().tolist() == [
        ["billing", "0.5", 1, 8],
        ["billing", "1", 1, 8],
        ["shipping", "0.5", 0, 4],
        ["shipping", "1", 0, 4],
    ]
    assert split.right_low[1] == part.summary().right_low[0]
    assert "picked" in {note.kind for note in run.query("sample_id < 4 * value").notes}
    assert "unfinished" in {note.kind for note in Run(run.frame[1:], run.info).query("topic == @topic").notes}
    for call, message in (
        (lambda: run.query("topic == 'none'"), "No row has"),
        (lambda: run.query("topik == 1"), "The columns are"),
        (lambda: run.summary(by="topik"), "Did you mean 'topic'"),
        (lambda: run.summary(by="seed"), "column of the prompts"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_a_job_can_be_awaited_and_cancelled(stub):
    async def main():
        lab = lab_at(stub)
        run, reply = await asyncio.gather(lab.start_compare("Hi", {"top_k": [5, 9]}, samples=2), lab.start_ask("Hi"))
        stub.reply = lambda body: asyncio.sleep(60)
        job = lab.start_ask("Hi")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(job, 0.2)
        await asyncio.sleep(0.5)
        return len(run), reply.finish_reason, job.cancelled

    assert asyncio.run(main()) == (4, "stop", True)


KILLED = """
import sys
from llmlab import Lab, matches, prompt_set
served = Lab("vllm/m", base_url=sys.argv[1], concurrency=1)
run = Lab(store=sys.argv[2]).compare(prompt_set("facts").head(3), {
    "top_p": {"top_p": 0.9},
    "min_p": {"min_p": 0.1},
    "reworded": {"template": "In one word: {prompt}"},
    "served": {"model": served},
}, samples=4, temperature=1, max_tokens=6)
print(run.frame.cached.sum(), len(run), run.score(right=matches("contains")).best("right").headline)
"""


def test_a_comparison_of_the_embedded_model_and_a_server_resumes_after_a_kill(stub, tmp_path):
    stub.reply = lambda body: "no" if len(stub.bodies) != 6 else asyncio.sleep(60)
    command = [sys.executable, "-c", KILLED, stub.url, str(tmp_path / "runs.db")]
    with subprocess.Popen(command) as first:
        while len(stub.bodies) < 6 and first.poll() is None:
            time.sleep(0.05)
        first.kill()
    stored, rows, headline = subprocess.check_output(command, text=True).split(maxsplit=2)
    assert 5 <= int(stored) < int(rows) == 48
    assert len(stub.bodies) == 12 + 1, "only the request that was in flight is sent again"
    assert headline.startswith(("Use", "No variant"))


def test_a_key_in_extra_body_is_sent_and_never_kept(stub, tmp_path):
    extras = {"api_key": "SECRET-1", "auth": {"token": "SECRET-2"}, "provider": {"only": ["a"]}}
    run = lab_at(stub, extra_body=extras, store=tmp_path / "runs.db").sweep("Hi", "temperature", [0, 1], samples=2)
    run.save(tmp_path / "rows.jsonl")
    run.report(tmp_path / "report.html", metric="length")
    assert stub.bodies[0]["api_key"] == "SECRET-1"
    assert run.best("length").kwargs["provider"] == {"only": ["a"]}
    assert not any(b"SECRET" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_query_takes_no_label_away_and_a_blank_topic_is_a_topic(stub):
    stub.reply = lambda body: "billing or shipping"
    tickets = pd.DataFrame(
        {"prompt": list("abc"), "expected": ["billing", "shipping", "account"], "topic": ["x", None, "y"]}
    )
    run = lab_at(stub).sweep(tickets, "temperature", [1], samples=2)
    part = run.query("expected != 'shipping'").query("expected == 'billing'")
    assert part.score(right=matches("label")).frame.right.tolist() == [0, 0]
    assert run.summary(by="topic").topic.fillna("none").tolist() == ["x", "none", "y"]


def test_the_subtitle_names_every_model_unless_the_variants_do(stub):
    run = lab_at(stub).compare("Hi", {"vllm/m": {}, "other": {"model": "vllm/n"}}, samples=2)
    assert "m, n" in words_on(run.plot("length"))
