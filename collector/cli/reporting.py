"""Writing and publishing reports. They are made here, on the client."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import grpc

from collector import wording
from collector.cli import answers, documents, runs
from collector.cli.client import connect
from collector.cli.documents import Document, emit
from collector.cli.files import place_of
from collector.cli.options import Failure
from collector.cli.terminal import note, show
from collector.comparing import conclusion, sides
from collector.comparing.model import Comparison
from collector.reports import html, markdown, of_comparison, of_run, workbook
from collector.reports.model import Report
from collector.reports.publishing import destinations, shelf
from collector.traces.captures import is_candidate
from collector.urls import without_credentials
from rackproof.v1 import operator_pb2 as pb
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub


@dataclass(frozen=True)
class Done:
    line: str
    document: Document


def write_comparison(comparison: Comparison, out: Path) -> str:
    return _write(of_comparison.report(comparison), conclusion.document(comparison), out).line


def announce(done: Done, *, as_json: bool) -> None:
    if as_json:
        emit(done.document)
    else:
        show(done.line)


def written(config: Path | None, run_id: str, out: Path) -> Done:
    with connect(config) as stub:
        _, report, document = _fetch(stub, run_id)
    return _write(report, document, out)


def published(
    config: Path | None, run_id: str, destination: str, *, traces: bool, branch: str | None = None
) -> Done:
    try:
        with tempfile.TemporaryDirectory(prefix="rackproof-report-") as folder:
            with connect(config) as stub:
                run, report, document = _fetch(stub, run_id)
                count = save_traces(stub, run, Path(folder, "traces")) if traces else 0
            _write(report, document, Path(folder))
            entry = shelf.Entry(run.id, run.created_at, run.name, report.status, report.headline)
            filed = destinations.publish(destination, branch, entry, Path(folder))
    except (shelf.PublishError, OSError) as error:
        problem = _cause(error) if isinstance(error, OSError) else error
        raise Failure(without_credentials(f"cannot publish to {destination}: {problem}")) from None
    extra = f" with {wording.count(count, 'trace')}" if count else ""
    return Done(
        f"Published run {run.id}{extra} as {filed.place}/ {filed.where}.",
        {
            "run": run.id,
            "verdict": report.status,
            "destination": without_credentials(destination),
            "folder": str(filed.place),
            "branch": filed.branch,
            "commit": filed.commit,
            "traces": count,
        },
    )


def _fetch(stub: OperatorServiceStub, run_id: str) -> tuple[pb.Run, Report, Document]:
    run = runs.fetch(stub, run_id, whole=True)
    if not run.verdict:
        note(f"Run {run.id} has not ended, so its report has what there is so far.")
    nodes = answers.nodes(stub)
    comparison = sides.of_experiment(run)
    report = of_run.report(run, comparison, {node.name: node.hardware_class for node in nodes})
    compared = {"comparison": conclusion.document(comparison)} if comparison else {}
    return run, report, documents.run(run) | compared


def _write(report: Report, document: Mapping[str, object], out: Path) -> Done:
    try:
        files = {
            "report.html": html.render(report),
            "report.xlsx": workbook.render(report),
            "report.md": markdown.render(report),
            "report.json": json.dumps({"headline": report.headline, **document}, indent=2).encode() + b"\n",
        }
        for name, content in files.items():
            shelf.replace(out / name, content)
    except OSError as error:
        raise Failure(f"cannot write the report to {out}: {_cause(error)}") from None
    first, *others = files
    return Done(
        f"Wrote {out / first}, with {wording.listed(others)} beside it.",
        {"verdict": report.status, "headline": report.headline, "files": [str(out / name) for name in files]},
    )


def _cause(error: OSError) -> str:
    if isinstance(error, FileExistsError):
        return f"{error.filename} is a file, and a folder is needed there"
    return error.strerror or str(error)


def _artifacts(stub: OperatorServiceStub, run: pb.Run) -> Iterator[pb.ReadFilesResponse]:
    """A run whose files were pruned can still be reported."""
    try:
        yield from stub.ReadFiles(pb.ReadFilesRequest(id=run.id, kind=pb.ReadFilesRequest.KIND_ARTIFACTS))
    except grpc.RpcError as error:
        if error.code() is not grpc.StatusCode.NOT_FOUND:
            raise
        note(f"Going on without traces: {error.details()}.")


def save_traces(stub: OperatorServiceStub, run: pb.Run, out: Path) -> int:
    """As `collector artifacts` lays them out, under a folder for each variant, for `collector compare`."""
    folders: dict[str, str] = {"": ""}
    for variant in filter(None, sides.variants_of(run)):
        name = shelf.folder_name(variant)
        folders[variant] = f"{name}-{len(folders)}" if name in folders.values() else name
    saved = set()
    for piece in _artifacts(stub, run):
        relative = place_of(piece)
        if not is_candidate(relative.name) or any(part.startswith(".") for part in relative.parts):
            continue
        if piece.missing_bytes:
            if not piece.offset:
                note(f"{piece.name} is left out: {piece.node} has yet to upload all of it.")
            continue
        path = out / folders[run.steps[piece.step - 1].variant] / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(piece.data)
        saved.add(path)
    if not saved:
        note(f"Run {run.id} has no traces. A training step takes them with the parameter `profile`.")
    return len(saved)
