import asyncio
import contextlib
import itertools
import os
import random
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import CancelledError, Future
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from llmlab import Lab, LabError
from llmlab.errors import StoreError
from tests.stub import Stub


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def lab(stub, path):
    counter = itertools.count()
    stub.reply = lambda body: f"answer {next(counter)}"
    return Lab("http/m", base_url=stub.url, store=path)


def test_repeats_differ_then_come_from_the_store_and_more_cost_only_the_new(lab, stub):
    first = lab.sweep("a", "temperature", [1], samples=5).frame
    again = lab.sweep("a", "temperature", [1], samples=5)
    assert (len(stub.bodies), first.text.nunique()) == (5, 5)
    assert again.frame.drop(columns="cached").equals(first.drop(columns="cached"))
    assert again.frame.cached.all()
    assert not first.cached.any()
    assert any("store" in note for note in again.notes)
    assert lab.sweep("a", "temperature", [1], samples=7).frame.cached.sum() == 5
    assert len(stub.bodies) == 7


def test_whatever_could_change_the_answer_misses_and_the_key_does_not(stub, path):
    def cached(model="http/m", url=stub.url, value=1, lab_options=None, **keywords):
        lab = Lab(model, base_url=url, store=path, **lab_options or {})
        return lab.sweep("a", "temperature", [value], samples=1, **keywords).frame.cached[0]

    assert not cached()
    assert cached(lab_options={"api_key": "another"})
    with Stub() as other:
        assert not cached(url=other.url)
    assert not cached(value=0.5)
    assert not cached(top_k=5)
    assert not cached(seed=1)
    assert not cached(system="s")
    assert not cached(model="http/n")
    assert not cached(lab_options={"extra_body": {"x": 1}})
    stub.models = [{"id": "m", "root": "another/checkpoint"}]
    assert not cached()


def test_a_new_seed_draws_anew_even_where_no_seed_is_sent(stub, path):
    lab = Lab("reference-endpoint/m", base_url=stub.url, store=path)
    for seed in (None, 1):
        assert not lab.sweep("a", "temperature", [1], samples=1, seed=seed).frame.cached[0]
    assert stub.bodies[0] == stub.bodies[1]


def test_a_failure_is_not_reused(lab, stub):
    stub.reply = lambda body: (400, {"error": {"message": "no"}}) if len(stub.bodies) == 1 else "ok"
    assert lab.sweep("a", "temperature", [0, 1], samples=3).frame.error.count() == 1
    calls = len(stub.bodies)
    assert lab.sweep("a", "temperature", [0, 1], samples=3).frame.error.count() == 0
    assert len(stub.bodies) == calls + 1


def test_fresh_asks_again_and_keeps_the_old_rows(lab):
    old = lab.sweep("a", "temperature", [1], samples=2)
    new = lab.sweep("a", "temperature", [1], samples=2, fresh=True)
    assert set(old.frame.text).isdisjoint(new.frame.text)
    assert lab.open_run(old.info.id).frame.equals(old.frame)
    assert lab.sweep("a", "temperature", [1], samples=2).frame.text.equals(new.frame.text)


def test_a_run_reopens_whole_without_its_provider(lab, stub, path):
    prompts = pd.DataFrame(
        {"prompt": ["月\u2028", "'); DROP TABLE runs;--"], "n": [1, 2], "on": pd.to_datetime(["2020-01-02", None])}
    )
    run = lab.sweep(prompts, "top_p", ["off", 0.5], samples=2)
    stub.stop()
    reader = Lab(store=path)
    reopened = reader.open_run(reader.runs().index[0])
    pd.testing.assert_frame_equal(reopened.frame, run.frame)
    assert reopened.info == run.info
    assert reader.runs()[["parameter", "rows", "prompt"]].to_numpy().tolist() == [["top_p", 8, "月\u2028"]]


def test_deleting_erases_a_runs_text_but_not_what_another_run_uses(lab, path):
    lab.sweep(["shared", "a secret"], "temperature", [1], samples=1)
    kept = lab.sweep("shared", "temperature", [1], samples=1)
    lab.ask("another secret")
    lab.delete_run(1)
    lab.clear_history()
    assert lab.open_run(2).frame.equals(kept.frame)
    assert not any(b"secret" in file.read_bytes() for file in path.parent.glob("runs.db*"))
    with pytest.raises(LabError, match="no run 1"):
        lab.open_run(1)


def test_asks_are_logged_and_never_answered_from_the_store(lab, stub):
    replies = [lab.ask("a", seed=0), lab.ask("a", seed=0)]
    stub.reply = lambda body: (400, {"error": {"message": "flagged"}})
    with pytest.raises(LabError):
        lab.ask("b")
    assert list(lab.history.text[:2]) == [reply.text for reply in replies] == ["answer 0", "answer 1"]
    assert "flagged" in lab.history.error[2]


def test_the_default_store_is_private_and_named_once(stub, capsys):
    for _ in range(2):
        Lab("http/m", base_url=stub.url, api_key="sk-very-secret").ask("a")
    default = Path(os.environ["LLMLAB_STORE"])
    assert "".join(capsys.readouterr()).count(str(default)) == 1
    for file in default.parent.glob(f"{default.name}*"):
        assert b"very-secret" not in file.read_bytes()
        assert os.name == "nt" or file.stat().st_mode & 0o077 == 0


