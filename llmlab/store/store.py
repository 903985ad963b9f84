"""The run store. Each finished sample is committed as it arrives."""

import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from llmlab.errors import InputError
from llmlab.protocol import Emit, Note, Notice, RowKey, RunInfo, ignore
from llmlab.protocol.rows import Record
from llmlab.store.database import default_path, is_read_only, open_copy, open_database, unusable

Key = tuple[bytes, str]  # the digests of a sample's request and of its headers


class Sample(NamedTuple):
    id: int
    record: Record
    is_unclaimed: bool  # store format 1 kept it, with no record of its headers


class EarlierRun(NamedTuple):
    rows: int
    is_fresh: bool


class Pick(NamedTuple):
    name: str  # of the score
    question: str
    first: bytes  # the digests of the two replies, the lower first
    second: bytes
    outcome: str  # for the first


Found = dict[RowKey, Sample]

_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class Store:
    """Nothing touches the file until it is needed. Threads and kernels may share it."""

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        self.path = Path(default_path() if path is None else path).expanduser().absolute()
        self.read_only = False  # known once it is open
        self._named_by_user = path is not None
        self._database: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        _stores.add(self)

    def open(self, emit: Emit = ignore, *, writing: bool = False) -> None:
        is_new = self._database is None and not os.path.exists(self.path)  # noqa: PTH110, since Path's can raise
        with self._transaction(writing=writing):
            if is_new and not self._named_by_user:
                fact = f"Prompts and replies are kept in {self.path}."
                emit(Notice(Note("new store", fact, fix="Lab(store=False) keeps nothing.")))

    def find(self, keys: Mapping[RowKey, Key]) -> Found:
        """The newest sample under each key that has one."""
        query = """SELECT id, record, headers IS NULL, withdrawn_by FROM samples
                   WHERE key = ? AND (headers = ? OR headers IS NULL) ORDER BY id DESC LIMIT 1"""
        with self._transaction() as database:
            hits = ((row, database.execute(query, key).fetchone()) for row, key in keys.items())
            return {row: Sample(hit[0], json.loads(hit[1]), bool(hit[2])) for row, hit in hits if hit and not hit[3]}

    def claim(self, samples: Collection[int], headers: str) -> None:
        """Give these unclaimed samples to one set of headers, with the others of their keys and of their runs."""
        with self._transaction(writing=True) as database:
            database.execute(
                """WITH claimed AS (SELECT value FROM json_each(?)),
                        their_runs AS (SELECT run FROM run_rows WHERE sample IN claimed),
                        their_keys AS (SELECT key FROM samples JOIN run_rows ON sample = id WHERE run IN their_runs)
                   UPDATE samples SET headers = ? WHERE headers IS NULL AND key IN their_keys""",
                (json.dumps(list(samples)), headers),
            )

    def last_run_of(self, plan: bytes) -> EarlierRun | None:
        query = """SELECT (SELECT count(*) FROM run_rows WHERE run = runs.id), is_fresh FROM runs
                   WHERE plan = ? ORDER BY id DESC LIMIT 1"""
        with self._transaction() as database:
            hit = database.execute(query, (plan,)).fetchone()
            return EarlierRun(hit[0], bool(hit[1])) if hit else None

    def add_run(self, info: RunInfo, layout: Mapping[str, Any], found: Found, plan: bytes, *, is_fresh: bool) -> int:
        with self._transaction(writing=True) as database:
            values = (json.dumps(info.to_data()), json.dumps(layout), plan, is_fresh)
            insert = "INSERT INTO runs (info, layout, plan, is_fresh) VALUES (?, ?, ?, ?)"
            run = database.execute(insert, values).lastrowid
            _link(database, run, found)
        return run or 0

    def extend_run(self, run: int, info: RunInfo, found: Found) -> None:
        """Give a run that grows in rounds its new info, and more of the stored samples."""
        with self._transaction(writing=True) as database:
            database.execute("UPDATE runs SET info = ? WHERE id = ?", (json.dumps(info.to_data()), run))
            _link(database, run, found)

    def start_afresh(self, run: int, keys: Iterable[Key]) -> None:
        """The samples now under these keys are no longer found, unless this run is deleted. Their runs keep them."""
        with self._transaction(writing=True) as database:
            insert = "INSERT INTO samples (key, headers, record, withdrawn_by) VALUES (?, ?, 'null', ?)"
            database.executemany(insert, ((*key, run) for key in keys))
            database.execute("UPDATE runs SET is_fresh = 1 WHERE id = ?", (run,))

    def add_samples(self, run: int, samples: Iterable[tuple[RowKey, Key | None, Record]]) -> None:
        """One with no key is never found again."""
        insert = "INSERT INTO samples (key, headers, record) VALUES (?, ?, ?)"
        with self._transaction(writing=True) as database:
            links = [
                (run, *row, database.execute(insert, (*(key or (None, None)), json.dumps(record))).lastrowid)
                for row, key, record in samples
            ]
            database.executemany("INSERT INTO run_rows VALUES (?, ?, ?, ?, ?, 0)", links)

    def remove_row(self, run: int, row: RowKey) -> None:
        """Its sample is no longer found either."""
        link = "run_rows WHERE (run, prompt, condition, draw) = (?, ?, ?, ?)"
        with self._transaction(writing=True) as database:
            database.execute(f"UPDATE samples SET key = NULL WHERE id = (SELECT sample FROM {link})", (run, *row))
            database.execute(f"DELETE FROM {link}", (run, *row))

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
        with self._transaction(writing=True) as database:
            run = self._known(database, run)
            database.execute("DELETE FROM runs WHERE id = ?", (run,))
            database.execute("DELETE FROM run_rows WHERE run NOT IN (SELECT id FROM runs)")
            database.execute(
                """DELETE FROM samples WHERE id NOT IN (SELECT sample FROM run_rows)
                                         AND coalesce(withdrawn_by, 0) NOT IN (SELECT id FROM runs)"""
            )
        self._empty_log()

    def add_ask(self, record: Record) -> None:
        with self._transaction(writing=True) as database:
            database.execute("INSERT INTO asks (record) VALUES (?)", (json.dumps(record),))

    def asks(self) -> list[Record]:
        with self._transaction() as database:
            return [json.loads(record) for (record,) in database.execute("SELECT record FROM asks ORDER BY id")]

    def delete_asks(self) -> None:
        with self._transaction(writing=True) as database:
            database.execute("DELETE FROM asks")
        self._empty_log()

    def add_picks(self, picks: Iterable[Pick]) -> None:
        insert = "REPLACE INTO picks (name, question, first, second, outcome) VALUES (?, ?, ?, ?, ?)"
        with self._transaction(writing=True) as database:
            database.executemany(insert, picks)

    def picks(self) -> list[Pick]:
        """Oldest first."""
        query = "SELECT name, question, first, second, outcome FROM picks ORDER BY id"
        with self._transaction() as database:
            return [Pick(*pick) for pick in database.execute(query)]

    def delete_pick(self, pick: Pick) -> None:
        delete = "DELETE FROM picks WHERE (name, first, second) = (?, ?, ?)"
        with self._transaction(writing=True) as database:
            database.execute(delete, (pick.name, pick.first, pick.second))

    def add_finding(self, key: str, finding: Mapping[str, Any]) -> None:
        """In a read-only store, it lasts as long as the copy that is read."""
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
    def _transaction(self, *, writing: bool = False) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._database is None:
                    self.read_only = is_read_only(self.path)
                    self._database = open_copy(self.path) if self.read_only else open_database(self.path)
                    self._close = weakref.finalize(self, self._database.close)
                if writing and self.read_only:
                    raise unusable(self.path, "it is read-only, so its runs can be opened but nothing can be kept")
                with self._database:
                    yield self._database
            except (sqlite3.Error, OSError, json.JSONDecodeError) as error:
                raise unusable(self.path, error) from error


def _link(database: sqlite3.Connection, run: int | None, found: Found) -> None:
    links = ((run, *row, sample.id) for row, sample in found.items())
    database.executemany("INSERT INTO run_rows VALUES (?, ?, ?, ?, ?, 1)", links)


def _info(run: int, text: str) -> RunInfo:
    return RunInfo.from_data(json.loads(text) | {"id": run})


_held_for_fork: list[Store] = []


def _before_fork() -> None:
    """SQLite's locks don't survive a fork, so a connection must not either. Each side opens its own again."""
    for store in list(_stores):
        store._lock.acquire()
        _held_for_fork.append(store)
        if store._database is not None:
            store._close()
            store._database = None


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
