"""One real collector with 4,096 SIMULATED agents, which speak the real protocol and run nothing."""

import json
import os
import shutil
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.figures import Figure, Skipped, median_and_range
from benchmarks.scale_rig import (
    MOST_CPU,
    MOST_MEBIBYTES,
    NODES_SECONDS,
    SCRAPE_SECONDS,
    Rig,
    cost_of,
    cpu_seconds,
)
from benchmarks.simulated_fleet import PATIENCE_SECONDS, SimulatedFleet, identity
from benchmarks.simulated_node import SAMPLES
from rackproof.join_token import JoinToken
from rackproof.telemetry import INTERVAL_SECONDS
from tests.lab.cluster import wait_for

_AGENTS = int(os.environ.get("RACKPROOF_BENCH_AGENTS", "4096"))
_FEW = _AGENTS * 400 // 4096
_IN_A_JOB = _AGENTS // 4
_SCRAPES = 5
_REPOSITORY = Path(__file__).parents[1]


def run(folder: Path) -> Iterator[Figure]:
    if not shutil.which("prometheus"):
        raise Skipped("needs Prometheus")
    with Rig(folder, _AGENTS) as rig:
        yield from _batches(rig)
        yield from _start(rig)
        yield from _pairs(rig)
        yield from _scraped_by_prometheus(rig)
        yield from _scrapes(rig)
        lost = rig.fleet.tally().streams_lost
        yield Figure("streams lost so far", str(lost), "none", not lost)
        yield _memory("collector memory, at its highest", rig.mebibytes(peak=True))
        yield from _restart(rig)


def _batches(rig: Rig) -> Iterator[Figure]:
    """Both servers run at the same time, so that both meet the same machine."""
    cluster, empty = rig.cluster, rig.mebibytes()
    yield Figure("collector memory, with no agent", f"{empty:.0f} MiB")
    (cluster.folder / "bare").mkdir()
    command = [sys.executable, "-m", "benchmarks.bare_server", "bare"]
    bare = cluster.spawn("bare", command, {"PYTHONPATH": str(_REPOSITORY)})
    cluster.await_log("bare", "token: ")
    with SimulatedFleet(JoinToken.decode(cluster.log("bare").split("token: ")[1].split()[0])) as its_fleet:
        servers = [(rig.pid, rig.fleet), (bare.pid, its_fleet)]
        for size in (_FEW, _AGENTS):
            joining = [cost_of(pid, lambda: fleet.grow_to(size))[0] for pid, fleet in servers]  # noqa: B023
            time.sleep(INTERVAL_SECONDS / 3)  # Each stream's first batch spells out its series.
            before = [(cpu_seconds(pid), fleet.tally().batches) for pid, fleet in servers]
            time.sleep(2 * INTERVAL_SECONDS)
            ours, theirs = (
                (cpu_seconds(pid) - cpu) / (fleet.tally().batches - batches)
                for (pid, fleet), (cpu, batches) in zip(servers, before, strict=True)
            )
            yield Figure(f"{size:,} agents: the new ones enrol at once", str(joining[0]))
            yield Figure(
                f"{size:,} agents: CPU, not scraped", f"{ours * size / INTERVAL_SECONDS:.1%} of a core"
            )
            memory = rig.mebibytes()
            each = (memory - empty) * 1024 / size
            yield Figure(f"{size:,} agents: memory", f"{memory:.0f} MiB, {each:.0f} KiB for each")
            yield Figure(
                f"{size:,} agents: CPU per batch of {SAMPLES}",
                f"{ours * 1e6:.0f} µs; bare grpc.aio {theirs * 1e6:.0f} µs; {ours / theirs:.2f} times",
                "within 2 times" if size == _AGENTS else "",
                ours <= 2 * theirs or size != _AGENTS,
            )
    cluster.kill("bare")


