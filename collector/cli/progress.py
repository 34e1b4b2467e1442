"""Following a run: a live view on a terminal, and plain lines anywhere else. Both go to stderr."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping

import grpc
from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from collector import ranges, wording
from collector.cli.documents import word
from collector.cli.terminal import console, harmless, note
from rackproof.v1 import operator_pb2 as pb
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub
from workloads.units import format_quantity

# A run outlives a restart of the collector, so the wait for it does too.
_RECONNECT_SECONDS = 120
_PLAIN_INTERVAL_SECONDS = 5
_MOST_LIVE_ROWS = 10
_ACTIVE = (pb.JOB_STATE_PREPARING, pb.JOB_STATE_RUNNING)


def follow(stub: OperatorServiceStub, run: pb.Run) -> None:
    """Return when the run has ended."""
    with (_live if console(stderr=True).is_interactive else _plain)(run) as (update, say):
        lost_at, waiting = None, ""
        while True:
            try:
                for change in stub.WatchRun(pb.WatchRunRequest(id=run.id, waits=True, without_recorded=True)):
                    lost_at = None
                    if change.jobs:
                        update({job.number: job for job in change.jobs})
                    if change.waiting and change.waiting != waiting:
                        say(f"Run {run.id} is {change.waiting}.")
                    waiting = change.waiting
                return
            except grpc.RpcError as error:
                if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                    raise
                if lost_at is None:
                    lost_at = time.monotonic()
                    note(f"Lost the collector; run {run.id} goes on. Reconnecting.")
                if time.monotonic() - lost_at > _RECONNECT_SECONDS:
                    note(f"When the collector is back: collector show {run.id} --wait")
                    raise
                time.sleep(0.5)


Update = Callable[[Mapping[int, pb.Job]], None]
Say = Callable[[str], None]


def _step(run: pb.Run, job: pb.Job) -> str:
    step, again = run.steps[job.step - 1], f", round {job.round}" if job.round > 1 else ""
    if run.baseline:
        return f"repeat {job.repeat}/{run.repeats}, variant {step.variant}, {step.workload}"
    return f"step {job.step}/{len(run.steps)} {step.workload}{again}"


def _doing(job: pb.Job) -> str:
    samples = [f"{sample.metric} {format_quantity(sample.value, sample.unit)}" for sample in job.samples]
    return ", ".join(filter(None, [job.activity, *samples])) if job.state in _ACTIVE else ""


def _ending(run: pb.Run, job: pb.Job) -> str:
    took = f" in {wording.duration(job.finished_at - job.started_at)}" if job.HasField("started_at") else ""
    # A job that ran properly may yet be found slow.
    result = "done" if job.verdict == pb.VERDICT_PASS else word(job, "verdict")
    why = f": {'; '.join(job.reasons)}" if job.reasons else ""
    return f"{_step(run, job)} on {ranges.fold(job.nodes)}: {result}{took}{why}"


@contextlib.contextmanager
def _plain(run: pb.Run) -> Iterator[tuple[Update, Say]]:
    last: dict[int, tuple[int, float]] = {}

    def update(changed: Mapping[int, pb.Job]) -> None:
        for number, job in changed.items():
            state, printed_at = last.get(number, (pb.JOB_STATE_UNSPECIFIED, 0.0))
            is_due = job.state in _ACTIVE and time.monotonic() - printed_at >= _PLAIN_INTERVAL_SECONDS
            if job.state == state and not is_due:
                continue
            last[number] = job.state, time.monotonic()
            if job.state == pb.JOB_STATE_FINISHED:
                note(_ending(run, job))
            else:
                status = ", ".join(filter(None, [word(job, "state"), _doing(job)]))
                note(f"{_step(run, job)} on {ranges.fold(job.nodes)}: {status}")

    yield update, note


@contextlib.contextmanager
def _live(run: pb.Run) -> Iterator[tuple[Update, Say]]:
    jobs: dict[int, pb.Job] = {}
    with Live(
        console=console(stderr=True), transient=True, redirect_stdout=False, auto_refresh=False
    ) as live:

        def update(changed: Mapping[int, pb.Job]) -> None:
            for number, job in changed.items():
                is_news = number not in jobs or jobs[number].state != job.state
                if is_news and job.verdict in (pb.VERDICT_FAIL, pb.VERDICT_INCONCLUSIVE):
                    live.console.print(harmless(_ending(run, job)))
            jobs.update(changed)
            live.update(_view(run, list(jobs.values())), refresh=True)

        yield update, lambda line: live.console.print(harmless(line))


def _view(run: pb.Run, jobs: list[pb.Job]) -> RenderableType:
    latest = _step(run, jobs[-1])
    current = [job for job in jobs if job.step == jobs[-1].step and _step(run, job) == latest]
    active = sorted(
        (job for job in current if job.state != pb.JOB_STATE_FINISHED), key=lambda job: -job.state
    )
    heading = f"Run {run.id}, {latest}: {len(current) - len(active)} of {len(current)} finished"
    rows = Table.grid(padding=(0, 2))
    for _ in range(3):
        rows.add_column(no_wrap=True)
    for job in active[:_MOST_LIVE_ROWS]:
        bar = ProgressBar(total=1, completed=job.progress, width=20)
        rows.add_row(Text(ranges.fold(job.nodes)), bar, Text(harmless(_doing(job) or word(job, "state"))))
    more = [Text(f"and {len(active) - _MOST_LIVE_ROWS} more")] if len(active) > _MOST_LIVE_ROWS else []
    return Group(Text(heading, "bold"), rows, *more)
