"""Files as each format version wrote them, from one small sweep and one ask. They must open for ever."""

import contextlib
import sqlite3
from pathlib import Path

import pandas as pd
import pytest

from llmlab import Lab, Run, Settings, exact

VERSIONS = sorted((Path(__file__).parent / "formats").glob("[0-9]*"))
pytestmark = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


def test_settings(folder):
    saved = Settings(temperature=0.7, top_k=0, presence_penalty=exact(-0.5), stop=["完"], max_tokens=4)
    assert Settings.load(folder / "settings.json") == saved


def test_the_store_and_both_row_files_give_the_same_run(folder, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "runs.db")) as database:
        database.executescript((folder / "runs.sql").read_text(encoding="utf-8"))
    lab = Lab(store=tmp_path / "runs.db")
    stored = lab.open_run(1).frame
    assert list(stored.label) == ["off", "off", "0.5", "0.5"]
    assert set(zip(stored.prompt, stored.weight, strict=True)) == {("Name a fish. 鱼", 3)}
    assert list(stored.token_ids.map(len)) == list(stored.completion_tokens)
    assert list(lab.history.prompt) == ["Name a bird."]
    for name in ("rows.jsonl", "rows.parquet"):
        run = Run.load(folder / name)
        assert run.info.scores == ["short"]
        pd.testing.assert_frame_equal(run.frame.drop(columns="short"), stored, check_dtype=False)
