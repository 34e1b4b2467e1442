"""One step from start to verdict: its own groups, their retests, and any search that follows."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from collector.model import Job, Order, Purpose, Stage, Verdict
from collector.plans.model import Aim, Plan
from collector.scheduling import envoys, search
from collector.scheduling.groups import Group, alike
from collector.scheduling.retests import plan_round, regroup, small_classes
from collector.verdicts import crossings, integrity, readings
from collector.verdicts.baselines import Baselines
from collector.verdicts.finding import About, Finding, Kind
from collector.verdicts.inquiry import DIAGNOSIS_ROUNDS, Inquiry
from collector.verdicts.uplinks import Uplinks
from workloads.spec import Workload

# The first round is within switches. A crossing that came to nothing may cost two more.
_UPLINK_ROUNDS = DIAGNOSIS_ROUNDS - 1
_MOST_UPLINK_ROUNDS = _UPLINK_ROUNDS + 2


def first_orders(plan: Plan, index: int) -> list[Order]:
    return [Order(index, group) for group in alike(plan, plan.nodes, plan.steps[index].group_size)]


class Batch(NamedTuple):
    """The nodes that jobs may be ordered on."""

    number: int | None
    """None to count the rounds of every batch."""
    nodes: frozenset[str]


class StepProgress:
    """`orders` are the next round's jobs, and `findings` what stands if those are never run."""

    def __init__(
        self,
        plan: Plan,
        index: int,
        workload: Workload | None,
        jobs: Sequence[Job],
        baselines: Baselines,
        batch: Batch | None = None,
    ) -> None:
        self._plan, self._index, self.step = plan, index, plan.steps[index]
        self.jobs = integrity.with_outages_excused([job for job in jobs if job.order.step == index])
        self._batch, self._at_hand = batch or Batch(None, frozenset(plan.nodes))
        self._own = [job for job in self.jobs if self._batch in (None, job.order.batch)]
        self._round = max((job.order.round for job in self._own), default=0) + 1
        self.orders: list[Order] = []
        self.inquiry = Inquiry(plan, self.step, workload, self._of(Stage.GROUPS), baselines, self._batch)
        self.findings = list(self.inquiry.findings)
        self.notes = list(self.inquiry.notes)
        self.good_switches: set[str] = set()
        if plan.aim is Aim.DIAGNOSE:
            self.inquiry.needs.reshuffle |= small_classes(plan, self.inquiry)
        if batch and (groups := self._newcomers()):
            self._order(groups, Stage.GROUPS, Purpose.MEASURE)
        else:
            self._follow_up(plan, self.inquiry, Stage.GROUPS, self.step.group_size)
        if workload and plan.aim is Aim.DIAGNOSE:
            self._cross_switches(workload)
        if workload and not self.orders and not self.step.runtime.against:
            self._search_large_groups(workload)

    def _of(self, stage: Stage) -> list[Job]:
        return [job for job in self.jobs if job.order.stage is stage]

    def _newcomers(self) -> list[Group]:
        """Groups for the nodes that a batch has yet to try."""
        inquiry = self.inquiry
        untried = (self._at_hand & inquiry.unmeasured).difference(*(job.nodes for job in self._own))
        others = (self._at_hand & inquiry.available) - untried
        nodes, spares = ([node for node in self._plan.nodes if node in some] for some in (untried, others))
        spares.sort(key=lambda node: node not in inquiry.suspects)  # The last is taken first.
        size = self.step.group_size or max(len(nodes), min(2, len(self._plan.nodes)))
        return alike(self._plan, nodes, size, spares) if nodes else []

    def _order(
        self, groups: Mapping[Group, int] | Iterable[Group], stage: Stage, purpose: Purpose = Purpose.CONFIRM
    ) -> None:
        counts = Counter(groups)
        self.orders += [
            Order(
                self._index, group, self._round, purpose, repeat=repeat, stage=stage, batch=self._batch or 0
            )
            for repeat in range(1, max(counts.values(), default=0) + 1)
            for group, count in counts.items()
            if repeat <= count and self._at_hand.issuperset(group)
        ]

    def _follow_up(self, plan: Plan, inquiry: Inquiry, stage: Stage, size: int | None) -> None:
        if not inquiry.may_go_on:
            return
        regrouped = regroup(plan, inquiry, size, self._at_hand)
        self._order(regrouped, stage, Purpose.MEASURE if stage is Stage.GROUPS else Purpose.CONFIRM)
        # Good nodes are not kept from Slurm's tenants as controls for a suspect of another batch.
        doubted = inquiry.suspects.union(*(finding.nodes for finding in inquiry.findings))
        if self._batch and self._at_hand.isdisjoint(doubted):
            inquiry.needs.reshuffle.clear()
        if inquiry.needs:
            available = (inquiry.available & self._at_hand).difference(*regrouped)
            self._order(plan_round(plan, inquiry.needs, inquiry.jobs, available, size), stage)

    def _cross_switches(self, workload: Workload) -> None:
        plan, inquiry, jobs = self._plan, self.inquiry, self._of(Stage.UPLINKS)
        across = readings.collect(plan, self.step, workload, jobs)
        crossed, others = crossings.judge(plan, jobs, across, inquiry.norms)
        uplinks = Uplinks(plan, crossed)
        lost = {node for finding in others for node in finding.nodes}
        good = (inquiry.measured & inquiry.available) - inquiry.suspects - lost
        rounds = len({job.order.round for job in jobs})
        if not jobs:
            self._order(envoys.ring(plan, good), Stage.UPLINKS)
        elif rounds < _MOST_UPLINK_ROUNDS:
            self._order(envoys.retests(plan, good, uplinks, overrun=rounds >= _UPLINK_ROUNDS), Stage.UPLINKS)

        found = list(uplinks.findings())
        behind = {n for f in found if f.about is About.SWITCH and f.verdict is Verdict.FAIL for n in f.nodes}

        def is_explained(finding: Finding) -> bool:
            """A retest that happened to leave by a bad uplink found no bad path."""
            leaves = len({plan.switches.get(node) for node in finding.nodes}) > 1
            return finding.about is About.PATH and leaves and not behind.isdisjoint(finding.nodes)

        self.findings = [finding for finding in self.findings if not is_explained(finding)] + others + found
        self.notes += uplinks.notes()
        self.good_switches = uplinks.good_subjects()

    def _search_large_groups(self, workload: Workload) -> None:
        slow = [
            finding
            for finding in self.findings
            if finding.verdict is Verdict.FAIL
            and finding.about is About.GROUP
            and finding.kind is not Kind.INTEGRITY
            and max(len(job.nodes) for job in self.jobs) > 2
        ]
        if not slow:
            return
        # All of the step's nodes take part, so that those in good groups are the others' peers.
        nodes = tuple(node for node in self._plan.nodes if node in self.inquiry.available)
        plan, step = dataclasses.replace(self._plan, nodes=nodes), search.pair_step(self.step)
        is_here = any(not self._at_hand.isdisjoint(finding.nodes) for finding in slow)
        if is_here and not any(job.order.stage is Stage.PAIRS for job in self._own):
            self._order(alike(plan, [node for node in nodes if node in self._at_hand], 2), Stage.PAIRS)
        if self.orders or not self._of(Stage.PAIRS):
            return
        pairs = Inquiry(plan, step, workload, self._of(Stage.PAIRS), {}, self._batch)
        self._follow_up(plan, pairs, Stage.PAIRS, 2)
        found, unexplained = search.explain(slow, pairs.findings)
        halves = self._of(Stage.HALVES)
        found += [finding for job in halves for finding in integrity.check(job)]
        cleared = set() if self.orders else pairs.measured - {n for f in pairs.findings for n in f.nodes}
        wanted: dict[Group, int] = {}
        for finding in unexplained:
            if not cleared.issuperset(finding.nodes):
                found.append(finding)
                continue
            narrowed, next_halves = search.bisect(plan, step, workload, finding.nodes, halves)
            wanted |= dict.fromkeys(next_halves, search.REPEATS)
            found.append(search.searched(finding, narrowed))
        self._order(wanted, Stage.HALVES)
        self.findings = [finding for finding in self.findings if finding not in slow] + found
