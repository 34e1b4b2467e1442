"""Slurm's nodes and partitions, as one call of sinfo shows them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from collector import ranges
from collector.plans.model import SlurmTerms
from collector.slurm.commands import slurm

UNKNOWN, DRAINING = "unknown to Slurm", "draining in Slurm"
# sinfo's words. It calls a drained node `draining` until its last job has gone.
_EMPTY_AND_OUT = {"drained": "drained in Slurm", "down": "down in Slurm", "fail": "drained in Slurm"}
_OUT = _EMPTY_AND_OUT | {"draining": DRAINING, "failing": DRAINING, "inval": "invalid in Slurm"}
_IDLE = ("idle", "planned")
_IDLE_BUT_RESERVED = ("reserved", "maint")


@dataclass
class Survey:
    states: dict[str, str] = field(default_factory=dict)
    partitions: dict[str, set[str]] = field(default_factory=dict)
    time_limits: dict[str, float] = field(default_factory=dict)
    default_partition: str = ""

    def hindrance(self, node: str, terms: SlurmTerms) -> str:
        """Why Slurm would not give the node on these terms, however long we waited."""
        if node not in self.states:
            return UNKNOWN
        chosen = self._chosen(terms)
        if chosen and not any(node in self.partitions[name] for name in chosen):
            return f"not in partition {','.join(chosen)}"
        return _OUT.get(self.states[node], "")

    def hindered(self, nodes: Iterable[str], terms: SlurmTerms) -> dict[str, str]:
        return {node: cause for node in nodes if (cause := self.hindrance(node, terms))}

    def is_idle(self, node: str, terms: SlurmTerms) -> bool:
        state = self.states.get(node)
        return state in _IDLE or (bool(terms.reservation) and state in _IDLE_BUT_RESERVED)

    def is_empty_and_out_of_service(self, node: str) -> bool:
        return self.states.get(node) in _EMPTY_AND_OUT

    def is_draining(self, node: str) -> bool:
        return _OUT.get(self.states.get(node, "")) == DRAINING

    def longest_time(self, terms: SlurmTerms) -> float:
        return max((self.time_limits[name] for name in self._chosen(terms)), default=math.inf)

    def _chosen(self, terms: SlurmTerms) -> list[str]:
        """None if we cannot tell. A reservation may bring its own, and Slurm refuses a wrong name."""
        names = terms.partition or ("" if terms.reservation else self.default_partition)
        return [name for name in names.split(",") if name in self.partitions]


async def take_survey() -> Survey:
    # Line for line by node would be a thousand lines for each partition.
    return read_survey(await slurm("sinfo", "--all", "--noheader", "--format=%P|%l|%T|%N"))


def read_survey(output: str) -> Survey:
    survey = Survey()
    for line in output.splitlines():
        if line.count("|") != 3:
            continue
        marked, limit, state, nodes = line.strip().split("|")
        partition, names = marked.removesuffix("*"), ranges.expand(nodes) if nodes else []
        if partition != marked:
            survey.default_partition = partition
        survey.partitions.setdefault(partition, set()).update(names)
        survey.time_limits[partition] = _seconds(limit)
        survey.states |= dict.fromkeys(names, re.split("[^a-z_]", state.lower())[0])
    return survey


def by_cause(causes: dict[str, str]) -> dict[str, str]:
    """From each node's cause to each cause's range of nodes."""
    nodes = defaultdict(list)
    for node, cause in causes.items():
        nodes[cause].append(node)
    return {cause: ranges.fold(names) for cause, names in sorted(nodes.items())}


def _seconds(limit: str) -> float:
    found = re.fullmatch(r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):(\d{1,9})", limit)
    if not found:
        return math.inf
    return sum(int(part or 0) * unit for part, unit in zip(found.groups(), (86400, 3600, 60, 1), strict=True))
