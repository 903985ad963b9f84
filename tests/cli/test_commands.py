import json

import pandas as pd
import pytest

from llmlab import Run
from llmlab.cli import main
from llmlab.sampling.own import OWN


def test_a_real_sweep_gives_a_table_a_plot_and_the_rows(llmlab, tmp_path):
    printed = llmlab("sweep", "Name a colour.", "--values", "0,1.5", "--samples", "3", "--max-tokens", "8").out
    folder = tmp_path / "llmlab-out" / "temperature-1"
    assert "diversity" in printed
    assert list(pd.read_json(folder / "rows.jsonl", lines=True).value) == [0, 0, 0, 1.5, 1.5, 1.5]
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "Name a colour." in (folder / "report.html").read_text(encoding="utf-8")


def test_a_file_of_prompts_is_swept_and_scored_and_nothing_is_overwritten(llmlab, server, stub, tmp_path):
    stub.reply = lambda body: "It is Paris."
    (tmp_path / "p.csv").write_text("Question;Expected\nFrance?;Paris\nItaly?;Rome\n", encoding="utf-8")
    (tmp_path / "plot.png").write_bytes(b"mine")
    file = "--prompts", "p.csv", "--column", "Question", "--match", "contains"
    llmlab(
        "sweep", *file, "--param", "frequency-penalty", "--values", "-0.5,0", "--samples", "1", "--out", ".", *server
    )
    frame = Run.load(tmp_path / "frequency_penalty-1" / "rows.jsonl").frame
    assert (list(frame.value), list(frame.correct)) == ([-0.5, 0, -0.5, 0], [1, 1, 0, 0])
    assert (tmp_path / "plot.png").read_bytes() == b"mine"


def test_a_stopped_sweep_still_writes_its_rows(llmlab, server, stub, tmp_path):
    stub.reply = lambda body: "ok" if len(stub.bodies) < 3 else (401, {"error": {"message": "revoked"}})
    printed = llmlab("sweep", "a", "--concurrency", "1", "--no-store", "--out", "o", *server, status=1)
    assert "revoked" in printed.err
    assert len(Run.load(tmp_path / "o" / "rows.jsonl").frame) == 2


def test_a_dry_run_sends_and_writes_nothing(llmlab, server, stub, tmp_path):
    printed = llmlab("sweep", "a", "--dry-run", "--no-store", "--price", "1", "1000", *server).out
    assert "56 requests" in printed
    assert "$14.34" in printed
    assert (stub.bodies, list(tmp_path.iterdir())) == ([], [])


def test_ask_prints_the_reply_alone_and_the_facts_beside_it(llmlab, server, stub, tmp_path):
    stub.reply = lambda body: "月 is up"
    (tmp_path / "s.json").write_text('{"TopK": 0, "temperature": 1}', encoding="utf-8")
    printed = llmlab("ask", "a", "--settings", "s.json", "--frequency-penalty", "0", "--seed", "0", *server)
    assert printed.out == "月 is up\n"
    assert "finish_reason stop" in printed.err
    assert [stub.bodies[0][name] for name in ("temperature", "top_k", "frequency_penalty", "seed")] == [1, 50, 0, 0]


def test_preview_shows_the_body_and_the_trace(llmlab):
    printed = llmlab("preview", "a", "--model", "mistral/m", "--settings", "cold", "--top-k", "5").out
    body, _ = json.JSONDecoder().raw_decode(printed[printed.index("{") :])
    assert body["temperature"] == 0.1
    assert "refuses" in next(line for line in printed.splitlines() if line.startswith("top_k"))
    assert "$MISTRAL_API_KEY" in llmlab("preview", "a", "--model", "mistral/m", "--curl").out


def test_models_and_probe(llmlab, server, stub):
    stub.reply = lambda body: "always the same words"
    assert llmlab("models", *server).out == "m\n"
    assert "temperature" in llmlab("probe", "temperature", *server).out


