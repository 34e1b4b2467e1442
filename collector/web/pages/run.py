"""One run: its verdicts, results and jobs."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from collector import ranges
from collector.model import Job, JobState, Judgement, Run, Verdict
from collector.reports import results
from collector.store.measurements import headlines
from collector.store.runs import RunStore
from collector.web import progress
from collector.web.visit import NotFound, View, Visit, whole_number
from workloads.catalogue import catalogue
from workloads.units import format_quantity

_JOBS, _VERDICTS = 25, 25


@dataclass(frozen=True)
class JobRow:
    job: Job
    workload: str
    percent: int
    doing: str


def page(visit: Visit) -> View:
    run = load(visit)
    RunStore(visit.connection).load_measurements(run, headlines(and_all_of=_charted(run)))
    summary = progress.summary(visit.core, run)
    failed, node = set(summary.failed), visit.query.get("node")
    if node is not None and node not in run.plan.nodes:
        raise NotFound(f"Run {run.id} is on {ranges.fold(run.plan.nodes)}, not {node[:128]!r}.")
    jobs = [job for job in run.jobs if node in (None, *job.nodes)]
    if len(jobs) > _JOBS:
        jobs.sort(key=lambda job: _interest(job, failed))
    values = {
        "run": run,
        "summary": summary,
        "verdicts": visit.portion(_folded(run), _VERDICTS, "verdicts"),
        "steps": [
            (step, results.parameters(step), results.of_step(run, index))
            for index, step in enumerate(run.plan.steps)
        ],
        "node": node,
        "jobs": visit.portion([job_row(run, job) for job in jobs], _JOBS, "jobs"),
    }
    # The charts of a large run take a good part of a second to draw.
    refresh = None if run.outcome else progress.LIVE_SECONDS + len(run.jobs) // 100
    return View("run.html", f"Run {run.id}, {run.plan.name}", values, refresh)


def load(visit: Visit) -> Run:
    """Without measurements, and with what its jobs are doing."""
    number, store = whole_number(visit.parts["run"]), RunStore(visit.connection)
    run = store.get(number, "none") if number else None
    if run is None and number and (pruned := store.pruning.of_run(number)):
        raise NotFound(f"{pruned.capitalize()}.")
    if run is None:
        raise NotFound(f"There is no run {visit.parts['run'][:50]}.")
    if live := visit.core.scheduler.runs.get(run.id):
        for job, current in zip(run.jobs, list(live.jobs), strict=False):
            job.activity, job.samples = current.activity, dict(current.samples)
    return run


def _charted(run: Run) -> set[str]:
    known = [catalogue().get(step.workload) for step in run.plan.steps]
    return {metric.name for each in known if each for metric in each.metrics if metric.headline}


def job_row(run: Run, job: Job) -> JobRow:
    name = run.plan.steps[job.order.step].workload
    workload = catalogue().get(name)
    samples = [
        f"{metric.name} {format_quantity(job.samples[metric.name], metric.unit.value)}"
        for metric in (workload.metrics if workload else ())
        if metric.name in job.samples
    ]
    is_active = job.state in (JobState.PREPARING, JobState.RUNNING)
    doing = ", ".join(filter(None, [job.activity, *samples])) if is_active else ""
    return JobRow(job, name, int(100 * progress.share_done(job)), doing)


def _interest(job: Job, failed: Collection[str]) -> tuple[bool, ...]:
    """Puts those that someone came to see on the first page."""
    verdict = job.judgement.verdict if job.judgement else None
    return (
        job.state not in (JobState.PREPARING, JobState.RUNNING),
        verdict is not Verdict.FAIL,
        not any(node in failed for node in job.nodes),
        verdict is not Verdict.INCONCLUSIVE,
    )


def _folded(run: Run) -> list[tuple[Judgement, list[str]]]:
    """Nodes with the same verdict and reasons are one row."""
    alike = defaultdict(list)
    for name in run.plan.nodes:
        if run.outcome and name in run.outcome.nodes:
            alike[run.outcome.nodes[name]].append(name)
    return sorted(alike.items(), key=lambda entry: list(Verdict).index(entry[0].verdict))
