"""The collector's objects as the operator API shows them."""

import dataclasses
import functools
import json
from collections import Counter
from collections.abc import Iterator

from collector import paging, ranges
from collector.model import Job, Measurement, Note, Run, RunKind, Verdict
from collector.plans.model import SlurmTerms
from collector.scheduling.fleet import Node
from collector.verdicts import fingerprints
from collector.verdicts.baselines import Baseline
from collector.verdicts.recovery import OpenFinding
from rackproof.v1 import common_pb2, fleet_pb2
from rackproof.v1 import operator_pb2 as pb
from workloads.catalogue import catalogue
from workloads.parameters import declared
from workloads.rank.context import PROGRESS
from workloads.spec import Workload

# Most runs are on the same nodes as others, and thousands of names take a while to fold.
_folded = functools.lru_cache(maxsize=16)(ranges.fold)


def node(shown: Node, *, brief: bool = False) -> pb.Node:
    counts = Counter((device.kind, device.model) for device in shown.inventory) if brief else {}
    return pb.Node(
        name=shown.name,
        state=pb.NodeState.Value(f"NODE_STATE_{shown.state.upper()}"),
        labels=shown.labels,
        inventory=None if brief else shown.inventory,
        device_counts=[
            pb.DeviceCount(kind=kind, model=model, count=n) for (kind, model), n in counts.items()
        ],
        fingerprint=None if brief else shown.fingerprint,
        version=shown.version,
        last_seen=shown.last_seen,
        drained=_note(shown.drained),
        hardware_class=shown.hardware_class,
        clock_skew=shown.clock_skew,
        in_use=shown.in_use,
    )


def workload(shown: Workload) -> pb.Workload:
    defaults = {field.name: field.default for field in dataclasses.fields(shown.parameters)}
    return pb.Workload(
        name=shown.name,
        summary=shown.summary,
        parameters=[
            pb.Workload.Parameter(name=name, default=p.write(defaults[name]), description=p.description)
            for name, p in declared(shown.parameters).items()
        ],
        metrics=[
            pb.Workload.Metric(
                name=m.name, unit=m.unit.value, better=m.better.value, description=m.description
            )
            for m in shown.metrics
        ],
        labels=shown.labels,
    )


def run_header(shown: Run) -> pb.Run:
    """A step's runtime is given by name alone, because its environment may hold secrets."""
    outcome, experiment = shown.outcome, shown.plan.experiment
    per_variant = len(shown.plan.steps) // (len(experiment.variants) if experiment else 1)
    verdicts = dict(enumerate(outcome.steps if outcome else ()))
    return pb.Run(
        id=str(shown.id or ""),
        name=shown.plan.name,
        kind=shown.kind,
        state=pb.RunState.Value(f"RUN_STATE_{shown.state.name}"),
        verdict=verdict(outcome.verdict if outcome else None),
        reasons=outcome.reasons if outcome else (),
        created_at=shown.created_at,
        finished_at=shown.finished_at,
        created_by=shown.created_by,
        node_range=_folded(tuple(shown.plan.nodes)),
        baseline=experiment.baseline if experiment else "",
        repeats=experiment.repeats if experiment else 1,
        steps=[
            pb.Step(
                variant=step.variant,
                position=index % per_variant + 1,
                workload=step.workload,
                parameters=json.dumps(step.parameters),
                group=step.group,
                runtime=step.runtime.name,
                verdict=verdict(verdicts.get(index)),
                notes=step.notes,
            )
            for index, step in enumerate(shown.plan.steps)
        ],
    )


def run(shown: Run, *, with_fingerprints: bool = False) -> pb.Run:
    message = _outline(shown, with_fingerprints)
    message.jobs.extend(job(shown, each) for each in shown.jobs)
    message.results.extend(_results(shown))
    return message


def run_pages(shown: Run, *, with_fingerprints: bool = False) -> Iterator[pb.Run]:
    yield from paging.split(_outline(shown, with_fingerprints))
    for jobs in paging.continued((job(shown, each) for each in shown.jobs), "number"):
        yield pb.Run(jobs=jobs)
    for results in paging.grouped(_results(shown)):
        yield pb.Run(results=results)


def _outline(shown: Run, with_fingerprints: bool) -> pb.Run:
    """All but its jobs and results."""
    message = run_header(shown)
    for index, step in enumerate(message.steps if with_fingerprints else ()):
        seen = (own for each in shown.jobs if each.order.step == index for own in each.fingerprints.values())
        usual = fingerprints.usual(seen).items()
        step.fingerprint.update(
            {key: value or "various" for key, value in usual if value != fingerprints.NONE}
        )
    if terms := shown.plan.slurm:
        message.slurm.CopyFrom(_slurm_use(shown, terms))
    message.rounds = max((each.order.round for each in shown.jobs), default=0)
    for name in shown.plan.nodes:
        entry = message.nodes.add(name=name)
        if judgement := shown.outcome and shown.outcome.nodes.get(name):
            entry.verdict = verdict(judgement.verdict)
            entry.reasons.extend(judgement.reasons)
    return message


