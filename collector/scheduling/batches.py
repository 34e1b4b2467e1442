"""A run that takes its nodes a batch at a time, as Slurm frees them. Pure, like `advance`.

A batch goes through every step and its retests before it is given back. It is judged together with the
batches before it, so that even two nodes have peers.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from collector.model import Job, Judgement, Order, Outcome, Verdict
from collector.plans.model import Plan
from collector.scheduling.advance import Conclusion, conclusion
from collector.scheduling.stages import Batch, StepProgress
from collector.slurm.survey import by_cause
from collector.verdicts.baselines import Baselines
from collector.verdicts.finding import About
from collector.verdicts.inquiry import DIAGNOSIS_ROUNDS
from workloads.spec import Workload

# A node that later batches show in a bad light, or whose partner failed it, is asked for once more.
_MOST_BATCHES = 2


@dataclass(frozen=True)
class Borrow:
    """The batch has suspects, and needs some of these nodes as their partners."""

    pool: frozenset[str]


@dataclass(frozen=True)
class Interval:
    """The batch is done."""

    so_far: Conclusion
    wanted: frozenset[str]
    good: frozenset[str]
    """Tested nodes, which can fill a group that is short."""


def advance_batch(
    plan: Plan,
    jobs: Sequence[Job],
    workloads: Mapping[str, Workload],
    baselines: Baselines,
    batch: Batch,
    *,
    may_borrow: bool,
) -> list[Order] | Borrow | Interval:
    latest = jobs[-1].order.step if jobs and jobs[-1].order.batch == batch.number else 0
    steps: dict[int, StepProgress] = {}
    # Borrowed nodes go back for the steps that they missed.
    for index in [*range(latest, len(plan.steps)), *range(latest)]:
        workload = workloads.get(plan.steps[index].workload)
        progress = steps[index] = StepProgress(plan, index, workload, jobs, baselines, batch)
        if may_borrow and (pool := _partners_to_borrow(plan, progress, batch)):
            return Borrow(pool)
        if progress.orders:
            return progress.orders
    ordered = [steps[index] for index in sorted(steps)]
    visits = Counter(node for node, _ in {(node, job.order.batch) for job in jobs for node in job.nodes})
    open_questions = {node for each in ordered for node in each.inquiry.unmeasured | _unconfirmed(each)}
    doubted = {node for each in ordered for node in set(plan.nodes) - _above_suspicion(each)}
    return Interval(
        conclusion(plan, ordered),
        wanted=frozenset(node for node in open_questions if visits[node] < _MOST_BATCHES),
        good=frozenset(visits.keys() - doubted),
    )


def conclude_batches(
    plan: Plan,
    jobs: Sequence[Job],
    workloads: Mapping[str, Workload],
    baselines: Baselines,
    untested: Mapping[str, str],
    verdict: Verdict,
) -> Conclusion:
    """`untested` gives the cause for each node that had no job, and `verdict` is theirs."""
    reached = dataclasses.replace(plan, nodes=tuple(node for node in plan.nodes if node not in untested))
    result = Conclusion(Outcome(verdict), [])
    if reached.nodes:
        nowhere = Batch(None, frozenset())
        steps = [
            StepProgress(reached, index, workloads.get(step.workload), jobs, baselines, nowhere)
            for index, step in enumerate(plan.steps)
        ]
        result = conclusion(reached, steps)
    if not untested:
        return result
    judged, causes = result.outcome, by_cause(dict(untested))
    own = {node: Judgement(verdict, (f"not tested: {cause}",)) for node, cause in untested.items()}
    outcome = dataclasses.replace(
        judged,
        verdict=Verdict.of_whole([judged.verdict, verdict]),
        reasons=(*judged.reasons, *(f"could not test {nodes}: {cause}" for cause, nodes in causes.items())),
        nodes={**judged.nodes, **own},
        untested=causes,
    )
    return Conclusion(outcome, result.steps)


def _partners_to_borrow(plan: Plan, progress: StepProgress, batch: Batch) -> frozenset[str]:
    if progress.step.group_size != 2 or not progress.inquiry.may_go_on:
        return frozenset()
    # One good partner is enough at first, since a suspect that it clears is a second.
    enough = 1 if progress.inquiry.rounds < DIAGNOSIS_ROUNDS else 2
    fit = _above_suspicion(progress)
    pool: set[str] = set()
    for kind in {plan.classes.get(node) for node in _unconfirmed(progress) & batch.nodes}:
        like = {node for node in fit if plan.classes.get(node) == kind}
        if len(like & batch.nodes) < enough:
            pool |= like - batch.nodes
    return frozenset(pool)


def _above_suspicion(progress: StepProgress) -> set[str]:
    return progress.inquiry.available - progress.inquiry.suspects


def _unconfirmed(progress: StepProgress) -> set[str]:
    """Suspects that more jobs, or other partners, could convict or clear."""
    convicted, doubted = set[str](), set[str]()
    for finding in progress.findings:
        if finding.about is About.NODE and finding.verdict is Verdict.FAIL:
            convicted.update(finding.nodes)
        elif finding.subjects and finding.about in (About.NODE, About.GROUP):
            is_open = finding.verdict is Verdict.INCONCLUSIVE or progress.step.group_size == 2
            doubted.update(finding.nodes if is_open else ())
    return (doubted - convicted) & progress.inquiry.available
