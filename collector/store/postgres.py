"""A PostgreSQL server as the store."""

import re
import time
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, text

from rackproof.state import StateError

# The collector's loop waits for the server, so one that has vanished must become an error.
_DEFAULTS = {
    "application_name": "rackproof-collector",
    "connect_timeout": "10",
    "tcp_user_timeout": "30000",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
}
_SESSION = """
SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES
    -- An agent forgets what has been acknowledged. A stricter setting, for replicas, is kept.
    ('synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on')),
    -- So that the lock of a collector whose host has died is freed within a minute.
    ('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '3'),
    ('idle_session_timeout', '0'), ('extra_float_digits', '3')
) AS ours (name, wanted) USING (name)
"""
_LOCK = text("SELECT pg_try_advisory_lock(hashtext('rackproof'), hashtext(coalesce(current_schema(), '')))")
# The server needs a moment to notice that a collector was killed.
_LOCK_SECONDS = 3


class Postgres:
    def __init__(self, url: str) -> None:
        """Takes what `psql` takes. Raises ValueError, which never quotes the URL: it may hold a password."""
        url, is_ours = re.subn(r"^postgres(ql)?(\+psycopg2?)?://", "postgresql://", url.strip())
        if not is_ours:
            raise ValueError("give a URL such as postgresql://USER@HOST/DATABASE, or leave it out for SQLite")
        try:
            import psycopg
        except ImportError:
            raise ValueError('PostgreSQL needs its driver: pip install ".[postgresql]"') from None
        if url.partition("?")[0].count("@") > 1:
            raise ValueError("the URL has more than one @. Write one in a password as %40.")
        try:
            self._parameters: dict[str, Any] = _DEFAULTS | psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            raise ValueError("not a PostgreSQL URL. Percent-encode the password, or use ~/.pgpass.") from None
        self._parameters["client_encoding"] = "UTF8"
        if not re.fullmatch(r"[\d,]*", self._parameters.get("port", "")):
            raise ValueError("the URL's port is no number. Write a / in a password as %2F.")

    def __str__(self) -> str:
        name, host = (self._parameters.get(key) for key in ("dbname", "host"))
        return " ".join(filter(None, ["the PostgreSQL database", name, host and f"on {host}"]))

    def engine(self) -> Engine:
        return create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            # A read of several tables sees one moment, as in SQLite.
            isolation_level="REPEATABLE READ",
            pool_pre_ping=True,
            max_overflow=-1,
            hide_parameters=True,
            use_native_hstore=False,
        )

    def _connect(self) -> Any:
        import psycopg

        connection = psycopg.connect(**self._parameters)
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            connection.close()
            raise StateError(f"{self} has the encoding {encoding}. Create it with ENCODING 'UTF8'.")
        connection.execute(_SESSION)
        connection.commit()
        return connection


def lock(connection: Connection) -> None:
    """Held until the connection closes, so a collector that has lost it can no longer write either."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while not connection.scalar(_LOCK):
        if time.monotonic() > deadline:
            raise StateError("another collector is using this PostgreSQL database. Only one may, at a time.")
        time.sleep(0.1)
    connection.commit()  # The snapshot is from before the lock.
