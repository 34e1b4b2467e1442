"""When an open finding may be cleared: only by a run that repeats its check, and passes it."""

import functools
import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from collector.model import Job
from collector.plans.model import Expectation, Step
from collector.verdicts import floor
from collector.verdicts.finding import About, Kind
from collector.verdicts.noise import SUSPECT_SHARE
from collector.verdicts.readings import Reading, Series
from workloads.catalogue import catalogue


@dataclass(frozen=True)
class OpenFinding:
    id: int
    about: About
    kind: Kind
    reason: str
    nodes: tuple[str, ...]
    subjects: tuple[str, ...]
    step: Step
    """What to run to check it again."""
    series: str | None
    value: float | None
    reference: float | None
    run_id: int
    opened_at: float
    seen_at: float
    confirmed: bool = True
    """False until a second run has seen it, if it is one crash or hang."""

    @property
    def size(self) -> float | None:
        return abs(self.value / self.reference - 1) if self.value and self.reference else None

    @property
    def metric(self) -> str:
        return str(json.loads(self.series)["metric"]) if self.series else ""

    @property
    def unit(self) -> str:
        return str(json.loads(self.series)["unit"]) if self.series else ""


@dataclass
class Evidence:
    """What one step showed to be well."""

    step: Step
    """With the size that its groups had, even if the plan said `all`."""
    jobs: Sequence[Job]
    readings: Mapping[Series, Sequence[Reading]]
    well_among_peers: Mapping[Series, Collection[str]]
    passed: Collection[str]
    good_switches: Collection[str]

    def clears(self, finding: OpenFinding, *, trust_peers: bool = False) -> bool:
        """`trust_peers` is for a run whose peers are known to be good. Any other might be all bad."""
        step, old = self.step, finding.step
        if (step.workload, step.runtime.name) != (old.workload, old.runtime.name):
            return False
        if finding.about is About.SWITCH:
            return _same_work(step, old) and all(name in self.good_switches for name in finding.subjects)
        if finding.series is None or finding.reference is None:
            # Software that works anywhere works, and a large fleet is seldom all there at once.
            enough = any if finding.about is About.SOFTWARE else all
            return self._repeats(finding) and enough(node in self.passed for node in finding.nodes)
        if finding.series not in self._best_scores:
            return False
        series, best = self._best_scores[finding.series]
        # Well inside the minimum effect, so that a finding does not open and clear by turns.
        limit = series.score(finding.reference) - SUSPECT_SHARE * series.effect
        trusted = self.well_among_peers.get(series, ()) if trust_peers and finding.kind is Kind.PEERS else ()
        well = [best.get(name, -math.inf) >= limit or name in trusted for name in finding.subjects]
        if finding.about is About.NODE:
            return all(well) and (finding.nodes[0] in self.passed or not trust_peers)
        return 2 * sum(well) > len(well)

    def _repeats(self, finding: OpenFinding) -> bool:
        """An easier test proves nothing: one rank alone cannot show that a link works again."""
        step, old = self.step, finding.step
        size, old_size = step.group_size or 1, old.group_size or 1
        if not _same_work(step, old) or step.ranks_per_node != old.ranks_per_node:
            return False
        # Both ends of a bad path pass with other partners.
        if finding.about is About.PATH and finding.subjects and not self._ran_together(finding.nodes):
            return False
        if finding.kind is not Kind.FLOOR:
            return size >= old_size if old_size > 1 else size == 1
        if finding.about is About.NODE and self._is_below_default_floor(finding):
            return False
        # A limit that no node could be blamed for missing may simply have been wrong.
        covers = _as_strict if finding.about is About.NODE else _same_points
        return size == old_size and all(any(covers(new, was) for new in step.expect) for was in old.expect)

    def _is_below_default_floor(self, finding: OpenFinding) -> bool:
        """It may have passed only because this step has an `expect` in the floor's place."""
        floors = floor.defaults(finding.step, catalogue().get(finding.step.workload), self.jobs)
        return any(not set(finding.subjects).isdisjoint(default.suspects()) for default in floors)

    def _ran_together(self, nodes: Collection[str]) -> bool:
        return any(job.completed and set(nodes) <= set(job.nodes) for job in self.jobs)

    @functools.cached_property
    def _best_scores(self) -> Mapping[str, tuple[Series, Mapping[str, float]]]:
        """By the key of the series."""
        return {series.key: (series, _best(found)) for series, found in self.readings.items()}


def _best(readings: Sequence[Reading]) -> dict[str, float]:
    ranked = sorted(readings, key=lambda reading: reading.score)
    return {name: reading.score for reading in ranked for name in (*reading.subjects, reading.path)}


def _same_work(step: Step, other: Step) -> bool:
    """As JSON, since a stored step has lists for tuples."""
    return json.dumps(step.parameters, sort_keys=True) == json.dumps(other.parameters, sort_keys=True)


def _same_points(new: Expectation, old: Expectation) -> bool:
    return new.metric == old.metric and new.where.items() <= old.where.items()


def _as_strict(new: Expectation, old: Expectation) -> bool:
    def at_least(one: float | None, other: float | None) -> bool:
        return other is None or (one is not None and one >= other)

    return (
        _same_points(new, old)
        and at_least(new.minimum, old.minimum)
        and at_least(new.share_of_ceiling, old.share_of_ceiling)
        and (old.maximum is None or (new.maximum is not None and new.maximum <= old.maximum))
    )
