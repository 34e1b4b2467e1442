"""Turning the event files in a job's folder into records in the spool, each exactly once."""

import contextlib
import json
import math
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from agent.jobs.endings import CHECK, Failure, root_cause
from agent.jobs.event_files import LONGEST_EVENT, EventFiles
from agent.jobs.outbox import Outbox
from agent.spool import OpenJob, Spool, key_name
from rackproof.causes import Cause
from rackproof.redaction import redact, secret_values
from rackproof.state import StateError
from rackproof.v1.agent_pb2 import Ending, Record
from rackproof.v1.common_pb2 import Measurement
from workloads.catalogue import catalogue
from workloads.rank.events import NO_SAMPLES
from workloads.spec import Scope

Event = Mapping[str, Any]
BAD_EVENT = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
"""What reading a malformed event can raise."""

MOST_MEASUREMENTS = 100_000
MOST_MEASURED_BYTES = 64 * 2**20
# Of each cause. A rank may repeat an error in a loop.
_MOST_FAILURES = 500
_READS_AT_THE_END = 64
_LONGEST_MESSAGE = 2000
# With these, no record can outgrow a batch.
_MOST_DEVICES = 500
_LONGEST_DEVICE = 100
_MOST_ARTIFACTS = 500
_MOST_RECORDED = 100
_LONGEST_RECORDED = 500


