"""The run store. Each finished sample is committed as it arrives."""

import json
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from llmlab.errors import InputError
from llmlab.protocol import Emit, Notice, RowKey, RunInfo, ignore
from llmlab.protocol.rows import Record
from llmlab.store.database import default_path, open_database, unusable

Found = dict[RowKey, tuple[int, Record]]  # each row's sample: its id and its record


class Store:
    """Nothing touches the file until it is needed. Threads and kernels may share it."""

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        self.path = Path(default_path() if path is None else path).expanduser().absolute()
        self._named_by_user = path is not None
        self._database: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def open(self, emit: Emit = ignore) -> None:
        is_new = self._database is None and not self.path.exists()
        with self._transaction():
            if is_new and not self._named_by_user:
                emit(Notice(f"Prompts and replies are kept in {self.path}. Lab(store=False) keeps nothing."))

    def find(self, keys: Mapping[RowKey, bytes]) -> Found:
        """The newest sample under each key that has one."""
        query = "SELECT id, record FROM samples WHERE key = ? ORDER BY id DESC LIMIT 1"
        with self._transaction() as database:
            hits = ((row, database.execute(query, (key,)).fetchone()) for row, key in keys.items())
            return {row: (hit[0], json.loads(hit[1])) for row, hit in hits if hit}

    def add_run(self, info: RunInfo, layout: Mapping[str, Any], found: Found) -> int:
        with self._transaction() as database:
            values = (json.dumps(info.to_data()), json.dumps(layout))
            run = database.execute("INSERT INTO runs (info, layout) VALUES (?, ?)", values).lastrowid
            links = ((run, *row, sample) for row, (sample, _) in found.items())
            database.executemany("INSERT INTO run_rows VALUES (?, ?, ?, ?, ?, 1)", links)
        return run or 0

    def add_sample(self, run: int, row: RowKey, key: bytes, record: Record) -> None:
        with self._transaction() as database:
            values = (None if "error" in record else key, json.dumps(record))
            sample = database.execute("INSERT INTO samples (key, record) VALUES (?, ?)", values).lastrowid
            database.execute("INSERT INTO run_rows VALUES (?, ?, ?, ?, ?, 0)", (run, *row, sample))

    def runs(self) -> list[tuple[RunInfo, int, str]]:
        """Each run's info, its number of rows and its first prompt, oldest first."""
        query = """SELECT id, info, (SELECT count(*) FROM run_rows WHERE run = runs.id),
                          json_extract(layout, '$.prompts.prompt[0]') FROM runs ORDER BY id"""
        with self._transaction() as database:
            return [(_info(run, info), rows, prompt) for run, info, rows, prompt in database.execute(query)]

    def run(self, run: int) -> tuple[RunInfo, dict[str, Any], dict[RowKey, Record]]:
        """A run's info, its layout and its records."""
        query = "SELECT prompt, condition, draw, cached, record FROM run_rows JOIN samples ON sample = id WHERE run = ?"
        with self._transaction() as database:
            run = self._known(database, run)
            info, layout = database.execute("SELECT info, layout FROM runs WHERE id = ?", (run,)).fetchone()
            records = {
                (prompt, condition, draw): json.loads(record) | {"cached": bool(cached)}
                for prompt, condition, draw, cached, record in database.execute(query, (run,))
            }
            return _info(run, info), json.loads(layout), records

    def delete_run(self, run: int) -> None:
        """Remove a run, with the samples that no other run uses."""
        with self._transaction() as database:
            run = self._known(database, run)
            database.execute("DELETE FROM runs WHERE id = ?", (run,))
            database.execute("DELETE FROM run_rows WHERE run NOT IN (SELECT id FROM runs)")
            database.execute("DELETE FROM samples WHERE id NOT IN (SELECT sample FROM run_rows)")
        self._empty_log()

    def add_ask(self, record: Record) -> None:
        with self._transaction() as database:
            database.execute("INSERT INTO asks (record) VALUES (?)", (json.dumps(record),))

    def asks(self) -> list[Record]:
        with self._transaction() as database:
            return [json.loads(record) for (record,) in database.execute("SELECT record FROM asks ORDER BY id")]

    def delete_asks(self) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM asks")
        self._empty_log()

    def add_finding(self, key: str, finding: Mapping[str, Any]) -> None:
        with self._transaction() as database:
            database.execute("REPLACE INTO findings VALUES (?, ?)", (key, json.dumps(finding)))

    def finding(self, key: str) -> Mapping[str, Any] | None:
        with self._transaction() as database:
            hit = database.execute("SELECT finding FROM findings WHERE key = ?", (key,)).fetchone()
            return json.loads(hit[0]) if hit else None

    def _known(self, database: sqlite3.Connection, run: object) -> int:
        # As text, since SQLite would take a NumPy integer for a blob.
        hit = database.execute("SELECT id FROM runs WHERE id = ?", (str(run),)).fetchone()
        if hit is None:
            raise InputError(f"There is no run {run} in {self.path}. lab.runs() and `llmlab runs` list them.")
        return int(hit[0])

    def _empty_log(self) -> None:
        """Deleted text would otherwise linger in the write-ahead log."""
        with self._transaction() as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._database is None:
                    self._database = open_database(self.path)
                    weakref.finalize(self, self._database.close)
                with self._database:
                    yield self._database
            except (sqlite3.Error, OSError, json.JSONDecodeError) as error:
                raise unusable(self.path, error) from error


def _info(run: int, text: str) -> RunInfo:
    return RunInfo.from_data(json.loads(text) | {"id": run})
