"""The sides of a comparison, from runs as the collector sends them."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from collector.comparing.judging import compare
from collector.comparing.model import Comparison, Point, Side
from collector.model import Measurement
from collector.plans.writing import written
from collector.traces.metrics import METRICS as TRACE_METRICS
from rackproof.v1 import operator_pb2 as pb
from workloads.catalogue import catalogue
from workloads.spec import Better, Metric

Repeat = Sequence[Measurement]


def variants_of(run: pb.Run) -> list[str]:
    """The baseline first. A run that is no experiment has one, without a name."""
    return list(dict.fromkeys([run.baseline, *(step.variant for step in run.steps)]))


def of_experiment(run: pb.Run, *, every_point: bool = False) -> Comparison | None:
    """None unless it has several variants."""
    baseline, *tests = (side(name, [(run, name)], every_point=every_point) for name in variants_of(run))
    return compare(run.name, baseline, tests) if tests else None


def side(name: str, parts: Sequence[tuple[pb.Run, str]], *, every_point: bool = False) -> Side:
    """Each part is a run and one of its variants. Their repeats are pooled."""
    repeats: dict[str, list[Repeat]] = defaultdict(list)
    metrics: dict[str, Sequence[Metric]] = {}
    settings: dict[str, dict[str, None]] = defaultdict(dict)
    misses: dict[str, str] = {}
    failures = []
    for run, variant in parts:
        steps = _named_steps(run, variant)
        for title, (number, step) in steps.items():
            whole, problem = _repeats(run, number)
            repeats[title] += whole
            metrics[title] = known.metrics if (known := catalogue().get(step.workload)) else ()
            if problem:
                where = [f"run {run.id}"] * (len(parts) > 1) + [title] * (len(steps) > 1)
                failures.append(": ".join([*where, problem]))
            elif step.verdict == pb.VERDICT_FAIL:
                misses.setdefault(run.id, _why_it_failed(run, step))
            for key, value in _settings(run, step, f"{title} " if len(steps) > 1 else ""):
                settings[key][value] = None
    return Side(
        name,
        {
            point: values
            for title, own in repeats.items()
            for point, values in values_of(title, own, metrics[title], every_point=every_point).items()
        },
        repeats,
        {key: " or ".join(values) for key, values in settings.items()},
        failures,
        list(dict.fromkeys(run.id for run, _ in parts)),
        misses,
    )


def values_of(
    step: str, repeats: Iterable[Repeat], metrics: Sequence[Metric], *, every_point: bool = False
) -> dict[Point, list[float]]:
    """A repeat's groups and devices share its moment, so they make one value and not several repeats."""
    known = {metric.name: metric for metric in (*metrics, *TRACE_METRICS)}
    values: dict[Point, list[float]] = defaultdict(list)
    for repeat in repeats:
        found = defaultdict(list)
        for m in repeat:
            if (m.headline or every_point) and m.metric in known:
                labels = tuple(sorted(label for label in m.labels.items() if label[0] != "device"))
                higher = known[m.metric].better is Better.HIGHER
                found[Point(step, m.metric, labels, m.unit, higher)].append(m.value)
        for point, own in found.items():
            values[point].append(statistics.geometric_mean(own) if min(own) > 0 else statistics.fmean(own))
    order = list(known)
    return {point: values[point] for point in sorted(values, key=lambda point: order.index(point.metric))}


def measurement(result: pb.Result) -> Measurement:
    m = result.measurement
    labels = dict(sorted(m.labels.items()))
    return Measurement(
        m.metric, m.value, m.unit, tuple(m.nodes), labels, dict(m.devices), None, result.headline
    )


def _named_steps(run: pb.Run, variant: str) -> dict[str, tuple[int, pb.Step]]:
    named, seen = {}, Counter[str]()
    for number, step in enumerate(run.steps, start=1):
        if step.variant == variant:
            seen[step.workload] += 1
            count = seen[step.workload]
            named[f"{step.workload} #{count}" if count > 1 else step.workload] = number, step
    return named


def _repeats(run: pb.Run, step: int) -> tuple[list[Repeat], str]:
    """Those in which every job ran properly, and what went wrong in the others."""
    jobs = {j.number: j for j in run.jobs if j.step == step and j.purpose == "measure" and j.round == 1}
    broken = [job for job in jobs.values() if job.verdict not in (pb.VERDICT_PASS, pb.VERDICT_SKIPPED)]
    skipped = Counter(job.repeat for job in jobs.values() if job.verdict == pb.VERDICT_SKIPPED)
    always = min((skipped[job.repeat] for job in jobs.values()), default=0)
    # Without a group that was in use, a repeat would be the mean of other nodes than the rest are.
    spoilt = {job.repeat for job in broken} | {repeat for repeat in skipped if skipped[repeat] > always}
    repeats = defaultdict(list)
    for result in run.results:
        if result.job in jobs and (repeat := jobs[result.job].repeat) not in spoilt:
            repeats[repeat].append(measurement(result))
    problem = next((reason for job in broken for reason in job.reasons), "")
    return list(repeats.values()), problem


def _why_it_failed(run: pb.Run, step: pb.Step) -> str:
    """A client is not told which step a node's reason is about, but those of broken jobs are known."""
    broken = {reason for job in run.jobs if job.verdict == pb.VERDICT_FAIL for reason in job.reasons}
    of_nodes = (f"{n.name}: {why}" for n in run.nodes if n.verdict == pb.VERDICT_FAIL for why in n.reasons)
    own = f"variant {step.variant}, {step.workload}: " if step.variant else ""
    found = (why.removeprefix(own) for why in (*of_nodes, *run.reasons) if why.startswith(own))
    return next(
        (why for why in found if not any(told in why for told in broken)), f"see `collector show {run.id}`"
    )


def _settings(run: pb.Run, step: pb.Step, prefix: str) -> Iterator[tuple[str, str]]:
    yield from step.fingerprint.items()
    yield "nodes", run.node_range
    yield f"{prefix}group", step.group
    for name, text in written(step.workload, json.loads(step.parameters)).items():
        yield f"{prefix}params.{name}", text
