"""Listing any number of runs. Each holds a verdict for every node, so few are loaded at a time."""

from collections.abc import Iterator

from sqlalchemy import Connection, desc, select

from collector.model import Run
from collector.store.runs import RunStore
from collector.store.schema import job_nodes, runs

_AT_ONCE = 50


def runs_before(connection: Connection, before: int | None, limit: int) -> list[Run]:
    """By their numbers, the highest first, and without their jobs."""
    query = select(runs.c.id).order_by(runs.c.id.desc()).limit(limit)
    ids = connection.scalars(query if before is None else query.where(runs.c.id < before)).all()
    return RunStore(connection).latest(None, among=ids)


def newest_first(connection: Connection, limit: int | None, node: str | None = None) -> Iterator[Run]:
    """With each import at the time of its log, and without their jobs."""
    if node is None:
        query = select(runs.c.created_at, runs.c.id)
    else:
        query = (
            select(job_nodes.c.run_created_at, job_nodes.c.run_id).distinct().where(job_nodes.c.node == node)
        )
    rows = connection.execute(query.order_by(*map(desc, query.selected_columns)).limit(limit))
    ids, store = [run_id for _, run_id in rows], RunStore(connection)
    for start in range(0, len(ids), _AT_ONCE):
        part = store.latest(None, among=ids[start : start + _AT_ONCE])
        yield from sorted(part, key=lambda run: (run.created_at, run.id), reverse=True)
