"""A collector's whole state as one archive, taken while it runs.

The database in it is always SQLite, so a backup can be restored to either engine.
"""

import contextlib
import gzip
import io
import json
import os
import shutil
import sqlite3
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

from sqlalchemy import Connection, select

from collector.client_config import FILE_NAME
from collector.store import copying, database, location, schema
from collector.store.database import Backend, explained
from collector.store.location import CA_FILE, SQLITE_FILE
from collector.store.postgres import Postgres
from collector.store.sqlite import Sqlite
from rackproof import archives
from rackproof.state import StateError, exclusive

FORMAT = 1
_MANIFEST = "backup.json"
_FILES = "files"
# The cache of builds is left out, since it fills again.
_SMALL_THINGS = (CA_FILE, FILE_NAME, "slurm-drains.json", "builds/pins")


@dataclass(frozen=True)
class Manifest:
    format: int
    version: str
    created_at: float
    nodes: int
    runs: int
    with_files: bool


def back_up(state: Path, server: Postgres | None, out: Path, *, with_files: bool) -> Manifest:
    """Writes all of `out`, or nothing. Raises `StateError`."""
    with _failing(f"cannot back up {state} to {out.parent}"):
        if not (state / CA_FILE).exists():
            raise StateError(
                f"{state} is no collector's state folder. Give --state, on the collector's host."
            )
        store = location.locate(state, server)
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=out.parent) as folder:
            snapshot, draft = Path(folder, SQLITE_FILE), Path(folder, "archive")
            taken_at = time.time()
            # Before the files, which only grow: every file that the snapshot knows of is then there.
            _snapshot(store, snapshot)
            manifest = Manifest(FORMAT, version("rackproof"), taken_at, *_counts(snapshot), with_files)
            draft.touch(mode=0o600)
            with tarfile.open(draft, "w:gz", compresslevel=1) as archive:
                _add_text(archive, _MANIFEST, json.dumps(asdict(manifest), indent=2) + "\n")
                archive.add(snapshot, SQLITE_FILE)
                for name in (*_SMALL_THINGS, *([_FILES] if with_files else [])):
                    _add_tree(archive, state, name)
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.rename(out)
    return manifest


def restore(source: Path, state: Path, server: Postgres | None) -> Manifest:
    """Into a folder and a database that hold no collector yet. Raises `StateError`."""
    with _failing(f"cannot restore {source} to {state}"):
        _check_stream(source)
        with (
            exclusive(state, "collector"),
            tempfile.TemporaryDirectory(prefix=".restore-", dir=state) as name,
        ):
            expected = {"collector.lock", Path(name).name, "lost+found"}
            if taken := {path.name for path in state.iterdir()} - expected:
                raise StateError(f"{state} is not empty: it has {min(taken)}. Move the folder aside first.")
            unpacked = Path(name, "state")
            archives.unpack(source, unpacked, is_limited=False)
            manifest = _take_manifest(source, unpacked)
            if server is None:
                # It is left for `serve` to migrate, so that an earlier release can be put back.
                database.check_is_not_newer(Sqlite(unpacked / SQLITE_FILE))
            else:
                _load(unpacked / SQLITE_FILE, server)
                location.mark(unpacked, server)
            # The CA comes last. A collector that had it, and not the rest, would turn every agent away.
            for path in sorted(unpacked.iterdir(), key=lambda path: path.name == CA_FILE):
                path.rename(state / path.name)
        _give_to_owner(state)
        os.sync()
    return manifest


@contextlib.contextmanager
def _failing(failure: str) -> Iterator[None]:
    try:
        with explained(failure):
            yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise StateError(f"{failure}: {error.strerror or error}{where}") from None
    except (sqlite3.Error, archives.BadArchive) as error:
        raise StateError(f"{failure}: {error}") from None


@contextlib.contextmanager
def _writing(store: Backend) -> Iterator[Connection]:
    engine = database.open_database(store)
    try:
        with database.writer(engine) as connection, connection.begin():
            yield connection
    finally:
        engine.dispose()


