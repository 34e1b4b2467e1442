"""What the report of a comparison says."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from collector import ranges, wording
from collector.comparing import conclusion
from collector.comparing.judging import MINIMUM_EFFECT, RULED_OUT
from collector.comparing.model import Change, Comparison, Side
from collector.reports import charts, effects, ranks, results
from collector.reports.model import Cell, Charts, Report, Section, Sheet, Table
from workloads.catalogue import catalogue
from workloads.spec import Better

FAILURES = "Failures"
_MOST_CHARTS = 12
_HOW_TO_READ = (
    "The intervals hold together, at 95%. A change is better or worse if its interval leaves out zero and it "
    f"is at least {MINIMUM_EFFECT:.0%}. No change means that one of {RULED_OUT:.0%} is ruled out."
)


def report(comparison: Comparison) -> Report:
    sides = [comparison.baseline, *comparison.tests]
    steps = {
        step: {side.name: [m for own in side.measurements.get(step, ()) for m in own] for side in sides}
        for step in dict.fromkeys(step for side in sides for step in side.measurements)
    }
    repeats = sorted({len(values) for side in sides for values in side.values.values()})
    facts = {
        "Baseline": comparison.baseline.name,
        "Repeats": " to ".join(map(str, dict.fromkeys(repeats[:1] + repeats[-1:]))),
        "Runs": wording.listed(list(dict.fromkeys(run for side in sides for run in side.runs))),
    }
    sections = [
        *_effects(comparison),
        *time_sections(steps, steps, {step: _workload_of(step) for step in steps}),
        *_curves(steps),
        *_fingerprints(comparison),
        *_failures(sides),
    ]
    return Report(
        comparison.name,
        comparison.verdict.value,
        _headline(comparison),
        conclusion.sentences(comparison),
        {name: text for name, text in facts.items() if text},
        sections,
        _sheets(comparison, sides),
    )


def time_sections(
    bars: Mapping[str, ranks.Groups], strips: Mapping[str, ranks.Groups], workloads: Mapping[str, str]
) -> Iterator[Section]:
    """Each is by step: what shares a bar of the timeline, what shares a strip of a heat map, and what ran."""
    notes = ["The traced time of a rank, as the arithmetic mean over ranks and repeats."]
    if any(map(ranks.are_from_the_host, bars.values())):
        notes.append("Traces without GPU work are broken down by the host's events.")
    if timelines := [each for step, groups in bars.items() for each in ranks.timelines(step, groups)]:
        yield Section("Timeline", timelines, [" ".join(notes)])
    if maps := [
        each for step, groups in strips.items() for each in ranks.heat_maps(step, groups, workloads[step])
    ]:
        hint = "A straggler computes for longest, and the ranks that wait for it show exposed communication."
        yield Section("Ranks", maps, [hint])


def _workload_of(step: str) -> str:
    return step.partition(" #")[0]


def _headline(comparison: Comparison) -> str:
    base = comparison.baseline.name

    def those_with(change: Change) -> list[str]:
        return list(dict.fromkeys(each.side for each in comparison.differences if each.change is change))

    def are(names: Sequence[str]) -> str:
        return f"{wording.listed(names, 2)} {'is' if len(names) == 1 else 'are'}"

    if worse := those_with(Change.WORSE):
        if set(worse) & set(those_with(Change.BETTER)):
            return f"{are(worse)} worse than {base} in some metrics"
        return f"{are(worse)} worse than {base}"
    if broken := [side.name for side in (comparison.baseline, *comparison.tests) if side.failures]:
        return f"{wording.listed(broken, 2)} did not run properly"
    if better := those_with(Change.BETTER):
        return f"{are(better)} better than {base}"
    if not comparison.differences:
        return f"Nothing can be compared with {base}"
    if apart := [side.name for side in comparison.tests if not comparison.of(side)]:
        return f"{wording.listed(apart, 2)} cannot be compared with {base}"
    if not those_with(Change.NONE):
        return f"Too few repeats to tell a change from {base}"
    if those_with(Change.TOO_FEW):
        return f"No change from {base} was found, and some metrics need more repeats"
    return f"No change from {base}"


def _effects(comparison: Comparison) -> Iterator[Section]:
    unmatched = [f"{note}." for note in comparison.notes]
    if not comparison.differences:
        yield from [Section("Effects", [], unmatched)] if unmatched else []
        return
    counted = [change.capitalize() for change in Change]
    tally = []
    for side in comparison.tests:
        if counts := Counter(each.change for each in comparison.of(side)):
            tally.append([side.name, *(str(counts[change] or "") for change in Change)])
    overview = [Table(["Number of metrics", *counted], tally, counted)] if len(tally) > 1 else []
    yield Section("Effects", [*overview, effects.of(comparison)], [_HOW_TO_READ, *unmatched])


def _curves(steps: Mapping[str, ranks.Groups]) -> Iterator[Section]:
    drawn = [chart for step, groups in steps.items() for chart in _curves_of(step, groups)]
    drawn.sort(key=lambda chart: not chart.subject.higher_is_better)
    note = "Each line is the median over repeats and groups."
    if drawn[_MOST_CHARTS:]:
        note += f" The workbook has the numbers of {len(drawn) - _MOST_CHARTS} more charts."
    if drawn:
        yield Section("Against size", [Charts(drawn[:_MOST_CHARTS])], [note])


def _curves_of(step: str, groups: ranks.Groups) -> Iterator[charts.Lines]:
    workload = catalogue().get(_workload_of(step))
    metrics = {metric.name: metric for metric in (workload.metrics if workload else ()) if metric.headline}
    found: dict[tuple[str, str, str], dict[str, dict[int, list[float]]]] = defaultdict(dict)
    for side, measurements in groups.items():
        for m in measurements:
            size, point = results.size_and_point(tuple(sorted(m.labels.items())))
            if size and m.metric in metrics and abs(m.value) < results.LARGEST:
                found[m.metric, m.unit, point].setdefault(side, defaultdict(list))[size].append(m.value)
    for (metric, unit, point), sides in found.items():
        subject = charts.Subject(metric, unit, metrics[metric].better is Better.HIGHER, f"{step} {point}")
        curves = [
            charts.Curve(side, {size: statistics.median(own) for size, own in by_size.items()}, failed=False)
            for side, by_size in sides.items()
        ]
        # The first, which is the baseline, is in each chart of a few others.
        for start in range(1, max(2, len(curves)), charts.MOST_LINES - 1):
            some = [curves[0], *curves[start : start + charts.MOST_LINES - 1]]
            if any(len(curve.by_size) > 1 for curve in some):
                yield charts.curves(subject, some)


def _fingerprints(comparison: Comparison) -> Iterator[Section]:
    rows = [
        [side, "\n".join(changes) or "No parameter or fingerprint differs."]
        for side, changes in comparison.changes.items()
    ]
    if rows:
        yield Section("What differs", [Table(["In", f"From {comparison.baseline.name}"], rows)])


def _failures(sides: Sequence[Side]) -> Iterator[Section]:
    if rows := [[side.name, "\n".join(side.failures)] for side in sides if side.failures]:
        yield Section(FAILURES, [Table(["In", "Why"], rows)], ["A repeat that failed is not compared."])


def _sheets(comparison: Comparison, sides: Sequence[Side]) -> list[Sheet]:
    about = ["step", "metric", "at", "unit"]
    shares = ["effect", "interval_low", "interval_high"]
    differences: list[list[Cell]] = [
        [
            *(d.side, d.point.step, d.point.metric, wording.point(dict(d.point.labels)), d.point.unit),
            *(d.baseline, d.value, d.effect, *(d.interval or (None, None)), d.change.value),
            *("higher" if d.point.higher_is_better else "lower", *d.repeats),
        ]
        for d in comparison.differences
    ]
    repeats: list[list[Cell]] = [
        [side.name, point.step, point.metric, wording.point(dict(point.labels)), point.unit, number, value]
        for side in sides
        for point, values in side.values.items()
        for number, value in enumerate(values, start=1)
    ]
    measurements: Iterator[list[Cell]] = (
        [
            *(side.name, step, m.metric, wording.point(m.labels), m.unit, number, m.value),
            *(m.labels.get("size"), m.labels.get("rank"), ranges.fold(m.nodes)),
        ]
        for side in sides
        for step, own in side.measurements.items()
        for number, repeat in enumerate(own, start=1)
        for m in repeat
    )
    keys = sorted({key for side in sides for key in side.fingerprint})
    settings = [[key, *(side.fingerprint.get(key) for side in sides)] for key in keys]
    judged = ["baseline", "value", *shares, "change", "better", "baseline_repeats", "repeats"]
    return [
        Sheet("Effects", ["test", *about, *judged], differences, shares),
        Sheet("Repeats", ["side", *about, "repeat", "value"], repeats),
        Sheet("Measurements", ["side", *about, "repeat", "value", "size", "rank", "nodes"], measurements),
        Sheet("Fingerprints", ["key", *(side.name for side in sides)], settings),
    ]