def _start(rig: Rig) -> Iterator[Figure]:
    delays, cpu = [], []
    for _ in range(3):
        asked_at, before = time.monotonic(), cpu_seconds(rig.pid)
        run = _schedule(rig, "all", _IN_A_JOB)
        delays.append(rig.fleet.await_running(_IN_A_JOB).started_at - asked_at)
        cpu.append(cpu_seconds(rig.pid) - before)
        rig.fleet.finish_jobs()
        _await_end(rig, run)
        rig.fleet.take_sent()
    title = f"a job of {_IN_A_JOB:,}: from schedule to started"
    value = f"{median_and_range(delays, 's')}, collector CPU {statistics.median(cpu):.2f} s"
    yield Figure(title, value, "within 3 s", statistics.median(delays) <= 3)


def _pairs(rig: Rig) -> Iterator[Figure]:
    title = f"{_IN_A_JOB // 2:,} pairs"

    def step() -> str:
        run = _schedule(rig, "pairs", _IN_A_JOB)
        rig.fleet.await_running(_IN_A_JOB)
        rig.fleet.finish_jobs()
        _await_end(rig, run)
        return run

    with rig.pulse() as trips:
        cost, run = rig.cost(step)
    yield Figure(f"{title}: from schedule to verdict", str(cost))
    yield Figure(f"{title}: a heartbeat's wait meanwhile", _waits(trips))
    yield Figure(f"{title}: show", str(rig.command("show", run)[0]))
    cost, document = rig.command("show", run, "--json")
    yield Figure(f"{title}: show --json", str(cost))
    yield _stored_once(rig, title, [json.loads(document)])


def _scraped_by_prometheus(rig: Rig) -> Iterator[Figure]:
    with rig.prometheus() as prometheus:
        wait_for(lambda: prometheus.query("up"), "first scrape", PATIENCE_SECONDS)
        cost, _ = rig.cost(lambda: time.sleep(2 * SCRAPE_SECONDS))
        yield Figure(
            "scraped by Prometheus: CPU",
            f"{cost.share:.1%} of a core",
            f"under {MOST_CPU:.0%}",
            cost.share < MOST_CPU,
        )
        yield _memory("scraped by Prometheus: memory", rig.mebibytes())
        times = [rig.command("nodes")[0].seconds for _ in range(5)]
        yield Figure(
            "collector nodes",
            median_and_range(times, "s"),
            f"within {NODES_SECONDS} s",
            max(times) <= NODES_SECONDS,
        )
        worked, series, seconds = (
            float(prometheus.query(f"{pick}_over_time({name}[1h])")[0]["value"][1])
            for pick, name in (
                ("min", "up"),
                ("min", "scrape_samples_scraped"),
                ("max", "scrape_duration_seconds"),
            )
        )
        yield Figure(
            "what Prometheus got",
            f"{series:,.0f} series, in at most {seconds:.1f} s",
            "every sample, every time",
            bool(worked) and series >= SAMPLES * _AGENTS,
        )


def _scrapes(rig: Rig) -> Iterator[Figure]:
    with rig.pulse() as calm:
        time.sleep(INTERVAL_SECONDS)
    with rig.pulse() as scraped:
        for _ in range(_SCRAPES):
            rig.scrape("gzip")
    yield Figure("a heartbeat's wait, with no scrape", _waits(calm))
    added = max(scraped) - max(calm)
    yield Figure("a heartbeat's wait, during scrapes", _waits(scraped), "0.1 s more at most", added <= 0.1)
    background, _ = rig.cost(lambda: time.sleep(INTERVAL_SECONDS))

    def own_cpu(encoding: str) -> float:
        """Without what the agents cost the collector meanwhile."""
        cost, _ = rig.cost(lambda: rig.scrape(encoding))
        return cost.cpu - background.share * cost.seconds

    plain, packed = ([own_cpu(encoding) for _ in range(_SCRAPES)] for encoding in ("identity", "gzip"))
    series, rival = _generate_latest(rig.scrape())
    yield Figure(f"generate_latest of {series:,} series: CPU", f"{rival:.2f} s")
    share = statistics.median(plain) / rival
    value = f"{median_and_range(plain, 's')}, {share:.1%} of that"
    yield Figure("a scrape: CPU", value, "at most 10%", share <= 0.1)
    value = f"{median_and_range(packed, 's')}, {statistics.median(packed) / rival:.1%} of that"
    yield Figure("a scrape, and its compression: CPU", value)


