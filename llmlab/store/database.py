"""The run store's SQLite file: where it is, and opening it without harming it."""

import contextlib
import os
import sqlite3
from pathlib import Path

from platformdirs import user_data_path

from llmlab.errors import StoreError
from llmlab.store.migrations import APPLICATION_ID, MIGRATIONS

BUSY_SECONDS = 60


def default_path() -> Path:
    return Path(os.environ.get("LLMLAB_STORE") or user_data_path("llmlab", appauthor=False) / "runs.db")


def is_read_only(path: Path) -> bool:
    """SQLite also writes files beside it."""
    return path.is_file() and not (os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK))


def open_database(path: Path) -> sqlite3.Connection:
    """Open the store, making or migrating it as needed. A file that isn't a sound store is only read."""
    if path.exists():
        with contextlib.closing(_reading(path, "mode=ro")) as database:
            _inspect(path, database)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # prompts and replies are private; SQLite gives its side files the same mode
    database = sqlite3.connect(path, timeout=BUSY_SECONDS, check_same_thread=False)
    # SQLite doesn't wait for this lock. If it is taken, another kernel is making the same change.
    with contextlib.suppress(sqlite3.OperationalError):
        database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = NORMAL")  # with WAL, a commit survives the death of the process
    database.execute("PRAGMA secure_delete = ON")
    return _migrated(database)


def open_copy(path: Path) -> sqlite3.Connection:
    """A store that can't be written, as a temporary copy, which can be migrated."""
    # With no log beside it the file is complete, and SQLite must not try to make one.
    has_log = Path(f"{path.resolve()}-wal").exists()
    with contextlib.closing(_reading(path, "mode=ro" if has_log else "immutable=1")) as original:
        _inspect(path, original)
        copy = sqlite3.connect("", check_same_thread=False)
        original.backup(copy)
    return _migrated(copy)


def unusable(path: Path, cause: object) -> StoreError:
    return StoreError(f"Can't use the run store {path}: {cause}. Name another file with store=, or pass store=False.")


def _reading(path: Path, how: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?{how}", timeout=BUSY_SECONDS, uri=True)


def _inspect(path: Path, database: sqlite3.Connection) -> None:
    database.execute("BEGIN")  # one view of a file that another kernel may be making
    (owner,) = database.execute("PRAGMA application_id").fetchone()
    if owner != APPLICATION_ID and database.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise unusable(path, "it is another program's database, and was left as it is")
    if _version(database) > len(MIGRATIONS):
        raise unusable(path, "a newer llmlab wrote it, so upgrade llmlab to open it")
    if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
        raise unusable(path, "it is damaged, and was left as it is")


def _migrated(database: sqlite3.Connection) -> sqlite3.Connection:
    if _version(database) < len(MIGRATIONS):
        with database:
            database.execute("BEGIN IMMEDIATE")
            for migration in MIGRATIONS[_version(database) :]:
                migration(database)
            database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    return database


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])
