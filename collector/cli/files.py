"""Fetching a run's logs and artifacts."""

import codecs
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from collector import wording
from collector.cli.documents import Document, emit
from collector.cli.options import Failure
from collector.cli.terminal import harmless, note, show
from rackproof.v1.operator_pb2 import ReadFilesRequest, ReadFilesResponse
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub


def _files(
    stub: OperatorServiceStub, request: ReadFilesRequest
) -> Iterator[tuple[ReadFilesResponse, Iterator[bytes]]]:
    """Each file's first piece, which describes it, and all of its data."""
    for _, pieces in itertools.groupby(
        stub.ReadFiles(request), lambda piece: (piece.job, piece.node, piece.name)
    ):
        first = next(pieces)
        if first.missing_bytes:
            note(f"{first.node} has yet to upload {first.missing_bytes} bytes of {first.name}.")
        yield first, (piece.data for piece in itertools.chain([first], pieces))


def _describe(file: ReadFilesResponse) -> Document:
    return {
        "step": file.step,
        "job": file.job,
        "workload": file.workload,
        "node": file.node,
        "name": file.name,
        "missing_bytes": file.missing_bytes,
    }


def place_of(file: ReadFilesResponse) -> PurePosixPath:
    """Where an artifact is saved. `traces.captures` tells jobs apart by these folders."""
    return PurePosixPath(f"step-{file.step}-{file.workload}/job-{file.job}/{file.node}/{file.name}")


def logs(stub: OperatorServiceStub, run_id: str, nodes: str | None, *, as_json: bool) -> None:
    files = _files(stub, ReadFilesRequest(id=run_id, kind=ReadFilesRequest.KIND_LOGS, nodes=nodes))
    if as_json:
        emit([_describe(file) | {"text": b"".join(data).decode(errors="replace")} for file, data in files])
        return
    count = 0
    for count, (file, data) in enumerate(files, start=1):
        gap = "\n" if count > 1 else ""
        print(
            harmless(
                f"{gap}==> step {file.step} {file.workload}, job {file.job}, {file.node}, {file.name} <=="
            )
        )
        for text in codecs.iterdecode(data, "utf-8", errors="replace"):
            sys.stdout.write(harmless(text))
    if not count:
        note(f"Run {run_id} has no logs: none of its ranks has printed anything, or it was imported.")


def artifacts(stub: OperatorServiceStub, run_id: str, nodes: str | None, out: Path, *, as_json: bool) -> None:
    saved = []
    for file, data in _files(
        stub, ReadFilesRequest(id=run_id, kind=ReadFilesRequest.KIND_ARTIFACTS, nodes=nodes)
    ):
        relative = place_of(file)
        if ".." in relative.parts:
            raise Failure(f"refusing to write {relative} outside {out}")
        path = out / relative
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as target:
                target.writelines(data)
        except OSError as error:
            raise Failure(f"cannot write {path}: {error.strerror}") from None
        saved.append(_describe(file) | {"path": str(path), "size": path.stat().st_size})
    if as_json:
        emit(saved)
    elif saved:
        show(*(str(file["path"]) for file in saved))
        note(f"Saved {wording.count(len(saved), 'artifact')}.")
    else:
        note(f"Run {run_id} has no artifacts.")
