"""Did the measurements meet the plan's `expect` or, where it has none, their metric's own floor?"""

import math
from collections.abc import Iterator, Sequence

from collector import wording
from collector.model import Job, Measurement, Verdict
from collector.plans.model import Expectation, Step
from collector.verdicts.check import Check
from collector.verdicts.finding import About, Finding, Kind
from collector.verdicts.readings import Reading, subject, subjects_of, telling
from workloads.spec import Workload
from workloads.units import format_quantity


def unchecked(step: Step, job: Job) -> Iterator[Finding]:
    """A limit that applied to nothing is never a pass."""
    for expectation in step.expect if job.completed else ():
        matches = _matches(expectation, job)
        wanted = f"the expectation of {expectation.metric} {wording.point(expectation.where)}".strip()
        if not matches:
            yield Finding(Verdict.INCONCLUSIVE, f"{wanted} matches no measurement", job.nodes, About.GROUP)
        elif expectation.share_of_ceiling and not all(measurement.ceiling for measurement in matches):
            reason = f"{wanted} is a share of the hardware's ceiling, which is not known"
            yield Finding(Verdict.INCONCLUSIVE, reason, job.nodes, About.GROUP)


class Floor(Check):
    """One expectation. A job's reading is its worst point, scored by its margin over the limit."""

    kind = Kind.FLOOR
    _minimum_name = "the expected minimum"

    def __init__(self, expectation: Expectation, jobs: Sequence[Job]) -> None:
        self._expectation = expectation
        self._worst: dict[tuple[int, tuple[str, ...]], Measurement] = {}
        readings: dict[tuple[int, tuple[str, ...]], Reading] = {}
        for job in telling(jobs):
            # Worst last. A job that broke off has not shown that its other points are good.
            for measurement in sorted(self._covered(job), key=self._margin, reverse=True):
                if job.ran_to_its_end or self._margin(measurement) < 0:
                    key = job.number, subjects_of(measurement)
                    self._worst[key] = measurement
                    readings[key] = Reading(key[1], job, measurement.value, self._margin(measurement))
        super().__init__(list(readings.values()))

    def is_bad(self, reading: Reading, subject: str) -> bool:
        return reading.score < 0

    def describe(self, readings: Sequence[Reading], subject: str) -> str:
        _, measurement = self._typical(readings)
        minimum, maximum = self._limits(measurement)
        limit, side = (
            (minimum, f"below {self._minimum_name}")
            if measurement.value < minimum
            else (maximum, "above the expected maximum")
        )
        value, reference = wording.distinct(measurement.value, limit, measurement.unit)
        effect = f"{wording.percent(abs(measurement.value / limit - 1))} " if limit else ""
        where = f" ({wording.point(measurement.labels)})" if measurement.labels else ""
        return f"{measurement.metric} {value} is {effect}{side} of {reference}{where}"

    def _covered(self, job: Job) -> list[Measurement]:
        return _matches(self._expectation, job)

    def _typical(self, readings: Sequence[Reading]) -> tuple[Job, Measurement]:
        typical = sorted(readings, key=lambda reading: reading.score)[len(readings) // 2]
        return typical.job, self._worst[typical.job.number, typical.subjects]

    def _limits(self, measurement: Measurement) -> tuple[float, float]:
        expectation = self._expectation
        minimum = -math.inf if expectation.minimum is None else expectation.minimum
        if expectation.share_of_ceiling and measurement.ceiling:
            minimum = expectation.share_of_ceiling * measurement.ceiling
        return minimum, math.inf if expectation.maximum is None else expectation.maximum

    def _margin(self, measurement: Measurement) -> float:
        minimum, maximum = self._limits(measurement)
        return min(measurement.value - minimum, maximum - measurement.value)


class DefaultFloor(Floor):
    """A metric's own floor, for each headline that has a ceiling and that no expectation speaks of."""

    _minimum_name = "the floor"

    def __init__(self, metric: str, share: float, step: Step, jobs: Sequence[Job]) -> None:
        self._share, self._step = share, step
        super().__init__(Expectation(metric, share_of_ceiling=share), jobs)

    def describe(self, readings: Sequence[Reading], subject: str) -> str:
        job, measurement = self._typical(readings)
        ceiling = format_quantity(measurement.ceiling or 0, measurement.unit)
        origin = f"{wording.percent(self._share)} of the hardware's ceiling of {ceiling}"
        return f"{super().describe(readings, subject)}, which is {origin}{_sources(job, measurement)}"

    def _covered(self, job: Job) -> list[Measurement]:
        return [
            measurement
            for measurement in super()._covered(job)
            if measurement.headline
            and measurement.ceiling
            and not any(_applies(expectation, measurement) for expectation in self._step.expect)
        ]


def defaults(step: Step, workload: Workload | None, jobs: Sequence[Job]) -> list[DefaultFloor]:
    metrics = workload.metrics if workload else ()
    floors = (DefaultFloor(metric.name, metric.floor, step, jobs) for metric in metrics if metric.floor)
    return [floor for floor in floors if floor.readings]


def _sources(job: Job, measurement: Measurement) -> str:
    """A rank may record what sets a device's ceiling, as `DEVICE.ceiling`."""
    sources = {
        subject(node, device): source
        for node, device in measurement.devices.items()
        if (source := job.fingerprints.get(node, {}).get(f"{device}.ceiling"))
    }
    if len(set(sources.values())) > 1:
        return f" ({'; '.join(f'{name} has a {source}' for name, source in sources.items())})"
    return "".join(f" ({source})" for source in set(sources.values()))


def _applies(expectation: Expectation, measurement: Measurement) -> bool:
    return (
        measurement.metric == expectation.metric and expectation.where.items() <= measurement.labels.items()
    )


def _matches(expectation: Expectation, job: Job) -> list[Measurement]:
    return [measurement for measurement in job.measurements if _applies(expectation, measurement)]
