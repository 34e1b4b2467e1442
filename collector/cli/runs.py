"""Starting, following and looking at runs."""

import sys
from dataclasses import dataclass
from pathlib import Path

from collector import ranges, wording
from collector.cli import answers, documents, spreadsheet
from collector.cli.client import TIMEOUT, connect
from collector.cli.documents import emit, word
from collector.cli.options import Exit, Failure
from collector.cli.progress import follow
from collector.cli.report import print_dry_run, print_run, step_notes
from collector.cli.slurm import insist_on_slurm
from collector.cli.terminal import Row, note, show, styled, table, when
from rackproof.v1 import operator_pb2 as pb
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub

_EXITS = {pb.VERDICT_UNSPECIFIED: Exit.OK, pb.VERDICT_PASS: Exit.OK, pb.VERDICT_FAIL: Exit.FAIL}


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
    keep: Keeping | None = None,
) -> Exit:
    try:
        with connect(config) as stub:
            insist_on_slurm(stub, request)
            run = stub.Schedule(request, timeout=TIMEOUT).run
            if wait and not request.dry_run:
                note_steps(run)
                note(f"Run {run.id} is queued on {run.node_range}.")
                ended = await_run(stub, run, whole=as_json)
                try:
                    return report(ended, as_json=as_json)
                finally:  # Also when `head` has closed the pipe.
                    _keep_reports(config, run.id, keep or Keeping())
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
    note_steps(run)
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


def note_steps(run: pb.Run) -> None:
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


def await_run(stub: OperatorServiceStub, run: pb.Run, *, whole: bool) -> pb.Run:
    try:
        follow(stub, run)
    except KeyboardInterrupt:
        raise Failure(
            f"run {run.id} goes on.\n  Reattach: collector show {run.id} --wait\n"
            f"  Cancel:   collector cancel {run.id}",
            Exit.INTERRUPTED,
        ) from None
    return fetch(stub, run.id, whole=whole, wait_for_ready=True)


def fetch(stub: OperatorServiceStub, run_id: str, *, whole: bool, wait_for_ready: bool = False) -> pb.Run:
    request = pb.GetRunRequest(id=run_id, headlines_only=not whole, fingerprints=True)
    return answers.run(stub, request, wait_for_ready=wait_for_ready)


def report(run: pb.Run, *, as_json: bool, everything: bool = False) -> Exit:
    if as_json:
        emit(documents.run(run))
    else:
        print_run(run, everything=everything)
        if run.created_by.startswith("schedule "):
            show("", f"Queued by {run.created_by} at {when(run.created_at)}.")
    return _EXITS.get(run.verdict, Exit.INCONCLUSIVE)


def show_run(config: Path | None, run_id: str, *, wait: bool, everything: bool, as_json: bool) -> Exit:
    with connect(config) as stub:
        run = fetch(stub, run_id, whole=as_json or everything)
        if wait and not run.verdict:
            run = await_run(stub, run, whole=as_json or everything)
    return report(run, as_json=as_json, everything=everything)


def export_run(config: Path | None, run_id: str, *, wait: bool) -> Exit:
    with connect(config) as stub:
        run = fetch(stub, run_id, whole=True)
        if wait and not run.verdict:
            run = await_run(stub, run, whole=True)
    spreadsheet.write(run, sys.stdout)
    if not run.verdict:
        note(f"Run {run.id} has not ended, so these are its measurements so far.")
    return _EXITS.get(run.verdict, Exit.INCONCLUSIVE)


def list_runs(config: Path | None, limit: int, *, as_json: bool) -> None:
    with connect(config) as stub:
        runs = answers.runs(stub, limit)
    if as_json:
        emit([documents.run_header(run) for run in runs])
    elif not runs:
        show("No runs yet. Start one with: collector schedule collective --wait")
    else:
        rows: list[Row] = [
            [
                run.id,
                run.name,
                styled(word(run, "state")),
                styled(word(run, "verdict")),
                when(run.created_at),
                _took(run),
                run.created_by,
                run.node_range,
            ]
            for run in runs
        ]
        headings = ["RUN", "NAME", "STATE", "VERDICT", "QUEUED", "TOOK", "BY", "NODES"]
        show(table(headings, rows, right=["RUN", "TOOK"]))


def _took(run: pb.Run) -> str:
    is_known = run.HasField("finished_at") and run.kind != "import"
    return wording.duration(run.finished_at - run.created_at) if is_known else ""


def cancel(config: Path | None, run_id: str, *, as_json: bool) -> None:
    with connect(config) as stub:
        answer = stub.CancelRun(pb.CancelRunRequest(id=run_id), timeout=TIMEOUT)
    if as_json:
        emit(
            {
                "id": run_id,
                "state": word(answer, "state"),
                "unconfirmed_nodes": list(answer.unconfirmed_nodes),
                **({"unreleased_slurm_jobs": list(answer.unreleased_jobs)} if answer.unreleased_jobs else {}),
            }
        )
    elif answer.state != pb.RUN_STATE_CANCELLED:
        show(f"Run {run_id} had already finished.")
    elif answer.unconfirmed_nodes:
        late = ranges.fold(answer.unconfirmed_nodes)
        show(f"Run {run_id} is cancelled. Still reserved, until their agents confirm: {late}")
    elif answer.unreleased_jobs:
        jobs = wording.listed(answer.unreleased_jobs)
        show(f"Run {run_id} is cancelled. Slurm job {jobs} will be released when Slurm answers.")
    else:
        show(f"Run {run_id} is cancelled, and its nodes are free.")
