"""What a probe returns, and how it reads the kernel's files."""

import abc
import enum
import math
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from rackproof.telemetry import Metric, Series
from rackproof.v1.common_pb2 import Device

KERNEL_LOG = "kernel_log"
LINK_DOWN = "link_down"


class Severity(enum.Enum):
    EVIDENCE = enum.auto()
    """Congestion, corrected errors, and faults of the program: they fail nothing."""
    FATAL = enum.auto()
    """The node's own hardware has failed."""
    FATAL_ON_PATH = enum.auto()
    """Retries were exhausted, which a peer or a switch may just as well have caused."""


@dataclass(frozen=True)
class Error:
    """Something that a probe counts."""

    device: str
    name: str
    """Short, and from a bounded set, since it becomes a label: `uncorrectable_ecc`, `xid_79`."""
    part: str
    """`gpu` or `link`."""
    severity: Severity
    meaning: str = field(default="", compare=False)
    """For a person: "the GPU has fallen off the bus (Xid 79)"."""
    source: str = ""
    """Tells apart the counts that share a name: `KERNEL_LOG`, or a block of the chip."""


@dataclass
class Facts:
    inventory: list[Device] = field(default_factory=list)
    fingerprint: dict[str, str] = field(default_factory=dict)
    samples: dict[Series, float] = field(default_factory=dict)
    errors: dict[Error, int] = field(default_factory=dict)
    """Running counts."""
    gpu_processes: set[int] = field(default_factory=set)
    """The ids, as the driver gives them, of the processes that compute on any GPU."""

    problems: list[str] = field(default_factory=list)
    """What could not be read. The rest is still good."""
    began: float = field(default_factory=time.monotonic)
    log_read: bool = False
    """Whether the kernel's log was read, so that an event which `errors` lacks has not happened."""
    rose_after: dict[Error, float] = field(default_factory=dict)
    """For a count that may be noticed late: the earliest time at which it can last have risen."""

    def errors_since(self, before: "Facts") -> dict[Error, int]:
        """How far each count has risen. One that `before` could not read, or that was reset, has not."""
        rises = {}
        for error, count in self.errors.items():
            unseen = 0 if error.source == KERNEL_LOG and before.log_read else count
            rise = count - before.errors.get(error, unseen)
            if rise > 0 and self.rose_after.get(error, math.inf) >= before.began:
                rises[error] = rise
        return rises

    def filled_from(self, other: "Facts") -> "Facts":
        """To count from, with `other`'s counts where these could not be read."""
        gaps = {e: n for e, n in other.errors.items() if not (e.source == KERNEL_LOG and self.log_read)}
        return Facts(
            errors=gaps | self.errors,
            log_read=self.log_read or other.log_read,
            began=min(self.began, other.began),
        )

    def note(self, key: str, value: str) -> None:
        """Add to the fingerprint. What is unknown stays out of it."""
        if value:
            self.fingerprint[key] = value

    def sample(self, metric: Metric, value: float | None, *labels: str, scale: float = 1) -> None:
        """What is unknown is not zero."""
        if value is not None and math.isfinite(value):
            self.samples[metric, labels] = value * scale

    @property
    def gpus(self) -> int:
        return sum(device.kind == "gpu" for device in self.inventory)


class Unreadable(Exception):
    """A source that should answer does not. The message is for the operator."""


class Probe(abc.ABC):
    """One source. It is never read twice at once, so it may keep state without a lock."""

    slow = False
    """Whether a quick read leaves it out."""

    @abc.abstractmethod
    def read(self) -> Facts | None:
        """None where the node lacks the hardware."""


def read(path: Path | str) -> str:
    """A file's text, or nothing: which attributes exist depends on driver and kernel."""
    # A reading opens hundreds of these, and `open` costs several times as much.
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(descriptor, 8192), b"")).decode(errors="replace").strip()
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def read_count(path: Path | str) -> int | None:
    return count(read(path))


def count(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 40 else None


def names(folder: Path | str) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return []


def fields(text: str, separator: str = ":") -> dict[str, str]:
    """Lines of `key: value`. The first of a repeated key wins."""
    pairs = (line.partition(separator) for line in reversed(text.splitlines()))
    return {key.strip(): value.strip() for key, _, value in pairs}


def gibibytes(size: float | None) -> str:
    """For a fingerprint. What a driver or the firmware keeps back differs a little between like parts."""
    return f"{size / 2**30:.0f} GiB" if size else ""
