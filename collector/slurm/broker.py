"""Keeping Slurm's queue in step with the allocations that runs want.

One look serves every run, so the calls do not grow with the number of nodes or of runs that wait.
"""

import asyncio
import logging
import math
import time
from typing import TYPE_CHECKING

from collector.scheduling.lease import Lease, Sight
from collector.slurm import queue
from collector.slurm.allocation import Allocation
from collector.slurm.commands import Refused, SlurmError, Unreachable
from collector.slurm.survey import Survey, take_survey

if TYPE_CHECKING:
    from collector.server.core import Core

_NOTICE_SECONDS = 0.1
_QUICKEST_SECONDS = 0.5
_HELD_SECONDS = 5.0
_PENDING_SECONDS = 10.0
# How long after a submission without an answer a controller that was only slow might still act on it.
_DOUBT_SECONDS = 300.0

log = logging.getLogger(__name__)


class Broker:
    def __init__(self, core: "Core") -> None:
        self._core, self._leases = core, core.scheduler.leases
        self._failures = 0

    async def run(self) -> None:
        """Runs until it is cancelled, and calls Slurm only while a run has business with it."""
        looked_at = time.monotonic()
        while True:
            await asyncio.sleep(_NOTICE_SECONDS)
            if time.monotonic() - looked_at >= self.pause():
                await self.look()
                looked_at = time.monotonic()

    async def look(self) -> None:
        try:
            await self._look()
            self._failures = 0
        except SlurmError as error:
            self._fail(error)
        except Exception as error:
            # Stopping the collector would release nothing, and it would fail again at its next start.
            log.exception("cannot make sense of Slurm's answer")
            self._fail(error)

    def pause(self) -> float:
        """How long after the last look the next is due."""
        leases, now = self._leases, time.time()
        if not (leases.of_run or leases.in_slurm):
            return math.inf
        if self._failures:
            return min(_QUICKEST_SECONDS * 2 ** min(self._failures, 8), _PENDING_SECONDS)
        if any(lease.has_news for lease in leases.of_run.values()):
            return 0
        if any(not each.is_cancelled for each in leases.releasable(now)):
            return 0
        if any(lease.held or lease.terms.outside for lease in leases.of_run.values()):
            longest = _HELD_SECONDS
        else:
            longest = _PENDING_SECONDS
        # Idle nodes are granted within seconds. What is not may take hours.
        ages = [abs(now - each.asked_at) for each in leases.in_slurm.values() if each.state == "pending"]
        return min([longest, *(max(age / 4, _QUICKEST_SECONDS) for age in ages)])

    async def _look(self) -> None:
        core, leases = self._core, self._leases
        finished = {run_id: lease.finished_jobs for run_id, lease in leases.of_run.items()}
        needs_survey = any(lease.needs_survey for lease in leases.of_run.values())
        jobs = await queue.our_jobs()
        survey = await take_survey() if needs_survey else None
        with core.change() as now:
            core.scheduler.on_sight(Sight(jobs, finished, survey), now)
        await core.committed()
        await self._release(jobs)
        for lease in list(leases.of_run.values()):
            if survey and (allocation := lease.pending) and not allocation.job_id:
                await self._submit(lease, allocation, survey)

    async def _submit(self, lease: Lease, allocation: Allocation, survey: Survey) -> None:
        core, doubt = self._core, allocation.unanswered_at
        with core.change() as now:
            allocation.unanswered_at = now
            self._leases.save(allocation)
        await core.committed()
        job_id = refusal = ""
        try:
            job_id = await queue.submit(
                allocation.name, allocation.ask, lease.terms, allocation.time_limit, survey
            )
        except Unreachable:
            raise
        except SlurmError as error:
            refusal = str(error)
        with core.change() as now:
            allocation.job_id, allocation.unanswered_at = job_id, doubt
            self._leases.save(allocation)
            core.scheduler.on_answer(lease, refusal, now)
        log.info("run %s: %s", allocation.run_id, refusal or f"submitted Slurm job {job_id}")

    async def _release(self, jobs: dict[str, list[queue.QueuedJob]]) -> None:
        core, leases = self._core, self._leases
        done = leases.releasable(time.time())
        names = {each.name for each in done}
        unwanted = [
            job.id
            for name, allocation in leases.in_slurm.items()
            for job in jobs.get(name, ())
            # Another job of the same name comes of a submission that was repeated for want of an answer.
            if not job.has_ended and (name in names or job.id != allocation.job_id)
        ]
        if unwanted:
            await core.drainer.settle()
            try:
                await queue.cancel(unwanted)
            except Refused as error:
                if "already completing or completed" not in str(error):
                    raise
            log.info("released Slurm job %s", ", ".join(unwanted))
        with core.change() as now:
            for allocation in done:
                allocation.is_cancelled = True
                if not allocation.unanswered_at or abs(now - allocation.unanswered_at) > _DOUBT_SECONDS:
                    leases.forget(allocation)

    def _fail(self, error: Exception) -> None:
        if not self._failures:
            log.warning("cannot keep up with Slurm; retrying: %s", error)
        self._failures += 1
        with self._core.change() as now:
            self._core.scheduler.on_silence(str(error), now)
