"""Finds the runs of DLRM in an MLPerf Training log, for `collector import`."""

import bisect
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from workloads.logs import lines
from workloads.logs.results import LoggedJob, OtherKind, Value

_MARK = ":::MLLOG"
_BENCHMARK = "dlrm"
_BEGINNINGS = ("cache_clear", "init_start", "run_start", "submission_benchmark")
_RESULTS = ("eval_accuracy", "run_stop")


@dataclass(frozen=True)
class _Event:
    line: lines.Line
    milliseconds: float
    key: str
    value: Any
    metadata: dict[str, Any]


def read(text: str) -> list[LoggedJob]:
    if _MARK not in text:
        return []
    events, damaged = [], []
    for line in lines.split(text):
        for record in line.whole.split(_MARK)[1:]:
            if event := _event(line, record.strip()):
                events.append(event)
            elif record.lstrip().startswith("{"):
                damaged.append(line.number)
    runs = [(_benchmark(run), run) for run in _runs(events)]
    others = sorted({name or "a benchmark that it does not name" for name, _ in runs} - {_BENCHMARK})
    wanted = [run for name, run in runs if name == _BENCHMARK]
    if others and not wanted:
        raise OtherKind(f"is an MLPerf log of {' and '.join(others)}. Only those of {_BENCHMARK} are read")
    notes = [f"the log also holds a run of {name}, which is not read" for name in others]
    # A damaged line has no time, so it counts against the last run that began above it, or the first.
    starts = sorted(_first_line(run) for _, run in runs)
    owned = defaultdict(list)
    for number in damaged if starts else ():
        owned[starts[max(0, bisect.bisect(starts, number) - 1)]].append(number)
    return [_job(run, owned[_first_line(run)], notes) for run in wanted]


def _first_line(run: Sequence[_Event]) -> int:
    return min(event.line.number for event in run)


def _event(line: lines.Line, record: str) -> _Event | None:
    try:
        fields, _ = json.JSONDecoder().raw_decode(record)
        time = float(fields["time_ms"])
        event = _Event(
            line, time, str(fields["key"]), fields.get("value"), dict(fields.get("metadata") or {})
        )
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None
    return event if math.isfinite(time) else None


def _runs(events: Iterable[_Event]) -> Iterator[list[_Event]]:
    """By time, since the lines of several ranks reach a log out of order."""
    run: list[_Event] = []
    has_results = False
    for event in sorted(events, key=lambda event: event.milliseconds):
        if has_results and event.key in _BEGINNINGS:
            yield run
            run, has_results = [], False
        run.append(event)
        has_results |= event.key in _RESULTS
    if run:
        yield run


def _benchmark(run: Sequence[_Event]) -> str:
    if named := _of(run, "submission_benchmark"):
        return str(named[0].value)[:40]
    programs = (str(event.metadata.get("file", "")).rpartition("/")[2] for event in run)
    return _BENCHMARK if any(program.startswith(_BENCHMARK) for program in programs) else ""


def _of(run: Sequence[_Event], key: str) -> list[_Event]:
    return [event for event in run if event.key == key]


def _job(run: Sequence[_Event], damaged: Sequence[int], notes: Sequence[str]) -> LoggedJob:
    values, failure, gaps = [], "", [f"line {number} is damaged" for number in damaged]
    evaluations, starts, stops = (_of(run, key) for key in ("eval_accuracy", "run_start", "run_stop"))
    if not evaluations:
        gaps.append("the log holds no evaluation")
    elif type(auc := evaluations[-1].value) in (int, float) and 0 <= auc <= 1:
        values.append(Value("auc", auc))
    else:
        failure = f"line {evaluations[-1].line.number} gives an AUC of {auc!r}"

    if not stops:
        gaps.append("the log ends before the run did")
    elif (status := stops[-1].metadata.get("status")) != "success":
        gaps.append(f"the run did not reach its target: its status is {status or 'missing'}")
    elif not starts:
        gaps.append("the log has no run_start, so the time to the target is unknown")
    else:
        # An attempt that died before its first evaluation left a run_start too, and an init_start after it.
        begun = max((event.milliseconds for event in _of(run, "init_start")), default=-math.inf)
        start = next((event for event in starts if event.milliseconds >= begun), starts[0])
        values.append(Value("time_to_target", (stops[-1].milliseconds - start.milliseconds) / 1000))
    hosts = sorted({event.line.host for event in run} - {""})
    signature = repr(sorted({(event.milliseconds, event.key) for event in run}))
    return LoggedJob(values, failure, gaps, notes, hosts, signature)
