"""Examining a spool before it is opened, and making a new one of what can be read of a damaged one."""

import contextlib
import logging
import mmap
import os
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from agent.spool import tables
from agent.spool.seal import Row, carve
from agent.spool.tally import Tally
from rackproof.causes import Cause
from rackproof.state import StateError
from rackproof.v1.agent_pb2 import Record

# A higher number is no release's.
_PLAUSIBLE_FORMATS = range(256)
# In SQLite's header. Above 2, the database reads well and refuses every write.
_WRITE_VERSION = slice(18, 19)
_MOST_PROBES = 100_000
_MAY_LACK_RESULTS = "its spool was damaged, and some of the job's results may be lost"

log = logging.getLogger(__name__)


def mend(path: Path, tally_path: Path) -> bool:
    """Whether the spool had to be replaced. This may be cut short at any point, and begun again."""
    mended, tally = path.with_suffix(".mended"), Tally.read(tally_path)
    if not mended.exists():
        if not (damage := _examine(path, tally)):
            return False
        aside = _set_aside(path)
        found = sorted(_readable(path, tally).values())
        lost = max(0, tally.waiting - sum(row.sequence <= tally.last for row in found)) if tally else None
        is_whole = tally and not lost and all(row.sequence <= tally.last for row in found)
        _write(mended, found if is_whole else [_doubted(row) for row in found])
        log.error(
            "the spool %s is damaged: %s. Records saved: %d; lost: %s. The old files are in %s.",
            *(path, damage, len(found), "unknown" if lost is None else lost, aside),
        )
    for stale in (tally_path, *_files(path)[1:]):
        stale.unlink(missing_ok=True)
    mended.replace(path)
    _sync(path.parent)
    return True


def _files(path: Path) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in ("", "-wal", "-shm")]


def _examine(path: Path, tally: Tally | None) -> str:
    """What is wrong with it, if anything."""
    if not path.exists() or not path.stat().st_size:
        had_records = tally.waiting if tally else _files(path)[1].exists()
        return "it is empty or missing" if had_records else ""
    with path.open("rb") as file:
        is_writable = file.read(100)[_WRITE_VERSION] <= b"\2"
    try:
        with contextlib.closing(tables.read_only(path)) as db:
            version = tables.version(db)
            if version not in _PLAUSIBLE_FORMATS or not is_writable:
                return "its header is garbled"
            if version > tables.FORMAT:
                raise StateError(f"{path} was written by a newer agent. Upgrade this one.")
            if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                return str(verdict.splitlines()[-1])
            if tally and tally.last > (tables.last_sequence(db) if version else 0):
                return "its latest writes are missing"
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone() and not version:
                return ""  # Its first start was cut short.
            if not version or not tables.has_our_columns(db):
                return "its tables are garbled"
            tables.open_jobs(db)
            all(tables.rows(db))
    except tables.UNREADABLE as error:
        if not tables.is_damage(error):
            raise
        return str(error) or "it cannot be read"
    return ""


def _set_aside(path: Path) -> Path:
    """Links take no room. Only the latest are kept, so that a failing disk is not filled with them."""
    folder = path.with_suffix(".damaged")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    for file in filter(Path.exists, _files(path)[:2]):
        (folder / file.name).hardlink_to(file)
    return folder


def _readable(path: Path, tally: Tally | None) -> dict[int, Row]:
    """Each keeps its epoch and number, so the collector ignores any that it has already."""
    found: dict[int, Row] = {}
    for file in _files(path)[:2]:
        if file.exists() and file.stat().st_size:
            with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
                found |= {row.sequence: row for row in carve(content)}  # type: ignore[arg-type]
    if path.exists() and path.stat().st_size:
        found |= {row.sequence: row for row in _queried(path, tally, set(found))}
    return {number: row for number, row in found.items() if not tally or number > tally.acknowledged}


def _queried(path: Path, tally: Tally | None, have: set[int]) -> Iterator[Row]:
    """Records that span pages, or have no seal, need SQLite to put them together."""
    with contextlib.closing(tables.read_only(path)) as db:
        try:
            db.execute("PRAGMA writable_schema = ON")  # Or a file that was cut short is refused whole.
            db.execute("SELECT 1 FROM records WHERE 0")
        except tables.UNREADABLE:
            return
        with contextlib.suppress(*tables.UNREADABLE):
            yield from tables.rows(db)
            return
        numbers = range(tally.acknowledged + 1, tally.last + 1) if tally else range(1, _MOST_PROBES)
        for number in set(numbers[-_MOST_PROBES:]) - have:
            with contextlib.suppress(*tables.UNREADABLE):
                yield from tables.rows(db, number - 1, number + 1)


def _doubted(row: Row) -> Row:
    """A job that has lost some of its measurements must not pass on the rest."""
    record = Record.FromString(row.body)
    if not row.ending or record.ending.cause != Cause.COMPLETED.to_proto():
        return row
    record.ending.cause, record.ending.message = Cause.INCOMPLETE.to_proto(), _MAY_LACK_RESULTS
    return row._replace(body=record.SerializeToString())


def _write(path: Path, rows: list[Row]) -> None:
    """Open jobs are left out: their offsets cannot be trusted, and events must not be read twice."""
    draft = path.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    with contextlib.closing(sqlite3.connect(draft)) as db:
        db.execute("PRAGMA journal_mode = OFF")
        tables.prepare(db)
        with db:
            tables.insert(db, rows)
    _sync(draft)
    draft.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
