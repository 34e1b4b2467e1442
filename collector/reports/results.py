"""What a step measured, as a table of its headline points and as charts."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from collector import ranges, wording
from collector.model import Job, Measurement, Purpose, Run, RunKind, Stage, Verdict
from collector.plans.model import Step
from collector.plans.writing import written
from collector.reports import charts
from collector.reports.charts import Chart, Curve, Subject, Value
from collector.reports.text import count
from collector.verdicts.readings import collect, members
from workloads.catalogue import catalogue
from workloads.spec import Better, Workload

_MOST_CHARTS = 12
_MOST_ROWS = 40
# No measurement is so large or so small, and the arithmetic of an axis would overflow.
LARGEST, _SMALLEST = 1e30, 1e-30


@dataclass(frozen=True)
class Row:
    metric: str
    point: str
    unit: str
    count: int
    lowest: float
    median: float
    highest: float


@dataclass(frozen=True)
class Results:
    rows: Sequence[Row]
    charts: Sequence[Chart]
    left_out: int
    """Rows and charts."""


def first_jobs(run: Run, index: int) -> list[Job]:
    """A step's, without retests, which were chosen for being suspect."""
    own = (index, Purpose.MEASURE, Stage.GROUPS)
    return [job for job in run.jobs if (job.order.step, job.order.purpose, job.order.stage) == own]


def of_step(run: Run, index: int) -> Results:
    step = run.plan.steps[index]
    jobs = first_jobs(run, index)
    verdicts = run.outcome.by_step[index] if run.outcome and index < len(run.outcome.by_step) else {}
    failed = {node for node, verdict in verdicts.items() if verdict is Verdict.FAIL}
    rows, drawn = list(_rows(jobs)), []
    if workload := catalogue().get(step.workload):
        # Nothing says that imported logs are of like hardware, and they may name no node.
        drawn = [] if run.kind is RunKind.IMPORT else list(_peers(run, step, workload, jobs, failed))
        drawn += _curves(run, workload, jobs, failed)
        # Bandwidth says most about a node, so it goes first.
        drawn.sort(key=lambda chart: (not chart.subject.higher_is_better, chart.subject.metric))
    left_out = max(0, len(rows) - _MOST_ROWS) + max(0, len(drawn) - _MOST_CHARTS)
    return Results(rows[:_MOST_ROWS], drawn[:_MOST_CHARTS], left_out)


def parameters(step: Step) -> dict[str, str]:
    return written(step.workload, step.parameters)


def _rows(jobs: Sequence[Job]) -> Iterator[Row]:
    points = defaultdict(list)
    for m in (m for job in jobs for m in job.measurements if m.headline):
        points[m.metric, wording.point(_without(m.labels, "device")), m.unit].append(m.value)
    for key, values in points.items():
        yield Row(*key, len(values), min(values), statistics.median(values), max(values))


def _peers(
    run: Run, step: Step, workload: Workload, jobs: Sequence[Job], failed: set[str]
) -> Iterator[Chart]:
    """Only results that the verdicts take to be alike share a chart."""
    found = collect(run.plan, step, workload, jobs)
    for series, readings in found.items():
        values = [
            Value(
                _name(reading.subjects),
                reading.value,
                any(node in failed for name in reading.subjects for node in members(name, reading.job)),
                reading.job.number,
            )
            for reading in sorted(readings, key=lambda reading: ranges.natural(reading.subjects[0]))
            if _SMALLEST < reading.value < LARGEST
        ]
        if len(values) < 2:
            continue
        others = [other for other in found if (other.metric, other.labels) == (series.metric, series.labels)]
        telling = {
            "classes": " + ".join(series.classes),
            "group_size": f"groups of {series.group_size}",
            "ranks": f"{' and '.join(map(str, series.ranks))} ranks a node",
            "accelerator": series.accelerator,
            "switches": "within a switch" if series.switches == 1 else f"across {series.switches} switches",
        }
        detail = [text for name, text in telling.items() if len({getattr(o, name) for o in others}) > 1]
        point = ", ".join(filter(None, [wording.point(dict(series.labels)), *detail]))
        yield charts.peers(Subject(series.metric, series.unit, series.higher_is_better, point), values)


def _curves(run: Run, workload: Workload, jobs: Sequence[Job], failed: set[str]) -> Iterator[Chart]:
    metrics = {metric.name: metric for metric in workload.metrics if metric.headline}
    found: dict[tuple[str, str, str, int, str], dict[_Who, dict[int, float]]] = defaultdict(dict)

    for job in jobs:
        classes = " + ".join(sorted({run.plan.classes.get(node, "") for node in job.nodes}))
        for m in job.measurements:
            size, point = size_and_point(tuple(m.labels.items()))
            if size and m.metric in metrics and abs(m.value) < LARGEST:
                alike = found[m.metric, m.unit, point, len(job.nodes), classes]
                who = ((job.order.variant,), m.nodes) if run.kind is RunKind.IMPORT else _who(m)
                alike.setdefault(who, {})[size] = m.value
    for (metric, unit, point, size, classes), alike in found.items():
        given = [
            Curve(_name(subjects), by_size, not failed.isdisjoint(nodes))
            for (subjects, nodes), by_size in alike.items()
            if len(by_size) > 1
        ]
        if given:
            detail = [
                point,
                f"groups of {count(size, 'node')}" if size and len({key[3] for key in found}) > 1 else "",
                classes if len({key[4] for key in found}) > 1 else "",
            ]
            higher = metrics[metric].better is Better.HIGHER
            yield charts.curves(Subject(metric, unit, higher, ", ".join(filter(None, detail))), given)


@functools.lru_cache(maxsize=4096)
def size_and_point(labels: tuple[tuple[str, str], ...]) -> tuple[int, str]:
    """Where on which curve a measurement is. The size is zero if it is on none."""
    size = dict(labels).get("size", "")
    is_size = size.isdecimal() and len(size) < 20
    return int(size) if is_size else 0, wording.point(_without(dict(labels), "size", "device"))


_Who = tuple[tuple[str, ...], tuple[str, ...]]


def _who(measurement: Measurement) -> _Who:
    nodes, devices = measurement.nodes, measurement.devices
    return tuple(f"{node}:{devices.get(node, '')}" for node in nodes) if devices else nodes, nodes


@functools.lru_cache(maxsize=4096)
def _name(subjects: tuple[str, ...]) -> str:
    if len(subjects) == 1 or any(":" in name for name in subjects):
        return " ".join(subjects)
    return ranges.fold(subjects)


def _without(labels: Mapping[str, str], *names: str) -> dict[str, str]:
    return {name: value for name, value in labels.items() if name not in names}
