"""The store's schema, as the steps that build it."""

import json
import sqlite3
from dataclasses import replace
from datetime import UTC, datetime

from llmlab.files.format_1 import upgraded_info

APPLICATION_ID = 0x4C4C4D4C  # "LLML"


def _create(database: sqlite3.Connection) -> None:
    for statement in (
        # A passing failure has no key, so it is never reused. Ids are never reused either, since rows point at them.
        "CREATE TABLE samples (id INTEGER PRIMARY KEY AUTOINCREMENT, key BLOB, record TEXT NOT NULL)",
        "CREATE INDEX samples_by_key ON samples (key)",
        "CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, created REAL, info TEXT, layout TEXT)",
        """CREATE TABLE run_rows (run INTEGER, position INTEGER, sample INTEGER, cached INTEGER,
                                  PRIMARY KEY (run, position)) WITHOUT ROWID""",
        "CREATE TABLE asks (id INTEGER PRIMARY KEY, record TEXT NOT NULL)",
        "CREATE TABLE findings (key TEXT PRIMARY KEY, finding TEXT NOT NULL)",
        f"PRAGMA application_id = {APPLICATION_ID}",
    ):
        database.execute(statement)


def _key_rows_by_condition(database: sqlite3.Connection) -> None:
    """A row was known by its position in a grid of prompts, values and samples."""
    database.execute("ALTER TABLE run_rows RENAME TO positions")
    database.execute(
        """CREATE TABLE run_rows (run INTEGER, prompt INTEGER, condition INTEGER, draw INTEGER, sample INTEGER,
                                  cached INTEGER, PRIMARY KEY (run, prompt, condition, draw)) WITHOUT ROWID"""
    )
    for (run,) in database.execute("SELECT id FROM runs").fetchall():
        created, *texts = database.execute("SELECT created, info, layout FROM runs WHERE id = ?", (run,)).fetchone()
        old, layout = map(json.loads, texts)
        by_value = next(iter(layout["accounts"].values()))  # they are the same for each kind of prompt
        accounts = {
            label: account | {"fallback_for": layout["fallback_for"]}
            for label, account in zip(old["labels"], by_value, strict=True)
        }
        date = datetime.fromtimestamp(created, UTC).isoformat(timespec="seconds")
        info = replace(upgraded_info(old, accounts), created=date)
        layout = {"prompts": layout["prompts"], "dtypes": layout["dtypes"], "starts": [0] * len(accounts)}
        upgraded = json.dumps(info.to_data()), json.dumps(layout)
        database.execute("UPDATE runs SET info = ?, layout = ? WHERE id = ?", (*upgraded, run))
        database.execute(
            """INSERT INTO run_rows SELECT run, position / :samples / :values, position / :samples % :values,
                                           position % :samples, sample, cached FROM positions WHERE run = :run""",
            {"run": run, "samples": old["samples"], "values": len(accounts)},
        )
    database.execute("DROP TABLE positions")
    database.execute("ALTER TABLE runs DROP COLUMN created")


def _record_headers_and_redraws(database: sqlite3.Connection) -> None:
    for statement in (
        "ALTER TABLE samples ADD COLUMN headers TEXT",  # their digest; null until someone claims a sample of format 1
        # A sample whose record is `null` hides the older ones under its key, for as long as this run is kept.
        "ALTER TABLE samples ADD COLUMN withdrawn_by INTEGER",
        "ALTER TABLE runs ADD COLUMN plan BLOB",  # the same for runs that ask for the same samples
        "CREATE INDEX runs_by_plan ON runs (plan)",
        "ALTER TABLE runs ADD COLUMN is_fresh INTEGER NOT NULL DEFAULT 0",
    ):
        database.execute(statement)


def _to_format_2(database: sqlite3.Connection) -> None:
    _key_rows_by_condition(database)
    _record_headers_and_redraws(database)


def _keep_picks(database: sqlite3.Connection) -> None:
    """A pick belongs to two replies, known by their digests, and to whatever run has them both."""
    database.execute(
        """CREATE TABLE picks (id INTEGER PRIMARY KEY, name TEXT NOT NULL, question TEXT NOT NULL, first BLOB NOT NULL,
                               second BLOB NOT NULL, outcome TEXT NOT NULL, UNIQUE (name, first, second))"""
    )


# Append only: a file's user_version is the number of these that it has had.
MIGRATIONS = (_create, _to_format_2, _keep_picks)
