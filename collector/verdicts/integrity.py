"""Did a job run properly, and if not, is one node to blame?"""

import dataclasses
from collections.abc import Sequence

from collector import ranges
from collector.model import Ending, Job, Verdict
from collector.verdicts.finding import About, Finding
from rackproof.causes import Cause

# Causes that arise on the node that reports them.
_OWN = {
    Cause.NOT_APPLICABLE: Verdict.SKIPPED,
    Cause.IN_USE: Verdict.SKIPPED,
    Cause.UNPREPARED: Verdict.INCONCLUSIVE,
    Cause.INTERRUPTED: Verdict.INCONCLUSIVE,
    Cause.OFFLINE: Verdict.INCONCLUSIVE,
    Cause.INCOMPLETE: Verdict.INCONCLUSIVE,
    Cause.HARDWARE_FAILED: Verdict.FAIL,
    Cause.DEGRADED: Verdict.FAIL,
    Cause.CRASHED: Verdict.FAIL,
    Cause.HUNG: Verdict.FAIL,
}
# Causes that one node reports and any could have brought about. A rank that sees wrong values, for
# one, need not be the rank that made them.
_SHARED = {
    Cause.WRONG_VALUES: Verdict.FAIL,
    Cause.LINK_FAILED: Verdict.FAIL,
    Cause.STALLED: Verdict.FAIL,
    Cause.PEER_LOST: Verdict.FAIL,
    Cause.TIMED_OUT: Verdict.INCONCLUSIVE,
}
_VANISHED = (
    Cause.SOFTWARE_FAILED,
    Cause.UNPREPARED,
    Cause.INTERRUPTED,
    Cause.OFFLINE,
    Cause.TIMED_OUT,
    Cause.IN_USE,
    Cause.HARDWARE_FAILED,
    Cause.DEGRADED,
)
_MAYBE_FROM_OUTSIDE = (Cause.CRASHED, Cause.HUNG, Cause.STALLED, Cause.PEER_LOST)
# A job ends within seconds of losing a link, and a switch does not drop all of its ports at one instant.
_OUTAGE_SECONDS = 15.0


def check(job: Job) -> list[Finding]:
    """Findings about single nodes, and at most one about the group."""
    if job.completed:
        if not job.measurements:
            return [_of_group(job, Verdict.INCONCLUSIVE, "the job measured nothing")]
        measured = set().union(*{measurement.nodes for measurement in job.measurements})
        return [
            Finding(Verdict.INCONCLUSIVE, "it measured nothing", (n,)) for n in job.nodes if n not in measured
        ]
    endings = _telling_endings(job)
    findings = [
        _of_node(node, _OWN[ending.cause], ending) for node, ending in endings if ending.cause in _OWN
    ]
    node, root = endings[0] if endings else ("", Ending(Cause.STOPPED))
    if root.cause is Cause.SOFTWARE_FAILED:
        return [Finding(Verdict.FAIL, f"on {node}, {root.message}", job.nodes, About.SOFTWARE)]
    if len(job.nodes) > 1 and len(_broken(job)) == len(job.nodes):
        # The same on every node may come from what they share: the software, or the parameters.
        return [_of_group(job, Verdict.FAIL, f"failed on every node; on {node}, {root.message}")]
    if root.cause in _SHARED and len(job.nodes) == 1:
        findings.append(_of_node(node, _SHARED[root.cause], root))
    elif root.cause in _SHARED:
        findings.append(_of_group(job, _SHARED[root.cause], f"as {node} saw it, {root.message}"))
    elif root.cause not in _OWN:
        findings.append(_of_group(job, Verdict.INCONCLUSIVE, root.message or "the job was stopped"))
    return findings


def software_fault(jobs: Sequence[Job]) -> Finding | None:
    """If no job went well, and no one node explains that, the nodes are not to blame."""
    if any(job.ran_to_its_end and not _broken(job) for job in jobs):
        return None
    failed = [(job, broken) for job in jobs if (broken := _broken(job))]
    if not failed:
        return None
    everywhere = all(1 < len(job.nodes) == len(broken) for job, broken in failed)
    one_explains_all = bool(set.intersection(*(set(broken) for _, broken in failed)))
    # The partners in a pair get their turn first: they would pass if the nodes were the cause.
    too_early = len(jobs[0].nodes) == 2 and jobs[0].order.round == jobs[-1].order.round
    if not everywhere and (one_explains_all or too_early):
        return None
    job, (node, *_) = failed[0]
    shared = (
        "what they share" if job.endings[node].cause is Cause.HARDWARE_FAILED else "the software or the plan"
    )
    reason = f"every job failed, which points at {shared}; on {node}, "
    nodes = tuple(ranges.in_order({node for job, _ in failed for node in job.nodes}))
    return Finding(Verdict.FAIL, reason + job.endings[node].message, nodes, About.SOFTWARE)


def with_outages_excused(jobs: Sequence[Job]) -> list[Job]:
    """Nodes that lost a link at the same time were interrupted by what they share, and have not failed."""
    losses = [
        (node, job.finished_at or 0) for job in jobs for node, e in job.endings.items() if _lost_a_link(e)
    ]

    def excused(job: Job) -> Job:
        if not any(map(_lost_a_link, job.endings.values())):
            return job
        nodes = {node for node, at in losses if abs(at - (job.finished_at or 0)) <= _OUTAGE_SECONDS}
        if len(nodes) < 2:
            return job
        why = f"{len(nodes)} nodes lost a link at once, which points at a switch"
        endings = {
            node: Ending(Cause.INTERRUPTED, f"{why}; {e.message}") if _lost_a_link(e) else e
            for node, e in job.endings.items()
        }
        return dataclasses.replace(job, endings=endings)

    return [excused(job) for job in jobs]


def _lost_a_link(ending: Ending) -> bool:
    return ending.cause is Cause.HARDWARE_FAILED and any(n.endswith(" link_down") for n in ending.counters)


def _telling_endings(job: Job) -> list[tuple[str, Ending]]:
    """The root cause first."""
    endings = sorted(job.endings.items(), key=lambda item: item[1].cause.precedence)
    if any(ending.cause in _VANISHED for _, ending in endings):
        # A library can crash when its peer goes away.
        return [(node, ending) for node, ending in endings if ending.cause is not Cause.CRASHED]
    return endings


def _broken(job: Job) -> list[str]:
    """The nodes on which the job failed of itself."""
    verdicts = _OWN | _SHARED if len(job.nodes) == 1 else _OWN
    return [node for node, ending in _telling_endings(job) if verdicts.get(ending.cause) is Verdict.FAIL]


def _of_node(node: str, verdict: Verdict, ending: Ending) -> Finding:
    return Finding(verdict, ending.message, (node,), confirmed=ending.cause not in _MAYBE_FROM_OUTSIDE)


def _of_group(job: Job, verdict: Verdict, reason: str) -> Finding:
    return Finding(verdict, reason, job.nodes, About.GROUP)
