"""The default store: one SQLite file. The state folder's lock keeps a second collector off it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event


@dataclass(frozen=True)
class Sqlite:
    path: Path

    def __str__(self) -> str:
        return f"the database {self.path}"

    def engine(self) -> Engine:
        self.path.touch(mode=0o600)  # Plans may hold secrets.
        engine = create_engine(
            URL.create("sqlite", database=str(self.path)), max_overflow=-1, hide_parameters=True
        )
        event.listen(engine, "connect", _configure)
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        return engine


def _configure(connection: Any, _record: object) -> None:
    # Left to itself the driver begins no transaction for a migration, or for a read of several tables.
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode = WAL")
    # An agent forgets what has been acknowledged, so a commit must survive a power cut.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
