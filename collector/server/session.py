"""One agent's stream: what its messages do to the collector's state."""

import asyncio
import itertools
import logging
import math
from collections import deque
from dataclasses import dataclass

import grpc

from collector.exporter.telemetry import Decoder
from collector.model import Ending, Measurement
from collector.scheduling.fleet import RECONNECT_SECONDS, Node
from collector.server import limits
from collector.server.core import Core
from collector.store.files import check_name
from rackproof.causes import Cause
from rackproof.v1 import agent_pb2 as pb
from rackproof.v1 import common_pb2
from workloads.catalogue import catalogue

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Closed:
    code: grpc.StatusCode
    details: str


class Session:
    def __init__(self, core: Core, node: Node, hello: pb.Hello, welcome: pb.Welcome) -> None:
        self._core, self._node = core, node
        self.instance = hello.instance
        self.outgoing: asyncio.Queue[pb.ConnectResponse | Closed] = asyncio.Queue()
        self._series: dict[int, str] = {}
        self._telemetry = Decoder()
        self._skews: deque[float] = deque(maxlen=4)
        self._open = True
        self.silent_seconds: float = 0
        with core.change() as now:
            node.outlet, node.last_seen = self._send, now
            labels, fingerprint = dict(hello.labels), dict(hello.fingerprint)
            self._describe(
                labels=labels, version=hello.version, inventory=hello.inventory[:], fingerprint=fingerprint
            )
            core.nodes.save_last_seen([node])
            node.send(pb.ConnectResponse(welcome=welcome))
            core.greet(node, now)
            core.scheduler.on_hello(node, hello.jobs, now)
        log.info("%s connected", node.name)

    def close(self, code: grpc.StatusCode, details: str) -> None:
        if not self._open:
            return
        self._open = False
        self.outgoing.put_nowait(Closed(code, details))
        self._node.outlet, self._node.in_use, self._node.clock_skew = None, False, None
        self._core.series.telemetry.pop(self._node.name, None)
        # One that fell silent has had its time already.
        self._core.expect_back(self._node, RECONNECT_SECONDS if code is grpc.StatusCode.UNAVAILABLE else 0)
        log.info("%s disconnected: %s", self._node.name, details)

    def receive(self, message: pb.ConnectRequest) -> None:
        if not self._open:
            return
        self._node.last_seen, self.silent_seconds = self._core.now(), 0
        match message.WhichOneof("body"):
            case "offer":
                self._on_offer(message.offer)
            case "records":
                self._on_records(message.records)
            case "samples":
                self._on_samples(message.samples)
            case "telemetry":
                self._on_telemetry(message.telemetry)

    def _send(self, message: pb.ConnectResponse) -> None:
        self._core.after_commit(lambda: self.outgoing.put_nowait(message))

    def _describe(self, **facts: object) -> None:
        """They seldom change, and a whole fleet may repeat them at once."""
        if changed := {name: fact for name, fact in facts.items() if getattr(self._node, name) != fact}:
            with self._core.change():
                vars(self._node).update(changed)
                self._core.nodes.save(self._node)

    def _on_offer(self, offer: pb.Offer) -> None:
        node, scheduler = self._node, self._core.scheduler
        refusal, attempt = limits.description_refusal(offer.ByteSize()), scheduler.attempt(offer.job)
        with self._core.change() as now:
            if not refusal:
                self._describe(inventory=offer.inventory[:])
                scheduler.on_offer(node, offer, now)
            elif attempt and node.name in attempt.job.nodes:
                attempt.on_ending(node.name, Ending(Cause.UNPREPARED, refusal), now)

    def _on_records(self, batch: pb.Records) -> None:
        last = max((record.sequence for record in batch.records), default=0)
        if last >= 2**63:
            self.close(grpc.StatusCode.INVALID_ARGUMENT, "a record's sequence number is out of range")
            return
        if len(batch.epoch) > limits.TEXT_CHARACTERS or not batch.epoch.isprintable():
            self.close(grpc.StatusCode.INVALID_ARGUMENT, "a spool's epoch is too long, or not text")
            return
        node, scheduler = self._node, self._core.scheduler
        with self._core.change() as now:
            seen = self._core.nodes.advance_cursor(node.name, batch.epoch, last)
            if new := [record for record in batch.records if record.sequence > seen]:
                self._mind_the_gap(seen, new[0], now)
            for (key, kind), records in itertools.groupby(new, lambda r: (r.job, r.WhichOneof("body"))):
                if kind == "measurement":
                    finite = [
                        _measurement(r.measurement) for r in records if math.isfinite(r.measurement.value)
                    ]
                    scheduler.on_measurements(node, key, finite, now)
                    self._core.series.measurements += len(finite)
                elif kind == "ending":
                    ending = next(records).ending
                    scheduler.on_ending(node, key, _ending(ending), _usable_files(ending), now)
            node.send(pb.ConnectResponse(acknowledge=pb.Acknowledge(sequence=last)))

    def _mind_the_gap(self, seen: int, record: pb.Record, now: float) -> None:
        """What was acknowledged after a backup is in neither the restored store nor the spool."""
        name, attempt = self._node.name, self._core.scheduler.attempt(record.job)
        if not (attempt and attempt.is_resumed and name in attempt.job.nodes):
            return
        # A spool's numbers go on from one epoch to the next.
        if record.sequence > (seen or self._core.nodes.cursor_before(name, record.sequence)) + 1:
            why = "some of its results are missing, as after the collector is restored from a backup"
            attempt.on_ending(name, Ending(Cause.INTERRUPTED, why), now)

    def _on_samples(self, samples: pb.Samples) -> None:
        for series in samples.series:
            if series.id < limits.SAMPLE_SERIES and len(series.metric) <= limits.TEXT_CHARACTERS:
                self._series[series.id] = series.metric
        attempt = self._core.scheduler.attempt(samples.job)
        if not attempt or self._node.name not in attempt.job.nodes:
            return
        values = {
            self._series[i]: v for i, v in zip(samples.ids, samples.values, strict=False) if i in self._series
        }
        values = {name: value for name, value in values.items() if math.isfinite(value)}
        job = attempt.job
        if workload := catalogue().get(attempt.run.plan.steps[job.order.step].workload):
            self._core.series.add_samples(self._node.name, workload, values, self._core.now())
        if self._node.name == job.nodes[0]:
            job.samples = dict(itertools.islice((job.samples | values).items(), limits.SAMPLE_SERIES))
            job.activity = samples.activity[: limits.TEXT_CHARACTERS]
            job.revision += 1

    def _on_telemetry(self, telemetry: pb.Telemetry) -> None:
        node, now = self._node, self._core.now()
        snapshot = self._core.series.telemetry[node.name] = self._telemetry.decode(telemetry, now)
        node.in_use = snapshot.is_in_use
        if math.isfinite(telemetry.clock):
            # A message that was held up looks like a slow clock, but the next is seldom held up too.
            self._skews.append(telemetry.clock - now)
            node.clock_skew = max(self._skews)
        if telemetry.HasField("hardware"):
            hardware = telemetry.hardware
            if refusal := limits.description_refusal(hardware.ByteSize()):
                self.close(grpc.StatusCode.OUT_OF_RANGE, refusal)
            else:
                self._describe(inventory=hardware.inventory[:], fingerprint=dict(hardware.fingerprint))


def _measurement(message: common_pb2.Measurement) -> Measurement:
    return Measurement(
        metric=message.metric,
        value=message.value,
        unit=message.unit,
        nodes=tuple(message.nodes),
        labels=dict(sorted(message.labels.items())),
        devices=dict(message.devices),
        ceiling=message.ceiling if message.HasField("ceiling") and math.isfinite(message.ceiling) else None,
    )


def _ending(message: pb.Ending) -> Ending:
    return Ending(
        Cause.from_proto(message.cause),
        message.message,
        tuple(message.devices),
        dict(message.counters),
        dict(message.recorded),
    )


def _usable_files(ending: pb.Ending) -> dict[str, int]:
    """One that is too large stays, so that whoever fetches the job's files is told what is missing."""
    files = {}
    # In the order in which agents upload them.
    names = sorted(ending.files, key=lambda name: (not name.startswith("logs/"), name))
    for name in names[: limits.JOB_FILES]:
        try:
            files[check_name(name)] = ending.files[name]
        except ValueError as error:
            log.warning("ignoring a file: %s", error)
    return files
