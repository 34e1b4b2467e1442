"""Which nodes to drain and resume, as a pure function of findings, Slurm's states and earlier drains."""

import enum
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from collector.slurm.drain_marks import NodeState, reason_for
from collector.verdicts.finding import About, Kind
from collector.verdicts.recovery import OpenFinding

Ledger = Mapping[str, frozenset[int]]
"""For each node that we have drained, the findings that were open while it was. It is empty from the
decision until the drain is seen, and such a node has its place under the cap already."""


class Position(enum.StrEnum):
    DRAINING = enum.auto()
    DRAINED = enum.auto()
    RESUMING = enum.auto()
    HELD_BACK = enum.auto()
    OVERRULED = enum.auto()
    """Someone resumed it after we had drained it."""
    LEFT_ALONE = enum.auto()
    """It is out of service, and not ours to drain or resume."""
    UNKNOWN = enum.auto()
    """No partition has a node of its name."""


@dataclass
class Decision:
    limit: int = 0
    positions: dict[str, Position] = field(default_factory=dict)
    """Only of nodes that have a finding or a drain of ours."""
    ledger: dict[str, frozenset[int]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """What Slurm should say of each node that is draining or drained."""
    reword: list[str] = field(default_factory=list)
    """Drained nodes whose reason names a finding that has closed, while another is open."""

    def at(self, *positions: Position) -> list[str]:
        return [name for name, position in self.positions.items() if position in positions]


def decide(
    findings: Iterable[OpenFinding],
    states: Mapping[str, NodeState],
    ledger: Ledger,
    enrolled: Collection[str],
    share: float,
) -> Decision:
    blamed: dict[str, list[OpenFinding]] = defaultdict(list)
    for finding in sorted(convictions(findings), key=_worst_first):
        blamed[finding.nodes[0]].append(finding)
    decision = Decision(limit=cap(share, sum(name in states for name in enrolled)))
    marked = {name for name, state in states.items() if state.drained_for is not None}
    for name in dict.fromkeys([*blamed, *ledger, *sorted(marked)]):
        if name in enrolled or name in ledger:
            _place(decision, name, blamed.get(name, ()), states.get(name), ledger.get(name))
    room = decision.limit - len(marked.intersection(decision.positions)) - len(decision.at(Position.DRAINING))
    for name in decision.at(Position.HELD_BACK)[: max(0, room)]:
        decision.positions[name], decision.ledger[name] = Position.DRAINING, frozenset()
    for name in decision.at(Position.DRAINING, Position.DRAINED):
        decision.reasons[name] = reason_for(blamed[name][0])
    return decision


def convictions(findings: Iterable[OpenFinding]) -> list[OpenFinding]:
    """Those that call for a drain. Crashes in two workloads confirm each other."""
    of_nodes = [finding for finding in findings if finding.about is About.NODE]
    counts = Counter(finding.nodes for finding in of_nodes)
    return [finding for finding in of_nodes if finding.confirmed or counts[finding.nodes] > 1]


def cap(share: float, nodes: int) -> int:
    """Rounded down, but a small fleet that has opted in gets one."""
    return max(1, math.floor(round(share * nodes, 6)))


def _place(
    decision: Decision,
    name: str,
    findings: Sequence[OpenFinding],
    state: NodeState | None,
    answered: frozenset[int] | None,
) -> None:
    """A node that should be drained is held back here, and let through once the room is known."""
    ids = frozenset(finding.id for finding in findings)
    if answered and (ids or state is None):
        decision.ledger[name] = answered
    if state is None:
        if ids:
            decision.positions[name] = Position.UNKNOWN
    elif state.drained_for is not None and not ids and answered is None:
        # From before the state folder was lost or restored. Nothing shows that the node has been repaired.
        decision.positions[name] = Position.LEFT_ALONE
    elif state.drained_for is not None:
        decision.ledger[name] = ids
        # Lifting the drain would let jobs onto a node that is waiting for its reboot.
        closed = Position.LEFT_ALONE if state.rebooting else Position.RESUMING
        decision.positions[name] = Position.DRAINED if ids else closed
        if ids and state.drained_for not in ids:
            decision.reword.append(name)
    elif not ids:
        return
    elif not state.in_service:
        decision.positions[name] = Position.LEFT_ALONE
    elif answered == frozenset():
        decision.positions[name], decision.ledger[name] = Position.DRAINING, frozenset()
    else:
        decision.positions[name] = Position.OVERRULED if answered and ids <= answered else Position.HELD_BACK


def _worst_first(finding: OpenFinding) -> tuple[bool, float, int]:
    """A node that breaks jobs goes before one that slows them."""
    return finding.kind is not Kind.INTEGRITY, -(finding.size or 0), finding.id
