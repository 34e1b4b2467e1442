"""Keeping the nodes that Rackproof has drained in Slurm in step with its open findings."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from collector import ranges, wording
from collector.scheduling.fleet import Node
from collector.slurm import drain_marks
from collector.slurm.commands import TIMEOUT_SECONDS, Refused, SlurmError
from collector.slurm.drain_ledger import LedgerFile
from collector.slurm.drain_marks import NodeState
from collector.slurm.drain_policy import Decision, Position, convictions, decide
from rackproof.v1.agent_pb2 import ConnectResponse, Standing

if TYPE_CHECKING:
    from collector.server.core import Core

_NOTICE_SECONDS = 0.5
_WATCH_SECONDS = 30.0
"""Between looks at Slurm while any node has a finding. The health check trusts a standing for 120 s."""
_IDLE_SECONDS = 600.0
"""Between looks otherwise, which only show that Slurm could be reached if it were needed."""
_STANDINGS = {
    Position.DRAINING: Standing.STATE_DRAINING,
    Position.DRAINED: Standing.STATE_DRAINED,
    Position.RESUMING: Standing.STATE_RESUMING,
}
_NEWS = {
    Position.HELD_BACK: "not draining {nodes} in Slurm: the cap of {cap} is reached. Look for a common "
    "cause, then drain by hand or raise --slurm-drain",
    Position.OVERRULED: "someone resumed {nodes} in Slurm. Only a new finding will cause another drain",
    Position.LEFT_ALONE: "leaving {nodes} alone: out of service in Slurm, but not by this collector's doing",
    Position.UNKNOWN: "cannot drain {nodes}: no such node is in a Slurm partition. Name agents as Slurm does",
}

log = logging.getLogger(__name__)


class Drainer:
    def __init__(self, core: "Core") -> None:
        self._core, self._ledger = core, LedgerFile(core.state)
        self.decision = Decision()
        """The latest. It is replaced and never changed, so any thread may read it."""
        self.reachable: bool | None = None
        self._standings: dict[str, Standing] = {}
        self._lock = asyncio.Lock()
        self._answered: frozenset[int] | None = None
        """The findings that the latest pass acted on; None if it failed."""
        self._passed_at = -math.inf
        self._complaints: set[str] = set()

    async def run(self) -> None:
        """Runs until it is cancelled, or returns at once if draining is off."""
        if not self._core.slurm.drain:
            if self._ledger.entries:
                nodes = ranges.fold(self._ledger.entries)
                log.warning("--slurm-drain is off, so Rackproof will not resume %s in Slurm", nodes)
            return
        retry = 1.0
        while True:
            async with self._lock:
                seen = self._convictions()
                await self._pass()
            if not self.reachable or self.decision.at(Position.DRAINING, Position.RESUMING):
                pause, retry = retry, min(2 * retry, _WATCH_SECONDS)
            else:
                pause, retry = _WATCH_SECONDS if self.decision.positions else _IDLE_SECONDS, 1.0
            due = time.monotonic() + pause
            while time.monotonic() < due and self._convictions() == seen:
                await asyncio.sleep(_NOTICE_SECONDS)

    async def settle(self) -> None:
        """Drain what the findings so far call for. Never raises, and gives up on a Slurm that is down."""
        if not self._core.slurm.drain:
            return
        asked_at = time.monotonic()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(TIMEOUT_SECONDS), self._lock:
                # Hundreds of allocations may end together, and must not each wait for the same failure.
                just_failed = self._answered is None and self._passed_at > asked_at
                if not just_failed and self._convictions() != (self._answered or frozenset()):
                    await self._pass()

    def greet(self, node: Node) -> None:
        """An agent forgets its standing when its stream ends."""
        if standing := self._standings.get(node.name):
            node.send(ConnectResponse(standing=standing))

    def _convictions(self) -> frozenset[int]:
        return frozenset(finding.id for finding in convictions(self._core.memory.open.values()))

    async def _pass(self) -> None:
        complaints: set[str] = set()
        self._answered = None
        try:
            self._answered = await self._reconcile(complaints)
        except SlurmError as error:
            complaints.add(f"cannot drain or resume nodes in Slurm; retrying: {error}")
        except OSError as error:
            complaints.add(f"cannot record drains in {self._core.state}; retrying: {error.strerror}")
        except Exception:
            log.exception("cannot drain or resume nodes in Slurm")
        self.reachable, self._passed_at = self._answered is not None, time.monotonic()
        for complaint in sorted(complaints - self._complaints):
            log.warning("%s", complaint)
        self._complaints = complaints
        # Without Slurm's answer we know neither what the cap allows nor what an administrator has done.
        self._tell_agents(self.decision if self.reachable else Decision())

    async def _reconcile(self, complaints: set[str]) -> frozenset[int]:
        core = self._core
        states = await drain_marks.node_states()
        findings, answered = list(core.memory.open.values()), self._convictions()
        enrolled = set(core.enrolled())
        await core.committed()

        def decide_now() -> Decision:
            decision = decide(findings, states, self._ledger.entries, enrolled, core.slurm.drain)
            self._ledger.save(decision.ledger)
            return decision

        decision = decide_now()
        try:
            if resumable := decision.at(Position.RESUMING):
                try:
                    await drain_marks.undrain(resumable)
                except Refused as error:
                    complaints.add(_refusal("resume", resumable, error))
                else:
                    log.info("resumed %s in Slurm: no finding is left", ranges.fold(resumable))
                    states |= dict.fromkeys(resumable, NodeState())
                    decision = decide_now()
            names = [*decision.at(Position.DRAINING), *decision.reword]
            await self._drain({name: decision.reasons[name] for name in names}, states, complaints)
        finally:
            self._publish(decide_now())
        return answered

    async def _drain(
        self, reasons: Mapping[str, str], states: dict[str, NodeState], complaints: set[str]
    ) -> None:
        for name, reason in reasons.items():
            try:
                states[name] = await drain_marks.drain(name, reason)
            except Refused as error:
                if _lacks_the_right(error):
                    complaints.add(_refusal("drain", list(reasons), error))
                    return
                complaints.add(_refusal("drain", [name], error))
            else:
                log.warning("drained %s in Slurm: %s", name, reason)

    def _publish(self, decision: Decision) -> None:
        before, self.decision = self.decision, decision
        for position, news in _NEWS.items():
            if names := set(decision.at(position)).difference(before.at(position)):
                cap = wording.count(decision.limit, "node")
                log.warning("%s", news.format(nodes=ranges.fold(names), cap=cap))

    def _tell_agents(self, decision: Decision) -> None:
        """Each pass renews the standings of these few nodes. All others are healthy, and hear nothing."""
        before = self._standings
        self._standings = {
            name: Standing(state=_STANDINGS[decision.positions[name]], reason=decision.reasons.get(name, ""))
            for name in decision.at(*_STANDINGS)
        }
        healthy = Standing(state=Standing.STATE_HEALTHY)
        for name, standing in (dict.fromkeys(before, healthy) | self._standings).items():
            if node := self._core.fleet.get(name):
                node.send(ConnectResponse(standing=standing))


def _lacks_the_right(error: Refused) -> bool:
    return any(words in str(error) for words in ("Invalid user id", "permission denied"))


def _refusal(verb: str, names: list[str], error: Refused) -> str:
    advice = (
        ". Give the collector's user AdminLevel=Administrator, or install rackproof-health-check on the nodes"
        if _lacks_the_right(error)
        else ""
    )
    return f"cannot {verb} {ranges.fold(names)} in Slurm: {error}{advice}"
