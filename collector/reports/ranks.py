"""Laying out where the time went: a breakdown of each timeline, and a heat map of ranks."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from collector import ranges
from collector.model import Measurement
from collector.verdicts.readings import subject
from workloads.catalogue import catalogue
from workloads.spec import EVERY_POINT, Scope
from workloads.units import Unit

Groups = Mapping[str, Sequence[Measurement]]
"""What each variant or group of nodes measured, with all of its repeats."""

_PARTS = {
    "trace_compute": "compute",
    "trace_exposed_communication": "exposed communication",
    "trace_exposed_memcpy": "exposed copies",
    "trace_idle": "idle",
}
_TRACED = ("trace_compute", "trace_exposed_communication", "trace_idle")
_MOST_BARS = 24
_MOST_NAMED_CELLS = 32
_SHADES = 5
_NARROWEST = 0.2
"""The shades span at least this share of a rank's time, so that noise never looks like a fault."""


@dataclass(frozen=True)
class Bar:
    name: str
    times: Sequence[float]

    @property
    def total(self) -> float:
        return sum(self.times)


@dataclass(frozen=True)
class Timeline:
    kind: ClassVar[str] = "timeline"
    parts: ClassVar[Sequence[str]] = tuple(_PARTS.values())
    detail: str
    bars: Sequence[Bar]
    left_out: int

    @property
    def longest(self) -> float:
        return max(bar.total for bar in self.bars)


class Cell(NamedTuple):
    name: str
    value: float
    shade: int


@dataclass(frozen=True)
class Strip:
    name: str
    cells: Sequence[Cell]
    step: float
    """From one shade to the next."""

    @property
    def columns(self) -> int:
        return 64 if len(self.cells) <= 256 else 128 if len(self.cells) <= 2048 else 256

    @property
    def highest(self) -> list[Cell]:
        """Of those that stand out. Naming the highest of equals would seem to blame them."""
        usual = statistics.median_low(cell.value for cell in self.cells)
        high = [cell for cell in self.cells if cell.value >= usual + self.step]
        return sorted(high, key=lambda cell: -cell.value)[:8]

    def path(self, shade: int) -> str:
        """Through the cells of one shade, on a grid of 10."""
        places = (divmod(index, self.columns) for index, cell in enumerate(self.cells) if cell.shade == shade)
        return "".join(f"M{10 * column} {10 * row}h9v9h-9z" for row, column in places)


@dataclass(frozen=True)
class HeatMap:
    kind: ClassVar[str] = "heat"
    metric: str
    detail: str
    strips: Sequence[Strip]
    starts: Sequence[float]
    """The value at which each shade starts."""

    @property
    def is_dense(self) -> bool:
        return any(len(strip.cells) > _MOST_NAMED_CELLS for strip in self.strips)


def timelines(detail: str, groups: Groups) -> Iterator[Timeline]:
    """One, if there are traces. Of very many groups it has the longest."""
    bars = []
    for name, measurements in groups.items():
        found = defaultdict(list)
        for m in measurements:
            if m.metric in _PARTS and "rank" not in m.labels:
                found[m.metric].append(m.value)
        bars.append(Bar(name, [statistics.fmean(found[metric] or [0]) for metric in _PARTS]))
    bars = [bar for bar in bars if bar.total > 0]
    shown = bars if len(bars) <= _MOST_BARS else sorted(bars, key=lambda bar: -bar.total)[:_MOST_BARS]
    if shown:
        yield Timeline(detail, shown, len(bars) - len(shown))


def are_from_the_host(groups: Groups) -> bool:
    return any(
        m.metric in _PARTS and m.labels.get("source") == "host" for own in groups.values() for m in own
    )


def heat_maps(detail: str, groups: Groups, workload: str) -> Iterator[HeatMap]:
    """All groups share one scale."""
    totals = [value for own in groups.values() for value in _by_rank(own, "trace_total").values()]
    for metric in (*_times_of_devices(workload), *_TRACED):
        found = {name: ranks for name, own in groups.items() if (ranks := _by_rank(own, metric))}
        if all(len(ranks) < 2 for ranks in found.values()):
            continue
        values = [value for ranks in found.values() for value in ranks.values()]
        whole = statistics.median(totals if totals and metric in _TRACED else values)
        low = min(values)
        step = max(max(values) - low, _NARROWEST * whole) / _SHADES or 1
        strips = [
            Strip(
                name,
                [Cell(who, v, min(_SHADES - 1, int((v - low) / step))) for who, v in ranks.items()],
                step,
            )
            for name, ranks in found.items()
        ]
        yield HeatMap(metric, detail, strips, [low + shade * step for shade in range(_SHADES)])


def _times_of_devices(workload: str) -> list[str]:
    """The metrics that give each device one time, in which a straggler shows."""
    metrics = catalogue()[workload].metrics if workload in catalogue() else ()
    return [
        m.name for m in metrics if (m.scope, m.unit, m.headline) == (Scope.DEVICE, Unit.SECONDS, EVERY_POINT)
    ]


def _by_rank(measurements: Sequence[Measurement], metric: str) -> dict[str, float]:
    """The mean of each one's repeats, in the order of their nodes."""
    found, fold = defaultdict(list), functools.cache(ranges.fold)
    for m in measurements:
        if m.metric == metric and "rank" in m.labels:
            found[f"{fold(m.nodes)} rank {m.labels['rank']}".strip()].append(m.value)
        elif m.metric == metric and len(m.devices) == 1:
            found[subject(*next(iter(m.devices.items())))].append(m.value)
    return {name: statistics.fmean(found[name]) for name in ranges.in_order(found)}
