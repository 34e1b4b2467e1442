"""Measurements and job endings, kept on disk until the collector has committed them."""

import contextlib
import json
import os
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from agent.spool import salvage, tables
from agent.spool.seal import Row
from agent.spool.tables import FORMAT, OpenJob
from agent.spool.tally import Tally
from rackproof.state import StateError
from rackproof.v1.agent_pb2 import JobKey, Record, Records

__all__ = ["BATCH_BYTES", "FORMAT", "Damaged", "OpenJob", "Spool", "key_name", "new_epoch"]

# Far below gRPC's 4 MiB: one batch over that limit would block the spool for ever.
BATCH_BYTES = 512 * 1024
_RESERVE_BYTES = 4 * 2**20
# So that the log stays well within the reserve.
_CHECKPOINT_PAGES = 200


class Damaged(Exception):
    """The spool was damaged while it was open. Opening it again mends it."""


def key_name(job: JobKey) -> str:
    return f"{job.id}-{job.attempt}"


def new_epoch() -> str:
    return secrets.token_hex(8)


class Spool:
    """Opening it and writing to it raise `StateError`. Any later use may raise `Damaged`.

    Each opening numbers its records in a new epoch, so a copy of the spool, or one that has lost
    its latest writes, repeats no number that the collector has seen.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._tally = path, path.with_suffix(".tally")
        self._reserve = path.with_suffix(".reserve")
        self.epoch = new_epoch()
        self.mended_at: float | None = None
        try:
            self._with_reserve(self._open)
        except (OSError, sqlite3.Error) as error:
            raise StateError(f"cannot open the spool {path}: {error}") from None

    def _open(self) -> None:
        if salvage.mend(self._path, self._tally):
            self.mended_at = time.time()
        self._path.touch(mode=0o600)  # An open job's request may hold secrets.
        self._inode, tally = self._path.stat().st_ino, Tally.read(self._tally)
        with contextlib.ExitStack() as on_failure:
            self._db = on_failure.enter_context(contextlib.closing(sqlite3.connect(self._path)))
            self._db.execute("PRAGMA journal_mode = WAL")
            # If a power cut could undo a commit, its events would be read twice.
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES}")
            tables.prepare(self._db)
            self._last = tables.last_sequence(self._db)
            first, self._waiting, self._bytes = self._extent(self._last)
            self._acknowledged = first - 1 if first else self._last
            with self._db:
                if self.is_empty() or self.mended_at:
                    self._store_epoch()
                if tally and tally.inode != self._inode:  # The original may have read on since the copy.
                    self._db.execute("DELETE FROM open_jobs")
            on_failure.pop_all()
        self._inherited = self._last if self._waiting else None
        """The last record of earlier epochs, while any is left."""
        self._write_tally()
        self._shrink()

    def _store_epoch(self) -> None:
        """An earlier release, if one is put back, sends every record under this one."""
        self._db.execute("DELETE FROM epoch")
        self._db.execute("INSERT INTO epoch VALUES (?)", [self.epoch])

    def _shrink(self) -> None:
        """Or a backlog that filled the disk would keep the node from taking jobs after it has gone."""
        with contextlib.suppress(OSError, sqlite3.Error):
            if self.is_empty() and self._path.stat().st_size > _RESERVE_BYTES:
                self._db.execute("VACUUM")
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def keep_reserve(self) -> None:
        """Claim room that a full disk then cannot deny to a job's last measurements and its ending."""
        with contextlib.suppress(OSError), self._reserve.open("ab") as file:
            if file.tell() < _RESERVE_BYTES:
                os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)

    def _with_reserve(self, write: Callable[[], None]) -> None:
        try:
            write()
        except (OSError, sqlite3.OperationalError):
            if not self._reserve.exists():
                raise
            self._reserve.unlink()
            write()

    @contextlib.contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        try:
            yield
        except tables.UNREADABLE as error:
            if not tables.is_damage(error):
                raise
            raise Damaged(f"the spool {self._path} is damaged: {error}") from None

    def _commit(self, change: Callable[[], object]) -> None:
        def write() -> None:
            with self._noticing_damage(), self._db:
                change()

        try:
            self._with_reserve(write)
        except (OSError, sqlite3.OperationalError) as error:
            raise StateError(f"cannot write to the spool {self._path}: {error}") from None

    def _extent(self, up_to: int) -> tuple[int | None, int, int]:
        """The first of these records, their count and their bytes."""
        query = "SELECT min(sequence), count(*), total(length(body)) FROM records WHERE sequence <= ?"
        first, count, size = self._db.execute(query, [up_to]).fetchone()
        return first, count, int(size)

    def _write_tally(self) -> None:
        Tally(self._inode, self._last, self._acknowledged, self._waiting).write(self._tally)

    def is_empty(self) -> bool:
        return not self._waiting

    def size(self) -> int:
        """The bytes that wait in it."""
        return self._bytes

    def save(self, job: OpenJob, records: Iterable[Record] = ()) -> None:
        """Add records together with the offsets that they were read up to, so none is read twice.

        An ending closes the job.
        """
        key = key_name(job.request.job)
        rows = [
            Row(sequence, self.epoch, record.HasField("ending"), record.SerializeToString())
            for sequence, record in enumerate(records, self._last + 1)
        ]

        def add() -> None:
            tables.insert(self._db, rows)
            if any(row.ending for row in rows):
                self._db.execute("DELETE FROM open_jobs WHERE key = ?", [key])
            else:
                self._db.execute(
                    "INSERT OR REPLACE INTO open_jobs VALUES (?, ?, ?, ?)",
                    [key, job.request.SerializeToString(), json.dumps(job.nodes), json.dumps(job.offsets)],
                )

        self._commit(add)
        self._last += len(rows)
        self._waiting += len(rows)
        self._bytes += sum(len(row.body) for row in rows)
        self._write_tally()

    def open_jobs(self) -> list[OpenJob]:
        with self._noticing_damage():
            return tables.open_jobs(self._db)

    def ended_jobs(self) -> list[JobKey]:
        """Jobs whose ending the collector has not acknowledged."""
        with self._noticing_damage():
            endings = self._db.execute("SELECT body FROM records WHERE ending")
            return [Record.FromString(body).job for (body,) in endings]

    def batch(self, after: int) -> Records:
        batch, size = Records(epoch=self.epoch), 0
        with self._noticing_damage():
            for row in tables.rows(self._db, after):
                size += len(row.body)
                if batch.records and (size > BATCH_BYTES or row.epoch != batch.epoch):
                    break
                batch.epoch = row.epoch
                batch.records.add(sequence=row.sequence).MergeFromString(row.body)
        return batch

    def acknowledge(self, sequence: int) -> None:
        is_past_inherited = self._inherited is not None and sequence >= self._inherited

        def forget() -> None:
            self._db.execute("DELETE FROM records WHERE sequence <= ?", [sequence])
            if is_past_inherited:
                self._store_epoch()

        # Records that stay are sent again on the next stream, and the collector ignores repeats.
        with contextlib.suppress(StateError):
            with self._noticing_damage():
                _, count, size = self._extent(sequence)
            self._commit(forget)
            self._inherited = None if is_past_inherited else self._inherited
            self._acknowledged = max(self._acknowledged, sequence)
            self._waiting -= count
            self._bytes -= size
            self._write_tally()
            self._shrink()

    def close(self) -> None:
        self._db.close()
