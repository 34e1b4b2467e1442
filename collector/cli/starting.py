"""Starting a run: the files that its request carries, and the reports that follow it."""

from dataclasses import dataclass
from pathlib import Path

from collector.cli import documents, runs
from collector.cli.client import TIMEOUT, connect
from collector.cli.documents import emit
from collector.cli.options import Exit, Failure
from collector.cli.run_tables import print_dry_run, step_notes
from collector.cli.slurm import insist_on_slurm
from collector.cli.terminal import note, show
from rackproof.v1 import operator_pb2 as pb


@dataclass(frozen=True)
class Keeping:
    """Where a run's reports go when it has ended."""

    out: Path | None = None
    destination: str | None = None
    branch: str | None = None
    traces: bool = False


def read_source(request: pb.ScheduleRequest, source: str) -> None:
    """A bare word is a workload, unless there is a file of that name."""
    path = Path(source)
    if not path.is_file() and not path.suffix and "/" not in source:
        request.workload = source
    else:
        request.plan.CopyFrom(read_file(source, "plan"))
    attach_configs(request)


def attach_configs(request: pb.ScheduleRequest) -> None:
    if request.HasField("plan") or any("config" in setting for setting in request.settings):
        from collector.plans.loader import configs_named  # It takes longer to import than a call takes.

        request.configs.extend(read_file(name, "config") for name in configs_named(request))


def read_file(name: str, what: str) -> pb.ScheduleRequest.PlanFile:
    from rackproof.saved import LARGEST_FILE, content_of

    try:
        content = content_of(Path(name).expanduser())
    except (OSError, ValueError, RuntimeError) as error:
        raise Failure(f"cannot read the {what} {name}: {getattr(error, 'strerror', error)}") from None
    if len(content) > LARGEST_FILE:
        raise Failure(f"{name} is too large to be a {what}: the limit is {LARGEST_FILE >> 20} MiB")
    return pb.ScheduleRequest.PlanFile(name=name.encode(errors="replace").decode(), content=content)


def schedule(
    config: Path | None,
    request: pb.ScheduleRequest,
    *,
    wait: bool,
    as_json: bool,
    keep: Keeping,
) -> Exit:
    try:
        with connect(config) as stub:
            insist_on_slurm(stub, request)
            run = stub.Schedule(request, timeout=TIMEOUT).run
            if wait and not request.dry_run:
                _note_steps(run)
                note(f"Run {run.id} is queued on {run.node_range}.")
                ended = runs.await_run(stub, run, whole=as_json)
                try:
                    return runs.report(ended, as_json=as_json)
                finally:  # Also when `head` has closed the pipe.
                    _keep_reports(config, run.id, keep)
    except Failure as failure:
        if failure.status is Exit.UNREACHABLE:
            check_locally(request)
        raise
    if as_json:
        emit(documents.run(run))
    elif request.dry_run:
        print_dry_run(run)
    else:
        show(f"Run {run.id} is queued on {run.node_range}. Follow it with: collector show {run.id} --wait")
    _note_steps(run)
    return Exit.OK


def _keep_reports(config: Path | None, run_id: str, keep: Keeping) -> None:
    if not (keep.out or keep.destination):
        return
    from collector.cli import reporting

    if keep.out:
        note(reporting.written(config, run_id, keep.out).line)
    if keep.destination:
        note(
            reporting.published(config, run_id, keep.destination, traces=keep.traces, branch=keep.branch).line
        )


def _note_steps(run: pb.Run) -> None:
    for line in step_notes(run):
        note(line)


def check_locally(request: pb.ScheduleRequest) -> None:
    """A mistake in the plan can be mended while the collector is away, so it is the better news."""
    from collector.plans.document import PlanError
    from collector.plans.loader import load, read_limit

    try:
        read_limit(request)
        load(request, None)
    except PlanError as error:
        if "unknown workload" not in str(error) or "did you mean" in str(error):  # Else it may be a plug-in.
            raise Failure(str(error)) from None