def test_runs_lists_shows_and_deletes(llmlab, server):
    llmlab("sweep", "my prompt", "--values", "0 1", "--samples", "2", *server)
    assert "my prompt" in llmlab("runs").out
    assert "4 rows" in llmlab("runs", "show", "1").out
    llmlab("runs", "delete", "1")
    assert "no runs" in llmlab("runs", "list").out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["ask", "a", "--top-p", "2"], "top_p can't be '2'"),
        (["sweep", "a", "--values", "0,hot"], "temperature can't be 'hot'"),
        (["sweep", "--prompts", "absent.csv"], "absent.csv"),
        (["sweep", "a", "--column", "Body"], "--prompts"),
        (["runs", "show"], "Name the run"),
        (["download", "--model", "groq/x"], "local/"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(llmlab, words, cause):
    error = llmlab(*words, status=1).err
    assert cause in error
    assert error.count("\n") == 1


def test_a_sweep_in_which_every_request_fails_is_an_error(llmlab, stub, server):
    stub.reply = lambda body: (400, {"error": {"message": "not today"}})
    printed = llmlab("sweep", "a", "--values", "0,1", "--samples", "1", *server, status=1)
    assert "not today" in printed.err.splitlines()[-1]


def test_a_second_factor_and_a_comparison(stub, tmp_path, capsys):
    shared = ["Hi", "--model", "vllm/m", "--base-url", stub.url, "--samples", "1", "--max-tokens", "4"]
    assert main(["sweep", *shared, "--values", "1,2", "--by", "top-p=0.5,off", "--out", str(tmp_path / "a")]) == 0
    assert {(body["temperature"], body["top_p"]) for body in stub.bodies} == {(1, 0.5), (1, 1), (2, 0.5), (2, 1)}
    (tmp_path / "v.json").write_text('{"system #1": {"system": "Be brief, please."}, "other": {}}')
    for variants in (
        ["--by", "system=Be brief, please.", "--by", "system=x"],
        ["--variants", str(tmp_path / "v.json")],
    ):
        assert main(["compare", *shared, *variants, "--out", str(tmp_path / "b")]) == 0
    out = capsys.readouterr().out
    assert out.count('system #1: system prompt: "Be brief, please."') == 2
    assert "minutes ago). --fresh asks again." in out
    assert main(["sweep", *shared, "--values", "0,7 1,2"]) == 1
    assert "decimal commas" in capsys.readouterr().err


def test_the_rule_is_suggested_and_checked_before_any_request(stub, tmp_path, capsys):
    rows = "".join(f"ticket {n},{('billing', 'shipping')[n % 2]}\n" for n in range(20))
    (tmp_path / "t.csv").write_text(f"prompt,Team\n{rows}")
    stub.reply = lambda body: '{"team": "billing"}'
    command = ["sweep", "--prompts", str(tmp_path / "t.csv"), "--model", "vllm/m", "--base-url", stub.url]
    command += ["--values", "1", "--samples", "2", "--out", str(tmp_path)]
    assert main([*command, "--match", "label"]) == main([*command, "--expected", "Team", "--match", "number"]) == 1
    assert "is --match label" in capsys.readouterr().err
    assert not stub.bodies
    command += ["--expected", "Team", "--match", "label", "--field", "team"]
    assert main(command) == 0
    assert "0.50 (0.27 to 0.73)" in capsys.readouterr().out
    assert main([*command, "--over", "samples"]) == 0
    assert "0.50 (0.42 to 0.58)" in capsys.readouterr().out  # 0 of 20 leaves a rate of up to 0.17 open


def test_a_typed_line_break_stops_the_reply(llmlab, server, stub):
    llmlab("ask", "a", "--stop", "\\n", "--stop", '"a,b", "\\t"', "--stop", '"""', *server)
    assert stub.bodies[0]["stop"] == ["\n", "a,b", "\t", '"""']


def test_any_field_is_swept_varied_and_held(llmlab, server, stub, tmp_path, rows_only):
    fields = "--param", "extra:x-effort", "--values", "low,2,null", "--by", "extra:a.b=true", "--set", "extra:a.c=[1]"
    printed = llmlab("sweep", "a", *fields, "--samples", "1", *server).out
    assert sorted(str(body.get("x-effort")) for body in stub.bodies) == ["2", "None", "low"]
    assert all(body["a"] == {"b": True, "c": [1]} for body in stub.bodies)
    assert all(text in printed for text in Run.load(tmp_path / "llmlab-out/x_effort-1/rows.jsonl").frame["text"])


def test_own_stages_new_samplers_and_a_bias_reach_the_embedded_model(llmlab, tmp_path, rows_only):
    source = "from llmlab import stage\n@stage(grid=[0, 1])\ndef worst(scores, value, history):\n"
    (tmp_path / "mine.py").write_text(f"{source}    return -scores if value else scores\n", encoding="utf-8")
    call = "The capital of France is", "--raw", "--max-tokens", "1", "--temperature", "0.01", "--stages", "mine.py"
    try:
        llmlab("sweep", *call, "--param", "worst", "--samples", "1", "--dry-multiplier", "0.5")
        assert [text == " Paris" for text in Run.load("llmlab-out/worst-1/rows.jsonl").frame["text"]] == [True, False]
        biases = "--param", "logit-bias", "--values", 'off, {" Rome": 100}'
        llmlab("sweep", *call, "--set", "worst=0", *biases, "--samples", "1")
        assert list(Run.load("llmlab-out/logit_bias-1/rows.jsonl").frame["text"]) == [" Paris", " Rome"]
        assert "Did you mean 'worst'" in llmlab("ask", *call, "--set", "wurst=1", status=1).err
    finally:
        OWN.pop("worst", None)


def test_tune_prints_its_pick_and_has_a_status_for_no_verdict(llmlab, server, stub, tmp_path, rows_only):
    stub.reply = lambda body: "yes" if body["temperature"] == 1 and body["seed"] % 4 else "no"
    (tmp_path / "p.csv").write_text("prompt,expected\na,yes\nb,yes\n", encoding="utf-8")
    command = "tune", "--prompts", "p.csv", *server
    assert "needs a score" in llmlab(*command, status=1).err
    command += "--match", "exact"
    assert "10,000 requests" in llmlab(*command, "--dry-run").out
    assert "Use temperature = 1: it is within 0.1" in llmlab(*command, "--values", "0.5,1", "--margin", "0.1").out
    assert len(Run.load(tmp_path / "llmlab-out" / "temperature-1" / "rows.jsonl")) == len(stub.bodies)
    assert "row limit" in llmlab(*command, "--by", "temperature=0.2,0.5", "--max-rows", "50", status=4).out


def test_tries_and_failures_are_printed(llmlab, server, stub, tmp_path, rows_only):
    stub.reply = lambda body: "4"
    (tmp_path / "p.csv").write_text("id,prompt,expected\neasy,2+2,4\nhard,2+3,5\n", encoding="utf-8")
    command = "sweep", "--prompts", "p.csv", "--values", "1", "--match", "number", "--samples", "2", *server
    assert "needs --samples 3" in llmlab(*command, "--pass-at", "3", status=1).err and not stub.bodies
    assert "--majority votes" in llmlab(*command, "--match", "contains", "--majority", "2", status=1).err
    assert not stub.bodies
    printed = llmlab(*command, "--pass-at", "2", "--majority", "2").out
    assert all(part in printed for part in ("correct_pass@2", "correct_vote@2", "hard (2 of 2)"))


@pytest.mark.parametrize("command", [("ask", "Hi"), ("sweep", "Hi", "--values", "1", "--samples", "1")])
def test_a_new_store_is_announced_with_the_option_that_declines_it(llmlab, server, rows_only, command):
    assert "--no-store keeps nothing." in llmlab(*command, *server).err
