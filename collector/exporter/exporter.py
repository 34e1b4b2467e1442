"""One scrape."""

import contextlib
import gzip
import io
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from collector.exporter import drains, findings, schedules
from collector.exporter.exposition import Exposition, Row, Sample, template
from collector.model import JobState, Verdict
from collector.scheduling.fleet import Node
from collector.server.core import Core


class Exporter:
    """It may be called on any thread, so it copies each dictionary, which is atomic, before a loop."""

    def __init__(self, core: Core) -> None:
        self._core, self._version = core, version("rackproof")
        self._process = CollectorRegistry()
        ProcessCollector(namespace="rackproof", registry=self._process)

    def render(self, *, compress: bool = False) -> bytes:
        """A large fleet's text takes 100 MB, so it is compressed as it is made."""
        page = io.BytesIO()
        with gzip.open(page, "wb", compresslevel=1) if compress else contextlib.nullcontext(page) as sink:
            for piece in self._exposition().pieces():
                sink.write(piece)
            sink.write(generate_latest(self._process))
        return page.getvalue()

    def _exposition(self) -> Exposition:
        core, now, exposition = self._core, time.time(), Exposition()
        nodes = list(core.fleet.values())
        exposition.add(self._own())
        exposition.add(schedules.samples(core))
        exposition.add(drains.samples(core.drainer))
        exposition.add(findings.samples(list(core.memory.open.values()), (node.name for node in nodes)))
        for node in nodes:
            if not core.credentials.of_node(node.name):
                continue  # It was retired, and is not down.
            state = {template(name, description, ()): value for name, description, value in _state(node)}
            exposition.add_for_node(node.name, [Row(tuple(state), list(state.values()))])
            if node.connected:  # Otherwise its old values would pass for fresh ones.
                exposition.add_for_node(node.name, core.series.of_node(node.name, now))
        return exposition

    def _own(self) -> Iterator[Sample]:
        core = self._core
        yield Sample("rackproof_build_info", "The collector's version.", 1, {"version": self._version})
        runs = list(core.scheduler.runs.values())
        yield Sample("rackproof_active_runs", "Runs that are queued or running.", len(runs))
        jobs = Counter(job.state for run in runs for job in run.jobs)
        for state in (JobState.QUEUED, JobState.PREPARING, JobState.RUNNING):
            yield Sample(
                "rackproof_jobs", "Jobs that have not finished.", jobs[state], {"state": state.value}
            )
        for verdict in Verdict:
            count, labels = core.series.runs[verdict], {"verdict": verdict.value}
            yield Sample("rackproof_runs_total", "Runs that have ended.", count, labels)
        yield Sample("rackproof_measurements_total", "Measurements received.", core.series.measurements)
        if certificate := core.series.certificate:
            expiry, is_overdue = certificate
            yield Sample(
                "rackproof_certificate_expiry_timestamp_seconds", "When its certificate ends.", expiry
            )
            yield Sample(
                "rackproof_certificate_overdue", "Whether that should have been renewed.", is_overdue
            )
        yield Sample("rackproof_store_bytes", "The size of the database.", core.store_bytes)
        with contextlib.suppress(OSError):
            free = shutil.disk_usage(core.state).free
            yield Sample("rackproof_store_free_bytes", "Free space on the disk of the state folder.", free)


def _state(node: Node) -> Iterator[tuple[str, str, float]]:
    yield "rackproof_node_up", "Whether the node's agent is connected.", node.connected
    yield "rackproof_node_drained", "Whether it is left out of default selections.", bool(node.drained)
    when = "When a job last measured something on it; 0 for never."
    yield "rackproof_node_last_tested_timestamp_seconds", when, node.last_tested or 0
    if node.last_seen:
        yield "rackproof_node_last_seen_timestamp_seconds", "When the agent last spoke.", node.last_seen
    if node.connected:
        yield "rackproof_node_busy", "Whether a job holds the node.", not node.free
        if node.clock_skew is not None:
            yield "rackproof_node_clock_skew_seconds", "How far its clock is ahead.", node.clock_skew
