"""What the report of a run says. That of an experiment is its comparison's, with the run's own findings."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from collector import model, ranges, wording
from collector.comparing.model import Comparison
from collector.model import Verdict
from collector.reports import of_comparison, restoring, results, tables
from collector.reports.model import Block, Cell, Charts, Report, Section, Sheet, Table
from collector.reports.restoring import verdict
from collector.reports.text import count, utc
from collector.verdicts.fingerprints import by_devices
from rackproof.v1 import operator_pb2 as pb
from workloads.units import format_quantity

_MOST_SENTENCES = 5
_MOST_ROWS = 200
_VERDICTS = [*(each.value for each in Verdict), ""]


def report(run: pb.Run, comparison: Comparison | None, classes: Mapping[str, str]) -> Report:
    """`classes` are those of the nodes' hardware, since only like nodes share a chart."""
    title, judged = f"Run {run.id}, {run.name}", _judged(run)
    status = verdict(run.verdict) or ("queued" if run.state == pb.RUN_STATE_QUEUED else "running")
    headline, sentences = _headline(run), _sentences(run, judged)
    if comparison is None:
        sections = [*_verdicts(run, judged), *_results(run, restoring.run(run, classes)), *_settings(run)]
        return Report(title, status, headline, sentences, _facts(run), sections, _sheets(run))
    compared = of_comparison.report(comparison)
    if run.verdict:
        status = Verdict.of_whole([Verdict(status), comparison.verdict]).value
    is_finished = run.state == pb.RUN_STATE_FINISHED
    if is_finished and compared.status in (status, Verdict.INCONCLUSIVE):
        headline = compared.headline
    # A variant's failure is a finding of the run too, and is told once.
    told = [
        text.split(": ", 1)[-1] for side in (comparison.baseline, *comparison.tests) for text in side.failures
    ]
    untold = [text for text in sentences if not any(failure in text for failure in told)]
    needs_failures = is_finished and not run.reasons
    own = {sheet.name: sheet for sheet in _sheets(run)}
    return Report(
        title,
        status,
        headline,
        [*(compared.conclusion if is_finished or comparison.differences else ()), *untold],
        {name: text for name, text in compared.facts.items() if name != "Runs"} | _facts(run),
        [
            *(each for each in compared.sections if each.title != of_comparison.FAILURES or needs_failures),
            *_verdicts(run, judged),
            *_settings(run),
        ],
        [*(own.pop(sheet.name, sheet) for sheet in compared.sheets), *own.values()],
    )


@dataclasses.dataclass(frozen=True)
class _Judged:
    """Nodes with the same verdict for the same reasons, or an imported log."""

    who: str
    verdict: str
    reasons: Sequence[str]


def _judged(run: pb.Run) -> list[_Judged]:
    """Worst first."""
    if run.kind == "import":
        found = [_Judged(job.source, verdict(job.verdict), job.reasons) for job in run.jobs]
    else:
        alike = defaultdict(list)
        for node in run.nodes:
            alike[verdict(node.verdict), tuple(node.reasons)].append(node.name)
        found = [_Judged(ranges.fold(names), *key) for key, names in alike.items()]
    return sorted((each for each in found if each.verdict), key=lambda each: _VERDICTS.index(each.verdict))


def _findings(run: pb.Run) -> list[str]:
    """An import's only repeat those of its logs."""
    return [] if run.kind == "import" else list(run.reasons)


def _headline(run: pb.Run) -> str:
    if not run.verdict:
        finished = sum(job.state == pb.JOB_STATE_FINISHED for job in run.jobs)
        return f"It has not ended: {finished:,} of {count(len(run.jobs), 'job')} so far finished"
    if run.state == pb.RUN_STATE_CANCELLED:
        return "It was cancelled before its end"
    if run.verdict == pb.VERDICT_SKIPPED:
        return "Nothing in it applies to these nodes"
    if run.kind == "import":
        noun, every = "log", [(job.source, job.verdict) for job in run.jobs]
    else:
        noun, every = "node", [(node.name, node.verdict) for node in run.nodes]
    names = [name for name, own in every if own == run.verdict]
    outcome = {pb.VERDICT_PASS: "passed", pb.VERDICT_FAIL: "failed"}.get(run.verdict, "could not be judged")
    if not names:
        return f"It {outcome}, and no {noun} is to blame"
    if len(names) <= 3 and (len(names) < len(every) or len(names) == 1):
        return f"{wording.listed(names)} {outcome}"
    share = f"{len(names):,} of " if len(names) < len(every) else "Both " if len(names) == 2 else "All "
    return f"{share}{count(len(every), noun).removeprefix('2 ')} {outcome}"


def _sentences(run: pb.Run, judged: Sequence[_Judged]) -> list[str]:
    found = _findings(run)
    found += [f"{each.who}: {each.reasons[0]}" for each in judged if each.verdict != "pass" and each.reasons]
    if len(found) > _MOST_SENTENCES + 1:
        return [*found[:_MOST_SENTENCES], f"{len(found) - _MOST_SENTENCES:,} more are under Verdicts."]
    return found


