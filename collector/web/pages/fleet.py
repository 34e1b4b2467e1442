"""The fleet: what is wrong now, and where."""

from collections import Counter
from collections.abc import Mapping, Sequence

from collector import wording
from collector.store.listing import runs_before
from collector.verdicts.finding import About
from collector.verdicts.recovery import OpenFinding
from collector.web import health, node_map, progress
from collector.web.health import Health, Status
from collector.web.visit import View, Visit

_FINDINGS, _RUNS = 10, 8
_MOST_NAMED_TILES = 48
# For one node, and for several.
_TROUBLES = {
    Status.FAILING: ("is failing", "are failing"),
    Status.ERRORS: ("has hardware errors", "have hardware errors"),
    Status.OFFLINE: ("is offline", "are offline"),
    Status.INCONCLUSIVE: ("could not be judged", "could not be judged"),
}
_SHARED = {
    About.FLEET: ("a check fails across the fleet", "{} checks fail across the fleet"),
    About.SOFTWARE: ("a canary fails a check", "canaries fail {} checks"),
    About.FABRIC: ("the fabric fails a check", "the fabric fails {} checks"),
    About.SWITCH: ("a switch fails a check", "{} checks of switches fail"),
    About.PATH: ("a path between nodes fails a check", "{} checks of paths fail"),
    About.GROUP: ("a group of nodes fails a check", "{} checks of groups fail"),
}


def page(visit: Visit) -> View:
    core = visit.core
    fleet, findings = health.of_fleet(core, visit.now), health.open_findings(core)
    by_status = {status: [each for each in fleet if each.status is status] for status in Status}
    shared = [finding for finding in findings if finding.about is not About.NODE]
    tone, answer = _answer(by_status, shared)
    choices = node_map.choices(fleet)
    by = visit.query["by"] if visit.query.get("by") in choices else choices[0]
    values = {
        "tone": tone,
        "answer": answer,
        "total": len(fleet),
        "busy": sum(each.node.state == "busy" for each in fleet),
        "by_status": by_status,
        "shared": shared,
        "by": by,
        "choices": choices,
        "groups": node_map.groups(fleet, by),
        "named": len(fleet) <= _MOST_NAMED_TILES,
        "findings": findings[:_FINDINGS],
        "finding_count": len(findings),
        "runs": [progress.summary(core, run) for run in runs_before(visit.connection, None, _RUNS)],
    }
    seconds = 2 * progress.LIVE_SECONDS if core.scheduler.runs else progress.IDLE_SECONDS
    return View("fleet.html", answer, values, seconds)


def _answer(
    by_status: Mapping[Status, Sequence[Health]], shared: Sequence[OpenFinding]
) -> tuple[Status, str]:
    """A sentence, and the status whose colour it takes."""
    total = sum(map(len, by_status.values()))
    troubles = [status for status in _TROUBLES if by_status[status]]
    counts = Counter(finding.about for finding in shared)
    parts = [
        one if counts[about] == 1 else several.format(counts[about])
        for about, (one, several) in _SHARED.items()
        if counts[about]
    ]
    if parts:  # A node's name, which may come first instead, keeps its case.
        parts[0] = parts[0].capitalize()
    for status in troubles:
        nodes, (one, several) = by_status[status], _TROUBLES[status]
        parts.append(f"{nodes[0].node.name} {one}" if len(nodes) == 1 else f"{len(nodes):,} nodes {several}")
    if parts:
        return Status.FAILING if shared else troubles[0], wording.listed(parts, most=len(parts))
    passing = len(by_status[Status.PASSING])
    if not total:
        return Status.UNTESTED, "No node has joined yet"
    if not passing:
        return Status.UNTESTED, "No node in service has a recent verdict"
    if passing == total:
        return Status.PASSING, f"All {total:,} nodes pass" if total > 1 else "The only node passes"
    return Status.PASSING, f"{passing:,} of {total:,} nodes pass, and none is failing"
