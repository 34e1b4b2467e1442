"""Runs and their jobs."""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    bindparam,
    false,
    insert,
    null,
    select,
    true,
    update,
)

from collector.model import (
    Ending,
    Job,
    JobState,
    Judgement,
    Order,
    Outcome,
    Purpose,
    Run,
    RunKind,
    RunState,
    Stage,
    Verdict,
)
from collector.plans.model import Plan
from collector.store.allocations import AllocationStore
from collector.store.fingerprints import FingerprintStore
from collector.store.measurements import MeasurementStore, headlines
from collector.store.pruning import PruningStore, is_pruned
from collector.store.schema import job_nodes, jobs, runs
from rackproof.causes import Cause

_RUNS = select(runs).where(~is_pruned(runs.c.id))

# These run for every job or node, and building a statement costs three times as much as running it.
_JOB = bindparam("job", type_=jobs.c.id.type)
_UPDATE_JOB = update(jobs).where(jobs.c.id == _JOB)
_UPDATE_MEMBER = update(job_nodes).where(job_nodes.c.job_id == _JOB, job_nodes.c.node == bindparam("member"))
_KIND = select(runs.c.kind).join(jobs).where(jobs.c.id == _JOB)
_MEMBERS = (
    select(job_nodes.c.node)
    .join(jobs)
    .where(jobs.c.id == _JOB, jobs.c.attempt == bindparam("attempt"), ~is_pruned(jobs.c.run_id))
)
_MEMBER = _MEMBERS.where(job_nodes.c.node == bindparam("member"))
_FILES = select(job_nodes.c.node, job_nodes.c.files).where(job_nodes.c.job_id == _JOB).order_by("position")


class RunStore(MeasurementStore):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.fingerprints = FingerprintStore(connection)
        self.allocations = AllocationStore(connection)
        self.pruning = PruningStore(connection)
        self._members: dict[tuple[str, int], frozenset[str]] = {}

    def create(self, plan: Plan, by: str, now: float, kind: RunKind = RunKind.FLEET) -> Run:
        values = {"kind": kind, "state": RunState.QUEUED, "created_by": by, "created_at": now}
        stored = json.loads(json.dumps(plan.to_json()))
        run_id = self._connection.execute(
            insert(runs).returning(runs.c.id), values | {"plan": stored}
        ).scalar_one()
        # As a restart would find it, with lists for tuples.
        return Run(run_id, Plan.from_json(stored), now, by, kind)

    def save_run(self, run: Run) -> None:
        outcome = dataclasses.asdict(run.outcome) if run.outcome else None
        values = {"state": run.state, "outcome": outcome, "finished_at": run.finished_at}
        self._connection.execute(update(runs).where(runs.c.id == run.id), values)

    def add_jobs(self, run: Run, new: Sequence[Job]) -> None:
        rows, members = [], []
        for job in new:
            order = dataclasses.asdict(job.order)
            whose = {"job_id": job.id, "run_id": run.id, "run_created_at": run.created_at}
            members += [{**whose, "node": n, "position": i} for i, n in enumerate(order.pop("nodes"))]
            rows.append({"id": job.id, "run_id": run.id, "number": job.number, **order, **_job_values(job)})
        self._connection.execute(insert(jobs), rows)
        if members:  # An imported log may name no node.
            self._connection.execute(insert(job_nodes), members)

    def save_job(self, job: Job) -> None:
        self._connection.execute(_UPDATE_JOB, {"job": job.id, **_job_values(job)})
        self._members.pop((job.id, job.attempt), None)

    def begin_attempt(self, job: Job) -> None:
        """An aborted attempt is repeated from its start, so what it left would count twice."""
        if job.attempt > 1:
            self.remove_measurements(job.id)
            blank = update(job_nodes).where(job_nodes.c.job_id == job.id).values(ending=null(), files=null())
            self._connection.execute(blank)
        self.save_job(job)
        self._members[job.id, job.attempt] = frozenset(job.nodes)

    def save_start(self, job: Job) -> None:
        self._connection.execute(_UPDATE_JOB, {"job": job.id, **_job_values(job)})
        kind = self._connection.scalar(_KIND, {"job": job.id})
        rows = [
            {
                "job": job.id,
                "member": node,
                "ranks": job.ranks[node],
                "fingerprint": self.fingerprints.hash(job.fingerprints[node]),
                "fingerprinted_at": job.started_at if kind == RunKind.FLEET else None,
            }
            for node in job.nodes
        ]
        self._connection.execute(_UPDATE_MEMBER, rows)

    def save_ending(self, job: Job, node: str) -> None:
        self._update_member(job.id, node, ending=dataclasses.asdict(job.endings[node]))
        if job.endings[node].recorded and node in job.fingerprints:
            self._update_member(job.id, node, fingerprint=self.fingerprints.hash(job.fingerprints[node]))

    def save_files(self, job_id: str, node: str, files: Mapping[str, int]) -> None:
        self._update_member(job_id, node, files=dict(files))

    def members(self, job_id: str, attempt: int) -> frozenset[str]:
        """The job's nodes, or none if this is not its latest attempt or its run was pruned."""
        if known := self._members.get((job_id, attempt)):
            return known
        return frozenset(self._connection.scalars(_MEMBERS, {"job": job_id, "attempt": attempt}))

    def is_member(self, job_id: str, attempt: int, node: str) -> bool:
        """Of `members`, which for a large job that has ended would be read again for each node."""
        if known := self._members.get((job_id, attempt)):
            return node in known
        return (
            self._connection.scalar(_MEMBER, {"job": job_id, "attempt": attempt, "member": node}) is not None
        )

    def files(self, run_id: int) -> dict[tuple[str, str], Mapping[str, int]]:
        """What each node has declared for each job."""
        query = select(job_nodes).join(jobs).where(jobs.c.run_id == run_id)
        return {
            (row.job_id, row.node): row.files
            for row in self._connection.execute(query)
            if row.files is not None
        }

    def files_of(self, job_id: str) -> dict[str, Mapping[str, int]]:
        """What each node has declared for the job, in the job's order of nodes."""
        return {row.node: row.files or {} for row in self._connection.execute(_FILES, {"job": job_id})}

    def get(self, run_id: int, measured: Literal["all", "headlines", "none"] = "all") -> Run | None:
        wanted = {"all": true(), "headlines": headlines(), "none": false()}[measured]
        return next(self._load(_RUNS.where(runs.c.id == run_id), wanted), None)

    def unfinished(self) -> Iterator[Run]:
        return self._load(select(runs).where(runs.c.state.in_([RunState.QUEUED, RunState.RUNNING])), true())

    def headlines_since(self, time: float) -> Iterator[Run]:
        """Recent fleet runs, with only their headline measurements. Only these say how the fleet is now."""
        recent = runs.c.finished_at.is_(None) | (runs.c.finished_at >= time)
        return self._load(_RUNS.where(recent, runs.c.kind == RunKind.FLEET), headlines())

    def latest(self, limit: int | None, among: Sequence[int] | None = None) -> list[Run]:
        """Without their jobs."""
        query = _RUNS.where(true() if among is None else runs.c.id.in_(among))
        return [_run(row) for row in self._connection.execute(query.order_by(runs.c.id.desc()).limit(limit))]

    def _update_member(self, job_id: str, node: str, **values: object) -> None:
        self._connection.execute(_UPDATE_MEMBER, {"job": job_id, "member": node, **values})

    def _load(self, query: Select[Any], wanted: ColumnElement[bool]) -> Iterator[Run]:
        """One at a time, since a week of runs on a large fleet is more than should be in memory."""
        # Asked for them in order, the database would read all runs in order rather than use an index.
        for run in map(_run, sorted(self._connection.execute(query), key=lambda row: row.id)):
            of_run = jobs.c.run_id == run.id
            members = defaultdict(list)
            for row in self._connection.execute(
                select(job_nodes).join(jobs).where(of_run).order_by(job_nodes.c.position)
            ):
                members[row.job_id].append(row)
            run.jobs = [
                _job(row, members[row.id], self.fingerprints)
                for row in self._connection.execute(select(jobs).where(of_run).order_by(jobs.c.number))
            ]
            self.load_measurements(run, wanted)
            run.allocations = self.allocations.of(run.id) if run.plan.slurm else []
            yield run


