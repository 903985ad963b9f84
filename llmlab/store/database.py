"""The run store's SQLite file: where it is, its schema, and opening it without harming it."""

import contextlib
import os
import sqlite3
from pathlib import Path

from platformdirs import user_data_path

from llmlab.errors import StoreError

APPLICATION_ID = 0x4C4C4D4C  # "LLML"
BUSY_SECONDS = 60

# Append only: a file's user_version is the number of these that it has had.
MIGRATIONS = (
    (
        # A failure has no key, so that it is never reused. Ids are never reused either, since rows point at them.
        "CREATE TABLE samples (id INTEGER PRIMARY KEY AUTOINCREMENT, key BLOB, record TEXT NOT NULL)",
        "CREATE INDEX samples_by_key ON samples (key)",
        "CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, created REAL, info TEXT, layout TEXT)",
        """CREATE TABLE run_rows (run INTEGER, position INTEGER, sample INTEGER, cached INTEGER,
                                  PRIMARY KEY (run, position)) WITHOUT ROWID""",
        "CREATE TABLE asks (id INTEGER PRIMARY KEY, record TEXT NOT NULL)",
        "CREATE TABLE findings (key TEXT PRIMARY KEY, finding TEXT NOT NULL)",
        f"PRAGMA application_id = {APPLICATION_ID}",
    ),
)


def default_path() -> Path:
    return Path(os.environ.get("LLMLAB_STORE") or user_data_path("llmlab", appauthor=False) / "runs.db")


def open_database(path: Path) -> sqlite3.Connection:
    """Open the store, making or migrating it as needed. A file that isn't a sound store is only read."""
    if path.exists():
        _inspect(path)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # prompts and replies are private; SQLite gives its side files the same mode
    database = sqlite3.connect(path, timeout=BUSY_SECONDS, check_same_thread=False)
    # SQLite doesn't wait for this lock. If it is taken, another kernel is making the same change.
    with contextlib.suppress(sqlite3.OperationalError):
        database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = NORMAL")  # with WAL, a commit survives the death of the process
    database.execute("PRAGMA secure_delete = ON")
    if _version(database) < len(MIGRATIONS):
        with database:
            database.execute("BEGIN IMMEDIATE")
            for migration in MIGRATIONS[_version(database) :]:
                for statement in migration:
                    database.execute(statement)
            database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    return database


def unusable(path: Path, cause: object) -> StoreError:
    return StoreError(f"Can't use the run store {path}: {cause}. Name another file with store=, or pass store=False.")


def _inspect(path: Path) -> None:
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", timeout=BUSY_SECONDS, uri=True)) as database:
        database.execute("BEGIN")  # one view of a file that another kernel may be making
        (owner,) = database.execute("PRAGMA application_id").fetchone()
        if owner != APPLICATION_ID and database.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise unusable(path, "it is another program's database, and was left as it is")
        if _version(database) > len(MIGRATIONS):
            raise unusable(path, "a newer llmlab wrote it, so upgrade llmlab to open it")
        if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise unusable(path, "it is damaged, and was left as it is")


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])
