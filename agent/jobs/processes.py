"""A job's check and ranks on this node: starting, watching and killing them."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import Mapping
from typing import Any

from agent.jobs.endings import CHECK, Failure, from_exit, kills_for_memory
from agent.jobs.journal import BAD_EVENT, Event, Journal
from agent.jobs.watchdog import SUSPENDED_SECONDS, Watchdog
from agent.outgoing import Outgoing
from agent.runtimes.launcher import Launcher, Process
from agent.runtimes.pool import Runtimes
from agent.spool import key_name
from rackproof.causes import Cause
from rackproof.v1.agent_pb2 import Prepare
from workloads import spec
from workloads.fabric import Fabric
from workloads.rank.errors import Unprepared

_POLL_SECONDS = 0.25
# After one rank fails, the others get this long to say why they did.
_GRACE_SECONDS = 0.5
_KILL_SECONDS = 3.0
_DUMP_POLLS = 4

log = logging.getLogger(__name__)


class Processes:
    """What goes wrong with them is added to the journal's failures."""

    def __init__(
        self, request: Prepare, fabric: Fabric, runtimes: Runtimes, journal: Journal, outgoing: Outgoing
    ) -> None:
        self._request, self._fabric, self._runtimes = request, fabric, runtimes
        self._journal, self._outgoing = journal, outgoing
        self._by_name: dict[str, Process] = {}
        self._kills_before = kills_for_memory()
        self.watchdog: Watchdog | None = None
        """Once the ranks have started."""

    def spawn(
        self,
        name: str,
        workload: spec.Workload,
        launcher: Launcher,
        task: dict[str, Any],
        environment: Mapping[str, str],
    ) -> None:
        task = task | {
            "events": str(self._journal.events_path(name)),
            "parameters_type": f"{workload.parameters.__module__}:{workload.parameters.__qualname__}",
            "parameters": json.loads(self._request.parameters),
            "fabric": self._fabric.written(),
            "job": key_name(self._request.job),
        }
        self._by_name[name] = launcher.spawn(
            task, self._journal.folder, self._journal.log_path(name), environment
        )

    async def await_check(self) -> Event | None:
        """Its answer, if the node is ready."""
        process, stopped_for = self._by_name[CHECK], 0.0
        while not process.exited.done():
            if stopped_for >= SUSPENDED_SECONDS:
                raise Unprepared("its check's process was stopped, and gave no answer.")
            await asyncio.wait([process.exited], timeout=_POLL_SECONDS)
            stopped_for = stopped_for + _POLL_SECONDS if process.is_suspended() else 0
        ready = next((event for _, event in self._journal.read() if event["event"] == "ready"), None)
        if ready is None:
            self._note_exit(CHECK, process)
        else:
            del self._by_name[CHECK]
        return ready

    async def watch(self, launcher: Launcher) -> None:
        running = dict(self._by_name)
        now = time.monotonic()
        deadline = now + self._request.timeout_seconds
        watchdog = self.watchdog = Watchdog(running, self._request.stall_seconds)
        failed = False
        while running:
            await asyncio.wait([process.exited for process in running.values()], timeout=_POLL_SECONDS)
            before, now = now, time.monotonic()
            if not launcher.is_stopped():  # It would report no exit, and a finished rank would seem hung.
                watchdog.advance(now - before)
            for name, event in self._journal.read():
                self._on_event(name, event, watchdog)
            if self._journal.is_over_a_limit:
                return
            self._journal.copy_logs()
            for name, process in list(running.items()):
                watchdog.suspended(name, process.is_suspended())
                if process.exited.done() and not self._journal.is_behind(name):
                    del running[name]
                    watchdog.exited(name)
                    if process.exited.result() != 0:
                        self._note_exit(name, process)
                        failed, deadline = True, min(deadline, now + _GRACE_SECONDS)
            self._outgoing.job_activity(self._request.job, self._journal.clean(watchdog.activity))
            if running and (stuck := watchdog.check() or self._overdue(now > deadline, failed, watchdog)):
                self._journal.failures.append(stuck)
                return

    def _overdue(self, is_late: bool, failed: bool, watchdog: Watchdog) -> Failure | None:
        if not is_late:
            return None
        hang = watchdog.check_when_stopped()
        if hang or failed:
            return hang or Failure(Cause.STOPPED, "")
        return Failure(
            Cause.TIMED_OUT,
            f"still at {watchdog.activity} after the step's timeout of {self._request.timeout_seconds:g} s",
        )

    def _on_event(self, name: str, event: Event, watchdog: Watchdog) -> None:
        with contextlib.suppress(*BAD_EVENT):  # A sample may be dropped.
            if event["event"] == "pulse":
                watchdog.pulse(name, str(event["activity"]), bool(event["waiting"]), event["since"])
                return
            watchdog.progress()
            if event["event"] == "sample":
                self._outgoing.sample(self._request.job, str(event["metric"]), float(event["value"]))

    def _note_exit(self, name: str, process: Process) -> None:
        status = process.exited.result()
        # A rank that says why it fails exits with 1. Any other status is news.
        if name not in self._journal.gave_reason or status != 1:
            tail, ran_out = self._journal.log_tail(name), kills_for_memory() > self._kills_before
            self._journal.failures.append(from_exit(name, status, tail, memory_ran_out=ran_out))

    async def _dump_stacks(self, alive: Mapping[str, Process]) -> None:
        for process in alive.values():
            process.dump_stacks()
        for _ in range(_DUMP_POLLS):
            await asyncio.sleep(_POLL_SECONDS)
            able = (name for name, each in alive.items() if not (each.exited.done() or each.is_suspended()))
            if all("most recent call first" in self._journal.log_tail(name) for name in able):
                return

    async def kill(self) -> None:
        alive = {name: process for name, process in self._by_name.items() if not process.exited.done()}
        if not alive:
            return
        exits = [process.exited for process in alive.values()]
        if any(
            failure.cause in (Cause.HUNG, Cause.STALLED, Cause.TIMED_OUT)
            for failure in self._journal.failures
        ):
            await self._dump_stacks(alive)
        for process in alive.values():
            process.kill()
        self._runtimes.kill_stopped_launchers(at_once=True)
        await asyncio.wait(exits, timeout=_KILL_SECONDS)
        for name, process in alive.items():
            if not process.exited.done():
                log.error("%s (process %s) survives SIGKILL, so it is stuck in the kernel", name, process.pid)
