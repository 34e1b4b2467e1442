"""A run, for a terminal."""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.table import Table
from rich.text import Text

from collector import ranges, wording
from collector.cli import slurm
from collector.cli.documents import word
from collector.cli.terminal import Row, harmless, show, styled, table, when
from rackproof.v1 import common_pb2
from rackproof.v1 import operator_pb2 as pb
from workloads.parameters import declared
from workloads.units import format_quantity

# With more groups than this, a point is given as its lowest, median and highest value.
_MOST_GROUPS = 8
_VERDICTS = ("fail", "inconclusive", "pass", "skipped")


def print_run(run: pb.Run, *, everything: bool = False) -> None:
    if run.kind == "import":
        _print_import(run, everything)
        return
    if len({step.variant for step in run.steps}) > 1 and not everything:
        _print_experiment(run)
        return
    parts: list[Table | Text | str] = [_title(run)]
    if rows := list(_result_rows(run, everything)):
        parts += ["", table(["STEP", "NODES", "ON", "METRIC", "AT", "VALUE"], rows, right=["VALUE"])]
    if run.verdict:
        parts += ["", table(["NODES", "VERDICT", "WHY"], _node_rows(run))]
        parts += ["", *run.reasons] if run.reasons else []
    if notes := [*slurm.status(run), *step_notes(run)]:
        parts += ["", *notes]
    show(*parts)


def _print_experiment(run: pb.Run) -> None:
    from collector.cli.comparison_table import print_comparison
    from collector.comparing.sides import of_experiment

    show(_title(run), "")
    if run.verdict and (comparison := of_experiment(run)):
        print_comparison(comparison)
    if remarks := [*run.reasons, *slurm.status(run), *step_notes(run)]:
        show("", *remarks)


def _step_name(step: pb.Step) -> str:
    return f"{step.position} {step.workload}" + (f", {step.variant}" if step.variant else "")


def step_notes(run: pb.Run) -> list[str]:
    notes = [*(note for step in run.steps for note in step.notes), *run.slurm.notes]
    return [f"Note: {note}" for note in dict.fromkeys(notes)]


def _print_import(run: pb.Run, everything: bool) -> None:
    """By log, since the nodes may be unknown."""
    name = f"Run {run.id}, {run.name}" if run.id else f"Dry run, {run.name}"
    title = Text(harmless(f"{name}, of {when(run.created_at)}: "), "bold") + styled(word(run, "verdict"))
    by_job = defaultdict(list)
    for result in run.results:
        if everything or result.headline:
            by_job[result.job].append(result.measurement)
    results: list[Row] = [
        ["" if index else job.source, m.metric, wording.point(m.labels), format_quantity(m.value, m.unit, 4)]
        for job in run.jobs
        for index, m in enumerate(by_job[job.number])
    ]
    verdicts: list[Row] = [
        [
            job.source,
            run.steps[job.step - 1].workload,
            ranges.fold(job.nodes),
            styled(word(job, "verdict")),
            "\n".join(job.reasons),
        ]
        for job in run.jobs
    ]
    parts: list[Table | Text | str] = [title]
    if results:
        parts += ["", table(["LOG", "METRIC", "AT", "VALUE"], results, right=["VALUE"])]
    show(*parts, "", table(["LOG", "WORKLOAD", "NODES", "VERDICT", "WHY"], verdicts))


def print_dry_run(run: pb.Run) -> None:
    rows = []
    for number, step in enumerate(run.steps, start=1):
        groups = [ranges.fold(job.nodes) for job in run.jobs if job.step == number]
        listed = groups if len(groups) <= 4 else [*groups[:2], "…", f"{groups[-1]} ({len(groups)} groups)"]
        rows.append([_step_name(step), "  ".join(listed), _parameters(step)])
    turns = (
        f", {wording.count(run.repeats, 'time')}, against the baseline {run.baseline}" if run.baseline else ""
    )
    show(
        f"Would run {run.name} on {run.node_range}{turns}. Nothing was queued.",
        *(
            [f"It would hold its nodes in Slurm ({slurm.described(run.slurm.terms)})."]
            if run.HasField("slurm")
            else []
        ),
        "",
        table(["STEP", "GROUPS", "PARAMS"], rows),
    )