class Journal:
    """Each process writes `events/NAME.jsonl` and `logs/NAME.log`."""

    def __init__(self, job: OpenJob, node: str, state: Path, spool: Spool) -> None:
        self._request, self._node, self._spool = job.request, node, spool
        self.nodes = job.nodes
        self._unsaved: list[Record] = []
        self._secrets = secret_values(os.environ, job.request.runtime.environment)
        self.folder = state / "jobs" / key_name(job.request.job)
        self._events = EventFiles(self.folder / "events", job.offsets)
        self._outbox = Outbox(self.folder, state / "outbox" / key_name(job.request.job), self._secrets)
        self.withholds_files = False
        self.failures: list[Failure] = []
        self._failure_counts: Counter[Cause] = Counter()
        self._measured = self._measured_bytes = 0
        self._ending: Ending | None = None
        self.counters: Mapping[str, int] = {}
        self._recorded: dict[str, str] = {}
        self.gave_reason: set[str] = set()
        """Processes that reported an error themselves."""

    def hide(self, values: Iterable[str]) -> None:
        """Keep the values of the secrets that the plan names out of all that leaves the node."""
        self._secrets = secret_values(os.environ, self._request.runtime.environment, named=values)
        self._outbox.secrets = self._secrets

    def hide_too(self, environment: Mapping[str, str]) -> None:
        """Those of these variables that are secret."""
        known = {*self._secrets, *secret_values(environment)}
        self._secrets = self._outbox.secrets = sorted(known, key=len, reverse=True)

    def open(self) -> None:
        self.save()
        for part in ("events", "logs"):
            (self.folder / part).mkdir(parents=True, exist_ok=True)

    def save(self, *records: Record) -> None:
        """Raises `StateError`, and then keeps the measurements for the next try."""
        self._spool.save(OpenJob(self._request, self.nodes, self._events.offsets), [*self._unsaved, *records])
        self._unsaved = []

    def events_path(self, process: str) -> Path:
        return self.folder / "events" / f"{process.replace(' ', '-')}.jsonl"

    def log_path(self, process: str) -> Path:
        return self.folder / "logs" / f"{process.replace(' ', '-')}.log"

    def log_tail(self, process: str) -> str:
        try:
            with self.log_path(process).open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 16384))
                return file.read().decode(errors="replace")
        except OSError:
            return ""

    def allow_samples(self, allowed: bool) -> None:
        sign = self.folder / "events" / NO_SAMPLES
        if allowed:
            sign.unlink(missing_ok=True)
        else:
            sign.touch()

    @property
    def is_over_a_limit(self) -> bool:
        return self._measured > MOST_MEASUREMENTS or self._measured_bytes > MOST_MEASURED_BYTES

    def is_behind(self, process: str) -> bool:
        return process in self._events.behind

    def read(self) -> list[tuple[str, Event]]:
        """Spool new measurements and note new errors. Returns the new events, each with its process."""
        events = []
        for process, line in self._events.new_lines():
            try:
                if len(line) > LONGEST_EVENT:
                    raise ValueError(f"it is over {LONGEST_EVENT // 1024} KiB long")
                event = json.loads(line)
                if event["event"] == "measurement":
                    self._keep(self._measurement(event))
                elif event["event"] == "record" and len(self._recorded) < _MOST_RECORDED:
                    key, value = (
                        self.clean(str(event[part]))[:_LONGEST_RECORDED] for part in ("key", "value")
                    )
                    self._recorded[key] = value
                elif event["event"] == "error":
                    self._note(self._failure(process, event))
                    self.gave_reason.add(process)
                events.append((process, event))
            except BAD_EVENT as error:
                self._note(Failure(Cause.INCOMPLETE, f"{process} wrote an unusable event: {error}"))
        if self._unsaved:
            self.save()
        return events

    def _keep(self, measurement: Measurement) -> None:
        if self.is_over_a_limit:
            return
        self._measured += 1
        self._measured_bytes += measurement.ByteSize()
        if self.is_over_a_limit:
            limit = f"{MOST_MEASUREMENTS:,} measurements or {MOST_MEASURED_BYTES // 2**20} MiB of them"
            # Its ranks are killed for this, so it needs a cause that excuses what becomes of their peers.
            self.failures.append(
                Failure(Cause.UNPREPARED, f"a job may report {limit} on a node. Split it into steps.")
            )
        else:
            self._unsaved.append(Record(job=self._request.job, measurement=measurement))

    def _note(self, failure: Failure) -> None:
        self._failure_counts[failure.cause] += 1
        if self._failure_counts[failure.cause] <= _MOST_FAILURES:
            devices = tuple(self.clean(name)[:_LONGEST_DEVICE] for name in failure.devices[:_MOST_DEVICES])
            self.failures.append(
                Failure(failure.cause, self.clean(failure.message)[:_LONGEST_MESSAGE], devices)
            )

    def copy_logs(self) -> None:
        with contextlib.suppress(OSError):  # A full disk. The last copy says so, if it lasts.
            self._outbox.copy_logs(final=False)

    def close(self) -> Failure:
        """Spool the ending, which is returned too, and remove the folder. No process may be left.

        Raises `StateError` if the spool cannot be written, and may then be called again.
        """
        self._ending = self._ending or self._conclude()
        try:
            self.save(Record(job=self._request.job, ending=self._ending))
        except StateError:
            self._remove_all_but_events()
            raise
        shutil.rmtree(self.folder, ignore_errors=True)
        return Failure(Cause.from_proto(self._ending.cause), self._ending.message)

    def _remove_all_but_events(self) -> None:
        """The job's own files may be what has filled the disk. Its events are still needed after a crash."""
        for path in self.folder.glob("*"):
            if path.name != "events":
                with contextlib.suppress(OSError):
                    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    def _conclude(self) -> Ending:
        try:
            self._read_the_rest()
            if not self.withholds_files:
                self._outbox.copy_logs(final=True)
                self._collect_artifacts()
        except OSError as error:
            self.failures.append(
                Failure(Cause.INCOMPLETE, f"the agent could not keep the job's files: {error}")
            )
        failure = root_cause(self.failures)
        return Ending(
            cause=failure.cause.to_proto(),
            message=self.clean(failure.message)[:_LONGEST_MESSAGE],
            files=self._outbox.sizes(),
            devices=map(self.clean, failure.devices[:_MOST_DEVICES]),
            counters=self.counters,
            recorded=self._recorded,
        )

    def _read_the_rest(self) -> None:
        for _ in range(_READS_AT_THE_END):
            with contextlib.suppress(StateError):  # Its measurements go with the ending.
                self.read()
            if not self._events.behind or self.is_over_a_limit:
                return
        process = min(self._events.behind)
        self.failures.append(
            Failure(Cause.INCOMPLETE, f"{process} wrote events faster than they can be read")
        )

    def clean(self, text: str) -> str:
        """Without secrets, and fit for a message."""
        return redact(text, self._secrets).encode(errors="replace").decode()

    def _collect_artifacts(self) -> None:
        lines = (line for line in self._events.lines_so_far() if b'"artifact"' in line)
        for count, line in enumerate(lines):
            if count == _MOST_ARTIFACTS:
                why = f"a job may have {_MOST_ARTIFACTS} artifacts on a node, and has more"
                self.failures.append(Failure(Cause.INCOMPLETE, why))
                return
            try:
                if (event := json.loads(line))["event"] == "artifact":
                    self._outbox.add_artifact(Path(event["path"]))
            except BAD_EVENT as error:
                self._note(Failure(Cause.INCOMPLETE, str(error)))

    def _failure(self, process: str, event: Event) -> Failure:
        cause, message = Cause(event["cause"]), str(event["message"])
        if cause is Cause.COMPLETED:
            raise ValueError("an error cannot have the cause 'completed'")
        if process != CHECK and not event["devices"]:
            message = f"{process} crashed: {message}" if cause is Cause.CRASHED else f"{process}: {message}"
        return Failure(cause, message, tuple(map(str, event["devices"])))

    def _measurement(self, event: Event) -> Measurement:
        workload = catalogue().get(self._request.workload)
        metric = workload and workload.metric(event["metric"])
        if not metric:
            raise ValueError(f"the metric {event['metric']!r} is not declared")
        if not math.isfinite(event["value"]):
            raise ValueError(f"{metric.name} is {event['value']}")
        nodes = {Scope.GROUP: self.nodes, Scope.NODE: [self._node], Scope.DEVICE: list(event["devices"])}
        if not nodes[metric.scope] or not set(nodes[metric.scope]) <= set(self.nodes):
            raise ValueError(f"{metric.name} must name a device on nodes of this job")
        return Measurement(
            metric=metric.name,
            value=event["value"],
            unit=metric.unit.value,
            nodes=nodes[metric.scope],
            labels={name: self.clean(label) for name, label in event["labels"].items()},
            devices=event["devices"],
            ceiling=event["ceiling"],
        )
