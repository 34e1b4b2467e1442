"""Which ended runs the collector still stands on, so that retention must leave them."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection, select

from collector.model import RunKind
from collector.store.schema import allocations, baselines, findings, job_nodes, jobs, runs, schedules
from collector.verdicts.baselines import STEADY_RUNS


class Needed(NamedTuple):
    with_files: set[int]
    runs: set[int]
    """Those, and the ones whose results alone are needed."""


def needed(connection: Connection) -> Needed:
    whole = {
        *connection.scalars(select(findings.c.run_id).where(findings.c.cleared_at.is_(None))),
        *connection.scalars(select(allocations.c.run_id).where(~allocations.c.gone)),
        *_unnamed_evidence(connection),
    }
    results = {last["id"] for last in connection.scalars(select(schedules.c.last_run)) if last}
    b = baselines.c
    query = select(b.evidence, b.latest_runs, b.value.is_(None), b.passing_runs).distinct()
    for evidence, latest, is_learning, passing in connection.execute(query):
        whole.update(map(int, evidence.split()))
        # What the next run may pin, or else what `baseline accept` would.
        count = max(1, min(passing, STEADY_RUNS - 1)) if is_learning else 1
        results.update(map(int, latest.split()[-count:]))
    return Needed(whole, whole | results)


def _unnamed_evidence(connection: Connection) -> Iterator[int]:
    """Format 1 did not record a baseline's runs, so these are all that may be among them."""
    # By workload, node and fingerprint: the time of the latest pin.
    pinned_at: dict[tuple[str, str, str | None], float] = defaultdict(float)
    b = baselines.c
    query = select(b.workload, b.pin, b.fingerprints).where(b.value.is_not(None), b.evidence == "")
    for workload, pin, hashes in connection.execute(query):
        for node, fingerprint in json.loads(hashes).items():
            # One that somebody accepted rests on a single job, and has that job's fingerprint.
            key = workload, node, fingerprint if pin["by"] else None
            pinned_at[key] = max(pinned_at[key], pin["at"])
    if not pinned_at:
        return
    early = select(runs.c.id).where(
        runs.c.finished_at <= max(pinned_at.values()), runs.c.kind == RunKind.FLEET
    )
    for run_id in connection.scalars(early).all():
        run = connection.execute(select(runs.c.plan, runs.c.finished_at).where(runs.c.id == run_id)).one()
        parts = select(jobs.c.step, job_nodes.c.node, job_nodes.c.fingerprint).join(job_nodes)
        if any(
            pinned_at.get((run.plan["steps"][step]["workload"], node, each), -1) >= run.finished_at
            for step, node, fingerprint in connection.execute(parts.where(jobs.c.run_id == run_id)).all()
            for each in (fingerprint, None)
        ):
            yield run_id
