"""Opening the database, and bringing it up to date."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, Engine, text
from sqlalchemy.exc import DBAPIError

from collector.store import postgres
from collector.store.postgres import Postgres
from collector.store.sqlite import Sqlite
from rackproof.state import StateError

Backend = Sqlite | Postgres

_SIZES = {
    "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    "postgresql": "SELECT pg_database_size(current_database())",
}


def backend(place: Path | Backend) -> Backend:
    return Sqlite(place) if isinstance(place, Path) else place


def open_database(place: Path | Backend, revision: str = "head") -> Engine:
    """The connection that migrated it keeps its lock, and is the first to be handed out."""
    store = backend(place)
    engine = store.engine()
    try:
        with explained(f"cannot open {store}"), writer(engine) as connection, connection.begin():
            _refuse_newer(store, connection)
            command.upgrade(_config(connection), revision)
    except StateError:
        engine.dispose()
        raise
    return engine


def check_is_not_newer(store: Backend) -> None:
    """Raises `StateError` if this release could not open it."""
    with reading(store) as connection:
        _refuse_newer(store, connection)


def _refuse_newer(store: Backend, connection: Connection) -> None:
    known = {script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()}
    if (current := revision_of(connection)) not in (None, *known):
        raise StateError(f"{store} was written by a newer collector (schema {current}). Upgrade this one.")


def writer(engine: Engine) -> Connection:
    """The one connection that may write. Raises `StateError` if another collector has it."""
    connection = engine.connect()
    if engine.dialect.name == "postgresql":
        try:
            postgres.lock(connection)
        except StateError:
            connection.close()
            raise
    return connection


@contextlib.contextmanager
def reading(store: Backend) -> Iterator[Connection]:
    """As it is, beside a collector that may be using it."""
    engine = store.engine()
    try:
        with explained(f"cannot read {store}"), engine.connect() as connection:
            yield connection
    finally:
        engine.dispose()


def revision_of(connection: Connection) -> str | None:
    """None if the database is empty."""
    return MigrationContext.configure(connection).get_current_revision()


def latest_revision() -> str | None:
    return ScriptDirectory.from_config(_config()).get_current_head()


def size(connection: Connection) -> int:
    """In bytes."""
    return int(connection.scalar(text(_SIZES[connection.dialect.name])))


@contextlib.contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turns the driver's errors into a `StateError` of one line."""
    try:
        yield
    except DBAPIError as error:
        raise StateError(f"{failure}: {' '.join(str(error.orig).split())}") from None


def _config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config
