"""The latest value of each exported series."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from collector.exporter.exposition import Row, Template, template
from collector.exporter.telemetry import Snapshot
from collector.model import Job, Purpose, Run, RunState, Stage, Verdict
from workloads.catalogue import catalogue
from workloads.parameters import significant
from workloads.spec import Metric, Scope, Workload
from workloads.units import Unit

RESULT_SECONDS = 8 * 86400
"""Long enough for a weekly run."""
SAMPLE_SECONDS = 60
"""Long enough for the last value of a job to be scraped."""
_MOST_SERIES_PER_NODE = 500

_SUFFIXES = {
    Unit.BYTES: "_bytes",
    Unit.SECONDS: "_seconds",
    Unit.BYTES_PER_SECOND: "_bytes_per_second",
    Unit.RATIO: "_ratio",
}


@dataclass(frozen=True, slots=True)
class Point:
    value: float
    description: str
    expires_at: float


class Series:
    def __init__(self) -> None:
        self.by_node: dict[str, dict[Template, Point]] = defaultdict(dict)
        """Each node's series, the longest unchanged first."""
        self.telemetry: dict[str, Snapshot] = {}
        self.runs: Counter[Verdict] = Counter()
        self.measurements = 0
        self.certificate: tuple[float, bool] | None = None
        """When the one that is served expires, and whether it should have been renewed by now."""

    def of_node(self, node: str, now: float) -> Iterator[Row]:
        """Those that have not expired. It may be called on any thread."""
        points = self.by_node.get(node, {}).copy()
        if fresh := {each: point.value for each, point in points.items() if point.expires_at > now}:
            yield Row(tuple(fresh), list(fresh.values()))
        if (snapshot := self.telemetry.get(node)) and snapshot.expires_at > now:
            yield snapshot.row

    def count(self, run: Run) -> None:
        if run.outcome:
            self.runs[run.outcome.verdict] += 1

    def add_results(self, run: Run, job: Job) -> None:
        step = run.plan.steps[job.order.step]
        workload = catalogue().get(step.workload)
        if workload is None or job.finished_at is None or job.order.stage is not Stage.GROUPS:
            return
        expires_at = job.finished_at + RESULT_SECONDS
        # Whatever makes two results unlike is a label, or one would overwrite the other.
        context = significant(workload.parameters, step.parameters)
        context = {name: text for name, text in context.items() if text} | {
            "workload": workload.name,
            "runtime": step.runtime.name,
            "group_size": str(len(job.nodes)),
        }
        for measurement in job.measurements:
            metric = workload.metric(measurement.metric)
            if not measurement.headline or metric is None:
                continue
            labels = {
                name: measurement.labels[name] for name in workload.labels if name in measurement.labels
            }
            point = Point(measurement.value, f"Latest result: {metric.description}.", expires_at)
            # The `device` label is that of the node that reported.
            for node in measurement.nodes[:1] if metric.scope is Scope.DEVICE else measurement.nodes:
                ranks = {"ranks_per_node": str(job.ranks.get(node, ""))}
                # A retest would give a good node the reading of the suspect that it was lent to.
                if job.order.purpose is Purpose.MEASURE:
                    self._set(node, f"rackproof_{_name(metric)}", labels | context | ranks, point)
                when = Point(job.finished_at, "When the workload last gave a result on the node.", expires_at)
                self._set(
                    node, "rackproof_last_measurement_timestamp_seconds", {"workload": workload.name}, when
                )

    def add_verdicts(self, run: Run) -> None:
        if run.state is not RunState.FINISHED or run.outcome is None or run.finished_at is None:
            return
        parts: dict[tuple[str, str], list[Verdict]] = defaultdict(list)
        for step, verdicts in zip(run.plan.steps, run.outcome.by_step, strict=False):
            for node, verdict in verdicts.items() if not step.runtime.against else ():
                parts[node, step.workload].append(verdict)
        for (node, workload), found in parts.items():
            for verdict in Verdict:
                is_it = verdict is Verdict.of_whole(found)
                point = Point(is_it, "1 for the node's latest verdict.", run.finished_at + RESULT_SECONDS)
                self._set(
                    node, "rackproof_node_verdict", {"workload": workload, "verdict": verdict.value}, point
                )

    def add_samples(self, node: str, workload: Workload, values: Mapping[str, float], now: float) -> None:
        for metric in workload.metrics:
            if metric.name in values:
                point = Point(
                    values[metric.name], f"The running job's latest {metric.name}.", now + SAMPLE_SECONDS
                )
                self._set(node, f"rackproof_live_{_name(metric)}", {"workload": workload.name}, point)

    def expire(self, now: float) -> None:
        for node, points in self.by_node.items():
            self.by_node[node] = {key: point for key, point in points.items() if point.expires_at > now}

    def _set(self, node: str, name: str, labels: Mapping[str, str], point: Point) -> None:
        points = self.by_node[node]
        key = _template(name, point.description, tuple(labels.items()))
        points.pop(key, None)
        points[key] = point
        if len(points) > _MOST_SERIES_PER_NODE:
            del points[next(iter(points))]


@functools.lru_cache(maxsize=2**14)
def _template(name: str, description: str, labels: tuple[tuple[str, str], ...]) -> Template:
    return template(name, description, tuple((_legal(label), value) for label, value in labels))


def _name(metric: Metric) -> str:
    suffix = _SUFFIXES.get(metric.unit, "")
    return _legal(metric.name).removesuffix(suffix) + suffix


@functools.lru_cache(maxsize=2**10)
def _legal(name: str) -> str:
    return re.sub(r"\W|^\d", "_", name, flags=re.ASCII)