def test_store_false_keeps_nothing(stub, tmp_path):
    lab = Lab("http/m", base_url=stub.url, store=False)
    lab.ask("a")
    lab.sweep("a", "temperature", [1], samples=1)
    assert list(tmp_path.iterdir()) == []


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute(statement)


def scribble(path):
    content = bytearray(path.read_bytes())
    content[4096 : 3 * 4096] = b"\xff" * 8192
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: path.write_bytes(b"my thesis" * 99), "not a database"),
        (lambda path: execute(path, "PRAGMA user_version = 99"), "newer llmlab"),
        (lambda path: execute(path, "PRAGMA application_id = 0"), "another program"),
        (scribble, "damaged|malformed"),
    ],
)
def test_a_bad_file_is_reported_before_any_request_and_left_untouched(lab, stub, path, tmp_path, harm, cause):
    lab.sweep("a", "temperature", [1], samples=1)
    bad = tmp_path / "bad.db"
    execute(path, f"VACUUM INTO '{bad}'")
    harm(bad)
    before, lab = bad.read_bytes(), Lab("http/m", base_url=stub.url, store=bad)
    for use in (lambda: lab.ask("a"), lambda: lab.sweep("a", "temperature"), lab.runs):
        with pytest.raises(StoreError, match=cause):
            use()
    assert (bad.read_bytes(), len(stub.bodies)) == (before, 1)


def sweeping_process(stub, path, prompt, samples):
    code = (
        f"from llmlab import Lab; lab = Lab('vllm/m', base_url={stub.url!r}, store={str(path)!r}, concurrency=4)\n"
        f"lab.sweep({prompt!r}, 'temperature', [0.5, 1], samples={samples}, max_tokens=9, progress=False)"
    )
    return subprocess.Popen([sys.executable, "-c", code])


def test_two_processes_share_a_new_store(stub, path):
    processes = [sweeping_process(stub, path, prompt, 200) for prompt in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    assert list(Lab(store=path).runs().rows) == [400, 400]


def test_a_killed_process_loses_only_the_samples_in_flight(stub, path):
    async def reply(body):
        await asyncio.sleep(0.002)
        return f"{body['temperature']} {body['seed']}"

    stub.reply, chance, kills = reply, random.Random(0), 4
    for _ in range(kills):
        moment, process = len(stub.bodies) + chance.randint(1, 100), sweeping_process(stub, path, "a", 500)
        while len(stub.bodies) < moment:
            assert process.poll() is None
            time.sleep(0.001)
        process.kill()
        process.wait()
    lab = Lab("vllm/m", base_url=stub.url, store=path)
    frame = lab.sweep("a", "temperature", [0.5, 1], samples=500, max_tokens=9).frame
    assert list(frame.text) == [f"{row.value} {row.seed}" for row in frame.itertuples()]
    paid = Counter((body["temperature"], body["seed"]) for body in stub.bodies)
    assert len(paid) == 1000 <= paid.total() <= 1000 + kills * 4
    assert lab.sweep("a", "temperature", [0.5, 1], samples=500, max_tokens=9, dry_run=True).requests == 0


def test_a_failed_lookup_of_the_model_does_not_make_a_sweep_pay_again(lab, stub):
    lab.sweep("a", "temperature", [0, 1], samples=2)
    stub.models = lambda: (503, {"error": {"message": "busy"}})
    during = lab.sweep("a", "temperature", [0, 1], samples=3)
    assert any("did not describe this model" in note for note in during.notes)
    stub.models = ["m"]
    assert lab.sweep("a", "temperature", [0, 1], samples=3).frame.cached.all()
    assert len(stub.bodies) == 6


def test_a_prompt_frames_columns_survive_the_store_or_come_back_as_text(lab):
    kept = {
        "level": pd.Categorical(["low", "high"], ["low", "high"], ordered=True),
        "large": pd.array([2**62 + 1, None], dtype="Int64"),
        "when": pd.to_datetime(["2020-01-01", None], utc=True),
        "numbers": [[np.int64(1)], [2]],
    }
    odd = {"band": pd.interval_range(0, 2), "pairs": [{(1, 2): 3}, None]}
    run = lab.sweep(pd.DataFrame({"prompt": ["a", "b"]} | kept | odd), "temperature", [1], samples=1)
    reopened = lab.open_run(run.info.id).frame
    pd.testing.assert_frame_equal(reopened[list(kept)], run.frame[list(kept)])
    assert reopened[list(odd)].to_dict("list") == {"band": ["(0, 1]", "(1, 2]"], "pairs": ["{(1, 2): 3}", None]}


def test_a_sweep_can_be_stopped_while_it_is_looking_up_its_samples(lab, stub, monkeypatch):
    looked_up, job = [], Future()

    def find(keys):
        looked_up.extend(keys)
        job.result().cancel()
        return {}

    monkeypatch.setattr(lab.client.store, "find", find)
    job.set_result(lab.start_sweep("a", "temperature", [1], samples=100_000))
    with pytest.raises(CancelledError):
        job.result().result()
    assert len(looked_up) < 10_000
    assert lab.runs().empty


def test_samples_are_found_across_batches_of_keys(lab, monkeypatch):
    first = lab.sweep("a", "temperature", [0, 1], samples=4).frame
    monkeypatch.setattr("llmlab.sweeps.shelf.KEYS_AT_ONCE", 3)
    again = lab.sweep("a", "temperature", [0, 1], samples=4).frame
    assert again.cached.all()
    assert again.text.equals(first.text)