def _parameters(step: pb.Step) -> str:
    from collector.plans.writing import written
    from workloads.catalogue import catalogue

    values, workload = json.loads(step.parameters), catalogue().get(step.workload)
    if workload is None or values.keys() != declared(workload.parameters).keys():
        return step.parameters
    return " ".join(f"{name}={text}" for name, text in written(step.workload, values).items())


def _title(run: pb.Run) -> Text:
    title = Text.assemble((harmless(f"Run {run.id}, {run.name}: "), "bold"))
    if run.state != pb.RUN_STATE_FINISHED:
        title += styled(word(run, "state")) + (", " if run.verdict else "")
    title += styled(word(run, "verdict"))
    if run.verdict:
        rounds = f", {run.rounds} rounds" if run.rounds > 1 else ""
        counts = Counter(word(node, "verdict") for node in run.nodes)
        summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _VERDICTS if counts[verdict])
        return title + f" in {wording.duration(run.finished_at - run.created_at)}{rounds} (nodes: {summary})"
    if not run.jobs:
        return title + f" on {run.node_range}"
    finished = sum(job.state == pb.JOB_STATE_FINISHED for job in run.jobs)
    return (
        title + f" on {run.node_range} ({finished} of {wording.count(len(run.jobs), 'job')} so far finished)"
    )


def _result_rows(run: pb.Run, everything: bool) -> Iterator[Row]:
    jobs = {job.number: job for job in run.jobs}
    points: dict[int, dict[tuple[str, str, str], list[common_pb2.Measurement]]] = defaultdict(dict)
    for result in run.results:
        job, measurement = jobs[result.job], result.measurement
        if everything or (result.headline and job.purpose == "measure"):
            labels = {name: value for name, value in measurement.labels.items() if name != "device"}
            key = job.accelerator, measurement.metric, wording.point(labels)
            points[job.step].setdefault(key, []).append(measurement)
    for number, step in enumerate(run.steps, start=1):
        name = _step_name(step)
        for (accelerator, metric, point), measurements in points[number].items():
            for nodes, value in _values(measurements, everything):
                yield [name, nodes, accelerator, metric, point, value]
                name = ""
        if name and step.verdict:
            yield [name, run.node_range, "", "", "", styled(word(step, "verdict"))]


def _values(measurements: Sequence[common_pb2.Measurement], everything: bool) -> Iterator[tuple[str, str]]:
    unit = measurements[0].unit
    if everything or len(measurements) <= _MOST_GROUPS:
        rows = [(_who(measurement), format_quantity(measurement.value, unit)) for measurement in measurements]
        yield from sorted(rows, key=lambda row: ranges.natural(row[0]))
        return
    ranked = sorted(measurements, key=lambda measurement: measurement.value)
    yield f"lowest: {_who(ranked[0])}", format_quantity(ranked[0].value, unit)
    yield f"median of {len(ranked)}", format_quantity(statistics.median(m.value for m in ranked), unit)
    yield f"highest: {_who(ranked[-1])}", format_quantity(ranked[-1].value, unit)


def _who(measurement: common_pb2.Measurement) -> str:
    if measurement.devices:
        return " > ".join(f"{node}:{measurement.devices.get(node, '')}" for node in measurement.nodes)
    return ranges.fold(measurement.nodes)


def _node_rows(run: pb.Run) -> Iterator[Row]:
    alike: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for node in sorted(run.nodes, key=lambda node: _VERDICTS.index(word(node, "verdict") or "inconclusive")):
        alike[word(node, "verdict"), tuple(node.reasons)].append(node.name)
    for (verdict, reasons), names in alike.items():
        yield [ranges.fold(names), styled(verdict), "\n".join(reasons)]
