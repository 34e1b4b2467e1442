"""What a workload's program is given: its place in the job, and the means to report."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workloads.fabric import Fabric
from workloads.rank.errors import WorkloadError, WrongValues
from workloads.rank.events import EventWriter

PROGRESS = "progress"
JOB_MARK = "RACKPROOF_JOB"


@dataclass(frozen=True)
class Member:
    """A node of the job."""

    node: str
    address: str
    port: int
    """Bound by the node's agent with SO_REUSEADDR, for this job to listen on."""
    ranks: int
    details: Mapping[str, Any]
    """From the node's check."""


@dataclass(frozen=True)
class Activity:
    name: str
    waiting: bool
    since: float


class Rank:
    def __init__(
        self,
        members: Sequence[Member],
        node_index: int,
        local_index: int,
        accelerator: str,
        events: EventWriter,
        *,
        fabric: Fabric = Fabric(),
        job: str = "",
    ) -> None:
        self.members = members
        self.node_index = node_index
        self.member = members[node_index]
        self.local_index = local_index
        self.index = sum(member.ranks for member in members[:node_index]) + local_index
        self.world_size = sum(member.ranks for member in members)
        self.accelerator = accelerator
        self.fabric = fabric
        self.remote_variables = {JOB_MARK: job}
        """For a process that is started by ssh or Slurm. Its node's agent finds and ends it by these."""
        self._events = events
        self._pulsing = threading.Lock()
        self.activity = Activity("starting", False, time.monotonic())

    def node_of(self, index: int) -> str:
        """The name of the node that has the rank with this index."""
        return [member.node for member in self.members for _ in range(member.ranks)][index]

    def working(self, activity: str) -> None:
        """Note progress, and that what follows needs no peer. A hang from here on is this node's."""
        self._begin(activity, waiting=False)

    def waiting(self, activity: str) -> None:
        """Note progress, and that what follows depends on peers. A hang from here on may be theirs."""
        self._begin(activity, waiting=True)

    @contextlib.contextmanager
    def patiently(self, activity: str, seconds: float) -> Iterator[None]:
        """For a call that may rightly show no progress for this long, such as a compilation."""
        done, deadline = threading.Event(), time.monotonic() + seconds

        def keep_noting() -> None:
            while not done.wait(1) and time.monotonic() < deadline:
                self.waiting(activity)

        self.waiting(activity)
        noter = threading.Thread(target=keep_noting, daemon=True)
        noter.start()
        try:
            yield
        finally:
            done.set()
            noter.join()

    def _begin(self, name: str, *, waiting: bool) -> None:
        before, self.activity = self.activity, Activity(name, waiting, time.monotonic())
        # This decides who is blamed, and a call that blocks with the GIL held lets no later pulse out.
        if waiting != before.waiting:
            self.pulse()

    def pulse(self) -> None:
        """Tell the agent what the rank is doing. A program need not call this."""
        with self._pulsing:
            now = self.activity
            self._events.write("pulse", activity=now.name, waiting=now.waiting, since=now.since)

    def progress(self, share: float) -> None:
        """Tell the operator how much of the job is done, from 0 to 1."""
        self.sample(PROGRESS, share)

    def sample(self, metric: str, value: float) -> None:
        """Report the current value of a declared metric. It is shown live and not stored."""
        if self._events.takes_samples:
            self._events.write("sample", metric=metric, value=value)
        else:  # It is a sign of life all the same, which the next pulse carries.
            self._begin(self.activity.name, waiting=self.activity.waiting)

    def measure(
        self,
        metric: str,
        value: float,
        labels: Mapping[str, object] | None = None,
        *,
        devices: Mapping[str, str] | None = None,
        ceiling: float | None = None,
    ) -> None:
        """Report a result, in base units. One rank reports each result of the group.

        A metric of device scope gives `devices`: the device used on each node that took part.
        """
        if not math.isfinite(value):
            raise WrongValues(f"{metric} is {value}")
        text_labels = {name: str(label) for name, label in (labels or {}).items()}
        self._events.write(
            "measurement",
            metric=metric,
            value=value,
            labels=text_labels,
            devices=devices or {},
            ceiling=ceiling,
        )

    def record(self, key: str, value: str) -> None:
        """Add to this node's fingerprint something that shows only as the job runs."""
        self._events.write("record", key=key, value=value)

    def artifact(self, path: Path) -> None:
        """Have a file in the job's folder, which is the current one, uploaded when the job ends."""
        self._events.write("artifact", path=str(path.absolute()))

    def report(self, error: WorkloadError) -> None:
        """Record a failure and carry on. The job ends with that cause all the same."""
        self._events.error(error)
