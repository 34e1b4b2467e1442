"""Applying every check to the jobs of one step at one group size."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from collector import wording
from collector.model import Job, Verdict
from collector.plans.model import Aim, Plan, Step
from collector.verdicts import completeness, floor, integrity, peers, readings
from collector.verdicts.baselines import STEADY_RUNS, Baselines
from collector.verdicts.check import Check
from collector.verdicts.duplicates import one_per_fault
from collector.verdicts.failures import Failures
from collector.verdicts.finding import About, Finding, Kind, attributed
from collector.verdicts.history import FleetShift, History
from collector.verdicts.isolation import Isolation
from collector.verdicts.needs import Needs, Rules
from collector.verdicts.noise import Norm, Weight
from collector.verdicts.paths import Paths, of_nodes_alone
from collector.verdicts.readings import Reading, Series, node_of
from rackproof.causes import Cause
from workloads.spec import Workload

DIAGNOSIS_ROUNDS = 3
_ROUNDS = 5
_MOST_ROUNDS = 8


class Inquiry:
    """`findings` are what stands if nothing more is run, and `needs` what would tell more.

    It is a pure function of its arguments.
    """

    def __init__(
        self,
        plan: Plan,
        step: Step,
        workload: Workload | None,
        jobs: Sequence[Job],
        baselines: Baselines,
        batch: int | None = None,
    ) -> None:
        """With `batch`, only its rounds count as spent. The other batches' jobs are evidence."""
        self._plan, self._step, self.jobs = plan, step, jobs
        self.rounds = len({job.order.round for job in jobs if batch in (None, job.order.batch)})
        self.may_go_on = self.rounds < _MOST_ROUNDS
        self.findings: list[Finding] = []
        self.notes: list[tuple[str, str]] = []
        """Each with the node that it is about."""
        self.needs = Needs()
        self.measured: set[str] = set()
        self.stranded: dict[str, str] = {}
        """Nodes whose job came to nothing because of another node, and why."""
        self.suspects: set[str] = set()
        self.norms: dict[Series, Norm] = {}
        self.well_among_peers: dict[Series, set[str]] = {}
        self.had_baselines = False
        self._noisy: dict[str, str] = {}
        self._noted: dict[str, set[str]] = defaultdict(set)
        excuse = workload.not_compared(step.parameters) if workload and workload.not_compared else ""
        self.readings = readings.collect(plan, step, workload, jobs) if workload and not excuse else {}
        if excuse:
            self._noted[f"{step.workload} is not compared with peers or history: {excuse}"].update(plan.nodes)

        pair_failures = self._check_integrity()
        self.available = set(plan.nodes) - {f.nodes[0] for f in self.findings if f.about is About.NODE}
        if pair_failures:
            self._isolate(Failures(jobs, pair_failures))
        for expectation in step.expect:
            self._isolate(floor.Floor(expectation, jobs))
        for default in floor.defaults(step, workload, jobs):
            self._isolate(default)
        for series, found in self.readings.items():
            self._against_peers(series, found)
            self._against_history(History(series, found, baselines.get(series.key, {})))
        if self._rules.rounds_left <= 0:
            # More evidence against a convicted node is not worth an extra round.
            convicted = {
                f.nodes[0] for f in self.findings if f.about is About.NODE and f.verdict is Verdict.FAIL
            }
            self.needs.retests = [retest for retest in self.needs.retests if retest.node not in convicted]
        self.findings = [*one_per_fault(self.findings), *completeness.check(plan, jobs)]
        self.notes += [(node, text) for text, nodes in self._noted.items() for node in nodes]

    @property
    def is_noisy(self) -> bool:
        return bool(self._noisy)

    @property
    def unmeasured(self) -> set[str]:
        """Nodes of which nothing is known yet."""
        return self.available.difference(self.measured, self.suspects, *(f.nodes for f in self.findings))

    @functools.cached_property
    def _rules(self) -> Rules:
        thorough = self._plan.aim is Aim.DIAGNOSE
        judged: Counter[str] = Counter()
        for found in self.readings.values():
            judged.update({name for reading in found for name in reading.subjects})
        per_node: Counter[str] = Counter()
        for name, count in judged.items():
            per_node[node_of(name)] += count
        return Rules(
            rounds_left=(DIAGNOSIS_ROUNDS if thorough else _ROUNDS) - self.rounds,
            may_overrun=self.may_go_on,
            series=max(per_node.values(), default=1),
            available=self.available,
            switches=self._plan.switches,
            thorough=thorough,
        )

    def _check_integrity(self) -> dict[int, Finding]:
        """Returns the failures of pairs, which other partners can pin on one member."""
        pair_failures = {}
        for job in self.jobs:
            found = [*integrity.check(job), *floor.unchecked(self._step, job)]
            for finding in found:
                if len(job.nodes) == 2 and finding.about is About.GROUP and finding.verdict is Verdict.FAIL:
                    pair_failures[job.number] = finding
                else:
                    self.findings.append(finding)
            if job.completed:
                self.measured.update(job.nodes)
            else:
                self.measured.update(_measured_alone(job))
                self.stranded |= dict.fromkeys(job.nodes, f"not measured because of {attributed(found)[0]}")
        if software := integrity.software_fault(self.jobs):
            self.findings = [software, *(f for f in self.findings if f.verdict is not Verdict.FAIL)]
            self.may_go_on = False
            return {}
        return pair_failures

    def _isolate(self, check: Check, found: Sequence[Reading] = ()) -> set[str]:
        """Returns the check's suspects. `found` are its readings, if it was not given them all."""
        isolation = Isolation(check, self._rules, self.needs)
        paths = Paths(check, found or check.readings, isolation.suspects, self._rules, self.needs)
        self.findings += isolation.findings + paths.findings
        self.notes += isolation.notes + paths.notes
        self.suspects |= {node_of(name) for name in isolation.suspects}
        return isolation.suspects

    def _note_for_all(self, found: Iterable[Reading], text: str) -> None:
        self._noted[text].update(*(reading.job.nodes for reading in found))

    def _against_peers(self, series: Series, found: Sequence[Reading]) -> None:
        if not peers.have_enough(found):
            some_have = any(map(peers.have_enough, self.readings.values()))
            what = f"{series.workload} {series.metric}" if some_have else series.workload
            self._note_for_all(found, f"{what} has too few peers to compare with")
            return
        check = peers.Peers(series, of_nodes_alone(found, series.effect))
        self.well_among_peers[series] = check.of.keys() - self._isolate(check, found)
        if check.norm:
            self.norms[series] = check.norm
        if note := check.note_on_noise():  # One point of a metric speaks for the others.
            self._note_for_all(found, self._noisy.setdefault(series.metric, note))

    def _against_history(self, check: History) -> None:
        if len(check.pinned) < len(check.of):
            new = (own[0] for name, own in check.of.items() if name not in check.pinned)
            workload = check.series.workload
            self._note_for_all(new, f"{workload} has no baseline yet; that takes {STEADY_RUNS} steady runs")
        if check.pinned:
            self.had_baselines = True
            self._isolate(check)
        if check.shift:
            self._pursue_shift(FleetShift(check))

    def _pursue_shift(self, shift: FleetShift) -> None:
        weight = shift.weigh(self._rules.series)
        if weight is Weight.TOO_SMALL:
            return
        # Its readings are medians over groups, so three are enough however many series there are.
        confirmed = weight is Weight.CONVINCING and len(shift.deficits) >= DIAGNOSIS_ROUNDS
        if not confirmed and self._rules.rounds_left > 0:
            self.needs.reshuffle.update(shift.nodes)
        if weight is Weight.DOUBTFUL:
            self._noted[f"possible {shift.describe()}, too small or too noisy to tell"].update(shift.nodes)
            return
        rounds = wording.count(len(shift.deficits), "round") + ("" if confirmed else ", not confirmed")
        reason = f"{shift.describe()}, in {rounds}. {shift.cause()}"
        verdict = Verdict.FAIL if confirmed else Verdict.INCONCLUSIVE
        self.findings.append(
            Finding(verdict, reason, shift.nodes, About.FLEET, Kind.HISTORY, shift.subjects, shift.slowdown())
        )


def _measured_alone(job: Job) -> set[str]:
    """Nodes whose results are their own, and so lose nothing when a peer's device fails."""
    if not job.ran_to_its_end or any(len(m.nodes) > 1 for m in job.measurements):
        return set()
    return {m.nodes[0] for m in job.measurements if job.endings[m.nodes[0]].cause is Cause.COMPLETED}