def _snapshot(store: Backend, target: Path) -> None:
    if isinstance(store, Sqlite):
        # In one step. In several, it would start again at each of the collector's commits.
        with (
            contextlib.closing(sqlite3.connect(store.path, timeout=60)) as source,
            contextlib.closing(sqlite3.connect(target)) as copy,
        ):
            source.backup(copy)
        target.chmod(0o600)
        return
    with database.reading(store) as reader, _writing(Sqlite(target)) as writer:
        if (found := database.revision_of(reader)) != database.latest_revision():
            raise StateError(
                f"{store} has schema {found or 'none'}, and this release has {database.latest_revision()}. "
                "Back it up with the release that serves it."
            )
        copying.copy(reader, writer)


def _counts(snapshot: Path) -> tuple[int, int]:
    """In SQL that every schema answers, since the collector may be older than this command."""
    with contextlib.closing(sqlite3.connect(snapshot)) as connection:
        if (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(f"the database is damaged: {' '.join(verdict.split())}")
        enrolled = "SELECT count(*) FROM credentials WHERE role = 'agent' AND revoked_at IS NULL"
        nodes, runs = connection.execute(f"SELECT ({enrolled}), (SELECT count(*) FROM runs)").fetchone()
    return nodes, runs


def _add_text(archive: tarfile.TarFile, name: str, content: str) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = len(content.encode()), time.time()
    archive.addfile(member, io.BytesIO(content.encode()))


def _add_tree(archive: tarfile.TarFile, state: Path, name: str) -> None:
    """Links are followed, since a site may keep `files` on another disk."""
    if (state / name).is_symlink() and not (state / name).exists():
        raise StateError(
            f"{state / name} leads to {(state / name).readlink()}, which is missing. Is its disk mounted?"
        )
    with contextlib.suppress(FileNotFoundError):  # It was never made, or has just been pruned.
        if (state / name).is_dir():
            for path in sorted((state / name).iterdir()):
                _add_tree(archive, state, f"{name}/{path.name}")
        else:
            with (state / name).open("rb") as file:
                archive.addfile(archive.gettarinfo(arcname=name, fileobj=file), file)


def _check_stream(source: Path) -> None:
    """Unpacking stops at the last member, before gzip's checksum."""
    try:
        with gzip.open(source) as stream, Path(os.devnull).open("wb") as nowhere:
            shutil.copyfileobj(stream, nowhere, archives.PIECE_BYTES)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise StateError(f"{source} is damaged or cut short, or is not from `collector backup`") from None


def _take_manifest(source: Path, unpacked: Path) -> Manifest:
    try:
        stored = json.loads((unpacked / _MANIFEST).read_bytes())
        if stored["format"] > FORMAT:
            raise StateError(f"{source} is from a newer collector ({stored['version']}). Upgrade this one.")
        manifest = Manifest(**{name: stored[name] for name in Manifest.__dataclass_fields__})
        for name in (SQLITE_FILE, CA_FILE):
            (unpacked / name).stat()
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise StateError(f"{source} is not from `collector backup`") from None
    (unpacked / _MANIFEST).unlink()
    return manifest


def _load(snapshot: Path, server: Postgres) -> None:
    with _writing(Sqlite(snapshot)) as source, _writing(server) as target:
        if target.scalar(select(schema.credentials.c.id).limit(1)):
            raise StateError(f"{server} already holds a collector's data. Restore into a new one.")
        copying.copy(source, target)
    snapshot.unlink()


def _give_to_owner(state: Path) -> None:
    """Root may restore into the service's folder, which may also be open to others."""
    owner = state.stat()
    for path in state.rglob("*"):
        if not path.is_symlink():
            path.chmod(0o700 if path.is_dir() else 0o600)
        if owner.st_uid != os.geteuid() == 0:
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
