"""Listing any number of runs. Each holds a verdict for every node, so few are loaded at a time."""

from collections.abc import Iterator

from sqlalchemy import Connection, select

from collector.model import Run
from collector.store.runs import RunStore
from collector.store.schema import runs

_AT_ONCE = 50


def newest_first(connection: Connection, limit: int | None) -> Iterator[Run]:
    """With each import at the time of its log, and without their jobs."""
    query = select(runs.c.id).order_by(runs.c.created_at.desc(), runs.c.id.desc()).limit(limit)
    ids, store = connection.scalars(query).all(), RunStore(connection)
    for start in range(0, len(ids), _AT_ONCE):
        part = store.latest(None, among=ids[start : start + _AT_ONCE])
        yield from sorted(part, key=lambda run: (run.created_at, run.id), reverse=True)
