"""Sorting headline measurements into series that may be compared."""

import functools
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from collector import ranges, wording
from collector.model import Job, Measurement
from collector.plans.model import Plan, Step
from rackproof.causes import Cause
from workloads.parameters import significant
from workloads.spec import Better, Workload


class Series(NamedTuple):
    """What like readings share. No software version, or an upgrade would hide its own regression."""

    workload: str
    metric: str
    unit: str
    higher_is_better: bool
    effect: float
    labels: tuple[tuple[str, str], ...]
    parameters: tuple[tuple[str, str], ...]
    group_size: int
    ranks: tuple[int, ...]
    accelerator: str
    switches: int
    runtime: str
    classes: tuple[str, ...]

    @property
    def key(self) -> str:
        """As stored. Without the minimum effect, so that changing one loses no baseline."""
        return json.dumps({name: value for name, value in self._asdict().items() if name != "effect"})

    def score(self, value: float) -> float:
        return math.log(value) if self.higher_is_better else -math.log(value)

    def value(self, score: float) -> float:
        return math.exp(score if self.higher_is_better else -score)

    def compare(self, value: float, reference: float, whose: str) -> str:
        """Such as `bus_bandwidth 187 GB/s is 52% below its peers' 392 GB/s (size=1GiB)`."""
        shown, against = wording.distinct(value, reference, self.unit)
        side = "below" if value < reference else "above"
        where = f" ({wording.point(dict(self.labels))})" if self.labels else ""
        effect = wording.percent(abs(value / reference - 1))
        return f"{self.metric} {shown} is {effect} {side} {whose} {against}{where}"


@dataclass(slots=True, eq=False)
class Reading:
    """What one job says of its subjects: nodes, `node:device`s, or a group too large to tell apart."""

    subjects: tuple[str, ...]
    job: Job
    value: float
    score: float
    """Higher is better."""

    @property
    def path(self) -> str:
        """The name under which a pair's own recovery is followed."""
        return " ".join(self.subjects)


def subjects_of(measurement: Measurement) -> tuple[str, ...]:
    if len(measurement.nodes) > 2:
        return (ranges.fold(measurement.nodes),)
    return tuple(sorted(subject(node, measurement.devices.get(node, "")) for node in measurement.nodes))


def subject(node: str, device: str = "") -> str:
    return f"{node}:{device}" if device else node


def node_of(name: str) -> str:
    return name.partition(":")[0]


def device_of(name: str) -> str:
    return name.partition(":")[2]


def members(name: str, job: Job) -> tuple[str, ...]:
    """The nodes that a subject of `job` stands for."""
    node = node_of(name)
    return (node,) if node in job.nodes else job.nodes


def by_subject(readings: Iterable[Reading]) -> dict[str, list[Reading]]:
    found = defaultdict(list)
    for reading in readings:
        for name in reading.subjects:
            found[name].append(reading)
    return dict(found)


def telling(jobs: Iterable[Job]) -> Iterator[Job]:
    """Not those stopped on every node: a tenant may have slowed one whose allocation was lost."""
    return (job for job in jobs if {ending.cause for ending in job.endings.values()} != {Cause.STOPPED})


def collect(
    plan: Plan, step: Step, workload: Workload, jobs: Sequence[Job]
) -> Mapping[Series, list[Reading]]:
    """Where a job measures the same subjects twice, as in both directions, the worse reading counts."""
    parameters = tuple(significant(workload.parameters, step.parameters).items())
    metrics = {metric.name: metric for metric in workload.metrics if metric.minimum_effect}
    found: dict[Series, list[Reading]] = {}

    # A large run has tens of thousands of measurements, and few series.
    @functools.cache
    def series_of(
        name: str, unit: str, labels: tuple[tuple[str, str], ...], place: _Place
    ) -> tuple[Series, list[Reading]]:
        metric = metrics[name]
        higher = metric.better is Better.HIGHER
        series = Series(
            workload.name,
            name,
            unit,
            higher,
            (place.accelerator == "cpu" and metric.minimum_effect_on_cpu) or metric.minimum_effect or 0,
            tuple(sorted(label for label in labels if label[0] != "device")),
            parameters,
            place.group_size,
            place.ranks,
            place.accelerator,
            # One pair cannot fill an uplink, so its rate is the same on any path. Its latency is not.
            1 if higher and place.nodes == 2 else place.switches,
            step.runtime.against or step.runtime.name,
            place.classes,
        )
        return series, found.setdefault(series, [])

    for job in telling(jobs):
        headlines = [m for m in job.measurements if m.headline and m.metric in metrics and m.value > 0]
        places = {nodes: _place(plan, job, nodes) for nodes in {m.nodes for m in headlines}}
        names: dict[object, tuple[str, ...]] = {}
        known: dict[tuple[int, tuple[str, ...]], Reading] = {}
        for m in headlines:
            series, readings = series_of(m.metric, m.unit, tuple(m.labels.items()), places[m.nodes])
            about = m.nodes, *m.devices.items()
            subjects = names.get(about) or names.setdefault(about, subjects_of(m))
            reading = Reading(subjects, job, m.value, series.score(m.value))
            same = known.setdefault((id(readings), subjects), reading)
            if same is reading:
                readings.append(reading)
            elif reading.score < same.score:
                same.value, same.score = reading.value, reading.score
    return found


class _Place(NamedTuple):
    """Where a measurement was taken."""

    nodes: int
    group_size: int
    ranks: tuple[int, ...]
    accelerator: str
    switches: int
    classes: tuple[str, ...]


def _place(plan: Plan, job: Job, nodes: Sequence[str]) -> _Place:
    return _Place(
        len(nodes),
        len(job.nodes),
        tuple(sorted({job.ranks.get(node, 0) for node in nodes})),
        job.accelerator,
        len({plan.switches.get(node) for node in nodes}),
        tuple(sorted({plan.classes.get(node, "") for node in nodes})),
    )
