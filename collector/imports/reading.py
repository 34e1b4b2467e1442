"""From the text of a log to jobs, by whichever workloads can read it."""

import hashlib
import pkgutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from collector import ranges, wording
from rackproof.names import check_node_name
from rackproof.v1 import common_pb2
from rackproof.v1 import imports_pb2 as pb
from rackproof.v1.operator_pb2 import VERDICT_FAIL, VERDICT_INCONCLUSIVE, VERDICT_PASS
from workloads.logs import lines
from workloads.logs.decoding import Unreadable
from workloads.logs.results import LoggedJob, OtherKind, Reader, TooLarge
from workloads.spec import Workload

_MOST_GAPS = 3
_LONGEST_TEXT = 1000
_HEAD = 2**18


@dataclass(frozen=True)
class Log:
    name: str
    modified_at: float
    jobs: Sequence[tuple[Workload, LoggedJob]]
    digest: str
    """Of its words, for a job that has no signature."""


def read(name: str, text: str, modified_at: float, workloads: Mapping[str, Workload]) -> Log:
    readable = [workload for workload in workloads.values() if workload.log_reader]
    names = ", ".join(workload.name for workload in readable)
    why_not = f"holds neither a table of results nor an error that these workloads know: {names}"
    jobs = {}
    for workload in _likeliest_first(readable, text):
        try:
            jobs[workload.name] = _find_jobs(workload, text)
        except OtherKind as refusal:
            why_not = str(refusal)
    found = [(workload, job) for workload in readable for job in jobs.get(workload.name, ())]
    if not found:
        raise Unreadable(why_not)
    digest = hashlib.sha256()
    for line in lines.split(text) if not all(job.signature for _, job in found) else ():
        digest.update("".join([line.host, *line.text.split()]).encode(errors="replace"))
    return Log(name, modified_at, found, digest.hexdigest())


def _likeliest_first(workloads: list[Workload], text: str) -> list[Workload]:
    """A log's own reader stops at its limit of rows, whereas any other searches to the end."""

    def finds_nothing(workload: Workload) -> bool:
        try:
            return not any(job.values for job in _find_jobs(workload, text[:_HEAD]))
        except (OtherKind, Unreadable):
            return True

    return sorted(workloads, key=finds_nothing) if len(text) > 4 * _HEAD else workloads


def _find_jobs(workload: Workload, text: str) -> list[LoggedJob]:
    try:
        reader: Reader = pkgutil.resolve_name(workload.log_reader)
        found = list(reader(text))
    except OtherKind:
        raise
    except TooLarge as error:
        raise Unreadable(str(error)) from None
    except Exception as error:  # A plug-in's fault should be named as one.
        raise Unreadable(f"could not be read by the workload {workload.name}: {error!r}") from error
    if strange := {v.metric for job in found for v in job.values} - {m.name for m in workload.metrics}:
        raise Unreadable(f"gave the metric {min(strange)!r}, which the workload {workload.name} lacks")
    return found


def place(logs: Sequence[Log], nodes: Sequence[str] | None, at: float | None) -> Iterator[pb.LoggedJob]:
    """`nodes` and `at` are what the user said of where and when they ran."""
    groups = {tuple(_nodes(job)) for log in logs for _, job in log.jobs} - {()}
    for log in logs:
        seen: Counter[str] = Counter()
        for number, (workload, job) in enumerate(log.jobs, 1):
            own, notes = _nodes(job), list(job.notes)
            # One range may cover the logs of many groups, each of which names its own part of it.
            is_part = bool(own) and len(groups) > 1 and set(own) <= set(nodes or ())
            placed = own if nodes is None or is_part else list(nodes)
            if own and own != placed:
                notes.append(f"the log names {ranges.fold(own)}")
            # The same bare error on another node, or on another day, is another event.
            what = repr(
                (workload.name, job.signature or (log.digest, placed, at), job.failure, bool(job.gaps))
            )
            seen[what] += 1
            message = _judged(workload, job)
            message.identity = hashlib.sha256(f"{what} {seen[what]}".encode(errors="replace")).hexdigest()
            message.source = _plain(log.name)[-200:] + (f" #{number}" if len(log.jobs) > 1 else "")
            message.nodes.extend(placed)
            message.notes.extend(map(_plain, notes))
            message.at = log.modified_at if at is None else at
            yield message


def _judged(workload: Workload, job: LoggedJob) -> pb.LoggedJob:
    gaps = list(job.gaps)
    if len(gaps) > _MOST_GAPS + 1:
        gaps[_MOST_GAPS:] = [f"and {wording.count(len(gaps) - _MOST_GAPS, 'more gap')}"]
    if not (job.values or job.failure or gaps):
        gaps = ["the log holds no result"]
    units = {metric.name: metric.unit.value for metric in workload.metrics}
    return pb.LoggedJob(
        workload=workload.name,
        verdict=VERDICT_FAIL if job.failure else VERDICT_INCONCLUSIVE if gaps else VERDICT_PASS,
        reasons=map(_plain, filter(None, [job.failure, *gaps])),
        measurements=[
            common_pb2.Measurement(metric=v.metric, value=v.value, unit=units[v.metric], labels=v.labels)
            for v in job.values
        ],
    )


def _nodes(job: LoggedJob) -> list[str]:
    return ranges.in_order({host for host in job.hosts if _can_name_a_node(host)})


def _can_name_a_node(host: str) -> bool:
    try:
        return check_node_name(host) != "localhost"
    except ValueError:
        return False


def _plain(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text[:_LONGEST_TEXT])
