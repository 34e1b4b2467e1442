"""A summary as measurements. Profiling slows a job, so none of them is held against peers or history."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from collector.model import Measurement
from collector.traces.summary import TIMES, Breakdown, RankSummary, Summary
from workloads.spec import EVERY_POINT, Better, Metric
from workloads.units import Unit


def _metric(name: str, description: str, unit: Unit = Unit.SECONDS, *, headline: bool = False) -> Metric:
    better = Better.LOWER if unit in (Unit.SECONDS, Unit.NUMBER) else Better.HIGHER
    chosen = EVERY_POINT if headline else None
    return Metric(f"trace_{name}", unit, better, description, headline=chosen, minimum_effect=None)


METRICS = (
    _metric("total", "From a trace's first work to its last", headline=True),
    _metric("compute", "Traced time in which compute ran", headline=True),
    _metric("communication", "Traced time in which communication ran", headline=True),
    _metric("exposed_communication", "Traced communication that no compute hid", headline=True),
    _metric("exposed_memcpy", "Traced copies that nothing else hid"),
    _metric("idle", "Traced time in which nothing ran", headline=True),
    _metric("overlap", "The share of traced communication that compute hid", Unit.RATIO),
    _metric("wait", "Traced time spent waiting for the last rank to reach a collective"),
    _metric("arrived_last", "How many traced collectives a rank was the last to reach", Unit.NUMBER),
)


def measurements(
    summary: Summary, nodes: Sequence[str] = (), node_of: Mapping[int, str] | None = None
) -> list[Measurement]:
    """The mean over ranks, which alone has headlines, then each rank under the label `rank`.

    A rank's captures are added up. Figures from host events carry the label `source=host`.
    """
    by_rank: dict[int, list[RankSummary]] = defaultdict(list)
    for trace in summary.ranks:
        if trace.breakdown:
            by_rank[trace.rank or 0].append(trace)
    if not by_rank:
        return []
    source = {"source": "host"} if any(trace.from_host for trace in summary.ranks) else {}
    times = {
        rank: {name: sum(getattr(trace.breakdown, name) for trace in traces) for name in TIMES}
        for rank, traces in sorted(by_rank.items())
    }
    mean = {name: statistics.fmean(each[name] for each in times.values()) for name in TIMES}
    found = _measure(_with_overlap(mean), tuple(nodes), source)
    for rank, own in times.items():
        values = _with_overlap(own)
        if waits := [trace.wait for trace in by_rank[rank] if trace.wait is not None]:
            values |= {"wait": sum(waits), "arrived_last": sum(t.arrived_last for t in by_rank[rank])}
        where = (node_of[rank],) if node_of and rank in node_of else tuple(nodes)
        found += _measure(values, where, {"rank": str(rank), **source})
    return found


def _with_overlap(times: dict[str, float]) -> dict[str, float | None]:
    return {**times, "overlap": Breakdown(**times).overlap}


def _measure(
    values: Mapping[str, float | None], nodes: tuple[str, ...], labels: Mapping[str, str]
) -> list[Measurement]:
    whole = "rank" not in labels
    return [
        Measurement(m.name, float(value), m.unit.value, nodes, labels, headline=whole and bool(m.headline))
        for m in METRICS
        if (value := values.get(m.name.removeprefix("trace_"))) is not None
    ]
