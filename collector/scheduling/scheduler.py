"""Runs in progress: their queue, their attempts, and what agents report about them.

Everything here is synchronous and is given the time. Messages leave through each node's outlet,
which holds them back until the store has committed.
"""

import dataclasses
import functools
import logging
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from collector.model import (
    Ending,
    Job,
    JobState,
    Judgement,
    Measurement,
    Outcome,
    Run,
    RunKind,
    RunState,
    Verdict,
)
from collector.plans.model import Plan
from collector.scheduling.advance import Conclusion, advance, conclude
from collector.scheduling.attempt import Attempt
from collector.scheduling.fleet import Node
from collector.scheduling.lease import Lease, Sight
from collector.scheduling.leases import Leases
from collector.scheduling.memory import Memory
from collector.scheduling.queue import startable
from collector.slurm.site import Site
from collector.slurm.terms import on_site
from collector.store.runs import RunStore
from collector.traces.digest import Digest, TraceFiles, traces_among
from collector.verdicts import headlines
from collector.verdicts.baselines import Baselines
from collector.verdicts.outcome import judge_job
from rackproof.causes import Cause
from rackproof.v1.agent_pb2 import JobKey, KnownJob, Offer
from workloads.catalogue import catalogue

_MOST_ATTEMPTS = 5
_NO_SUMMARY = "note: no trace summary: "

log = logging.getLogger(__name__)


class Observer(Protocol):
    def traces_declared(self, job: Job, traces: TraceFiles) -> None:
        """The job waits for `Scheduler.on_digest`, which must follow in bounded time."""

    def job_finished(self, run: Run, job: Job) -> None: ...
    def run_ended(self, run: Run) -> None: ...


