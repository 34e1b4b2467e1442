"""Which database goes with a state folder.

A collector that started on the wrong one would know no node, and every agent would give up on it for good.
"""

from pathlib import Path

from sqlalchemy import Engine, select

from collector.store.database import Backend, open_database, reading, revision_of
from collector.store.postgres import Postgres
from collector.store.schema import credentials
from collector.store.sqlite import Sqlite
from rackproof.state import StateError, write_state

SQLITE_FILE = "collector.db"
CA_FILE = "ca.pem"
_MARK = "database.txt"


def locate(state: Path, server: Postgres | None) -> Backend:
    if server is None and (state / _MARK).exists():
        raise StateError(f"the collector of {state} keeps its data in PostgreSQL. Give --database its URL.")
    if server and (state / SQLITE_FILE).exists():
        raise StateError(
            f"{state} has a SQLite database, which --database would leave behind. "
            "Move it with `collector backup` and `collector restore`."
        )
    return server or Sqlite(state / SQLITE_FILE)


def open_for(state: Path, server: Postgres | None) -> Engine:
    """Raises `StateError`."""
    store = locate(state, server)
    if server is None:
        if (state / CA_FILE).exists() and not (state / SQLITE_FILE).exists():
            raise StateError(
                f"{state} has lost its {SQLITE_FILE}. Restore a backup or, to start afresh, remove {CA_FILE}."
            )
        return open_database(store)
    with reading(server) as connection:
        is_known, was_empty = (state / _MARK).exists(), revision_of(connection) is None
        was_used = not was_empty and connection.scalar(select(credentials.c.id).limit(1))
    if is_known and was_empty:
        raise StateError(f"{server} is empty, and {state} is not new. Check --database, or restore a backup.")
    engine = open_database(store)
    if was_used and not is_known and not (state / CA_FILE).exists():
        engine.dispose()
        raise StateError(
            f"{server} is that of a collector whose state folder is not {state}. Bring that here."
        )
    mark(state, server)
    return engine


def mark(state: Path, server: Postgres) -> None:
    if not (state / _MARK).exists():
        write_state(state / _MARK, f"This collector's data is in {server}.\n")
