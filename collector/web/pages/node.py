"""One node: what `collector explain` says, its telemetry and its inventory."""

from dataclasses import dataclass

from collector import ranges, views
from collector.reports import charts
from collector.scheduling.fleet import Node
from collector.store.knowledge import BaselineStore
from collector.store.past import fingerprint_changes, past_runs
from collector.verdicts.finding import About
from collector.verdicts.fingerprints import by_devices
from collector.web import health, progress, telemetry
from collector.web.visit import NotFound, Redirect, View, Visit
from rackproof.v1 import fleet_pb2
from workloads.parameters import unknown_name

_RESULTS = 20


@dataclass(frozen=True)
class Result:
    baseline: fleet_pb2.Baseline
    change: float | None
    sparkline: charts.Sparkline | None


def find(visit: Visit) -> View:
    """Where the search box leads. A part of a name will do, if only one node has it."""
    if not (wanted := visit.query.get("name", "").strip()):
        raise Redirect("")
    names = list(visit.core.fleet)
    matches = [wanted] if wanted in names else [name for name in names if wanted.lower() in name.lower()]
    if len(matches) > 1:
        raise NotFound(f"{len(matches):,} nodes have {wanted!r} in their names: {ranges.fold(matches)}")
    raise Redirect(f"nodes/{_known(visit, matches[0] if matches else wanted).name}")


def page(visit: Visit) -> View:
    core, node = visit.core, _known(visit, visit.parts["node"])
    findings = [finding for finding in list(core.memory.open.values()) if node.name in finding.nodes]
    against = [finding for finding in findings if finding.about is About.NODE]
    fingerprint = {key: value for key, value in node.fingerprint.items() if not key.startswith("env.")}
    values = {
        "node": node,
        "health": health.of_node(core, node, against, visit.now),
        "is_retired": core.credentials.of_node(node.name) is None,
        "against": against,
        "involving": [finding for finding in findings if finding.about is not About.NODE],
        "results": visit.portion(_results(visit, node.name), _RESULTS, "results"),
        "runs": past_runs(visit.connection, node.name),
        "changes": fingerprint_changes(visit.connection, node.name),
        "telemetry": telemetry.of_node(core.series, node.name, visit.now),
        "inventory": list(node.inventory),
        "fingerprint": sorted(by_devices(fingerprint)),
    }
    return View("node.html", node.name, values, progress.IDLE_SECONDS)


def _known(visit: Visit, name: str) -> Node:
    if (node := visit.core.fleet.get(name)) is None:
        message = unknown_name("node", name[:128], list(visit.core.fleet))
        raise NotFound(message[0].upper() + message[1:])
    return node


def _results(visit: Visit, name: str) -> list[Result]:
    """Those that have moved most come first."""
    results = [
        Result(
            views.baseline(series, subject, baseline),
            baseline.level / baseline.value - 1 if baseline.value and baseline.level else None,
            charts.sparkline(baseline.recent, baseline.value) if len(baseline.recent) > 1 else None,
        )
        for series, subject, baseline in BaselineStore(visit.connection).of_node(name)
    ]
    return sorted(results, key=lambda result: -abs(result.change or 0))
