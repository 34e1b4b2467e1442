"""Runs as lists show them: how far they are, or how they ended."""

from collections import Counter
from dataclasses import dataclass

from collector.model import Job, JobState, Run, Verdict
from collector.reports.text import count
from collector.server.core import Core
from workloads.rank.context import PROGRESS

LIVE_SECONDS = 2
"""Between refreshes of a page that shows a run in progress."""
IDLE_SECONDS = 15


@dataclass(frozen=True)
class Summary:
    run: Run
    counts: dict[Verdict, int]
    """Of its nodes."""
    failed: list[str]
    percent: int = 0
    doing: str = ""


def summary(core: Core, run: Run) -> Summary:
    if run.outcome:
        nodes = run.outcome.nodes
        counts = Counter(judgement.verdict for judgement in nodes.values())
        failed = [name for name, judgement in nodes.items() if judgement.verdict is Verdict.FAIL]
        return Summary(run, {verdict: counts[verdict] for verdict in Verdict if counts[verdict]}, failed)
    live = core.scheduler.runs.get(run.id)
    jobs = list(live.jobs) if live else []
    if not jobs:
        return Summary(run, {}, [], doing=live.waiting if live else "")
    order, steps = jobs[-1].order, run.plan.steps
    if experiment := run.plan.experiment:
        turns = len({(job.order.repeat, job.order.step) for job in jobs})
        doing = f"repeat {order.repeat} of {experiment.repeats}, variant {order.variant}"
        return Summary(run, {}, [], 100 * (turns - 1) // (experiment.repeats * len(steps)), doing)
    current = [job for job in jobs if (job.order.step, job.order.round) == (order.step, order.round)]
    finished = sum(job.state is JobState.FINISHED for job in current)
    # Nobody knows beforehand whether there will be retests, so the last tenth of a step is kept for them.
    share = 0.95 if order.round > 1 else 0.9 * sum(map(share_done, current)) / len(current)
    again = f", round {order.round}" if order.round > 1 else ""
    doing = (
        f"step {order.step + 1} of {len(steps)}, {steps[order.step].workload}{again}: "
        f"{finished:,} of {count(len(current), 'job')} finished"
    )
    return Summary(
        run, {}, [], int(100 * (order.step + share) / len(steps)), (live and live.waiting) or doing
    )


def share_done(job: Job) -> float:
    return 1 if job.state is JobState.FINISHED else min(1, max(0, job.samples.get(PROGRESS, 0)))
