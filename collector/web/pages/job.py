"""One job: how it ended on each node, its logs on one of them, and its measurements."""

from collections import defaultdict

from collector import ranges
from collector.model import Job, JobState, Run, RunKind
from collector.store.runs import RunStore
from collector.web import logs, progress
from collector.web.pages import run as run_page
from collector.web.visit import NotFound, View, Visit
from rackproof.causes import Cause

_NODES, _LOGS, _MEASUREMENTS, _ENDINGS, _ARTIFACTS = 64, 16, 200, 25, 50
# What the other nodes see when one fails.
_SECONDHAND = (Cause.COMPLETED, Cause.STOPPED, Cause.PEER_LOST, Cause.STALLED)


def page(visit: Visit) -> View:
    run, store = run_page.load(visit), visit.core.files
    job = next((job for job in run.jobs if str(job.number) == visit.parts["job"]), None)
    if job is None:
        raise NotFound(f"Run {run.id} has no job {visit.parts['job'][:50]}.")
    if run.kind is RunKind.IMPORT:
        return View("job.html", f"Run {run.id}, job {job.number}", _common(visit, run, job), None)
    nodes = sorted(job.nodes, key=lambda name: (not _is_a_cause(job, name), ranges.natural(name)))
    node = visit.query.get("node", nodes[0])
    if node not in nodes:
        raise NotFound(f"Job {job.number} is on {ranges.fold(nodes)}, not {node[:128]!r}.")

    runs = RunStore(visit.connection)
    pruned = runs.pruning.of_files(run.id)
    declared = {} if pruned else runs.files_of(job.id)[node]
    files, most, end = logs.files(store, job, node, declared, logs.LOGS), logs.TAIL_BYTES, None
    # The name is only ever compared with those that exist, so it cannot lead to another file.
    if (chosen := visit.query.get("log")) is not None:
        files, most, end = [f for f in files if f.name == chosen], logs.WINDOW_BYTES, visit.number("end")
        if not files:
            raise NotFound(f"Job {job.number} has no log {chosen[:200]!r} from {node}.")
    shown = visit.portion(files, _LOGS, "logs")

    endings = defaultdict(list)
    for name in nodes:
        if name in job.endings:
            endings[job.endings[name].cause, job.endings[name].message].append(name)
    values = _common(visit, run, job) | {
        "endings": visit.portion(list(endings.items()), _ENDINGS, "endings"),
        "nodes": visit.portion(nodes, _NODES, "nodes"),
        "node": node,
        "counters": job.endings[node].counters if node in job.endings else {},
        "logs": shown,
        "pruned": pruned and f"{pruned.capitalize()}.",
        "is_one_log": chosen is not None,
        "window": logs.WINDOW_BYTES,
        "excerpts": [logs.excerpt(store, job, node, file, most, end) for file in shown.items],
        "artifacts": visit.portion(
            logs.files(store, job, node, declared, logs.ARTIFACTS), _ARTIFACTS, "files"
        ),
    }
    is_uploading = visit.core.fleet[node].connected and any(file.missing for file in files)
    is_changing = job.state is not JobState.FINISHED or is_uploading
    return View(
        "job.html", f"Run {run.id}, job {job.number}", values, progress.LIVE_SECONDS if is_changing else None
    )


def _common(visit: Visit, run: Run, job: Job) -> dict[str, object]:
    """All that an imported job has."""
    measurements = RunStore(visit.connection).measurements_of(job.id)
    measurements.sort(key=lambda measurement: not measurement.headline)
    return {
        "run": run,
        "job": job,
        "row": run_page.job_row(run, job),
        "measurements": visit.portion(measurements, _MEASUREMENTS, "measurements"),
    }


def _is_a_cause(job: Job, node: str) -> bool:
    return node in job.endings and job.endings[node].cause not in _SECONDHAND
