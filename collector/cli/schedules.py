"""Making, listing and changing schedules."""

import contextlib
import datetime
import time
import zoneinfo
from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from collector import wording
from collector.cli import documents, slurm, starting
from collector.cli.client import TIMEOUT, open_channel
from collector.cli.documents import Document, emit, word
from collector.cli.options import Exit, Failure
from collector.cli.run_tables import print_dry_run
from collector.cli.terminal import Row, note, show, styled, table
from collector.scheduling.cron import DEFAULT_ZONE, Cron
from rackproof.v1 import schedule_pb2 as pb
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub
from rackproof.v1.schedule_pb2_grpc import ScheduleServiceStub

_STYLES = {"active": "green", "paused": "yellow", "failing": "bold red"}
_DONE = {
    "created": "Created schedule {}.",
    "replaced": "Replaced schedule {}.",
    "unchanged": "Schedule {} does this already, so nothing was changed.",
}
_WOULD_DO = _DONE | {"created": "Would create schedule {}.", "replaced": "Would replace schedule {}."}


@contextlib.contextmanager
def _connect(config: Path | None) -> Iterator[ScheduleServiceStub]:
    with open_channel(config) as channel:
        yield ScheduleServiceStub(channel)


def create(config: Path | None, request: pb.CreateScheduleRequest, *, as_json: bool) -> None:
    try:
        with open_channel(config) as channel:
            slurm.insist_on_slurm(OperatorServiceStub(channel), request.run)
            answer = ScheduleServiceStub(channel).CreateSchedule(request, timeout=TIMEOUT)
    except Failure as failure:
        if failure.status is Exit.UNREACHABLE:
            _check_locally(request)
        raise
    schedule, change, dry_run = answer.schedule, word(answer, "change"), request.run.dry_run
    if as_json:
        run = documents.run(answer.run) if answer.HasField("run") else None
        news = {"change": change, "upcoming": list(answer.upcoming), "warnings": list(answer.warnings)}
        emit(_document(schedule) | news | {"dry_run": dry_run} | ({"run": run} if dry_run else {}))
    else:
        times = f"'{schedule.cron}' in {schedule.timezone}"
        hint = "" if request.HasField("timezone") else " (--timezone names another zone)"
        show(
            (_WOULD_DO if dry_run else _DONE)[change].format(schedule.name),
            f"It runs {schedule.plan} on {_nodes(schedule)} at {times}{hint}.",
            *(
                [f"It holds its nodes in Slurm ({slurm.described(schedule.slurm)})."]
                if schedule.HasField("slurm")
                else []
            ),
            f"It is paused. After `collector schedules resume {schedule.name}`:"
            if schedule.paused
            else "Next due:",
            *(f"  {_when(due, schedule.timezone)}" for due in answer.upcoming),
        )
        if answer.HasField("run"):
            show("", "If it were due now:")
            print_dry_run(answer.run)
    for warning in answer.warnings:
        note(f"Note: {warning}")


def _check_locally(request: pb.CreateScheduleRequest) -> None:
    try:
        Cron.parse(request.cron, request.timezone or DEFAULT_ZONE, time.time())
    except ValueError as error:
        raise Failure(str(error)) from None
    starting.check_locally(request.run)


def list_schedules(config: Path | None, *, as_json: bool) -> None:
    with _connect(config) as stub:
        schedules = stub.ListSchedules(pb.ListSchedulesRequest(), timeout=TIMEOUT).schedules
    if as_json:
        emit([_document(schedule) for schedule in schedules])
    elif not schedules:
        show("No schedules yet. Make one with: collector schedule collective --cron '0 2 * * *'")
    else:
        headings = ["NAME", "STATE", "CRON", "ZONE", "NEXT", "LAST RUN", "WORKLOADS", "NODES"]
        remarks = [f"{schedule.name}: {remark}" for schedule in schedules for remark in _remarks(schedule)]
        show(table(headings, map(_row, schedules)), *(["", *remarks] if remarks else []))


