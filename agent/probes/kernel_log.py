"""Errors in the kernel's log since the agent started."""

import dataclasses
import logging
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from agent.probes.bus import Bus
from agent.probes.kernel_errors import recognise
from agent.probes.rdma import DEVICES
from agent.probes.source import Error, Facts, Probe, names
from rackproof.telemetry import Metric

_KMSG = os.makedev(1, 11)
# Priority, sequence number, microseconds since boot and flags.
_RECORD = re.compile(r"\d+,\d+,(\d{1,20}),[^;]*;")

log = logging.getLogger(__name__)


class Log:
    """/dev/kmsg, or a growing file in its place. Raises OSError if it may not be read."""

    def __init__(self, root: Path, bus: Bus, *, from_start: bool = False) -> None:
        self._root, self._bus, self._unfinished = root, bus, b""
        self._descriptor = os.open(root / "dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        status = os.fstat(self._descriptor)
        self._is_file = stat.S_ISREG(status.st_mode)
        if not self._is_file and status.st_rdev != _KMSG:
            self.close()
            # Containers put /dev/null or a console there, whose silence would pass for health.
            raise OSError(0, "it is not the kernel's log")
        if not from_start:
            os.lseek(self._descriptor, 0, os.SEEK_END)

    def close(self) -> None:
        os.close(self._descriptor)

    def errors(self) -> Iterator[tuple[Error, float | None]]:
        """Those not given yet, each with its time in seconds since boot."""
        for line in self._lines():
            if error := recognise(line):
                record = _RECORD.match(line)
                named = dataclasses.replace(error, device=self._name(error.device))
                yield named, int(record[1]) / 1e6 if record else None

    def _lines(self) -> Iterator[str]:
        if self._is_file and os.fstat(self._descriptor).st_size < os.lseek(self._descriptor, 0, os.SEEK_CUR):
            os.lseek(self._descriptor, 0, os.SEEK_END)  # Rewritten, and what it holds now may be old.
            self._unfinished = b""
        while True:
            try:
                data = os.read(self._descriptor, 16384)
            except BrokenPipeError:
                continue  # The kernel overwrote records that were unread, and goes on with the next.
            except BlockingIOError:
                return
            if not data:
                return
            *lines, self._unfinished = (self._unfinished + data).split(b"\n")
            yield from (line.decode(errors="replace") for line in lines)

    def _name(self, address: str) -> str:
        self._bus.gpus()
        gpus = (gpu.name for gpu in self._bus.ever_seen if gpu.address == address)
        folder = self._root / DEVICES
        nics = (name for name in names(folder) if (folder / name / "device").resolve().name == address)
        return next(gpus, None) or next(nics, address)


class KernelLog(Probe):
    def __init__(self, root: Path, bus: Bus) -> None:
        self._root, self._bus = root, bus
        self._log: Log | None = None
        self._counts: Counter[Error] = Counter()
        self._warned = False

    def read(self) -> Facts:
        try:
            self._log = self._log or Log(self._root, self._bus)
        except OSError as error:
            # Most distributions keep it from ordinary users, so this is a limit and not a failure.
            if not self._warned and self._bus.gpus():
                log.warning("cannot read /dev/kmsg: %s. `rackproof-agent doctor` has the fix", error.strerror)
                self._warned = True
        else:
            self._counts.update(error for error, _ in self._log.errors())
        facts = Facts(errors=dict(self._counts), log_read=self._log is not None)
        facts.sample(Metric.KERNEL_LOG_READABLE, int(facts.log_read))
        for counted, number in self._counts.items():
            series = Metric.KERNEL_ERRORS_TOTAL, (counted.device, counted.name)
            facts.samples[series] = facts.samples.get(series, 0) + number
        return facts