def _facts(run: pb.Run) -> dict[str, str]:
    counts = Counter(verdict(node.verdict) for node in run.nodes)
    is_timed = run.HasField("finished_at") and run.kind != "import"
    facts = {
        "Nodes": run.node_range,
        "Their verdicts": ", ".join(f"{counts[each]:,} {each}" for each in Verdict if counts[each]),
        "Logged" if run.kind == "import" else "Queued": utc(run.created_at),
        "By": run.created_by,
        "Took": wording.duration(run.finished_at - run.created_at) if is_timed else "",
        "Rounds": str(run.rounds) if run.rounds > 1 else "",
    }
    return {name: text for name, text in facts.items() if text}


def _verdicts(run: pb.Run, judged: Sequence[_Judged]) -> Iterator[Section]:
    rows = [["Blaming no node", "", reason] for reason in _findings(run)]
    rows += [[each.who, each.verdict, "\n".join(each.reasons)] for each in judged]
    notes = [f"The workbook has {len(rows) - _MOST_ROWS:,} more rows."] if rows[_MOST_ROWS:] else []
    if any(why or word != "pass" for _, word, why in rows):
        headings = ["Log" if run.kind == "import" else "Nodes", "Verdict", "Why"]
        yield Section("Verdicts", [Table(headings, rows[:_MOST_ROWS])], notes)


def _results(run: pb.Run, restored: model.Run) -> Iterator[Section]:
    by_group: dict[str, dict[str, list[model.Measurement]]] = defaultdict(lambda: defaultdict(list))
    by_class: dict[str, dict[str, list[model.Measurement]]] = defaultdict(lambda: defaultdict(list))
    classes = {node: restored.plan.classes.get(node, "") for node in restored.plan.nodes}
    classes = classes if len(set(classes.values())) > 1 else {}
    for index, step in enumerate(run.steps):
        name = _name(index, step)
        for job in results.first_jobs(restored, index):
            by_group[name][job.order.variant or ranges.fold(job.nodes)] += job.measurements
            for m in job.measurements:
                by_class[name][classes.get(m.nodes[0], "") if m.nodes else job.order.variant].append(m)
    workloads = {_name(index, step): step.workload for index, step in enumerate(run.steps)}
    yield from of_comparison.time_sections(by_group, by_class, workloads)
    for index, step in enumerate(run.steps):
        found = results.of_step(restored, index)
        notes = [*step.notes] + ([] if found.rows or found.charts else ["This step has no results."])
        notes += [f"The workbook has {found.left_out:,} more rows and curves."] if found.left_out else []
        blocks: list[Block] = [Charts(found.charts)] if found.charts else []
        blocks += [_table(found.rows)] if found.rows else []
        title = " · ".join(filter(None, [_name(index, step), verdict(step.verdict)]))
        yield Section(title, blocks, notes)


def _table(rows: Sequence[results.Row]) -> Table:
    def cells(row: results.Row) -> list[str]:
        spread = [format_quantity(value, row.unit) for value in (row.lowest, row.median, row.highest)]
        spread = spread if row.count > 1 else ["", spread[1], ""]
        return [row.metric, row.point, *([f"{row.count:,}", *spread] if several else spread[1:2])]

    several = any(row.count > 1 for row in rows)
    numbers = ["Results", "Lowest", "Median", "Highest"] if several else ["Value"]
    return Table(["Metric", "At", *numbers], [cells(row) for row in rows], numbers)


def _settings(run: pb.Run) -> Iterator[Section]:
    rows = []
    for index, step in enumerate(run.steps):
        if step.variant == run.baseline:
            fingerprint = by_devices(dict(sorted(step.fingerprint.items())))
            rows.append(
                [
                    " of ".join(filter(None, [_name(index, step), step.variant])),
                    "\n".join(f"{name}={value}" for name, value in _given(step).items()),
                    "\n".join(f"{key} {value}" for key, value in fingerprint),
                ]
            )
    table = Table(["Step", "Parameters", "Fingerprint of most nodes"], rows)
    yield Section("What ran, and on what", [table], is_detail=True)


def _given(step: pb.Step) -> dict[str, str]:
    return results.parameters(restoring.step(step)) | {"group": step.group, "runtime": step.runtime}


def _name(index: int, step: pb.Step) -> str:
    return f"Step {step.position or index + 1}: {step.workload}"


def _sheets(run: pb.Run) -> list[Sheet]:
    nodes = [[node.name, verdict(node.verdict), "\n".join(node.reasons)] for node in run.nodes]
    jobs: Iterator[list[Cell]] = (
        [
            *(job.number, job.step, run.steps[job.step - 1].workload, run.steps[job.step - 1].variant),
            *(job.repeat, job.round, job.purpose, ranges.fold(job.nodes), job.source, verdict(job.verdict)),
            job.finished_at - job.started_at if job.started_at and job.finished_at else None,
            "\n".join(job.reasons),
        ]
        for job in run.jobs
    )
    steps: Iterator[list[Cell]] = (
        [number, step.workload, step.variant, key, value]
        for number, step in enumerate(run.steps, start=1)
        for key, value in (*_given(step).items(), *sorted(step.fingerprint.items()))
    )
    about = ["job", "step", "workload", "variant", "repeat", "round", "purpose", "nodes", "source"]
    return [
        Sheet("Nodes", ["node", "verdict", "reasons"], nodes),
        Sheet("Findings", ["blaming no node"], [[reason] for reason in run.reasons]),
        Sheet("Measurements", *tables.measurements(run)),
        Sheet("Jobs", [*about, "verdict", "seconds", "reasons"], jobs),
        Sheet("Steps", ["step", "workload", "variant", "key", "value"], steps),
    ]