def _job_values(job: Job) -> dict[str, object]:
    return {
        "state": job.state,
        "attempt": job.attempt,
        "accelerator": job.accelerator,
        "judgement": dataclasses.asdict(job.judgement) if job.judgement else None,
        "started_at": job.started_at,
        "finished_at": job.finished_at,
    }


def _judgement(stored: Mapping[str, Any]) -> Judgement:
    return Judgement(Verdict(stored["verdict"]), tuple(stored["reasons"]))


def _run(row: Row[Any]) -> Run:
    run = Run(row.id, Plan.from_json(row.plan), row.created_at, row.created_by, RunKind(row.kind))
    run.state, run.finished_at = RunState(row.state), row.finished_at
    if stored := row.outcome:
        nodes = {name: _judgement(judgement) for name, judgement in stored["nodes"].items()}
        steps = tuple(
            {node: Verdict(verdict) for node, verdict in step.items()} for step in stored["by_step"]
        )
        run.outcome = Outcome(
            Verdict(stored["verdict"]),
            tuple(stored["reasons"]),
            nodes,
            tuple(map(Verdict, stored["steps"])),
            steps,
            stored.get("untested", {}),
        )
    return run


def _job(row: Row[Any], members: Sequence[Row[Any]], fingerprints: FingerprintStore) -> Job:
    nodes = tuple(member.node for member in members)
    return Job(
        id=row.id,
        number=row.number,
        order=Order(
            row.step,
            nodes,
            row.round,
            Purpose(row.purpose),
            row.variant,
            row.repeat,
            Stage(row.stage),
            row.batch,
        ),
        state=JobState(row.state),
        attempt=row.attempt,
        started_at=row.started_at,
        finished_at=row.finished_at,
        accelerator=row.accelerator,
        ranks={member.node: member.ranks for member in members if member.ranks is not None},
        fingerprints={
            member.node: fingerprints.content(member.fingerprint) for member in members if member.fingerprint
        },
        endings={
            member.node: Ending(
                Cause(ending["cause"]),
                ending["message"],
                tuple(ending["devices"]),
                ending["counters"],
                ending["recorded"],
            )
            for member in members
            if (ending := member.ending)
        },
        judgement=_judgement(row.judgement) if row.judgement else None,
    )
