"""An agent's side of the protocol, over its own TLS connection. It starts no rank and invents its results."""

import asyncio
import contextlib
import json
import random
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import grpc

from agent.link import backoff
from agent.packing import Packer
from benchmarks import simulated_node
from benchmarks.simulated_node import HARDWARE
from rackproof.channel import CLIENT_OPTIONS, HEARTBEAT_SECONDS, bearer, trusting
from rackproof.join_token import JoinToken
from rackproof.telemetry import INTERVAL_SECONDS
from rackproof.v1 import agent_pb2 as pb
from rackproof.v1.agent_pb2_grpc import AgentServiceStub
from rackproof.v1.common_pb2 import CAUSE_COMPLETED, CAUSE_STOPPED, Measurement
from workloads.collective import COLLECTIVE

if TYPE_CHECKING:
    from rackproof.v1.agent_pb2_grpc import AgentServiceAsyncStub

_LOG_NAME, _LOG = "logs/rank-0.log", b"This agent is simulated.\n" * 80
# Packing every batch afresh would cost the simulation more than the batch costs the collector.
_PACKER = Packer()
_FIRST_BATCH, *_LATER_BATCHES = (_PACKER.pack(simulated_node.readings(), HARDWARE) for _ in range(1000))


@dataclass
class Tally:
    """Of all the agents in a process. Its times are `time.monotonic()`, which processes share."""

    connected: int = 0
    connected_at: float = 0
    streams_lost: int = 0
    batches: int = 0
    """Of telemetry."""
    running: int = 0
    started_at: float = 0


@dataclass
class _Job:
    key: pb.JobKey
    sizes: list[int]
    members: list[str] = field(default_factory=list)
    """For the node that reports. The others keep none."""
    phase: pb.KnownJob.Phase.ValueType = pb.KnownJob.PHASE_PREPARING


