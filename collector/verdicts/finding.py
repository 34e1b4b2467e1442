"""What a check concludes."""

import enum
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from collector import ranges
from collector.model import Verdict
from collector.verdicts.readings import Series


class Kind(enum.StrEnum):
    """Which check found it."""

    INTEGRITY = enum.auto()
    FLOOR = enum.auto()
    PEERS = enum.auto()
    HISTORY = enum.auto()


class About(enum.StrEnum):
    """Only a finding about a node blames one."""

    NODE = enum.auto()
    GROUP = enum.auto()
    PATH = enum.auto()
    SWITCH = enum.auto()
    FABRIC = enum.auto()
    FLEET = enum.auto()
    SOFTWARE = enum.auto()


@dataclass(frozen=True, slots=True)
class Slowdown:
    series: Series
    value: float
    reference: float

    @property
    def size(self) -> float:
        return abs(self.value / self.reference - 1)


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Verdict
    reason: str
    nodes: tuple[str, ...]
    about: About = About.NODE
    kind: Kind = Kind.INTEGRITY
    subjects: tuple[str, ...] = ()
    """Whose later readings show whether it has recovered."""
    slowdown: Slowdown | None = None
    confirmed: bool = True
    """False for one crash or hang, which a `kill` or a stuck file server also causes on a healthy node."""


def attributed(findings: Iterable[Finding], named: Collection[About] = (About.NODE,)) -> tuple[str, ...]:
    """Each reason once, after the nodes that it is about if it is one of the `named`."""
    nodes: dict[str, list[str]] = defaultdict(list)
    for finding in findings:
        nodes[finding.reason] += finding.nodes if finding.about in named else ()
    return tuple(f"{ranges.fold(names)}: {reason}" if names else reason for reason, names in nodes.items())
