"""Runs, jobs and what they yield. No I/O and no clock."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from collector.plans.model import Plan
from collector.slurm.allocation import Allocation
from rackproof.causes import Cause


class Verdict(enum.StrEnum):
    """In order of precedence."""

    FAIL = enum.auto()
    INCONCLUSIVE = enum.auto()
    PASS = enum.auto()
    SKIPPED = enum.auto()

    @classmethod
    def of_whole(cls, parts: Iterable["Verdict"]) -> "Verdict":
        found = set(parts)
        return next((verdict for verdict in cls if verdict in found), cls.INCONCLUSIVE)


class RunKind(enum.StrEnum):
    FLEET = enum.auto()
    EXPERIMENT = enum.auto()
    IMPORT = enum.auto()


class RunState(enum.StrEnum):
    QUEUED = enum.auto()
    RUNNING = enum.auto()
    FINISHED = enum.auto()
    CANCELLED = enum.auto()


class JobState(enum.StrEnum):
    QUEUED = enum.auto()
    PREPARING = enum.auto()
    RUNNING = enum.auto()
    FINISHED = enum.auto()


class Purpose(enum.StrEnum):
    MEASURE = enum.auto()
    CONFIRM = enum.auto()


class Stage(enum.StrEnum):
    """Which question a job helps to answer."""

    GROUPS = enum.auto()
    """The step's own groups, and their retests."""
    UPLINKS = enum.auto()
    PAIRS = enum.auto()
    """A search inside a large group that is slow."""
    HALVES = enum.auto()


@dataclass(frozen=True, slots=True)
class Note:
    """Who did something, when and why."""

    at: float
    by: str
    reason: str


@dataclass(frozen=True, slots=True)
class Measurement:
    metric: str
    value: float
    unit: str
    nodes: tuple[str, ...]
    labels: Mapping[str, str] = field(default_factory=dict)
    devices: Mapping[str, str] = field(default_factory=dict)
    ceiling: float | None = None
    headline: bool = False


@dataclass(frozen=True, slots=True)
class Ending:
    cause: Cause
    message: str = ""
    devices: tuple[str, ...] = ()
    counters: Mapping[str, int] = field(default_factory=dict)
    """How far error and congestion counters rose during the job."""
    recorded: Mapping[str, str] = field(default_factory=dict)
    """What the ranks added to the node's fingerprint as they ran."""


@dataclass(frozen=True, slots=True)
class Judgement:
    verdict: Verdict
    reasons: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Order:
    """A job that a run wants done."""

    step: int
    """An index into the plan's steps."""
    nodes: tuple[str, ...]
    round: int = 1
    purpose: Purpose = Purpose.MEASURE
    variant: str = ""
    repeat: int = 1
    stage: Stage = Stage.GROUPS
    batch: int = 0
    """Counted from 1 in a run that takes its nodes as Slurm frees them. Each has its own rounds."""


@dataclass
class Job:
    id: str
    number: int
    order: Order
    state: JobState = JobState.QUEUED
    attempt: int = 0
    started_at: float | None = None
    finished_at: float | None = None
    accelerator: str = ""
    ranks: dict[str, int] = field(default_factory=dict)
    fingerprints: dict[str, Mapping[str, str]] = field(default_factory=dict)
    endings: dict[str, Ending] = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)
    """Filled in when the job has finished."""
    judgement: Judgement | None = None
    # The rest is for showing progress, and is not stored.
    activity: str = ""
    samples: dict[str, float] = field(default_factory=dict)
    revision: int = 0

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.order.nodes

    @property
    def completed(self) -> bool:
        return sum(ending.cause is Cause.COMPLETED for ending in self.endings.values()) == len(self.nodes)

    @property
    def ran_to_its_end(self) -> bool:
        """Whether it completed, or failed only on some devices and measured the rest."""
        whole = sum(
            ending.cause is Cause.COMPLETED or bool(ending.devices) for ending in self.endings.values()
        )
        return whole == len(self.nodes) and bool(self.ranks)


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    reasons: tuple[str, ...] = ()
    """Findings that blame no node."""
    nodes: Mapping[str, Judgement] = field(default_factory=dict)
    steps: tuple[Verdict, ...] = ()
    by_step: tuple[Mapping[str, Verdict], ...] = ()
    """Each node's verdict in each step."""
    untested: Mapping[str, str] = field(default_factory=dict)
    """Ranges of the nodes that Slurm did not give the run, by cause."""


@dataclass
class Run:
    id: int
    plan: Plan
    created_at: float
    created_by: str = ""
    kind: RunKind = RunKind.FLEET
    state: RunState = RunState.QUEUED
    finished_at: float | None = None
    jobs: list[Job] = field(default_factory=list)
    outcome: Outcome | None = None
    allocations: list[Allocation] = field(default_factory=list)
    waiting: str = ""
    """What it waits for from Slurm. Not stored."""
