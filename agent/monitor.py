"""Reading the probes at intervals, for the collector to export."""

import asyncio
import logging
import random
import time

from agent.node import Node
from agent.outgoing import Outgoing
from agent.probes.source import Facts, Severity
from agent.spool.room import Room
from rackproof.telemetry import INTERVAL_SECONDS, Metric, Series
from rackproof.v1.agent_pb2 import Telemetry

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, node: Node, room: Room, outgoing: Outgoing) -> None:
        self._node, self._room, self._outgoing = node, room, outgoing
        self._previous: Facts | None = None
        self._fatal_at: dict[Series, float] = {}

    async def run(self) -> None:
        # Agents that were started together should not report together for ever.
        pause = INTERVAL_SECONDS * random.uniform(0.1, 1)
        while True:
            try:
                await self.report()
            except Exception:
                log.exception("could not report telemetry")
            await asyncio.sleep(pause)
            pause = INTERVAL_SECONDS

    async def report(self) -> None:
        facts = await self._node.facts()
        self._note_fatal_errors(facts)
        samples = facts.samples | self._fatal_at | self._room.samples()
        if facts.gpus:
            samples[Metric.GPU_FOREIGN_PROCESSES, ()] = len(self._node.neighbours(facts))
        hardware = Telemetry.Hardware(inventory=facts.inventory, fingerprint=facts.fingerprint)
        self._outgoing.telemetry(samples, hardware)

    def _note_fatal_errors(self, facts: Facts) -> None:
        """As a time, since a counter that starts at 1 shows no increase, and a flag would never clear."""
        previous = self._previous or facts
        for error in facts.errors_since(previous):
            if error.severity is Severity.FATAL:
                log.error("%s: %s", error.device, error.meaning or error.name)
                series = Metric.FATAL_ERROR_TIMESTAMP_SECONDS, (error.device, error.part, error.name)
                self._fatal_at[series] = time.time()
        # A device that is failing often misses a reading just as its count rises.
        self._previous = facts.filled_from(previous)
