"""Files as each format version wrote them, from one small sweep and one ask. They must open for ever."""

import contextlib
import sqlite3
from pathlib import Path

import pandas as pd
import pytest

from llmlab import Lab, Run, Settings, exact
from llmlab.protocol import COLUMNS, rows
from tests.formats import server_sweeps
from tests.stub import Stub

VERSIONS = sorted((Path(__file__).parent / "formats").glob("[0-9]*"))
each_version = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


def restored(dump, folder):
    with contextlib.closing(sqlite3.connect(folder / "runs.db")) as database:
        database.executescript(dump.read_text(encoding="utf-8"))
    return folder / "runs.db"


@each_version
def test_settings(folder):
    saved = Settings(temperature=0.7, top_k=0, presence_penalty=exact(-0.5), stop=["完"], max_tokens=4)
    assert Settings.load(folder / "settings.json") == saved


@each_version
def test_the_store_and_both_row_files_give_the_same_run(folder, tmp_path):
    lab = Lab(store=restored(folder / "runs.sql", tmp_path))
    stored = lab.open_run(1).frame
    assert list(stored.label) == ["off", "off", "0.5", "0.5"]
    assert set(zip(stored.prompt, stored.weight, strict=True)) == {("Name a fish. 鱼", 3)}
    assert list(stored.token_ids.map(len)) == list(stored.completion_tokens)
    assert list(lab.history.prompt) == ["Name a bird."]
    for name in ("rows.jsonl", "rows.parquet"):
        run = Run.load(folder / name)
        assert run.info.scores == ["short"]
        pd.testing.assert_frame_equal(run.frame.drop(columns="short"), stored, check_dtype=False)


@each_version
def test_a_servers_sweep_that_was_stored_sends_no_request(folder, tmp_path):
    store = restored(folder / "server_runs.sql", tmp_path)
    with Stub(port=server_sweeps.PORT) as stub:
        stub.models = server_sweeps.MODELS
        again = server_sweeps.sweep_all(stub.url, store)
    assert not stub.bodies
    for number, run in enumerate(again, start=1):
        stored = Lab(store=store).open_run(number)
        pd.testing.assert_frame_equal(stored.frame.assign(cached=True), run.frame, check_dtype=False)
        assert stored.info.labels == run.info.labels
        assert stored.best("length").settings == run.best("length").settings


def test_columns_and_scores_make_way_for_names_that_llmlab_has_taken_since():
    run = Run.load(VERSIONS[0] / "server_rows.jsonl")
    assert list(run.frame.input_variant.unique()) == ["x", "y", "z"]
    assert run.frame.variant.isna().all()
    assert run.summary().input_condition_id.tolist() == [1, 1, 1]
    assert "The scorer bad raised" in "".join(run.notes)
    assert "raised" not in "".join(run.score(bad=lambda row: 0).notes)


@each_version
def test_a_new_column_does_not_keep_older_files_from_loading(folder, monkeypatch):
    monkeypatch.setitem(COLUMNS, "weight", "Int64")
    monkeypatch.setattr(rows, "RESERVED", {*COLUMNS})
    frame = Run.load(folder / "rows.parquet").frame
    assert frame.weight.isna().all()
    assert set(frame.input_weight) == {3}
