"""One attempt at one job on this node."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import Mapping
from typing import Any

from agent import network
from agent.builds.supply import Site, Supply
from agent.identity import Identity
from agent.jobs.endings import CHECK, Failure, from_exit, kills_for_memory
from agent.jobs.journal import BAD_EVENT, Event, Journal
from agent.jobs.lookout import Lookout
from agent.jobs.watchdog import SUSPENDED_SECONDS, Watchdog
from agent.node import Node
from agent.outgoing import Outgoing
from agent.probes.source import Facts
from agent.runtimes.environment import environment_fingerprint
from agent.runtimes.launcher import Launcher, Process
from agent.runtimes.leftovers import sweep_remote_ranks
from agent.runtimes.pool import Runtimes
from agent.spool import key_name
from agent.spool.room import Level, Room
from rackproof.causes import Cause
from rackproof.redaction import redact, secret_values
from rackproof.v1.agent_pb2 import Offer, Prepare, Start
from workloads import spec
from workloads.catalogue import catalogue
from workloads.rank.errors import Unprepared, WorkloadError

_POLL_SECONDS = 0.25
_LOOK_SECONDS = 2.0
# After one rank fails, the others get this long to say why they did.
_GRACE_SECONDS = 0.5
_KILL_SECONDS = 3.0
_DUMP_POLLS = 4

log = logging.getLogger(__name__)


class Job:
    def __init__(
        self,
        request: Prepare,
        node: Node,
        runtimes: Runtimes,
        journal: Journal,
        outgoing: Outgoing,
        room: Room,
        identity: Identity | None,
    ) -> None:
        self.request, self.journal, self._identity = request, journal, identity
        self._node, self._runtimes, self._outgoing, self._room = node, runtimes, outgoing, room
        self._fabric = node.fabric
        self._runtime = runtimes.with_defaults(request.runtime)
        self._secrets: Mapping[str, str] = {}
        loop = asyncio.get_running_loop()
        self._start: asyncio.Future[Start] = loop.create_future()
        self._stop: asyncio.Future[Failure] = loop.create_future()
        self._processes: dict[str, Process] = {}
        self._watchdog: Watchdog | None = None
        self._lookout: Lookout | None = None
        self._kills_before = kills_for_memory()

    @property
    def started(self) -> bool:
        return self._start.done()

    def start(self, start: Start) -> None:
        if not self._start.done():
            self._start.set_result(start)

    def stop(self, why: Failure) -> None:
        if not self._stop.done():
            self._stop.set_result(why)

    async def run(self) -> None:
        """Whatever happens, this leaves no process or container, and the journal ready to be closed."""
        work = asyncio.create_task(self._work())
        looking = asyncio.create_task(self._keep_looking())
        either: list[asyncio.Future[Any]] = [work, self._stop]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        looking.cancel()
        if work.cancel():
            await asyncio.wait([work])
            hang = self._watchdog and self._watchdog.check_when_stopped()
            self.journal.failures.append(hang or self._stop.result())
        await self._kill()
        await self._runtimes.containers.release()
        if self.started:
            await asyncio.to_thread(sweep_remote_ranks, self.request)
        if self._stop.done() and self._stop.result().cause is Cause.INTERRUPTED:
            # A shutdown signals the ranks along with the agent, and that is no crash.
            self.journal.failures = [self._stop.result()]
        elif self._lookout and self.started:
            await self._look(self._lookout, last=True)
        if self._lookout:
            self.journal.counters = self._lookout.counters

    async def _keep_looking(self) -> None:
        while not self._stop.done():
            await asyncio.sleep(_LOOK_SECONDS)
            self._runtimes.kill_stopped_launchers()
            self._mind_the_room()
            if self._lookout:
                await self._look(self._lookout)

    def _mind_the_room(self) -> None:
        with contextlib.suppress(OSError):  # A rank that then finds no room says so itself.
            self.journal.allow_samples(self._room.measure() is Level.AMPLE)

    async def _look(self, lookout: Lookout, *, last: bool = False) -> None:
        try:
            await lookout.look()
            went_well = last and not self.journal.failures and len(self.journal.nodes) > 1
            failure = lookout.failure or (lookout.path_failure if went_well else None)
        except Exception as error:
            log.exception("could not look at the hardware")
            failure = Failure(Cause.INTERRUPTED, f"the agent could not watch the hardware: {error}")
        if failure:
            self.journal.failures.append(failure)
            self.stop(failure)

    async def _work(self) -> None:
        try:
            self.journal.open()
            self._mind_the_room()
            await self._prepare_and_run()
        except WorkloadError as error:
            self.journal.failures.append(Failure.of(error))
        except Exception as error:
            log.exception("could not run %s", self.request.workload)
            self.journal.failures.append(
                Failure(Cause.INTERRUPTED, f"the agent could not run the job: {error}")
            )

    async def _prepare_and_run(self) -> None:
        workload = catalogue().get(self.request.workload)
        if workload is None:
            raise Unprepared(f"the workload {self.request.workload} is not installed beside this agent.")
        facts = await self._node.facts(quick=True)
        self._lookout = Lookout(self._node, facts)
        if in_use := self._lookout.failure:
            self.journal.failures.append(in_use)
            return
        self._secrets = self._runtimes.secrets.read(self._runtime.secrets)
        self.journal.hide(self._secrets.values())
        site, fingerprint = await self._set_up()
        seconds = self.request.reservation_seconds
        with network.hold_port() as holder:
            offer = Offer(job=self.request.job, port=holder.getsockname()[1], host=network.host_id())
            offer.fingerprint.update(fingerprint)
            try:
                async with asyncio.timeout(seconds):
                    launcher = await self._runtimes.launcher_at(
                        site.runtime, site.container, workload.preload
                    )
                    if not await self._check(workload, launcher, offer, facts):
                        return
                    addresses = await self._node.addresses()
            except TimeoutError:
                await self._runtimes.close()  # One that is stuck in an import would hold up every later job.
                raise Unprepared(f"its check did not finish in {seconds:.0f} s.") from None
            offer.addresses.extend(str(address.value) for address in addresses)
            self._outgoing.offer(offer)
            # A peer may still have its image and build to get, and its check may take as long again.
            patience = self.request.setup_seconds + self.request.build_seconds + 2 * seconds
            await asyncio.wait([self._start], timeout=patience)
            if not self.started:
                self.journal.failures.append(
                    Failure(Cause.INTERRUPTED, "its reservation lapsed before the start")
                )
                return
            self._spawn_ranks(workload, launcher, offer, addresses)
            await self._watch(launcher)

    async def _set_up(self) -> tuple[Site, dict[str, str]]:
        """The image and the build, each under a deadline of its own, and what they add to the fingerprint."""
        site, fingerprint = Site(self._runtime, None), {}
        if self._runtime.image:
            self._show(f"getting the image {self._runtime.image}")
            gpus, seconds = self._node.expected_gpus != 0, self.request.setup_seconds
            container = await self._runtimes.containers.set_up(
                self._runtime, self.journal.folder, gpus=gpus, seconds=seconds
            )
            site, fingerprint = Site(self._runtime, container), container.fingerprint
        if self.request.build_seconds and self._identity:
            supply = Supply(site, self._runtimes, self.journal, self._node.name, self._show)
            site, of_build = await supply.obtain(self.request, self._identity)
            fingerprint |= of_build
        self._show("")
        return site, fingerprint

    def _show(self, activity: str) -> None:
        self._outgoing.job_activity(self.request.job, self.journal.clean(activity))

    async def _check(self, workload: spec.Workload, launcher: Launcher, offer: Offer, facts: Facts) -> bool:
        """Run the workload's check in the runtime, and fill in the offer if the node is ready."""
        ranks = self.request.ranks_per_node or None
        node = {"name": self._node.name, "expected_gpus": self._node.expected_gpus, "ranks": ranks}
        task = {"function": workload.check, "node": node}
        process = self._spawn(CHECK, workload, launcher, task, {})
        await self._await_check(process)
        ready = next((event for _, event in self.journal.read() if event["event"] == "ready"), None)
        if ready is None:
            self._note_exit(CHECK, process)
            return False
        del self._processes[CHECK]
        hidden = secret_values(named=self._secrets.values())
        offer.ranks, offer.accelerator = ready["ranks"], ready["accelerator"]
        offer.details = redact(json.dumps(ready["details"]), hidden)
        offer.inventory.extend(facts.inventory)
        offer.fingerprint.update(facts.fingerprint | environment_fingerprint(self._runtime, hidden))
        offer.fingerprint.update({f"fabric.{key}": text for key, text in self._fabric.written().items()})
        offer.fingerprint.update({key: redact(text, hidden) for key, text in ready["fingerprint"].items()})
        return True

    async def _await_check(self, process: Process) -> None:
        stopped_for = 0.0
        while not process.exited.done():
            if stopped_for >= SUSPENDED_SECONDS:
                raise Unprepared("its check's process was stopped, and gave no answer.")
            await asyncio.wait([process.exited], timeout=_POLL_SECONDS)
            stopped_for = stopped_for + _POLL_SECONDS if process.is_suspended() else 0

    def _spawn_ranks(
        self, workload: spec.Workload, launcher: Launcher, offer: Offer, addresses: list[network.Address]
    ) -> None:
        members = self._start.result().members
        self.journal.nodes = [member.node for member in members]
        self.journal.save()
        if workload.launches_remotely and self._runtime.image and len(members) > 1:
            raise Unprepared(
                f"{workload.name} starts its ranks on other nodes by ssh or Slurm, which cannot enter "
                "their containers. Give the step `runtime: {image: none}`."
            )
        position = self.journal.nodes.index(self._node.name)
        interface = next(a.interface for a in addresses if str(a.value.ip) == members[position].address)
        first_rank = sum(member.ranks for member in members[:position])
        task = {
            "function": workload.program,
            "launches_remotely": workload.launches_remotely,
            "node_index": position,
            "accelerator": offer.accelerator,
            "members": [
                {
                    "node": m.node,
                    "address": m.address,
                    "port": m.port,
                    "ranks": m.ranks,
                    "details": json.loads(m.details),
                }
                for m in members
            ],
        }
        # Left alone, Gloo advertises whatever the host's name resolves to, which is often loopback.
        defaults = {
            "GLOO_SOCKET_IFNAME": interface,
            "NCCL_SOCKET_IFNAME": f"={interface}",
            "NCCL_DEBUG": "WARN",
            **self._fabric.nccl_variables(),
        }
        shared = {name: value for name, value in defaults.items() if f"env.{name}" not in offer.fingerprint}
        shared |= {
            "MASTER_ADDR": members[0].address,
            "MASTER_PORT": str(members[0].port),
            "WORLD_SIZE": str(sum(member.ranks for member in members)),
            "GROUP_RANK": str(position),
            "GROUP_WORLD_SIZE": str(len(members)),
            "LOCAL_WORLD_SIZE": str(offer.ranks),
        }
        for local in range(offer.ranks):
            variables = shared | {"RANK": str(first_rank + local), "LOCAL_RANK": str(local)}
            self._spawn(
                f"rank {first_rank + local}", workload, launcher, task | {"local_index": local}, variables
            )

    def _spawn(
        self,
        name: str,
        workload: spec.Workload,
        launcher: Launcher,
        task: dict[str, Any],
        variables: Mapping[str, str],
    ) -> Process:
        task = task | {
            "events": str(self.journal.events_path(name)),
            "parameters_type": f"{workload.parameters.__module__}:{workload.parameters.__qualname__}",
            "parameters": json.loads(self.request.parameters),
            "fabric": self._fabric.written(),
            "job": key_name(self.request.job),
        }
        environment = {**self._runtime.environment, **self._secrets, **variables}
        self._processes[name] = launcher.spawn(
            task, self.journal.folder, self.journal.log_path(name), environment
        )
        return self._processes[name]

    async def _watch(self, launcher: Launcher) -> None:
        running = dict(self._processes)
        now = time.monotonic()
        deadline = now + self.request.timeout_seconds
        watchdog = self._watchdog = Watchdog(running, self.request.stall_seconds)
        failed = False
        while running:
            await asyncio.wait([process.exited for process in running.values()], timeout=_POLL_SECONDS)
            before, now = now, time.monotonic()
            if not launcher.is_stopped():  # It would report no exit, and a finished rank would seem hung.
                watchdog.advance(now - before)
            for name, event in self.journal.read():
                self._on_event(name, event, watchdog)
            if self.journal.is_over_a_limit:
                return
            self.journal.copy_logs()
            for name, process in list(running.items()):
                watchdog.suspended(name, process.is_suspended())
                if process.exited.done() and not self.journal.is_behind(name):
                    del running[name]
                    watchdog.exited(name)
                    if process.exited.result() != 0:
                        self._note_exit(name, process)
                        failed, deadline = True, min(deadline, now + _GRACE_SECONDS)
            self._show(watchdog.activity)
            if running and (stuck := watchdog.check() or self._overdue(now > deadline, failed, watchdog)):
                self.journal.failures.append(stuck)
                return

    def _overdue(self, is_late: bool, failed: bool, watchdog: Watchdog) -> Failure | None:
        if not is_late:
            return None
        hang = watchdog.check_when_stopped()
        if hang or failed:
            return hang or Failure(Cause.STOPPED, "")
        return Failure(
            Cause.TIMED_OUT,
            f"still at {watchdog.activity} after the step's timeout of {self.request.timeout_seconds:g} s",
        )

    def _on_event(self, name: str, event: Event, watchdog: Watchdog) -> None:
        with contextlib.suppress(*BAD_EVENT):  # A sample may be dropped.
            if event["event"] == "pulse":
                watchdog.pulse(name, str(event["activity"]), bool(event["waiting"]), event["since"])
                return
            watchdog.progress()
            if event["event"] == "sample":
                self._outgoing.sample(self.request.job, str(event["metric"]), float(event["value"]))

    def _note_exit(self, name: str, process: Process) -> None:
        status = process.exited.result()
        # A rank that says why it fails exits with 1. Any other status is news.
        if name not in self.journal.gave_reason or status != 1:
            tail, ran_out = self.journal.log_tail(name), kills_for_memory() > self._kills_before
            self.journal.failures.append(from_exit(name, status, tail, memory_ran_out=ran_out))

    async def _dump_stacks(self, alive: Mapping[str, Process]) -> None:
        for process in alive.values():
            process.dump_stacks()
        for _ in range(_DUMP_POLLS):
            await asyncio.sleep(_POLL_SECONDS)
            able = (name for name, each in alive.items() if not (each.exited.done() or each.is_suspended()))
            if all("most recent call first" in self.journal.log_tail(name) for name in able):
                return

    async def _kill(self) -> None:
        alive = {name: process for name, process in self._processes.items() if not process.exited.done()}
        if not alive:
            return
        exits = [process.exited for process in alive.values()]
        if any(
            failure.cause in (Cause.HUNG, Cause.STALLED, Cause.TIMED_OUT) for failure in self.journal.failures
        ):
            await self._dump_stacks(alive)
        for process in alive.values():
            process.kill()
        self._runtimes.kill_stopped_launchers(at_once=True)
        await asyncio.wait(exits, timeout=_KILL_SECONDS)
        for name, process in alive.items():
            if not process.exited.done():
                log.error("%s (process %s) survives SIGKILL, so it is stuck in the kernel", name, process.pid)