class Scheduler:
    def __init__(
        self,
        fleet: Mapping[str, Node],
        store: RunStore,
        memory: Memory,
        observer: Observer,
        now: float,
        site: Site | None = None,
    ) -> None:
        self._fleet, self._store, self._memory, self._observer = fleet, store, memory, observer
        self._site, self.leases = site or Site(), Leases(fleet, store.allocations)
        self._baselines: dict[int, Baselines] = {}
        self.runs = {run.id: run for run in store.unfinished()}
        """Those that have not ended, oldest first."""
        self._attempts: dict[str, Attempt] = {}
        self._attempt_on: dict[str, Attempt] = {}
        """By node. No node is in two."""
        self._awaiting_digest: set[str] = set()
        """Still running as far as the store knows, so a restart asks for their digests again."""
        self._changed = True
        for run in self.runs.values():
            self.leases.open(run)
            for job in run.jobs:
                if job.state is JobState.RUNNING:
                    self._open_attempt(run, job, now)
                elif job.state is JobState.PREPARING:  # Its offers were only in memory.
                    job.state = JobState.QUEUED
        self._queued_at_start = {
            job.id: job for run in self.runs.values() for job in run.jobs if job.state is JobState.QUEUED
        }

    def on_site(self, plan: Plan) -> Plan:
        """With what the site has decided about Slurm, which may have changed since a schedule was made."""
        return dataclasses.replace(plan, slurm=on_site(plan.slurm, self._site))

    def submit(self, plan: Plan, by: str, now: float) -> Run:
        plan = self.on_site(plan)
        if plan.experiment:
            shuffled = dataclasses.replace(plan.experiment, seed=secrets.randbits(32))
            plan = dataclasses.replace(plan, experiment=shuffled)
        run = self._store.create(plan, by, now, RunKind.EXPERIMENT if plan.experiment else RunKind.FLEET)
        self.runs[run.id] = run
        self.leases.open(run)
        self._advance(run, now)
        return run

    def cancel(self, run: Run, by: str, now: float) -> None:
        """The run ends at once. Its nodes stay held until each agent confirms."""
        self._cancel(run, f"cancelled by {by}", now)

    def on_sight(self, sight: Sight, now: float) -> None:
        self._tell_leases(lambda lease: lease.on_sight(sight, now), now)

    def on_silence(self, problem: str, now: float) -> None:
        self._tell_leases(lambda lease: lease.on_silence(problem, now), now)

    def on_answer(self, lease: Lease, refusal: str, now: float) -> None:
        """To the submission of its pending allocation."""
        self._changed = True
        lease.on_answer(refusal, now)
        lease.run.waiting = lease.describe()

    def make_way(self, run: Run, now: float) -> None:
        """End the run if it is only waiting for another batch."""
        if lease := self.leases.of_run.get(run.id):
            lease.make_way(now)
            if lease.finished_jobs == len(run.jobs):
                self._advance(run, now)

    def _tell_leases(self, tell: Callable[[Lease], str], now: float) -> None:
        self._changed = True
        for lease in list(self.leases.of_run.values()):
            loss, run = tell(lease), lease.run
            run.waiting = lease.describe()
            if not loss:
                continue
            log.warning("run %s lost its nodes: %s", run.id, loss)
            spoilt = Ending(Cause.STOPPED, f"the allocation was lost: {loss}")
            for job in lease.unvouched():
                self._void(run, job, spoilt, now)
            if not run.plan.goes_in_batches:
                self._cancel(run, spoilt.message, now)

    def _void(self, run: Run, job: Job, ending: Ending, now: float) -> None:
        """Whatever its nodes said, the job tells nothing of them."""
        if attempt := self._attempts.get(job.id):
            attempt.stop(now)
        job.endings = dict.fromkeys(job.nodes, ending)
        for name in job.nodes:
            self._store.save_ending(job, name)
        self._finish(run, job, now)

    def _cancel(self, run: Run, why: str, now: float) -> None:
        for job in run.jobs:
            if job.state is not JobState.FINISHED:
                self._abandon(run, job, {}, "cancelled", now)
        try:
            outcome = conclude(run.plan, run.jobs, catalogue(), self._baselines_of(run)).outcome
        except Exception as error:  # noqa: BLE001
            outcome = _unjudged(run, error)
        verdict = Verdict.of_whole([outcome.verdict, Verdict.INCONCLUSIVE])
        reasons = (why, *(r for r in outcome.reasons if not r.endswith((": cancelled", why))))
        self._end(
            run, RunState.CANCELLED, dataclasses.replace(outcome, verdict=verdict, reasons=reasons), now
        )

    def attempt(self, key: JobKey) -> Attempt | None:
        attempt = self._attempts.get(key.id)
        return attempt if attempt and attempt.job.attempt == key.attempt else None

    def on_hello(self, node: Node, known: Sequence[KnownJob], now: float) -> None:
        """Reconcile what the agent has with what it should have."""
        self._changed = True
        for each in known:
            self._skip_attempt(node, each.job)
        node.hold(next((job.job for job in known if job.phase != KnownJob.PHASE_ENDED), None))
        attempt = self._attempt_on.get(node.name)
        if attempt and node.name in attempt.job.endings:
            attempt = None
        if node.holding and not (attempt and attempt.key == node.holding):
            node.stop(now)
        if attempt is None:
            return
        phase = next((job.phase for job in known if job.job == attempt.key), None)
        never_started = attempt.job.state is JobState.PREPARING or phase == KnownJob.PHASE_PREPARING
        if never_started and not (attempt.job.state is JobState.RUNNING and attempt.has_failed):
            attempt.repeat_stop(node.name, now)
            self._retry(attempt, node, now)  # The offer or the start may have been lost.
        elif never_started:
            # Its peers waited for it in vain, and whatever became of them is no fault of theirs.
            attempt.on_ending(node.name, Ending(Cause.INTERRUPTED, "the job's start never reached it"), now)
            node.stop(now)
        elif phase is None:
            attempt.on_ending(
                node.name, Ending(Cause.INTERRUPTED, "its agent lost the job with its state"), now
            )
        else:
            attempt.repeat_stop(node.name, now)

    def _skip_attempt(self, node: Node, key: JobKey) -> None:
        """A restored store knows nothing of later attempts, and their records must not end the next."""
        job = self._queued_at_start.get(key.id)
        is_waiting = job is not None and job.state is JobState.QUEUED and node.name in job.nodes
        if job and is_waiting and job.attempt < key.attempt <= _MOST_ATTEMPTS:
            job.attempt = key.attempt
            self._store.save_job(job)

    def on_offer(self, node: Node, offer: Offer, now: float) -> None:
        if attempt := self.attempt(offer.job):
            attempt.on_offer(node.name, offer, now)
            attempt.job.revision += 1

    def on_measurements(
        self, node: Node, key: JobKey, measurements: Sequence[Measurement], now: float
    ) -> None:
        """They are kept even if their job has ended meanwhile: cancelled, or given up on."""
        members = self._store.members(key.id, key.attempt)
        if node.name in members:
            own = [m for m in measurements if node.name in m.nodes and members.issuperset(m.nodes)]
            self._store.add_measurements(key.id, own, now)

    def on_ending(
        self, node: Node, key: JobKey, ending: Ending, files: Mapping[str, int], now: float
    ) -> None:
        self._changed = True
        if node.holding == key:
            node.hold(None)
        if self._store.is_member(key.id, key.attempt, node.name):
            self._store.save_files(key.id, node.name, files)
            if attempt := self.attempt(key):
                attempt.on_ending(node.name, ending, now)

    def on_digest(self, job: Job, digest: Digest, now: float) -> None:
        """Its measurements and the job's end share a commit, so they are stored exactly once."""
        if job.id in self._awaiting_digest:
            self._changed = True
            self._finish(self._attempts[job.id].run, job, now, digest)

    def postpone(self, seconds: float) -> None:
        """Move every deadline, for time that the collector has missed."""
        for node in self._fleet.values():
            node.postpone(seconds)
        for attempt in self._attempts.values():
            attempt.postpone(seconds)
        for lease in self.leases.of_run.values():
            lease.postpone(seconds)

    def tick(self, now: float) -> None:
        """Apply what the passing of time brings: deadlines, and nodes that did not come back."""
        self._changed = True
        for attempt in self._attempts.values():
            attempt.tick(now)

    def dispatch(self, now: float) -> None:
        """Finish the jobs that are over, and start those that can be. Call it before each commit."""
        if not self._changed:
            return
        while self._changed:
            self._changed = False
            for attempt in [attempt for attempt in self._attempts.values() if attempt.is_over]:
                if not self._waits_for_digest(attempt.job):
                    self._finish(attempt.run, attempt.job, now)
            for run in list(self.runs.values()):
                self._give_up_on_lost_nodes(run, now)
                if all(job.state is JobState.FINISHED for job in run.jobs):
                    self._advance(run, now)
        waiting = {
            job.id: (run, job)
            for run in self.runs.values()
            if run.id not in self.leases.of_run or self.leases.of_run[run.id].may_start_jobs
            for job in run.jobs
            if job.state is JobState.QUEUED
        }
        for job in startable(
            (job for _, job in waiting.values()), lambda n: self._fleet[n].free and n not in self._attempt_on
        ):
            self._prepare(waiting[job.id][0], job, now)

    def _waits_for_digest(self, job: Job) -> bool:
        if job.completed and job.id not in self._awaiting_digest:
            traces = {node: traces_among(files) for node, files in self._store.files_of(job.id).items()}
            if any(traces.values()):
                self._awaiting_digest.add(job.id)
                job.activity, job.revision = "summarising traces", job.revision + 1
                self._observer.traces_declared(job, traces)
        return job.id in self._awaiting_digest

    def _open_attempt(self, run: Run, job: Job, now: float) -> Attempt:
        attempt = self._attempts[job.id] = Attempt(run, job, self._fleet, self._store, now)
        self._attempt_on |= dict.fromkeys(job.nodes, attempt)
        return attempt

    def _close_attempt(self, job: Job) -> None:
        if self._attempts.pop(job.id, None):
            for name in job.nodes:
                self._attempt_on.pop(name, None)

    def _prepare(self, run: Run, job: Job, now: float) -> None:
        lease = self.leases.of_run.get(run.id)
        self._open_attempt(run, job, now).prepare(now, lease.job_id_for(job.nodes) if lease else "")
        job.revision += 1
        if run.state is RunState.QUEUED:
            run.state = RunState.RUNNING
            self._store.save_run(run)

    def _retry(self, attempt: Attempt, node: Node, now: float) -> None:
        job = attempt.job
        if job.attempt >= _MOST_ATTEMPTS:
            ending = Ending(
                Cause.INTERRUPTED, f"its connection broke as the job started, {job.attempt} times over"
            )
            self._abandon(attempt.run, job, {node.name: ending}, "", now)
            return
        attempt.stop(now)
        self._close_attempt(job)
        job.state = JobState.QUEUED
        job.revision += 1
        self._store.save_job(job)

    def _give_up_on_lost_nodes(self, run: Run, now: float) -> None:
        for job in run.jobs:
            if job.state is JobState.QUEUED:
                nodes = (self._fleet[name] for name in job.nodes)
                if lost := {n.name: Ending(Cause.OFFLINE, n.absence(now)) for n in nodes if n.is_lost(now)}:
                    self._abandon(run, job, lost, "", now)

    def _abandon(self, run: Run, job: Job, endings: Mapping[str, Ending], why: str, now: float) -> None:
        """Finish a job without waiting for its nodes."""
        if job.id in self._attempts:
            self._attempts[job.id].stop(now)
        else:
            job.endings = {}  # Any that it has are from an attempt that was aborted.
        for name in job.nodes:
            ending = job.endings.get(name)
            if ending is None or ending.cause is Cause.STOPPED:
                job.endings[name] = endings.get(name, Ending(Cause.STOPPED, why))
                self._store.save_ending(job, name)
        self._finish(run, job, now)

    def _finish(self, run: Run, job: Job, now: float, digest: Digest | None = None) -> None:
        self._close_attempt(job)
        self._awaiting_digest.discard(job.id)
        step = run.plan.steps[job.order.step]
        job.measurements = self._store.measurements_of(job.id)
        if job.ran_to_its_end and (workload := catalogue().get(step.workload)):
            self._store.mark_headlines(job, headlines.positions(workload, job.measurements))
        job.state, job.finished_at, job.judgement = JobState.FINISHED, now, judge_job(job)
        # Only now, or they would hide that the workload itself measured nothing on some node.
        if digest and job.judgement.verdict is Verdict.PASS:
            self._store.add_measurements(job.id, digest.measurements, now)
            job.measurements += digest.measurements
            if digest.problem:
                job.judgement = Judgement(Verdict.PASS, (_NO_SUMMARY + digest.problem,))
        job.revision += 1
        self._store.save_job(job)
        self._observer.job_finished(run, job)

    def _advance(self, run: Run, now: float) -> None:
        lease = self.leases.of_run.get(run.id)
        if lease and not lease.may_advance:
            return
        self._changed = True
        try:
            if lease:
                record = functools.partial(self._memory.record_so_far, run, now=now)
                result = lease.advance(self._baselines_of(run), record, now)
            else:
                result = advance(run.plan, run.jobs, catalogue(), self._baselines_of(run))
        except Exception as error:  # noqa: BLE001
            result = Conclusion(_unjudged(run, error), [])
        if isinstance(result, Conclusion):
            self._end(run, RunState.FINISHED, self._memory.record(run, result, now), now)
            return
        if not result:
            return
        first = len(run.jobs) + 1
        jobs = [Job(secrets.token_hex(8), number, order) for number, order in enumerate(result, first)]
        self._store.add_jobs(run, jobs)
        run.jobs += jobs

    def _baselines_of(self, run: Run) -> Baselines:
        """Read once, so that a run is judged by the same ones from its first round to its last."""
        if run.jobs and run.id not in self._baselines:
            self._baselines[run.id] = self._memory.baselines_for(run.plan)
        return self._baselines.get(run.id, {})

    def _end(self, run: Run, state: RunState, outcome: Outcome, now: float) -> None:
        outcome = dataclasses.replace(outcome, reasons=(*outcome.reasons, *_lost_summaries(run)))
        run.state, run.outcome, run.finished_at = state, outcome, now
        self._store.save_run(run)
        del self.runs[run.id]
        for job in run.jobs:
            self._queued_at_start.pop(job.id, None)
        self.leases.close(run, now)
        self._baselines.pop(run.id, None)
        self._observer.run_ended(run)
        self._changed = True
        log.info("run %s (%s) %s: %s", run.id, run.plan.name, state, outcome.verdict)


def _unjudged(run: Run, error: Exception) -> Outcome:
    """Otherwise the run would be resumed, and stop the collector, at every start."""
    log.error("cannot judge run %s", run.id, exc_info=error)
    return Outcome(Verdict.INCONCLUSIVE, (f"the collector could not judge this run: {error!r}",))


def _lost_summaries(run: Run) -> list[str]:
    """At most one note, which changes no verdict."""
    problems = [
        (job.number, reason.removeprefix(_NO_SUMMARY))
        for job in run.jobs
        for reason in (job.judgement.reasons if job.judgement else ())
        if reason.startswith(_NO_SUMMARY)
    ]
    if not problems:
        return []
    number, problem = problems[0]
    others = f" and {len(problems) - 1} more" if len(problems) > 1 else ""
    return [f"note: no trace summary for job {number}{others}: {problem}"]
