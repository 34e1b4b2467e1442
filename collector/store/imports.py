"""Imported runs, and which logs they hold."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Column, Connection, MetaData, Table, insert, select
from sqlalchemy.schema import CreateTable, DropTable

from collector.model import Measurement, Run, Verdict
from collector.store.runs import RunStore
from collector.store.schema import imports, jobs, measurements

# Measurements wait here, where no reader sees them and a crash leaves none, until their run is added.
_staged = Table(
    "staged_measurements",
    MetaData(),
    *(Column(column.name, column.type) for column in measurements.columns),
    prefixes=["TEMPORARY"],
)
_STAGED_AT_ONCE = 1000


class Stored(NamedTuple):
    run_id: int
    verdict: Verdict
    """Of the job."""


class ImportStore:
    def __init__(self, connection: Connection, runs: RunStore) -> None:
        self._connection, self._runs = connection, runs

    def find(self, identities: Sequence[str]) -> dict[str, Stored]:
        query = select(imports.c.identity, jobs.c.run_id, jobs.c.judgement).join(jobs)
        rows = self._connection.execute(query.where(imports.c.identity.in_(identities)))
        return {row.identity: Stored(row.run_id, Verdict(row.judgement["verdict"])) for row in rows}

    def stage(self, rows: Sequence[dict[str, object]]) -> None:
        self._connection.execute(insert(_staged), rows)

    def begin(self) -> None:
        """Forgets what an import that was broken off has staged."""
        self._connection.execute(DropTable(_staged, if_exists=True))
        self._connection.execute(CreateTable(_staged))

    def add(self, run: Run, identities: Sequence[str]) -> None:
        """Gives the run its id, and what was staged. There is one identity for each of its jobs."""
        run.id = self._runs.create(run.plan, run.created_by, run.created_at, run.kind).id
        self._runs.save_run(run)
        self._runs.add_jobs(run, run.jobs)
        names = [column.name for column in _staged.columns if column.name != "id"]
        staged = select(*(_staged.columns[name] for name in names)).order_by(_staged.c.id)
        self._connection.execute(insert(measurements).from_select(names, staged))
        self._connection.execute(DropTable(_staged))
        rows = [{"identity": key, "job_id": job.id} for key, job in zip(identities, run.jobs, strict=True)]
        self._connection.execute(insert(imports), rows)


def slices(run: Run, now: float) -> Iterator[list[dict[str, object]]]:
    """The run's measurements as rows, in parts that each take a few milliseconds to stage."""
    names = [field.name for field in dataclasses.fields(Measurement)]
    measured = ((job, each) for job in run.jobs for each in job.measurements)
    rows = (
        {name: getattr(each, name) for name in names} | {"id": index, "job_id": job.id, "received_at": now}
        for index, (job, each) in enumerate(measured)
    )
    while part := list(itertools.islice(rows, _STAGED_AT_ONCE)):
        yield part
