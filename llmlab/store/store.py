"""The run store. Each finished sample is committed as it arrives."""

import json
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from llmlab.errors import InputError
from llmlab.protocol import Emit, Notice, RunInfo, ignore
from llmlab.protocol.rows import Record
from llmlab.store.database import default_path, open_database, unusable

Found = dict[int, tuple[int, Record]]  # position in the plan to the sample's id and record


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

    def find(self, keys: Iterable[tuple[int, bytes]]) -> Found:
        """The newest sample under each key that has one."""
        query = "SELECT id, record FROM samples WHERE key = ? ORDER BY id DESC LIMIT 1"
        with self._transaction() as database:
            hits = ((position, database.execute(query, (key,)).fetchone()) for position, key in keys)
            return {position: (hit[0], json.loads(hit[1])) for position, hit in hits if hit}

    def add_run(self, info: RunInfo, layout: Mapping[str, Any], found: Found) -> int:
        with self._transaction() as database:
            values = (time.time(), json.dumps(asdict(info)), json.dumps(layout))
            run = database.execute("INSERT INTO runs (created, info, layout) VALUES (?, ?, ?)", values).lastrowid
            links = ((run, position, sample) for position, (sample, _) in found.items())
            database.executemany("INSERT INTO run_rows VALUES (?, ?, ?, 1)", links)
        return run or 0

    def add_sample(self, run: int, position: int, key: bytes, record: Record) -> None:
        with self._transaction() as database:
            values = (None if "error" in record else key, json.dumps(record))
            sample = database.execute("INSERT INTO samples (key, record) VALUES (?, ?)", values).lastrowid
            database.execute("INSERT INTO run_rows VALUES (?, ?, ?, 0)", (run, position, sample))

    def runs(self) -> list[Record]:
        """Each run's info with its time, its number of rows and its first prompt, oldest first."""
        query = """SELECT id, created, info, json_extract(layout, '$.prompts.prompt[0]'),
                          (SELECT count(*) FROM run_rows WHERE run = runs.id) FROM runs ORDER BY id"""
        with self._transaction() as database:
            return [
                json.loads(info) | {"id": run, "created": created, "prompt": prompt, "rows": rows}
                for run, created, info, prompt, rows in database.execute(query)
            ]

    def run(self, run: int) -> tuple[RunInfo, dict[str, Any], dict[int, Record]]:
        """A run's info, its layout and its records by position."""
        query = "SELECT position, cached, record FROM run_rows JOIN samples ON sample = id WHERE run = ?"
        with self._transaction() as database:
            run = self._known(database, run)
            info, layout = database.execute("SELECT info, layout FROM runs WHERE id = ?", (run,)).fetchone()
            rows = database.execute(query, (run,))
            records = {position: json.loads(record) | {"cached": bool(cached)} for position, cached, record in rows}
            return RunInfo(**json.loads(info) | {"id": run}), json.loads(layout), records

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