def set_paused(config: Path | None, name: str, *, paused: bool, as_json: bool) -> None:
    with _connect(config) as stub:
        schedule = stub.SetPaused(pb.SetPausedRequest(name=name, paused=paused), timeout=TIMEOUT).schedule
    if as_json:
        emit(_document(schedule))
    elif paused:
        show(f"Schedule {name} is paused.{_goes_on(schedule)}")
    elif schedule.HasField("next_run_at"):
        show(f"Schedule {name} is next due on {_when(schedule.next_run_at, schedule.timezone)}.")
    else:
        show(f"Schedule {name} is resumed, but the collector {schedule.problem}")


def remove(config: Path | None, name: str, *, as_json: bool) -> None:
    with _connect(config) as stub:
        schedule = stub.RemoveSchedule(pb.RemoveScheduleRequest(name=name), timeout=TIMEOUT).schedule
    if as_json:
        emit(_document(schedule) | {"state": "removed", "next_run_at": None})
    else:
        show(f"Schedule {name} is removed.{_goes_on(schedule)}")


def _is_running(schedule: pb.Schedule) -> bool:
    return schedule.HasField("last_run") and not schedule.last_run.verdict


def _goes_on(schedule: pb.Schedule) -> str:
    run = schedule.last_run.id
    return f" Its run {run} goes on; stop it with: collector cancel {run}" if _is_running(schedule) else ""


def _state(schedule: pb.Schedule) -> str:
    return "paused" if schedule.paused else "failing" if schedule.failures else "active"


def _nodes(schedule: pb.Schedule) -> str:
    if not schedule.max_nodes:
        return schedule.node_range or "the fleet"
    return f"{schedule.max_nodes} of {schedule.node_range or 'the fleet'}"


def _when(timestamp: float, zone: str, layout: str = "%a %Y-%m-%d %H:%M:%S %Z") -> str:
    """In the schedule's zone, where it can be checked against the expression."""
    moment = datetime.datetime.fromtimestamp(timestamp, datetime.UTC)
    with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError):
        moment = moment.astimezone(zoneinfo.ZoneInfo(zone))
    return moment.strftime(layout)


def _row(schedule: pb.Schedule) -> Row:
    state, last = _state(schedule), schedule.last_run
    due = schedule.HasField("next_run_at")
    return [
        schedule.name,
        Text(state, _STYLES[state]),
        schedule.cron,
        schedule.timezone,
        _when(schedule.next_run_at, schedule.timezone, "%Y-%m-%d %H:%M:%S %Z") if due else "",
        Text(f"{last.id} ") + styled(word(last, "verdict") or "running") if last.id else "",
        ", ".join(schedule.workloads),
        _nodes(schedule),
    ]


def _remarks(schedule: pb.Schedule) -> Iterator[str]:
    if schedule.failures:
        yield f"{wording.count(schedule.failures, 'failure')} in a row: {schedule.problem}"
    if left_out := sorted(schedule.last_run.left_out.items()):
        nodes = wording.listed([f"{nodes} ({cause})" for cause, nodes in left_out])
        yield f"run {schedule.last_run.id} left out {nodes}"


def _document(schedule: pb.Schedule) -> Document:
    last = schedule.last_run
    last_run = {
        "id": last.id,
        "created_at": last.created_at,
        "verdict": word(last, "verdict") or None,
        "left_out": dict(sorted(last.left_out.items())),
    }
    return {
        "name": schedule.name,
        "state": _state(schedule),
        "cron": schedule.cron,
        "timezone": schedule.timezone,
        "plan": schedule.plan,
        "workloads": list(schedule.workloads),
        "node_range": schedule.node_range or None,
        "max_nodes": schedule.max_nodes or None,
        "created_by": schedule.created_by,
        "created_at": schedule.created_at,
        "paused": schedule.paused,
        "next_run_at": schedule.next_run_at if schedule.HasField("next_run_at") else None,
        "last_run": last_run if last.id else None,
        "failures": schedule.failures,
        "problem": schedule.problem or None,
        **({"slurm": documents.slurm_terms(schedule.slurm)} if schedule.HasField("slurm") else {}),
    }
