"""Carrying what one run concluded over to the next: baselines and open findings."""

import dataclasses
import json
from collections.abc import Callable

from collector.model import Judgement, Note, Outcome, Run, Verdict
from collector.plans.model import Plan, Step
from collector.scheduling.advance import Conclusion
from collector.store.knowledge import BaselineStore, FindingStore
from collector.verdicts.baselines import Baseline, Baselines
from collector.verdicts.finding import About, Finding, Kind
from collector.verdicts.recovery import OpenFinding

# A level within this share of its baseline has not moved, and accepting it would only add noise.
_MOVED = 0.03


class Memory:
    def __init__(self, baselines: BaselineStore, findings: FindingStore) -> None:
        self._baselines, self._findings = baselines, findings
        self.fingerprints = baselines.fingerprints
        self.open = {_identity(finding): finding for finding in findings.open()}

    def baselines_for(self, plan: Plan) -> Baselines:
        return self._baselines.load({step.workload for step in plan.steps})

    def against(self, node: str) -> list[OpenFinding]:
        """The findings that blame the node."""
        return [f for f in self.open.values() if f.about is About.NODE and f.nodes == (node,)]

    def record(self, run: Run, conclusion: Conclusion, now: float) -> Outcome:
        """Returns the run's outcome, which for a verification depends on what is still open."""
        self._learn(run, conclusion, now)
        shown = set()
        for step in conclusion.steps:
            for finding in step.findings:
                if finding.verdict is Verdict.FAIL:
                    shown.add(self._keep(finding, step.step, run, now))
        for identity, known in list(self.open.items()):
            is_verified = known.nodes == (run.plan.target,)
            if identity not in shown and known.run_id == run.id and known.opened_at >= run.created_at:
                self._clear(known, f"withdrawn by the rest of run {run.id}", now)
            elif identity not in shown and any(
                s.evidence.clears(known, trust_peers=is_verified) for s in conclusion.steps
            ):
                self._clear(known, f"run {run.id}", now)
        return self._verified(run.plan.target, conclusion.outcome) if run.plan.target else conclusion.outcome

    def record_so_far(self, run: Run, conclusion: Conclusion, now: float) -> None:
        """Open the findings against nodes that the run is about to give back to Slurm."""
        for step in conclusion.steps:
            # Until the step has worked somewhere, the fault may yet turn out to be the software's.
            for finding in step.findings if any(job.completed for job in step.evidence.jobs) else ():
                if finding.verdict is Verdict.FAIL and finding.about is About.NODE:
                    self._keep(finding, step.step, run, now)

    def accept(self, wanted: Callable[[str, Baseline], bool], note: Note) -> list[tuple[str, str, Baseline]]:
        """Pin the latest level wherever it has moved or has no baseline yet. `wanted` is given the series."""
        regressed = {
            (f.series, name) for f in self.open.values() if f.kind is Kind.HISTORY for name in f.subjects
        }
        chosen = [
            (series, subject, baseline)
            for series, subjects in self._baselines.load().items()
            for subject, baseline in subjects.items()
            if wanted(series, baseline)
        ]
        accepted = [
            (series, subject, baseline.accept(note))
            for series, subject, baseline in chosen
            if (series, subject) in regressed or _has_moved(baseline)
        ]
        self._baselines.save(accepted)
        pinned = {(series, subject) for series, subject, _ in accepted}
        workloads = {series: json.loads(series)["workload"] for series in {entry[0] for entry in chosen}}
        # An easier limit does not clear a missed one, so a limit that was wrong needs this way out.
        excused = {(workloads[series], subject) for series, subject, _ in chosen}
        for finding in list(self.open.values()):
            if finding.kind is Kind.HISTORY:
                covered = sum((finding.series, name) in pinned for name in finding.subjects)
            elif finding.kind is Kind.FLOOR:
                covered = sum((finding.step.workload, name) in excused for name in finding.subjects)
            else:
                continue
            if 2 * covered > len(finding.subjects):
                self._clear(finding, f"accepted by {note.by}: {note.reason}", note.at)
        return accepted

    def _learn(self, run: Run, conclusion: Conclusion, now: float) -> None:
        # Afresh, since another run may have ended while this one ran.
        known = self.baselines_for(run.plan)
        learnt: dict[tuple[str, str], Baseline] = {}
        keys = {}
        for lesson in (lesson for step in conclusion.steps for lesson in step.lessons):
            if lesson.series not in keys:
                keys[lesson.series] = lesson.series.key
            series = keys[lesson.series]
            # A step that is repeated within a run is still one run.
            if (series, lesson.subject) not in learnt:
                baseline = known.get(series, {}).get(lesson.subject, Baseline())
                learnt[series, lesson.subject] = baseline.learn(lesson, now)
        self._baselines.save(((*key, baseline) for key, baseline in learnt.items()), run.id)

    def _keep(self, finding: Finding, step: Step, run: Run, now: float) -> str:
        slowdown = finding.slowdown
        new = OpenFinding(
            id=0,
            about=finding.about,
            kind=finding.kind,
            reason=finding.reason,
            nodes=finding.nodes,
            subjects=finding.subjects,
            step=_to_repeat(finding, step),
            series=slowdown.series.key if slowdown else None,
            value=slowdown.value if slowdown else None,
            reference=slowdown.reference if slowdown else None,
            run_id=run.id,
            opened_at=now,
            seen_at=now,
            confirmed=finding.confirmed,
        )
        identity = _identity(new)
        if old := self.open.get(identity):
            confirmed = new.confirmed or old.confirmed or old.run_id != run.id
            new = dataclasses.replace(new, id=old.id, opened_at=old.opened_at, confirmed=confirmed)
        self.open[identity] = self._findings.save(new)
        return identity

    def _clear(self, finding: OpenFinding, how: str, now: float) -> None:
        self._findings.clear(finding, how, now)
        del self.open[_identity(finding)]

    def _verified(self, node: str, outcome: Outcome) -> Outcome:
        left = self.against(node)
        if outcome.verdict is not Verdict.PASS or not left:
            return outcome
        reasons = tuple(f"not shown to have recovered from: {finding.reason}" for finding in left)
        nodes = {**outcome.nodes, node: Judgement(Verdict.INCONCLUSIVE, reasons)}
        return dataclasses.replace(outcome, verdict=Verdict.INCONCLUSIVE, nodes=nodes)


def _has_moved(baseline: Baseline) -> bool:
    return baseline.value is None or abs((baseline.level or 0) / baseline.value - 1) > _MOVED


def _to_repeat(finding: Finding, step: Step) -> Step:
    """The smallest job that checks the finding again."""
    size = step.group_size or 1
    if finding.slowdown:
        size = finding.slowdown.series.group_size
    elif finding.kind is Kind.INTEGRITY and finding.about is not About.GROUP:
        size = min(2, size)
    return step if size == step.group_size else dataclasses.replace(step, group_size=size, expect=())


def _identity(finding: OpenFinding) -> str:
    """Equal for findings that are the same fault, seen again."""
    wide = finding.about in (About.FLEET, About.SOFTWARE)
    what = () if wide else (finding.subjects or finding.nodes, finding.series)
    return json.dumps([finding.about, finding.kind, finding.step.workload, finding.step.runtime.name, *what])
