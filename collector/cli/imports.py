"""Importing logs. They are read here, and only what they say is sent."""

import datetime
import io
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from collector import paging, ranges, views, wording
from collector.cli.client import TIMEOUT, NotConfigured, open_channel
from collector.cli.documents import word
from collector.cli.options import Failure
from collector.cli.runs import fetch
from collector.cli.terminal import note
from collector.imports import checks, reading, run
from rackproof.names import check_node_name
from rackproof.v1 import imports_pb2 as pb
from rackproof.v1.imports_pb2_grpc import ImportServiceStub
from rackproof.v1.operator_pb2 import Run
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub
from workloads.catalogue import catalogue
from workloads.logs import decoding


def read(files: Sequence[str], nodes: str | None, at: str | None) -> list[pb.LoggedJob]:
    """Every file is read before anything is stored, and every bad one is named."""
    names, moment = _read_nodes(nodes), _read_time(at)
    logs, problems = [], []
    for file in files:
        name = "standard input" if file == "-" else file.encode(errors="replace").decode()
        try:
            logs.append(reading.read(name, *_read_text(file), catalogue()))
        except OSError as error:
            problems.append(f"cannot read {name}: {error.strerror}.")
        except decoding.Unreadable as error:
            problems.append(f"{name} {error}.")
    if problems:
        raise Failure("\n  ".join([*problems, "Nothing was imported."]))
    placed = list(reading.place(logs, names, moment))
    jobs = run.distinct(placed)
    first = {job.identity: job for job in jobs}
    for job in placed:
        if first[job.identity] is not job:
            note(f"{job.source} repeats {first[job.identity].source}, and counts once.")
    try:
        checks.check(jobs, time.time())
    except ValueError as error:
        raise Failure(str(error)) from None
    return jobs


def rehearse(jobs: Sequence[pb.LoggedJob]) -> Run:
    return views.run(run.build(jobs, ""))


def store(config: Path | None, jobs: Sequence[pb.LoggedJob]) -> Run:
    try:
        with open_channel(config) as channel:
            answer = ImportServiceStub(channel).Import(_requests(jobs), timeout=TIMEOUT)
            stored = fetch(OperatorServiceStub(channel), answer.run, whole=True)
    except NotConfigured as failure:
        raise Failure(f"{failure} To read the logs without one, add --dry-run.", failure.status) from None
    repeats = defaultdict(list)
    for repeat in answer.repeats:
        repeats[repeat.run].append(f"{repeat.source} ({word(repeat, 'verdict')})")
    for run_id, sources in repeats.items():
        note(f"Already imported in run {run_id}, which is left as it is: {wording.listed(sources)}.")
    if answer.unknown_nodes:
        note(f"Stored under names that no agent has joined with: {ranges.fold(answer.unknown_nodes)}.")
    if len(answer.repeats) < len(jobs) and not all(job.nodes for job in stored.jobs):
        note("A log that names no node is in no node's history. --nodes says where a log ran.")
    return stored


def _requests(jobs: Sequence[pb.LoggedJob]) -> Iterator[pb.ImportRequest]:
    for job in jobs:
        head = pb.ImportRequest(job=job)
        del head.job.measurements[:]
        yield head
        for more in paging.grouped(job.measurements):
            yield pb.ImportRequest(more=pb.LoggedJob(measurements=more))
    yield pb.ImportRequest(complete=True)


def _read_text(file: str) -> tuple[str, float]:
    """With the time of its last change."""
    if file == "-":
        return decoding.read(cast(io.BufferedIOBase, sys.stdin.buffer)), time.time()
    with Path(file).open("rb") as opened:
        return decoding.read(opened), min(max(0, os.fstat(opened.fileno()).st_mtime), time.time())


def _read_nodes(pattern: str | None) -> list[str] | None:
    try:
        return None if pattern is None else list(map(check_node_name, ranges.expand(pattern)))
    except ValueError as error:
        raise Failure(f"--nodes: {error}") from None


def _read_time(text: str | None) -> float | None:
    """Without a zone it is local time, as `collector runs` prints it."""
    if text is None:
        return None
    seconds = text.strip().removeprefix("@").partition(".")[0]
    try:
        if seconds.isdecimal() and len(seconds) in (9, 10):
            return float(text.strip().removeprefix("@"))
        return datetime.datetime.fromisoformat(text.strip().upper().replace(" UTC", "Z")).timestamp()
    except (ValueError, OverflowError, OSError):
        raise Failure(
            f"--at: {text[:80]!r} is not a time such as 2025-06-12, '2025-06-12 16:57' or 2025-06-12T16:57Z"
        ) from None
