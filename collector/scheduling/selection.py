"""Choosing nodes for a run that nobody chooses them for: a recurring one, or one with a limit."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from collector import ranges
from collector.model import Run
from collector.plans.document import PlanError
from collector.plans.limit import Limit
from collector.plans.model import Plan
from collector.scheduling import rotation
from collector.scheduling.fleet import Node
from collector.store.turns import TurnStore
from workloads.catalogue import catalogue

SWITCH_LABEL = "switch"


class Choice(NamedTuple):
    plan: Plan
    left_out: Mapping[str, str]
    """Ranges of the nodes that could not be chosen, by cause."""


class Selector:
    def __init__(
        self,
        fleet: Mapping[str, Node],
        is_enrolled: Callable[[str], object],
        turns: TurnStore,
        active: Mapping[int, Run],
    ) -> None:
        self._fleet, self._is_enrolled, self._turns, self._active = fleet, is_enrolled, turns, active

    def all_connected(self, plan: Plan) -> bool:
        return all(self._hindrance(name) != "offline" for name in plan.nodes or self._fleet)

    def choose(self, plan: Plan, limit: Limit | None, hindered: Mapping[str, str] | None = None) -> Choice:
        """From the plan's nodes, or from the fleet if it has none. Raises `PlanError`."""
        for step in plan.steps:
            if step.workload not in catalogue():
                raise PlanError(f"the workload {step.workload} is no longer installed on the collector")
        by_cause: dict[str, list[str]] = defaultdict(list)
        for name in ranges.in_order(plan.nodes or filter(self._is_enrolled, self._fleet)):
            by_cause[self._hindrance(name) or (hindered or {}).get(name, "")].append(name)
        fit = by_cause.pop("", [])
        in_service = len(fit) + len(by_cause.get("offline", ()))
        size = max(step.group_size or 1 for step in plan.steps)
        idle = [name for name in fit if not self._fleet[name].in_use]
        # Its agent would skip a node in use, which wastes a place, or stops a job of all the nodes.
        if size <= len(idle) < len(fit) and (limit or (plan.has_step_on_all and not plan.goes_in_batches)):
            by_cause["in use"], fit = [name for name in fit if self._fleet[name].in_use], idle
        left_out = {cause: ranges.fold(names) for cause, names in sorted(by_cause.items())}
        if len(fit) < size:
            raise PlanError(_shortage(fit, size, left_out))
        if limit:
            count = math.ceil(limit.of(in_service) / size) * size
            everyone = placed(plan, map(self._fleet.__getitem__, fit))
            waiting = rotation.longest_waiting(everyone, self._turns, self._active.values())
            waiting.sort(key=lambda name: self._fleet[name].in_use)
            fit = ranges.in_order(rotation.take(everyone, waiting, count, size))
        return Choice(placed(plan, map(self._fleet.__getitem__, fit)), left_out)

    def _hindrance(self, name: str) -> str:
        if name not in self._fleet or not self._is_enrolled(name):
            return "revoked"
        node = self._fleet[name]
        return "drained" if node.drained else "" if node.connected else "offline"


def placed(plan: Plan, nodes: Iterable[Node], switch_label: str = SWITCH_LABEL) -> Plan:
    """The plan on these nodes, with the class and switch that each has now."""
    nodes = list(nodes)
    return dataclasses.replace(
        plan,
        nodes=tuple(node.name for node in nodes),
        classes={node.name: node.hardware_class for node in nodes},
        switches={node.name: node.labels[switch_label] for node in nodes if node.labels.get(switch_label)},
    )


def _shortage(fit: Sequence[str], size: int, left_out: Mapping[str, str]) -> str:
    causes = "; ".join(f"{cause}: {nodes}" for cause, nodes in left_out.items()) or "no other has joined"
    if fit:
        return f"the plan needs groups of {size} nodes, and only {ranges.fold(fit)} can take part ({causes})"
    return f"no node is ready ({causes if left_out else 'none has joined'})"