class SimulatedAgent:
    """It backs off, packs its telemetry and resends its records as the real one does."""

    def __init__(self, number: int, token: JoinToken, tally: Tally) -> None:
        self.name = f"simulated{number:05}"
        self.labels: dict[str, str] = {}
        self.sent: list[Measurement] = []
        self._number, self._token, self._tally = number, token, tally
        self._secret, self._epoch = secrets.token_urlsafe(32), secrets.token_hex(8)
        self._is_enrolled, self._failures, self._sequence = False, 0, 0
        self._job: _Job | None = None
        self._unacknowledged: deque[pb.Records] = deque()
        self._outgoing: asyncio.Queue[pb.ConnectRequest] = asyncio.Queue()
        self._to_upload: asyncio.Queue[pb.JobKey] = asyncio.Queue()
        self._phase = random.uniform(0, INTERVAL_SECONDS)

    async def run(self) -> None:
        while True:
            credentials = trusting(self._token.ca_certificate)
            async with grpc.aio.secure_channel(self._token.address, credentials, CLIENT_OPTIONS) as channel:
                with contextlib.suppress(grpc.aio.AioRpcError):
                    await self._converse(AgentServiceStub(channel))
            await asyncio.sleep(backoff(self._failures, random.random()))
            self._failures += 1

    def telemetry(self, *, is_first: bool) -> pb.Telemetry:
        """The first on a stream spells out its series and the hardware."""
        batch = _FIRST_BATCH if is_first else random.choice(_LATER_BATCHES)
        batch.clock = time.time()
        return batch

    def latency(self, nodes: Sequence[str], size: int) -> float:
        """Different enough to tell every value from every other, and alike enough that no node looks slow."""
        return (2e-5 + size / 2e11) * random.uniform(1, 1.001)

    def finish_job(self) -> None:
        """A batch for each size, with no pause between them, which no real job could keep up."""
        if not (job := self._job):
            return
        for size in job.sizes if job.members else ():
            measurements = list(_invent(job.members, size, self.latency(job.members, size)))
            self.sent += measurements
            self._record([pb.Record(job=job.key, measurement=each) for each in measurements])
        if job.members:  # As after a lost acknowledgement. It must not be counted again.
            self._outgoing.put_nowait(pb.ConnectRequest(records=self._unacknowledged[-1]))
        self._to_upload.put_nowait(job.key)
        self._end(job, pb.Ending(cause=CAUSE_COMPLETED, files={_LOG_NAME: len(_LOG)}))

    async def _converse(self, stub: "AgentServiceAsyncStub") -> None:
        if not self._is_enrolled:
            enrolment = pb.EnrolRequest(name=self.name, secret=self._secret)
            await stub.Enrol(enrolment, metadata=bearer(self._token.secret), timeout=60)
            self._is_enrolled = True
        tally, uploader = self._tally, None
        try:
            async for message in stub.Connect(self._messages(), metadata=bearer(self._secret)):
                if message.HasField("welcome"):
                    self._failures, uploader = 0, asyncio.create_task(self._upload(stub))
                    tally.connected, tally.connected_at = tally.connected + 1, time.monotonic()
                self._obey(message)
        finally:
            if uploader:
                uploader.cancel()
                tally.connected, tally.streams_lost = tally.connected - 1, tally.streams_lost + 1

    async def _messages(self) -> AsyncIterator[pb.ConnectRequest]:
        outgoing = self._outgoing = asyncio.Queue()
        for batch in self._unacknowledged:
            outgoing.put_nowait(pb.ConnectRequest(records=batch))
        yield pb.ConnectRequest(hello=self._hello())
        due = 0.0
        while True:
            if (now := time.monotonic()) >= due:
                is_first, due = not due, now + INTERVAL_SECONDS - (now - self._phase) % INTERVAL_SECONDS
                self._tally.batches += 1
                yield pb.ConnectRequest(telemetry=self.telemetry(is_first=is_first))
                continue
            try:
                async with asyncio.timeout(min(HEARTBEAT_SECONDS, due - now)):
                    message = await outgoing.get()
            except TimeoutError:
                if due - now <= HEARTBEAT_SECONDS:
                    continue
                message = pb.ConnectRequest()
            yield message

    def _hello(self) -> pb.Hello:
        hello = pb.Hello(instance=self._epoch, inventory=HARDWARE.inventory, fingerprint=HARDWARE.fingerprint)
        hello.labels.update(self.labels)
        if self._job:
            hello.jobs.add(job=self._job.key, phase=self._job.phase)
        for batch in self._unacknowledged:
            if batch.records[-1].HasField("ending"):
                hello.jobs.add(job=batch.records[-1].job, phase=pb.KnownJob.PHASE_ENDED)
        return hello

    def _obey(self, message: pb.ConnectResponse) -> None:
        job = self._job
        match message.WhichOneof("body"):
            case "prepare":
                self._job = _Job(message.prepare.job, json.loads(message.prepare.parameters)["sizes"])
                self._outgoing.put_nowait(pb.ConnectRequest(offer=self._offer(message.prepare.job)))
            case "start" if job:
                job.phase = pb.KnownJob.PHASE_RUNNING
                self._tally.running, self._tally.started_at = self._tally.running + 1, time.monotonic()
                if message.start.members[0].node == self.name:
                    job.members = [member.node for member in message.start.members]
            case "stop" if job and job.key == message.stop.job:
                self._end(job, pb.Ending(cause=CAUSE_STOPPED))
            case "acknowledge":
                waiting = self._unacknowledged
                while waiting and waiting[0].records[-1].sequence <= message.acknowledge.sequence:
                    waiting.popleft()

    async def _upload(self, stub: "AgentServiceAsyncStub") -> None:
        while True:
            request = pb.UploadRequest(job=await self._to_upload.get(), name=_LOG_NAME, data=_LOG)
            await stub.Upload(request, metadata=bearer(self._secret))

    def _offer(self, job: pb.JobKey) -> pb.Offer:
        return pb.Offer(
            job=job,
            # From the range for documentation. With no ranks, nothing dials it.
            addresses=[f"2001:db8::{self._number:x}/64"],
            host=self.name,
            port=29500,
            ranks=8,
            accelerator="cuda",
            details="{}",
            inventory=HARDWARE.inventory,
            fingerprint=HARDWARE.fingerprint,
        )

    def _end(self, job: _Job, ending: pb.Ending) -> None:
        self._job = None
        self._tally.running -= job.phase == pb.KnownJob.PHASE_RUNNING
        self._record([pb.Record(job=job.key, ending=ending)])

    def _record(self, records: list[pb.Record]) -> None:
        for record in records:
            self._sequence += 1
            record.sequence = self._sequence
        self._unacknowledged.append(pb.Records(epoch=self._epoch, records=records))
        self._outgoing.put_nowait(pb.ConnectRequest(records=self._unacknowledged[-1]))


def _invent(nodes: list[str], size: int, latency: float) -> Iterator[Measurement]:
    for metric in COLLECTIVE.metrics:
        yield Measurement(
            metric=metric.name,
            value=latency if metric.name.startswith("latency") else size / latency,
            unit=metric.unit.value,
            nodes=nodes,
            labels={"op": "all_reduce", "size": str(size)},
        )
