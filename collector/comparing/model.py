"""What is compared, and what comes of it."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from collector import wording
from collector.model import Measurement, Verdict


class Change(enum.StrEnum):
    """In order of interest."""

    WORSE = "worse"
    BETTER = "better"
    TOO_FEW = "too few repeats"
    NONE = "no change"


class Point(NamedTuple):
    """What is measured alike on each side."""

    step: str
    """Its workload, numbered if the plan has it more than once: `collective #2`. Empty for trace folders."""
    metric: str
    labels: tuple[tuple[str, str], ...]
    unit: str
    higher_is_better: bool

    @property
    def name(self) -> str:
        return " ".join(filter(None, [self.step, self.metric, wording.point(dict(self.labels))]))


@dataclass(frozen=True)
class Side:
    """A variant, one or more runs, or a folder of traces."""

    name: str
    values: Mapping[Point, Sequence[float]]
    """One for each repeat, over all of its groups and devices."""
    measurements: Mapping[str, Sequence[Sequence[Measurement]]] = field(default_factory=dict)
    """By `Point.step`, everything that each whole repeat measured, for charts."""
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    """With its parameters, as `params.NAME`, and its `nodes`."""
    failures: Sequence[str] = ()
    runs: Sequence[str] = ()
    """The ids of those that it comes from."""
    misses: Mapping[str, str] = field(default_factory=dict)
    """By id, why a run failed although its jobs ran properly, as by missing an `expect`."""


@dataclass(frozen=True)
class Difference:
    point: Point
    side: str
    baseline: float
    value: float
    """Like `baseline`, a geometric mean over the repeats."""
    effect: float | None
    """The share by which `value` exceeds `baseline`; None if that is zero."""
    interval: tuple[float, float] | None
    """Of the effect, at over 95% for all of the comparison's differences together."""
    repeats: tuple[int, int]
    """Of the baseline, and of the side."""
    change: Change


@dataclass(frozen=True)
class Comparison:
    name: str
    baseline: Side
    tests: Sequence[Side]
    differences: Sequence[Difference]
    """Point by point, and within a point side by side."""
    changes: Mapping[str, Sequence[str]]
    """By side, how its fingerprint differs, if both have one: `env.NCCL_ALGO Ring → Tree`."""
    notes: Sequence[str] = ()

    @property
    def verdict(self) -> Verdict:
        if any(difference.change is Change.WORSE for difference in self.differences):
            return Verdict.FAIL
        judged = {difference.side for difference in self.differences if min(difference.repeats) > 1}
        is_whole = not self.baseline.failures and all(s.name in judged and not s.failures for s in self.tests)
        return Verdict.PASS if is_whole else Verdict.INCONCLUSIVE

    def of(self, side: Side) -> list[Difference]:
        return [difference for difference in self.differences if difference.side == side.name]
