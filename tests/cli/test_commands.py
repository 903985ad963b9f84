import json

import pandas as pd
import pytest

from llmlab import Run
from llmlab.cli import main


@pytest.fixture
def llmlab(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert main(words) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def server(stub):
    return "--model", "http/m", "--base-url", stub.url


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
