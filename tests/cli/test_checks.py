import random
from pathlib import Path

import pytest

from benchmarks.false_alarms import WORLDS, alarms
from llmlab import Lab, Run, matches, read_prompts
from llmlab.sweeps.baseline import against_baseline

FAILED, UNDECIDED = 3, 4


def write_prompts(numbers, answer="yes"):
    lines = [f"q{number},Question {number},{answer}" for number in numbers]
    Path("p.csv").write_text("\n".join(["id,Body,expected", *lines]), encoding="utf-8")


def draw(stub, values=(0.5, 1), samples=4):
    prompts, lab = read_prompts("p.csv", column="Body"), Lab("http/m", base_url=stub.url)
    run = lab.sweep(prompts, "temperature", values, samples=samples, fresh=True)
    return run.score(right=matches("contains"))


@pytest.fixture
def check(llmlab, server, stub, rows_only):
    """Runs the check against a baseline that is always right, and gives all that it printed."""
    write_prompts(range(6))
    stub.reply = lambda body: "yes"
    draw(stub).save("base.jsonl")
    stub.requests.clear()

    def run(*more, status, match=("--match", "contains"), against=("--baseline", "base.jsonl")):
        file = "--prompts", "p.csv", *(() if "--template" in more else ("--column", "Body"))
        return "".join(
            llmlab(
                "sweep", *file, "--values", "0.5,1", "--samples", "4", *match, *against, *server, *more, status=status
            )
        )

    return run


def test_an_unchanged_run_passes_and_is_drawn_afresh(check, stub):
    assert "The check passed." in check(status=0)
    assert len(stub.bodies) == 48


def test_a_drop_on_some_prompts_under_one_value_fails_and_names_them(check, stub):
    write_prompts([9, *reversed(range(6))])
    stub.reply = lambda body: "no" if body["temperature"] == 1 and body["messages"][0]["content"][-1] in "24" else "yes"
    printed = check("--template", "Answer: {Body}", status=FAILED)
    assert "temperature = 1 dropped from 1.00 to 0.67. Prompts that did worse: q2, q4." in printed
    assert "temperature = 0.5 dropped" not in printed and "1 prompt that not every run has" in printed


def test_one_wrong_reply_is_chance_but_can_be_under_a_floor(check, stub):
    stub.reply = lambda body: "no" if len(stub.bodies) % 48 == 1 else "yes"
    one_at_a_time = "--concurrency", "1"
    assert "within chance" in check(*one_at_a_time, "--fail-under", "0.95", status=0)
    assert "0.9583 on correct, under the floor" in check(
        *one_at_a_time, "--fail-under", "0.96", against=(), status=FAILED
    )


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"match": ()}, "needs a score"),
        ({"match": (), "against": ("--fail-under", "0.5")}, "needs a score"),
        ({"match": ("--match", "exact")}, "was scored by matches('contains')"),
        ({"against": ("--baseline", "absent.jsonl")}, "absent.jsonl"),
        ({"against": ("--fail-under", "80")}, "from 0 to 1"),
        ({"against": ("--fail-under", "nan")}, "from 0 to 1"),
        ({"against": ("--fail-under", "0", "--dry-run")}, "dry run"),
    ],
)
def test_what_cannot_be_checked_is_said_before_any_request(check, stub, keywords, said):
    assert said in check(status=UNDECIDED, **keywords)
    assert stub.bodies == []


def test_other_prompts_answers_or_values_and_too_few_rows_never_pass(check):
    assert "no rows for temperature = 1.5" in check("--values", "1,1.5", status=UNDECIDED)
    write_prompts(range(6), answer="Yes.")
    assert "expect different answers" in check(status=UNDECIDED)
    write_prompts(range(10, 16))
    assert "no prompt in common" in check(status=UNDECIDED)
    write_prompts([0])
    assert "too few replies" in check(status=UNDECIDED)


def test_missing_rows_on_either_side_never_pass(check, stub):
    stub.reply = lambda body: (400, {"error": "no"}) if body["messages"][0]["content"][-1] == "3" else "yes"
    assert "This run has no right for 8 of its 48 rows" in check(status=UNDECIDED)
    assert "has no correct for 8" in check(against=("--fail-under", "0.5"), status=UNDECIDED)
    draw(stub).save("base.jsonl")
    stub.reply = lambda body: "yes"
    assert "The baseline has no right for 8" in check(status=UNDECIDED)


def test_variants_are_checked_by_name(llmlab, server, stub, rows_only):
    write_prompts(range(6))
    command = "compare", "--prompts", "p.csv", "--column", "Body", "--match", "exact", "--by", "top_p=0.5,1", *server
    stub.reply = lambda body: "yes"
    llmlab(*command, "--out", "base")
    stub.reply = lambda body: "yes" if body["top_p"] < 1 else "no"
    assert "Failed: top_p=1 dropped" in llmlab(*command, "--baseline", "base/rows.jsonl", status=FAILED).out
    assert Run.load("base/rows.jsonl").frame["correct"].all()


def test_a_servers_greedy_replies_to_one_prompt_count_once(check, stub):
    then = draw(stub, [0], samples=8)
    stub.reply = lambda body: "no" if body["messages"][0]["content"][-1] == "3" else "yes"
    found = against_baseline(draw(stub, [0], samples=8), then, "right")
    assert (found.failures, found.obstacles) == ([], [])


def test_false_alarms_are_rare_and_real_drops_are_found():
    for world in WORLDS.values():
        assert alarms(world, 7, 24, 4, 2000) <= 0.05
    assert alarms(WORLDS["rate 0.95"], 7, 24, 8, 200, drop=0.2) > 0.95


@pytest.mark.slow
def test_unchanged_runs_of_a_noisy_server_seldom_fail(check, stub):
    chance = random.Random(0)
    stub.reply = lambda body: chance.choice(["yes", "no"])
    assert sum(bool(against_baseline(draw(stub), draw(stub), "right").failures) for _ in range(100)) <= 9
