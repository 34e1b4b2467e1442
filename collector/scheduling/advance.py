"""The one function that moves a run on. It is pure, so a run resumes from the store alone, and
simulations drive the same code as the collector."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from collector.model import Job, Order, Outcome, Verdict
from collector.plans.model import Plan, Step
from collector.scheduling import experiment
from collector.scheduling.stages import StepProgress, first_orders
from collector.verdicts import counters, outcome
from collector.verdicts.baselines import Baselines, Lesson
from collector.verdicts.finding import Finding
from collector.verdicts.lessons import lessons
from collector.verdicts.recovery import Evidence
from workloads.spec import Workload


@dataclass(frozen=True)
class StepConclusion:
    step: Step
    """With the size that its groups had, even if the plan said `all`."""
    findings: Sequence[Finding]
    lessons: Sequence[Lesson]
    evidence: Evidence


@dataclass(frozen=True)
class Conclusion:
    outcome: Outcome
    steps: Sequence[StepConclusion]
    """What the store should remember. A canary's steps are left out, since they change nothing."""


def advance(
    plan: Plan, jobs: Sequence[Job], workloads: Mapping[str, Workload], baselines: Baselines
) -> list[Order] | Conclusion:
    """Given all of a run's jobs so far, each of them finished: the next ones, or the conclusion.

    Steps run one after another, so that one step's load never disturbs another's readings.
    """
    if plan.experiment:
        return experiment.next_orders(plan, plan.experiment, jobs) or conclude(
            plan, jobs, workloads, baselines
        )
    if not jobs:
        return first_orders(plan, 0)
    index = jobs[-1].order.step
    latest = _progress(plan, index, jobs, workloads, baselines)
    if latest.orders:
        return latest.orders
    if index + 1 < len(plan.steps):
        return first_orders(plan, index + 1)
    earlier = [_progress(plan, before, jobs, workloads, baselines) for before in range(index)]
    return conclusion(plan, [*earlier, latest])


def conclude(
    plan: Plan, jobs: Sequence[Job], workloads: Mapping[str, Workload], baselines: Baselines
) -> Conclusion:
    """Judge the run on the jobs that it has. A step without any is inconclusive."""
    if plan.experiment:
        return Conclusion(experiment.outcome(plan, jobs), [])
    steps = [_progress(plan, index, jobs, workloads, baselines) for index in range(len(plan.steps))]
    return conclusion(plan, steps)


def _progress(
    plan: Plan, index: int, jobs: Sequence[Job], workloads: Mapping[str, Workload], baselines: Baselines
) -> StepProgress:
    return StepProgress(plan, index, workloads.get(plan.steps[index].workload), jobs, baselines)


def conclusion(plan: Plan, steps: Sequence[StepProgress]) -> Conclusion:
    verdicts, findings, remembered = [], [], []
    for progress in steps:
        step, inquiry = progress.step, progress.inquiry
        found = counters.with_evidence(progress.findings, progress.jobs)
        if step.runtime.against:
            found = outcome.as_canary(step, plan, inquiry, found)
        judgements = outcome.judge_nodes(plan, inquiry, found)
        verdicts.append(judgements)
        findings.append(found)
        if not step.runtime.against:
            passed = {node for node, judgement in judgements.items() if judgement.verdict is Verdict.PASS}
            remembered.append(_to_remember(plan, progress, found, passed))
    notes = (note for progress in steps for note in progress.notes)
    return Conclusion(outcome.judge_run(plan, verdicts, findings, notes), remembered)


def _to_remember(
    plan: Plan, progress: StepProgress, findings: Sequence[Finding], passed: set[str]
) -> StepConclusion:
    step = dataclasses.replace(progress.step, group_size=progress.step.group_size or len(plan.nodes))
    readings = progress.inquiry.readings
    evidence = Evidence(
        step, progress.jobs, readings, progress.inquiry.well_among_peers, passed, progress.good_switches
    )
    return StepConclusion(
        step, findings, list(lessons(readings, findings, set(plan.nodes) - passed)), evidence
    )
