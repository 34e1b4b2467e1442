"""What is waiting to be sent to the collector, and in which order."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator, Mapping

from agent.packing import Packer
from agent.spool import Spool, new_epoch
from rackproof.channel import HEARTBEAT_SECONDS
from rackproof.telemetry import Series
from rackproof.v1.agent_pb2 import ConnectRequest, Ending, JobKey, Offer, Records, Samples, Telemetry

_MOST_SERIES = 1000
_LONGEST_NAME = 200
# Far above any spool's numbers, so that their acknowledgements cannot be confused.
_UNSPOOLED = 2**62


class Outgoing:
    """Records wait in the spool. An offer, a refusal or a sample is only worth sending at once."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._changed = asyncio.Event()
        self.files_changed = asyncio.Event()
        self._offer: Offer | None = None
        self._refusals, self._refused = Records(epoch=new_epoch()), 0
        self._job = JobKey()
        self._values: dict[str, float] = {}
        self._activity = ""
        self._has_samples = False
        self._telemetry: tuple[Mapping[Series, float], Telemetry.Hardware] | None = None

    def wake(self) -> None:
        """There may be new records, or new files in the outbox."""
        self._changed.set()
        self.files_changed.set()

    def offer(self, offer: Offer) -> None:
        self._offer = offer
        self.wake()

    def refuse(self, job: JobKey, ending: Ending) -> None:
        """End a job that never began, without the disk. If this is lost, the collector asks again."""
        self._refused += 1
        self._refusals.records.add(sequence=_UNSPOOLED + self._refused, job=job, ending=ending)
        self._changed.set()

    def acknowledge(self, sequence: int) -> None:
        if sequence < _UNSPOOLED:
            self._spool.acknowledge(sequence)

    def telemetry(self, samples: Mapping[Series, float], hardware: Telemetry.Hardware) -> None:
        """The latest is kept, so that a new stream can open with it."""
        self._telemetry = samples, hardware
        self._changed.set()

    def sample(self, job: JobKey, metric: str, value: float) -> None:
        self._follow(job)
        if metric in self._values or len(self._values) < _MOST_SERIES:
            self._values[metric[:_LONGEST_NAME]], self._has_samples = value, True

    def job_activity(self, job: JobKey, activity: str) -> None:
        """Called after each look at a running job, so that its samples travel together."""
        self._follow(job)
        if activity != self._activity:
            self._activity, self._has_samples = activity, True
        self.wake()

    def _follow(self, job: JobKey) -> None:
        if job != self._job:
            self._job, self._values, self._activity = job, {}, ""

    async def messages(self) -> AsyncIterator[ConnectRequest]:
        """Everything to send on one stream, starting with all that was never acknowledged."""
        waiting, due = self._waiting(), time.monotonic() + HEARTBEAT_SECONDS
        while True:
            self._changed.clear()
            # A job wakes this several times a second, mostly with nothing to send.
            if (message := next(waiting)) or time.monotonic() >= due:
                yield message or ConnectRequest()
                due = time.monotonic() + HEARTBEAT_SECONDS
            else:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), due - time.monotonic())

    def _waiting(self) -> Iterator[ConnectRequest | None]:
        """The most urgent message each time, or None."""
        sent = 0
        series: dict[str, int] = {}
        packer, reported = Packer(), None
        while True:
            if self._offer:
                offer, self._offer = self._offer, None
                yield ConnectRequest(offer=offer)
            elif self._refusals.records:
                refusals, self._refusals = self._refusals, Records(epoch=self._refusals.epoch)
                yield ConnectRequest(records=refusals)
            elif self._has_samples:
                yield ConnectRequest(samples=self._take_samples(series))
            elif self._telemetry and self._telemetry is not reported:
                reported = self._telemetry
                yield ConnectRequest(telemetry=packer.pack(*reported))
            elif (batch := self._spool.batch(after=sent)).records:
                sent = batch.records[-1].sequence
                yield ConnectRequest(records=batch)
            else:
                yield None

    def _take_samples(self, series: dict[str, int]) -> Samples:
        samples = Samples(
            job=self._job, activity=self._activity.encode(errors="replace")[:200].decode(errors="ignore")
        )
        for metric, value in self._values.items():
            if metric not in series and len(series) < _MOST_SERIES and metric.isidentifier():
                series[metric] = len(series)
                samples.series.add(id=series[metric], metric=metric)
            if metric in series:
                samples.ids.append(series[metric])
                samples.values.append(value)
        self._values, self._has_samples = {}, False
        return samples
