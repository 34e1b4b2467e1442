"""One attempt at a job: prepare everywhere, start everywhere, and end everywhere."""

import json
from collections.abc import Mapping

from collector.model import Ending, Job, JobState, Run
from collector.scheduling import rendezvous
from collector.scheduling.fleet import Node
from collector.slurm.terms import inside
from collector.store.runs import RunStore
from rackproof.causes import Cause
from rackproof.runtimes import BUILD_SOURCE
from rackproof.v1.agent_pb2 import ConnectResponse, JobKey, Offer, Prepare, Start
from rackproof.v1.common_pb2 import Runtime

# A first import of torch from a network file system can take minutes.
PREPARE_SECONDS = 300.0
GRACE_SECONDS = 1.0
"""After a job fails on one node, how long the others have to say what they saw."""
# Checks differ in speed, and each node's own answer is worth more than "stopped".
_CHECK_GRACE_SECONDS = 15.0
# Agents enforce every deadline themselves. The collector's come later, for an agent that does not.
_MARGIN_SECONDS = 30.0


class Attempt:
    def __init__(self, run: Run, job: Job, fleet: Mapping[str, Node], store: RunStore, now: float) -> None:
        """Takes up `job` as it is: about to be prepared, or already running before a restart."""
        self.run, self.job, self._store = run, job, store
        self._step = run.plan.steps[job.order.step]
        self._nodes = {name: fleet[name] for name in job.nodes}
        self._offers: dict[str, Offer] = {}
        # Not from its start, since the clock may have been set while the collector was down.
        self._deadline = now + self._step.timeout + _MARGIN_SECONDS
        self._stop_at = now if self.has_failed else None
        self._stopped = False
        self.is_resumed = job.state is JobState.RUNNING

    @property
    def key(self) -> JobKey:
        return JobKey(id=self.job.id, attempt=self.job.attempt)

    @property
    def is_over(self) -> bool:
        return len(self.job.endings) == len(self._nodes)

    @property
    def has_failed(self) -> bool:
        return any(ending.cause is not Cause.COMPLETED for ending in self.job.endings.values())

    def prepare(self, now: float, slurm_job: str = "") -> None:
        job, step = self.job, self._step
        job.attempt += 1
        job.state, job.started_at, job.endings = JobState.PREPARING, now, {}
        self._store.begin_attempt(job)
        runtime = step.runtime
        build_seconds = runtime.build.longest_wait if runtime.build else 0
        # Even a plan without an image may meet a node that has one as its default.
        self._deadline = now + runtime.pull_timeout + build_seconds + PREPARE_SECONDS + _MARGIN_SECONDS
        self._stop_at = None
        request = Prepare(
            job=self.key,
            workload=step.workload,
            parameters=json.dumps(inside(step, slurm_job)),
            ranks_per_node=step.ranks_per_node or 0,
            runtime=Runtime(
                name=runtime.name,
                python=runtime.python,
                environment=runtime.environment,
                image=runtime.image,
                engine=runtime.engine,
                pull=runtime.pull,
                mounts=runtime.mounts,
                secrets=runtime.secrets,
            ),
            setup_seconds=runtime.pull_timeout,
            build_seconds=build_seconds,
            reservation_seconds=PREPARE_SECONDS,
            timeout_seconds=step.timeout,
            # NCCL takes longer to connect a larger group.
            stall_seconds=step.stall_timeout or 60 + len(job.nodes) // 4,
        )
        for node in self._nodes.values():
            node.hold(self.key)
            node.send(ConnectResponse(prepare=request))

    def on_offer(self, name: str, offer: Offer, now: float) -> None:
        if self.job.state is JobState.PREPARING and name in self._nodes and not self._stopped:
            if self._step.runtime.build and BUILD_SOURCE not in offer.fingerprint:
                self.on_ending(name, Ending(Cause.UNPREPARED, "its agent is too old for builds."), now)
                return
            self._offers[name] = offer
            self._when_all_have_answered(now)

    def on_ending(self, name: str, ending: Ending, now: float) -> None:
        if name in self.job.endings:
            return
        self.job.endings[name] = ending
        if name in self.job.fingerprints:
            self.job.fingerprints[name] = {**self.job.fingerprints[name], **ending.recorded}
        self._store.save_ending(self.job, name)
        preparing = self.job.state is JobState.PREPARING
        if ending.cause is not Cause.COMPLETED and self._stop_at is None:
            self._stop_at = now + (_CHECK_GRACE_SECONDS if preparing else GRACE_SECONDS)
        if preparing:
            self._offers.pop(name, None)
            self._when_all_have_answered(now)

    def postpone(self, seconds: float) -> None:
        self._deadline += seconds
        if self._stop_at is not None:
            self._stop_at += seconds

    def tick(self, now: float) -> None:
        for name, node in self._nodes.items():
            if node.is_lost(now):
                self.on_ending(name, Ending(Cause.OFFLINE, node.absence(now)), now)
            elif now > self._deadline:
                self.on_ending(
                    name, Ending(Cause.OFFLINE, "its agent did not end the job by its deadline"), now
                )
        if now > self._deadline or (self._stop_at is not None and now >= self._stop_at):
            self.stop(now)

    def stop(self, now: float) -> None:
        if not self._stopped:
            self._stopped = True
            for name in self._nodes:
                self.repeat_stop(name, now)

    def repeat_stop(self, name: str, now: float) -> None:
        """For a node that was away when the job was stopped, if it was."""
        if self._stopped and self._nodes[name].holding == self.key:
            self._nodes[name].stop(now)

    def _when_all_have_answered(self, now: float) -> None:
        if len(self._offers) + len(self.job.endings) < len(self._nodes):
            return
        if self.job.endings:
            self.stop(now)
            return
        offers = {name: self._offers[name] for name in self._nodes}
        try:
            start = ConnectResponse(start=Start(job=self.key, members=rendezvous.members(offers)))
        except rendezvous.Unfit as unfit:
            for name, reason in unfit.reasons.items():
                self.on_ending(name, Ending(Cause.UNPREPARED, reason), now)
            return
        job = self.job
        job.state, job.started_at, job.activity = JobState.RUNNING, now, ""
        job.accelerator = offers[job.nodes[0]].accelerator
        job.ranks = {name: offer.ranks for name, offer in offers.items()}
        job.fingerprints = {name: dict(offer.fingerprint) for name, offer in offers.items()}
        self._store.save_start(job)
        self._deadline = now + self._step.timeout + _MARGIN_SECONDS
        for node in self._nodes.values():
            node.send(start)
