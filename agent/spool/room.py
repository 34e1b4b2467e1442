"""How full the spool is: samples give way first, then new jobs, and measurements never."""

import contextlib
import enum
import logging
import shutil
from pathlib import Path

from agent.spool import Spool
from rackproof.telemetry import Metric, Series
from workloads.units import format_quantity

DEFAULT_LIMIT = 10 * 2**30
FREE_FOR_SAMPLES = 128 * 2**20
FREE_FOR_JOBS = 32 * 2**20
_SHARE_FOR_SAMPLES = 0.8

log = logging.getLogger(__name__)


class Level(enum.IntEnum):
    AMPLE = enum.auto()
    TIGHT = enum.auto()
    FULL = enum.auto()


class Room:
    def __init__(self, state: Path, spool: Spool, limit: int = DEFAULT_LIMIT) -> None:
        self._state, self._spool, self._limit = state, spool, limit
        self._level, self._waiting, self._free = Level.AMPLE, 0, 0

    def measure(self) -> Level:
        self._waiting = self._spool.size()
        with contextlib.suppress(OSError):  # Something has just been uploaded, and the rest counts next time.
            for path in (self._state / "outbox").rglob("*"):
                with contextlib.suppress(FileNotFoundError):
                    self._waiting += path.stat().st_size if path.is_file() else 0
        self._free = shutil.disk_usage(self._state).free
        before = self._level
        if self._waiting >= self._limit or self._free < FREE_FOR_JOBS:
            self._level = Level.FULL
        else:
            is_tight = self._waiting >= _SHARE_FOR_SAMPLES * self._limit or self._free < FREE_FOR_SAMPLES
            self._level = Level.TIGHT if is_tight else Level.AMPLE
            self._spool.keep_reserve()
        if self._level is not before:
            self._announce()
        return self._level

    def refusal(self) -> str:
        """Why the node can take no job now, if so."""
        return (
            f"its spool is full, so it takes no jobs: {self._why()}" if self.measure() is Level.FULL else ""
        )

    def full_disk(self) -> str:
        """Says so, if it is. The spool's own limit keeps no rank from writing."""
        with contextlib.suppress(OSError):
            if shutil.disk_usage(self._state).free < FREE_FOR_JOBS:
                return f"the disk of {self._state} is full"
        return ""

    def samples(self) -> dict[Series, float]:
        level = self.measure()
        values: dict[Metric, float] = {
            Metric.SPOOL_BYTES: self._waiting,
            Metric.SPOOL_LIMIT_BYTES: self._limit,
            Metric.SPOOL_FREE_BYTES: self._free,
            Metric.SPOOL_DROPPING_SAMPLES: level >= Level.TIGHT,
            Metric.SPOOL_REFUSING_JOBS: level is Level.FULL,
        }
        if self._spool.mended_at:
            values[Metric.SPOOL_DAMAGED_TIMESTAMP_SECONDS] = self._spool.mended_at
        return {(metric, ()): float(value) for metric, value in values.items()}

    def _announce(self) -> None:
        if self._level is Level.FULL:
            log.error("the spool is full, so samples are dropped and new jobs refused: %s", self._why())
        elif self._level is Level.TIGHT:
            log.warning("the spool is nearly full, so samples are dropped: %s", self._why())
        else:
            log.info("the spool has room again")

    def _why(self) -> str:
        free, waiting, limit = (format_quantity(n, "bytes") for n in (self._free, self._waiting, self._limit))
        if self._free < (FREE_FOR_JOBS if self._level is Level.FULL else FREE_FOR_SAMPLES):
            return f"the disk of {self._state} has {free} free. Free some space outside that folder."
        return (
            f"{waiting} waits for the collector, and --spool-limit is {limit}. "
            "Check the collector's disk, and the agent's log for failed uploads."
        )
