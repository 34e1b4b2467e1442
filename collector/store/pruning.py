"""Removing runs from the store, and saying so afterwards.

One commit marks a run as pruned, and from then on no reader sees it. Its rows follow in small steps, which a
later start takes up again. The mark stays.
"""

import datetime
from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, delete, exists, insert, select, tuple_

from collector.store.schema import (
    allocations,
    findings,
    imports,
    job_nodes,
    jobs,
    measurements,
    prunings,
    runs,
)

# Each step then takes a few milliseconds.
_MEASUREMENTS_AT_ONCE, _OTHERS_AT_ONCE = 2000, 200


def is_pruned(run_id: ColumnElement[int]) -> ColumnElement[bool]:
    return exists().where(prunings.c.run_id == run_id, prunings.c.run_at.is_not(None))


class PruningStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def of_run(self, run_id: int) -> str:
        """What to tell someone who asks for the run. Empty if it was not pruned."""
        at = self._connection.scalar(select(prunings.c.run_at).where(prunings.c.run_id == run_id))
        return _told(f"run {run_id} was", at)

    def of_files(self, run_id: int) -> str:
        """The same, for its logs and artifacts."""
        at = self._connection.scalar(select(prunings.c.files_at).where(prunings.c.run_id == run_id))
        return _told(f"the logs and artifacts of run {run_id} were", at)

    def ended_before(self, time: float, *, with_files: bool = False) -> list[int]:
        """Oldest first, of those not yet pruned. An import ends when it is stored, however old its log."""
        marked = exists().where(prunings.c.run_id == runs.c.id) if with_files else is_pruned(runs.c.id)
        imported = select(jobs.c.run_id).join(imports).where(imports.c.imported_at >= time)
        query = select(runs.c.id).where(runs.c.finished_at < time, ~marked, runs.c.id.not_in(imported))
        return list(self._connection.scalars(query.order_by(runs.c.finished_at)))

    def mark_files(self, run_id: int, now: float) -> None:
        self._connection.execute(insert(prunings), {"run_id": run_id, "files_at": now})

    def mark_run(self, run_id: int, now: float) -> None:
        """An import's logs are forgotten with it, so that they can be imported again."""
        self._connection.execute(delete(prunings).where(prunings.c.run_id == run_id))
        self._connection.execute(insert(prunings), {"run_id": run_id, "files_at": now, "run_at": now})
        self._connection.execute(delete(imports).where(imports.c.job_id.in_(_jobs_of(run_id))))

    def marked_runs(self) -> list[int]:
        """Those that still have rows."""
        return list(self._connection.scalars(select(runs.c.id).where(is_pruned(runs.c.id))))

    def files_are_marked(self, job_ids: Collection[str]) -> dict[str, bool]:
        """For each of these jobs that the store has."""
        marked = exists().where(prunings.c.run_id == jobs.c.run_id)
        rows = self._connection.execute(select(jobs.c.id, marked).where(jobs.c.id.in_(job_ids)))
        return dict(rows.all())

    def remove_some(self, run_id: int) -> bool:
        """One step for a marked run. Returns whether it was the last."""
        for table, which, most in (
            (measurements, measurements.c.job_id.in_(_jobs_of(run_id)), _MEASUREMENTS_AT_ONCE),
            (job_nodes, job_nodes.c.job_id.in_(_jobs_of(run_id)), _OTHERS_AT_ONCE),
            (jobs, jobs.c.run_id == run_id, _OTHERS_AT_ONCE),
            (findings, findings.c.run_id == run_id, _OTHERS_AT_ONCE),
            (allocations, allocations.c.run_id == run_id, _OTHERS_AT_ONCE),
        ):
            some = select(*table.primary_key).where(which).limit(most)
            removal = delete(table).where(tuple_(*table.primary_key).in_(some))
            if self._connection.execute(removal).rowcount == most:
                return False
        self._connection.execute(delete(runs).where(runs.c.id == run_id))
        return True


def _jobs_of(run_id: int) -> Select[Any]:
    return select(jobs.c.id).where(jobs.c.run_id == run_id)


def _told(what: str, at: float | None) -> str:
    if at is None:
        return ""
    day = datetime.datetime.fromtimestamp(at, datetime.UTC).date()
    return f"{what} pruned on {day} by the collector's retention"
