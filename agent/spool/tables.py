"""The spool's tables, and how to tell damage from other errors."""

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from agent.spool.seal import Row, seal, unseal
from rackproof.v1.agent_pb2 import Prepare, Record

FORMAT = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE epoch (value TEXT NOT NULL);
CREATE TABLE records (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT, ending INTEGER NOT NULL, body BLOB NOT NULL, seal BLOB
);
CREATE TABLE open_jobs (
    key TEXT PRIMARY KEY, request BLOB NOT NULL, nodes TEXT NOT NULL, offsets TEXT NOT NULL
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""

UNREADABLE = (sqlite3.DatabaseError, DecodeError, ValueError, TypeError, IndexError, MemoryError)
"""What reading a damaged database can raise. Python reports some of SQLite's findings as `MemoryError`."""
_OF_THE_MACHINE = ("FULL", "IOERR", "CANTOPEN", "READONLY", "BUSY", "LOCKED", "PERM", "PROTOCOL")


@dataclass(frozen=True)
class OpenJob:
    """Enough to finish reading a job's events after the agent was killed."""

    request: Prepare
    nodes: Sequence[str]
    offsets: Mapping[str, int]


def is_damage(error: Exception) -> bool:
    """As opposed to a full or failing disk, which leaves the file as it was."""
    name = getattr(error, "sqlite_errorname", "")
    return isinstance(error, UNREADABLE) and not name.removeprefix("SQLITE_").startswith(_OF_THE_MACHINE)


def read_only(path: Path) -> sqlite3.Connection:
    """Closing any other connection would fold a damaged log into the database, and delete it."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def prepare(db: sqlite3.Connection) -> None:
    """An agent from before the seals can still use the result, so its format is the same."""
    if version(db) == 0:
        db.executescript(_SCHEMA)
    elif not db.execute("SELECT 1 FROM pragma_table_info('records') WHERE name = 'seal'").fetchone():
        db.execute("ALTER TABLE records ADD COLUMN seal BLOB")


def has_our_columns(db: sqlite3.Connection) -> bool:
    query = """SELECT t.name, c.name, c.type, c.pk, CASE WHEN t.name LIKE 'sqlite%' THEN t.sql END
               FROM sqlite_master t, pragma_table_info(t.name) c
               WHERE t.type = 'table' ORDER BY t.name, c.cid"""
    with contextlib.closing(sqlite3.connect(":memory:")) as fresh:
        prepare(fresh)
        ours = fresh.execute(query).fetchall()
    return db.execute(query).fetchall() in (ours, [column for column in ours if column[1] != "seal"])


def last_sequence(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()[0])


def insert(db: sqlite3.Connection, rows: Iterable[Row]) -> None:
    values = ((row.sequence, row.ending, row.body, seal(row)) for row in rows)
    db.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", values)


def rows(db: sqlite3.Connection, after: int = 0, before: int = 2**63 - 1) -> Iterator[Row]:
    """A record without a seal is from an earlier release, and has the epoch of the whole spool."""
    query = "SELECT * FROM records WHERE sequence > ? AND sequence < ? ORDER BY sequence"
    for sequence, ending, body, *sealed in db.execute(query, [after, before]):
        if sealed and sealed[0] is not None:
            if (row := unseal(body, sealed[0])).sequence != sequence:
                raise ValueError("a record is out of its place")
            yield row
        else:
            Record.FromString(body)
            epoch = bytes.fromhex(db.execute("SELECT value FROM epoch").fetchone()[0]).hex()
            yield Row(sequence, epoch, bool(ending), body)


def open_jobs(db: sqlite3.Connection) -> list[OpenJob]:
    return [
        OpenJob(Prepare.FromString(request), json.loads(nodes), json.loads(offsets))
        for request, nodes, offsets in db.execute("SELECT request, nodes, offsets FROM open_jobs")
    ]
