"""One attempt at one job on this node."""

import asyncio
import contextlib
import json
import logging
from collections.abc import Mapping
from typing import Any

from agent import network
from agent.builds.supply import Site, Supply
from agent.identity import Identity
from agent.jobs import placement
from agent.jobs.endings import CHECK, Failure, root_cause
from agent.jobs.journal import Journal
from agent.jobs.lookout import Lookout
from agent.jobs.processes import Processes
from agent.node import Node
from agent.outgoing import Outgoing
from agent.probes.source import Facts
from agent.runtimes.environment import environment_fingerprint
from agent.runtimes.launcher import Launcher
from agent.runtimes.leftovers import sweep_remote_ranks
from agent.runtimes.pool import Runtimes
from agent.spool.room import Level, Room
from rackproof.causes import Cause
from rackproof.redaction import redact, secret_values
from rackproof.v1.agent_pb2 import Offer, Prepare, Start
from workloads import spec
from workloads.catalogue import catalogue
from workloads.rank.errors import Unprepared, WorkloadError

_LOOK_SECONDS = 2.0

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
        self._processes = Processes(request, self._fabric, runtimes, journal, outgoing)
        self._lookout: Lookout | None = None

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
            watchdog = self._processes.watchdog
            hang = watchdog and watchdog.check_when_stopped()
            self.journal.failures.append(hang or self._stop.result())
        await self._processes.kill()
        await self._runtimes.containers.release()
        if self.started:
            await asyncio.to_thread(sweep_remote_ranks, self.request)
        if self._stop.done() and self._stop.result().cause is Cause.INTERRUPTED:
            # A shutdown signals the ranks along with the agent, and that is no crash.
            self.journal.failures = [self._stop.result()]
        elif self._lookout and self.started:
            await self._look(self._lookout, last=True)
        self._excuse_a_crash_on_a_full_disk()
        if self._lookout:
            self.journal.counters = self._lookout.counters

    def _excuse_a_crash_on_a_full_disk(self) -> None:
        """Libraries seldom name that cause, and a mapped file that cannot grow gives SIGBUS."""
        failure = root_cause(self.journal.failures)
        if failure.cause is Cause.CRASHED and (full := self._room.full_disk()):
            self.journal.failures.append(Failure(Cause.UNPREPARED, f"{full}, and {failure.message}"))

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
            await self._processes.watch(launcher)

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
        self._processes.spawn(CHECK, workload, launcher, task, self._environment)
        if (ready := await self._processes.await_check()) is None:
            return False
        hidden = secret_values(named=self._secrets.values())
        offer.ranks, offer.accelerator = ready["ranks"], ready["accelerator"]
        offer.details = redact(json.dumps(ready["details"]), hidden)
        offer.inventory.extend(facts.inventory)
        offer.fingerprint.update(facts.fingerprint | environment_fingerprint(self._runtime, hidden))
        offer.fingerprint.update({f"fabric.{key}": text for key, text in self._fabric.written().items()})
        offer.fingerprint.update({key: redact(text, hidden) for key, text in ready["fingerprint"].items()})
        return True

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
        for rank in placement.ranks(workload, members, position, offer, addresses, self._fabric):
            self._processes.spawn(
                rank.name, workload, launcher, rank.task, self._environment | rank.variables
            )

    @property
    def _environment(self) -> dict[str, str]:
        return {**self._runtime.environment, **self._secrets}
