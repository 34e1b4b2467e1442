"""How a workload describes itself. Nothing outside `workloads` knows one by name."""

import enum
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from workloads.fabric import Fabric
from workloads.units import Unit


class Better(str, enum.Enum):
    HIGHER = "higher"
    LOWER = "lower"


class Scope(str, enum.Enum):
    """What a measurement says something about."""

    GROUP = "group"
    NODE = "node"
    DEVICE = "device"


@dataclass(frozen=True)
class Headline:
    """The points that sum up a job: those at one end of a numeric label, or all of them."""

    label: str | None = None
    pick: Callable[[Iterable[float]], float] = max


EVERY_POINT = Headline()
LARGEST_SIZE = Headline("size", max)
SMALLEST_SIZE = Headline("size", min)


@dataclass(frozen=True)
class Metric:
    name: str
    unit: Unit
    better: Better
    description: str
    scope: Scope = Scope.GROUP
    headline: Headline | None = None
    minimum_effect: float | None = 0.05
    """The smallest slowdown of a headline that counts against peers or history; None not to compare it."""
    floor: float | None = None
    """The share of its ceiling that a headline must reach, where it has a ceiling and no `expect`."""
    minimum_effect_on_cpu: float | None = None
    """If it must be larger there."""


@dataclass(frozen=True)
class Workload:
    name: str
    summary: str
    parameters: type[Any]
    """A frozen dataclass whose fields are declared with `parameter`."""
    metrics: tuple[Metric, ...]
    program: str
    """`module:function`, called as `function(rank, parameters)` in every rank."""
    check: str
    """`module:function`, called as `function(node, parameters)` on every node; returns `Readiness`."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Each label of its measurements, and the parameter that the label's values come from, if any."""
    preload: tuple[str, ...] = ()
    """Modules that the launcher imports once for all jobs. Importing them must touch no device."""
    group_size: int | None = None
    """The only size of group that it runs on."""
    also_alone: bool = False
    """Whether it runs on single nodes too, whatever its `group_size`."""
    ranks_per_node: int | None = None
    """The only number of ranks that it runs with."""
    log_reader: str = ""
    """`module:function` that finds its results in a tool's log, for `collector import`."""
    not_compared: Callable[[Mapping[str, Any]], str] | None = None
    """Given a step's parameters, why its results may not be held against a node, if they may not."""
    config_reader: str = ""
    """`module:function`, called with a `Configuration`: the file that a step names as its `config`."""
    launches_remotely: bool = False
    """Whether it starts processes by ssh or Slurm. They must be given `Rank.remote_variables`."""
    in_allocation: Callable[[Mapping[str, Any], str], Mapping[str, Any] | None] | None = None
    """Given a step's parameters and the id of the Slurm job that holds its nodes, the parameters with which
    it starts its processes inside that job. None for a step that does not start them through Slurm."""

    def metric(self, name: str) -> Metric | None:
        return next((metric for metric in self.metrics if metric.name == name), None)


@dataclass(frozen=True)
class Node:
    """What a workload's check is told."""

    name: str
    expected_gpus: int | None
    """Zero if the operator chose the CPU; None if nothing is known of any GPU."""
    ranks: int | None
    """What the plan asks for, if anything."""
    fabric: Fabric = Fabric()


@dataclass(frozen=True)
class Readiness:
    """What a workload's check found, if the node can run the job."""

    ranks: int = 1
    accelerator: str = ""
    """`cuda`, `rocm` or `cpu`, which all nodes of a job must share; empty if it does not matter."""
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON that every rank of the job is given."""