def _results(shown: Run) -> Iterator[pb.Result]:
    for each in shown.jobs:
        name = shown.plan.steps[each.order.step].workload
        for result in each.measurements:
            yield pb.Result(
                measurement=_measurement(result), workload=name, job=each.number, headline=result.headline
            )


def slurm_terms(shown: SlurmTerms) -> pb.SlurmTerms:
    return pb.SlurmTerms(
        partition=shown.partition,
        account=shown.account,
        qos=shown.qos,
        reservation=shown.reservation,
        wait_seconds=shown.wait,
        time_limit_seconds=shown.time_limit,
    )


def _slurm_use(shown: Run, terms: SlurmTerms) -> pb.SlurmUse:
    return pb.SlurmUse(
        terms=slurm_terms(terms),
        allocations=[
            pb.SlurmUse.Allocation(
                job_id=each.job_id,
                state=each.state,
                node_range=ranges.fold(each.nodes),
                reason=each.loss or each.reason,
            )
            for each in shown.allocations
        ],
        waiting=shown.waiting,
        untested=shown.outcome.untested if shown.outcome else {},
        notes=terms.notes,
    )


def job(parent: Run, shown: Job, *, with_recorded: bool = True) -> pb.Job:
    endings = shown.endings if with_recorded else {}
    known = catalogue().get(parent.plan.steps[shown.order.step].workload)
    return pb.Job(
        number=shown.number,
        step=shown.order.step + 1,
        round=shown.order.round,
        repeat=shown.order.repeat,
        purpose=shown.order.purpose,
        stage=shown.order.stage,
        source=shown.order.variant if parent.kind is RunKind.IMPORT else "",
        nodes=shown.nodes,
        state=pb.JobState.Value(f"JOB_STATE_{shown.state.name}"),
        verdict=verdict(shown.judgement.verdict if shown.judgement else None),
        reasons=shown.judgement.reasons if shown.judgement else (),
        accelerator=shown.accelerator,
        started_at=shown.started_at,
        finished_at=shown.finished_at,
        progress=shown.samples.get(PROGRESS, 0),
        activity=shown.activity,
        recorded={node: pb.Job.Recorded(values=e.recorded) for node, e in endings.items() if e.recorded},
        samples=[
            common_pb2.Measurement(
                metric=metric.name, value=shown.samples[metric.name], unit=metric.unit.value
            )
            for metric in (known.metrics if known else ())
            if metric.name in shown.samples
        ],
    )


def past_run(shown: Run, name: str) -> fleet_pb2.ExplainResponse.PastRun:
    judgement = shown.outcome.nodes.get(name) if shown.outcome else None
    own = verdict(judgement.verdict if judgement else None)
    return fleet_pb2.ExplainResponse.PastRun(
        id=str(shown.id), name=shown.plan.name, finished_at=shown.finished_at or 0, verdict=own
    )


def finding(shown: OpenFinding) -> fleet_pb2.Finding:
    return fleet_pb2.Finding(
        about=shown.about,
        check=shown.kind,
        workload=shown.step.workload,
        reason=shown.reason,
        node_range=ranges.fold(shown.nodes),
        run=str(shown.run_id),
        opened_at=shown.opened_at,
        seen_at=shown.seen_at,
        size=shown.size,
    )


def baseline(key: str, subject: str, shown: Baseline) -> fleet_pb2.Baseline:
    series = json.loads(key)
    shape = {"group_size": str(series["group_size"]), "ranks_per_node": ",".join(map(str, series["ranks"]))}
    return fleet_pb2.Baseline(
        subject=subject,
        workload=series["workload"],
        runtime=series["runtime"],
        metric=series["metric"],
        unit=series["unit"],
        labels=dict(series["labels"]) | dict(series["parameters"]) | shape,
        value=shown.value,
        latest=shown.level or 0,
        recent=shown.recent,
        pinned=_note(shown.pin),
    )


def _note(shown: Note | None) -> pb.Note | None:
    return pb.Note(at=shown.at, by=shown.by, reason=shown.reason) if shown else None


def _measurement(shown: Measurement) -> common_pb2.Measurement:
    return common_pb2.Measurement(
        metric=shown.metric,
        value=shown.value,
        unit=shown.unit,
        nodes=shown.nodes,
        labels=shown.labels,
        devices=shown.devices,
        ceiling=shown.ceiling,
    )


def verdict(shown: Verdict | None) -> pb.Verdict.ValueType:
    return pb.Verdict.Value(f"VERDICT_{shown.name}") if shown else pb.VERDICT_UNSPECIFIED