def _generate_latest(page: bytes) -> tuple[int, float]:
    """Its best case: the series are ready, and it only writes them."""
    families = list(text_string_to_metric_families(page.decode()))

    class Ready:
        def collect(self) -> list[Metric]:
            return families

    registry = CollectorRegistry()
    registry.register(Ready())
    before = time.process_time()
    generate_latest(registry)
    return sum(len(family.samples) for family in families), time.process_time() - before


def _restart(rig: Rig) -> Iterator[Figure]:
    """Every node is in a job, and a quarter of them have another waiting."""
    cluster, fleet = rig.cluster, rig.fleet
    runs = [_schedule(rig, "32", _AGENTS)]
    fleet.await_running(_AGENTS)
    runs.append(_schedule(rig, "all", _IN_A_JOB))
    cluster.kill("collector")
    wait_for(lambda: not fleet.tally().connected, "end of the streams", PATIENCE_SECONDS)
    started_at = time.monotonic()
    cluster.serve()
    back = fleet.await_connected().connected_at - started_at
    value = f"{back:.1f} s (collector CPU {cpu_seconds(rig.pid):.1f} s)"
    yield Figure("after SIGKILL: from serve to all back", value, "within 60 s", back <= 60)
    fleet.finish_jobs()
    _await_end(rig, runs[0])
    wait_for(lambda: fleet.tally().running == _IN_A_JOB or _has_ended(rig, runs[1]), "job", PATIENCE_SECONDS)
    fleet.finish_jobs()
    _await_end(rig, runs[1])
    documents = [cluster.json("show", run, expect=None) for run in runs]
    verdicts = Counter(node["verdict"] for document in documents for node in document["nodes"])
    value = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.items())
    yield Figure("after SIGKILL: the nodes' verdicts", value, "all pass", set(verdicts) == {"pass"})
    yield _stored_once(rig, "after SIGKILL", documents)


def _schedule(rig: Rig, group: str, nodes: int) -> str:
    options = ["--group", group, "--nodes", f"simulated[00001-{nodes:05}]"]
    return str(rig.cluster.schedule("collective", *options, sizes="8B..1GiB")["id"])


def _has_ended(rig: Rig, run: str) -> bool:
    """By the log, since a command would take CPU time from what is being measured."""
    return f"run {run} (collective) finished" in rig.cluster.log("collector")


def _await_end(rig: Rig, run: str) -> None:
    wait_for(lambda: _has_ended(rig, run), f"end of run {run}", PATIENCE_SECONDS)


def _stored_once(rig: Rig, title: str, documents: Sequence[dict[str, Any]]) -> Figure:
    sent = rig.fleet.take_sent()
    stored = Counter(
        identity(m["nodes"], m["metric"], m["labels"]["size"], m["value"])
        for document in documents
        for m in document["measurements"]
    )
    value = f"{sent.total():,} sent, {(sent - stored).total()} lost, {(stored - sent).total()} extra"
    return Figure(f"{title}: measurements", value, "each stored once", bool(sent) and stored == sent)


def _memory(title: str, mebibytes: float) -> Figure:
    return Figure(title, f"{mebibytes:.0f} MiB", f"under {MOST_MEBIBYTES:,} MiB", mebibytes < MOST_MEBIBYTES)


def _waits(trips: Sequence[float]) -> str:
    return median_and_range(trips, "ms", 1e-3)
