"""Keeping the node to one job at a time."""

import asyncio
import contextlib
import itertools
import logging
import shutil
from pathlib import Path

from agent.identity import Identity
from agent.jobs.endings import Failure
from agent.jobs.job import Job
from agent.jobs.journal import Journal
from agent.node import Node
from agent.outgoing import Outgoing
from agent.runtimes.leftovers import sweep_remote_ranks
from agent.runtimes.pool import IDLE_SECONDS, Runtimes
from agent.spool import OpenJob, Spool
from agent.spool.room import Room
from rackproof.causes import Cause
from rackproof.state import StateError
from rackproof.v1.agent_pb2 import Ending, JobKey, KnownJob, Prepare, Start
from workloads.rank.errors import Unprepared

_RETRY_SECONDS = 1

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self, state: Path, node: Node, runtimes: Runtimes, spool: Spool, outgoing: Outgoing, room: Room
    ) -> None:
        self._state, self._node, self._runtimes = state, node, runtimes
        self._spool, self._outgoing, self._room = spool, outgoing, room
        self._job: Job | None = None
        self._arrived = asyncio.Event()
        self._closing = False
        for job in spool.open_jobs():
            sweep_remote_ranks(job.request)
            self._end(job, "the agent was restarted during the job")
        shutil.rmtree(state / "jobs", ignore_errors=True)

    async def run(self) -> None:
        """Run jobs as they come, until `close`."""
        while self._job or not self._closing:
            if self._job:
                await self._job.run()
                await self._spool_ending(self._job)
                self._job = None
                self._outgoing.wake()
                continue
            self._arrived.clear()
            try:
                await asyncio.wait_for(self._arrived.wait(), IDLE_SECONDS / 10)
            except TimeoutError:
                await self._runtimes.close(idle_for=IDLE_SECONDS)
        await self._runtimes.close()

    async def _spool_ending(self, job: Job) -> None:
        """On a full disk the node stays busy until there is room, and loses nothing."""
        for tries in itertools.count():
            try:
                ending = job.journal.close()
            except StateError as error:
                if not tries:
                    log.error("%s. Waiting for space to be freed.", error)
                if self._closing:
                    return
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                log.info(
                    "%s: %s", job.request.workload, ": ".join(filter(None, [ending.cause, ending.message]))
                )
                return

    def close(self) -> None:
        self._closing = True
        self._arrived.set()
        if self._job:
            self._job.stop(Failure(Cause.INTERRUPTED, "the agent was stopped during the job"))

    def known_jobs(self) -> list[KnownJob]:
        known = [KnownJob(job=key, phase=KnownJob.PHASE_ENDED) for key in self._spool.ended_jobs()]
        if self._job:
            phase = KnownJob.PHASE_RUNNING if self._job.started else KnownJob.PHASE_PREPARING
            known.append(KnownJob(job=self._job.request.job, phase=phase))
        return known

    def prepare(self, request: Prepare, identity: Identity | None = None) -> None:
        """A job that has a build needs the `identity`, to ask the collector for it."""
        job = OpenJob(request, [], {})
        if self._job and self._job.request.job == request.job:
            return
        if self._job or self._closing:
            why = "the agent is stopping" if self._closing else "the node is busy with another job"
            try:
                self._end(job, why)
            except StateError:
                self._refuse(request, Cause.INTERRUPTED, why)
            return
        if why := self._room.refusal():
            self._refuse(request, Cause.UNPREPARED, why)
            return
        log.info("%s: preparing", request.workload)
        journal = Journal(job, self._node.name, self._state, self._spool)
        self._job = Job(request, self._node, self._runtimes, journal, self._outgoing, self._room, identity)
        self._arrived.set()

    def start(self, start: Start) -> None:
        if self._job and self._job.request.job == start.job:
            self._job.start(start)

    def stop(self, key: JobKey) -> None:
        if self._job and self._job.request.job == key:
            self._job.stop(Failure(Cause.STOPPED, ""))

    def _refuse(self, request: Prepare, cause: Cause, why: str) -> None:
        log.warning("%s: refused: %s", request.workload, why)
        self._outgoing.refuse(request.job, Ending(cause=cause.to_proto(), message=why))

    def _end(self, job: OpenJob, why: str) -> None:
        journal = Journal(job, self._node.name, self._state, self._spool)
        journal.failures.append(Failure(Cause.INTERRUPTED, why))
        if names := job.request.runtime.secrets:
            # The values may have changed since the ranks got them, and the old ones cannot be blanked.
            journal.withholds_files = True
            with contextlib.suppress(Unprepared):
                journal.hide(self._runtimes.secrets.read(names).values())
        journal.close()
        self._outgoing.wake()
