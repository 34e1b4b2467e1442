"""Giving a store a long past in seconds, by copying a run that really went through the collector."""

import contextlib
import dataclasses
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import (
    Column,
    Connection,
    MetaData,
    Table,
    Text,
    delete,
    func,
    insert,
    literal,
    select,
    update,
)

from collector.model import Run
from collector.store.database import open_database
from collector.store.knowledge import FindingStore
from collector.store.runs import RunStore
from collector.store.schema import job_nodes, jobs, measurements, runs
from collector.verdicts.finding import About, Kind
from collector.verdicts.recovery import OpenFinding

SECONDS_BETWEEN_RUNS = 6 * 3600
_RUNS_PER_KERNEL, _RUNS_PER_FINDING, _RUNS_PER_COMMIT = 40, 5, 20

_copies = Table("copies", MetaData(), Column("old", Text), Column("new", Text), prefixes=["TEMPORARY"])


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Connection]:
    engine = open_database(path)
    with engine.connect() as connection:
        yield connection
        connection.commit()
    engine.dispose()


def lengthen(path: Path, wanted: int) -> tuple[int, int]:
    """Copy the latest run until there are `wanted` measurements. Returns how many runs and measurements.

    The runs that are there become the oldest, and the last copy ends now.
    """
    with opened(path) as connection:
        store = RunStore(connection)
        real = len(store.latest(None))
        run = store.get(real)
        assert run
        each = sum(len(job.measurements) for job in run.jobs)
        total = -(-wanted // each)
        for run_id in range(1, real + 1):
            _move(connection, run_id, -(total - run_id) * SECONDS_BETWEEN_RUNS)
        _copies.create(connection)
        for run_id in range(real + 1, total + 1):
            _copy(connection, store, run, time.time() - (total - run_id) * SECONDS_BETWEEN_RUNS)
            if run_id % _RUNS_PER_COMMIT == 0:
                connection.commit()  # Or the database's log would grow as large as the database.
        return total, connection.execute(select(func.count()).select_from(measurements)).scalar_one()


def _move(connection: Connection, run_id: int, seconds: float) -> None:
    for table, key, names in (
        (runs, "id", ("created_at", "finished_at")),
        (jobs, "run_id", ("started_at", "finished_at")),
        (job_nodes, "run_id", ("run_created_at", "fingerprinted_at")),
    ):
        moved = {name: table.c[name] + seconds for name in names}
        connection.execute(update(table).where(table.c[key] == run_id).values(moved))


def _copy(connection: Connection, store: RunStore, original: Run, at: float) -> None:
    run_id = store.create(original.plan, original.created_by, at).id
    store.save_run(dataclasses.replace(original, id=run_id, finished_at=at))
    connection.execute(delete(_copies))
    connection.execute(
        insert(_copies), [{"old": job.id, "new": secrets.token_hex(8)} for job in original.jobs]
    )
    fingerprint = {**original.jobs[0].fingerprints[original.jobs[0].nodes[0]]}
    fingerprint["kernel"] = f"6.8.{run_id // _RUNS_PER_KERNEL}"
    times = ("started_at", "finished_at", "run_created_at", "fingerprinted_at", "received_at")
    new = {"run_id": run_id, "fingerprint": store.fingerprints.hash(fingerprint), **dict.fromkeys(times, at)}
    for table, key in ((jobs, "id"), (job_nodes, "job_id"), (measurements, "job_id")):
        values = {
            c.name: literal(new[c.name]) if c.name in new else c
            for c in table.c
            if c is not measurements.c.id
        }
        rows = select(*{**values, key: _copies.c.new}.values()).join_from(
            _copies, table, table.c[key] == _copies.c.old
        )
        connection.execute(insert(table).from_select(list(values), rows))
    if run_id % _RUNS_PER_FINDING == 0:
        findings, nodes = FindingStore(connection), (original.plan.nodes[run_id % len(original.plan.nodes)],)
        what = About.NODE, Kind.PEERS, "it was slow", nodes, nodes, original.plan.steps[0]
        findings.clear(
            findings.save(OpenFinding(0, *what, None, None, None, run_id, at, at, True)), "repaired", at
        )
