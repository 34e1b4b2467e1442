"""Following, looking at and cancelling runs."""

import sys
from pathlib import Path

from collector import ranges, wording
from collector.cli import answers, documents, spreadsheet
from collector.cli.client import TIMEOUT, connect
from collector.cli.documents import emit, word
from collector.cli.options import Exit, Failure
from collector.cli.progress import follow
from collector.cli.run_tables import print_run
from collector.cli.terminal import Row, note, show, styled, table, when
from rackproof.v1 import operator_pb2 as pb
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub

_EXITS = {pb.VERDICT_UNSPECIFIED: Exit.OK, pb.VERDICT_PASS: Exit.OK, pb.VERDICT_FAIL: Exit.FAIL}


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
    run = _latest(config, run_id, wait=wait, whole=as_json or everything)
    return report(run, as_json=as_json, everything=everything)


def export_run(config: Path | None, run_id: str, *, wait: bool) -> Exit:
    run = _latest(config, run_id, wait=wait, whole=True)
    spreadsheet.write(run, sys.stdout)
    if not run.verdict:
        note(f"Run {run.id} has not ended, so these are its measurements so far.")
    return _EXITS.get(run.verdict, Exit.INCONCLUSIVE)


def _latest(config: Path | None, run_id: str, *, wait: bool, whole: bool) -> pb.Run:
    with connect(config) as stub:
        run = fetch(stub, run_id, whole=whole)
        return await_run(stub, run, whole=whole) if wait and not run.verdict else run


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
