"""Which database goes with a state folder.

A collector that started on the wrong one would know no node, and every agent would give up on it for good.
"""

from pathlib import Path

from sqlalchemy import Engine, select

from collector.store.database import Backend, open_database, reading, revision_of
from collector.store.postgres import Postgres
from collector.store.schema import credentials, identity
from collector.store.sqlite import Sqlite
from rackproof.state import StateError, write_state

SQLITE_FILE = "collector.db"
CA_FILE = "ca.pem"
_MARK = "database.txt"


def locate(state: Path, server: Postgres | None) -> Backend:
    """Raises `StateError` unless the two belong together, or the folder is new."""
    sqlite = state / SQLITE_FILE
    if server is None:
        if (state / _MARK).exists():
            raise StateError(
                f"the collector of {state} keeps its data in PostgreSQL. Give --database its URL."
            )
        if (state / CA_FILE).exists() and not (sqlite.exists() and sqlite.stat().st_size):
            raise StateError(
                f"{state} has lost its {SQLITE_FILE}. Restore a backup or, to start afresh, remove {CA_FILE}."
            )
        return Sqlite(sqlite)
    if sqlite.exists():
        raise StateError(
            f"{state} has a SQLite database, which --database would leave behind. "
            "Move it with `collector backup` and `collector restore`."
        )
    if (state / _MARK).exists():
        _check_mark(state, server)
    return server


def open_for(state: Path, server: Postgres | None) -> Engine:
    """Raises `StateError`."""
    engine = open_database(locate(state, server))
    if server and not (state / _MARK).exists():
        with reading(server) as connection:
            was_used = connection.scalar(select(credentials.c.id).limit(1))
        if was_used and not (state / CA_FILE).exists():
            engine.dispose()
            raise StateError(
                f"{server} is that of a collector whose state folder is not {state}. Bring that here."
            )
        mark(state, server)
    return engine


def mark(state: Path, server: Postgres) -> None:
    write_state(state / _MARK, f"This collector's data is in {server}, whose id is {_identity(server)}.\n")


def _check_mark(state: Path, server: Postgres) -> None:
    if (found := _identity(server)) is None:
        raise StateError(f"{server} is empty, and {state} is not new. Check --database, or restore a backup.")
    if found.encode() not in (state / _MARK).read_bytes():
        raise StateError(f"{server} is another collector's. Check --database against {state / _MARK}.")


def _identity(server: Postgres) -> str | None:
    with reading(server) as connection:
        return connection.scalar(select(identity.c.id)) if revision_of(connection) else None
