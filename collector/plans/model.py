"""A plan once it has been checked: every default filled in, every value in base units."""

import dataclasses
import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

DEFAULT_TIMEOUT = 3600.0
DEFAULT_PULL_TIMEOUT = 1800.0
DEFAULT_BUILD_TIMEOUT = 7200.0
FETCH_SECONDS = 1800.0
"""For the collector to get a build's source."""


@dataclass(frozen=True)
class Expectation:
    metric: str
    where: Mapping[str, str] = field(default_factory=dict)
    minimum: float | None = None
    maximum: float | None = None
    share_of_ceiling: float | None = None
    """A minimum, as a share of what the hardware could give."""


@dataclass(frozen=True)
class Build:
    """Software that ranks get from its source. Either URL may hold a password."""

    git: str = field(default="", repr=False)
    ref: str = "HEAD"
    commit: str = ""
    """What `ref` was as the run was queued. Empty in a schedule, whose runs each find their own."""
    submodules: bool = True
    archive: str = field(default="", repr=False)
    sha256: str = ""
    commands: tuple[tuple[str, ...], ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    libraries: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    preload: tuple[str, ...] = ()
    timeout: float = DEFAULT_BUILD_TIMEOUT

    @property
    def longest_wait(self) -> float:
        """For its source, for a builder that dies at the last moment, and for the one that takes over."""
        return FETCH_SECONDS + 2 * self.timeout

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Build":
        lists: dict[str, Any] = {key: tuple(fields[key]) for key in ("libraries", "programs", "preload")}
        return dataclasses.replace(cls(**fields), commands=tuple(map(tuple, fields["commands"])), **lists)


@dataclass(frozen=True)
class Runtime:
    name: str = "default"
    python: str = ""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    against: str = ""
    """Makes it a canary, judged by the baselines of the runtime of this name."""
    image: str = ""
    engine: str = ""
    pull: str = "missing"
    pull_timeout: float = DEFAULT_PULL_TIMEOUT
    mounts: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    """Only their names. Each node has the values."""
    build: Build | None = None

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Runtime":
        runtime = cls(**fields)
        build = Build.from_json(fields["build"]) if fields.get("build") else None
        return dataclasses.replace(
            runtime, mounts=tuple(runtime.mounts), secrets=tuple(runtime.secrets), build=build
        )


@dataclass(frozen=True)
class Step:
    workload: str
    parameters: Mapping[str, Any]
    group_size: int | None = None
    """None for all of the plan's nodes together."""
    ranks_per_node: int | None = None
    runtime: Runtime = field(default_factory=Runtime)
    expect: tuple[Expectation, ...] = ()
    timeout: float = DEFAULT_TIMEOUT
    stall_timeout: float | None = None
    notes: tuple[str, ...] = ()
    """What the operator should know of how the step was read."""
    variant: str = ""

    @property
    def group(self) -> str:
        return {None: "all", 1: "each", 2: "pairs"}.get(self.group_size, str(self.group_size))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Step":
        expect = tuple(Expectation(**expectation) for expectation in fields["expect"])
        runtime, notes = Runtime.from_json(fields["runtime"]), tuple(fields.get("notes", ()))
        return dataclasses.replace(cls(**fields), runtime=runtime, expect=expect, notes=notes)


class Aim(enum.StrEnum):
    MEASURE = enum.auto()
    DIAGNOSE = enum.auto()
    VERIFY = enum.auto()


@dataclass(frozen=True)
class Experiment:
    variants: tuple[str, ...]
    baseline: str
    repeats: int
    seed: int = 0
    """Of the variants' order. Each run draws its own."""


@dataclass(frozen=True)
class SlurmTerms:
    """On what terms a run holds its nodes in Slurm. What is empty is left to the site, and then to Slurm."""

    partition: str = ""
    account: str = ""
    qos: str = ""
    reservation: str = ""
    wait: float | None = None
    time_limit: float | None = None
    outside: tuple[str, ...] = ()
    """Nodes that were out of service and empty, which Slurm gives to nobody."""
    notes: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "SlurmTerms":
        terms = cls(**fields)
        return dataclasses.replace(terms, outside=tuple(terms.outside), notes=tuple(terms.notes))


@dataclass(frozen=True)
class Plan:
    name: str
    nodes: tuple[str, ...]
    steps: tuple[Step, ...]
    aim: Aim = Aim.MEASURE
    classes: Mapping[str, str] = field(default_factory=dict)
    """Each node's hardware class when the run was queued."""
    switches: Mapping[str, str] = field(default_factory=dict)
    """The switch of each node whose switch is known."""
    target: str = ""
    """The node being verified. The others are only borrowed."""
    resume: bool = False
    """Whether to resume the target if it passes."""
    schedule: str = ""
    """The name of the schedule that made the run."""
    experiment: Experiment | None = None
    """If it is one, `steps` has the plan's steps for one variant after another."""
    slurm: SlurmTerms | None = None

    @property
    def goes_in_batches(self) -> bool:
        """Whether it takes its nodes as Slurm frees them. An experiment's variants must share theirs."""
        return bool(self.slurm and self.schedule and not self.experiment)

    @property
    def has_step_on_all(self) -> bool:
        return any(step.group_size is None for step in self.steps)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Plan":
        plan = cls(**fields)
        steps = tuple(map(Step.from_json, fields["steps"]))
        experiment = fields.get("experiment") and Experiment(
            **{**fields["experiment"], "variants": tuple(fields["experiment"]["variants"])}
        )
        slurm = SlurmTerms.from_json(fields["slurm"]) if fields.get("slurm") else None
        return dataclasses.replace(
            plan, nodes=tuple(plan.nodes), steps=steps, aim=Aim(plan.aim), experiment=experiment, slurm=slurm
        )
