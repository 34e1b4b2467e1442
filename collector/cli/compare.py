"""`collector compare`: finding the sides that its arguments name."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from collector import wording
from collector.cli import runs
from collector.cli.client import connect
from collector.cli.comparison_table import print_comparison
from collector.cli.documents import emit
from collector.cli.options import Exit, Failure
from collector.cli.terminal import note
from collector.comparing import conclusion, judging, sides
from collector.comparing.model import Side
from collector.model import Verdict
from rackproof.v1 import operator_pb2 as pb
from workloads.parameters import unknown_name

_RUNS = re.compile(r"(?P<ids>\d{1,17}(?:[,-]\d{1,17})*)(?::(?P<variant>.+))?", re.ASCII)
_MOST_RUNS = 200
_EXITS = {Verdict.PASS: Exit.OK, Verdict.FAIL: Exit.FAIL, Verdict.INCONCLUSIVE: Exit.INCONCLUSIVE}


def compare(
    config: Path | None,
    names: Sequence[str],
    *,
    metrics: Sequence[str],
    every_point: bool,
    out: Path | None,
    as_json: bool,
) -> Exit:
    @functools.cache
    def fetch(run_id: str) -> pb.Run:
        with connect(config) as stub:
            return runs.fetch(stub, run_id, whole=True)

    found = [each for name in names for each in _sides(name, fetch, len(names) == 1, every_point)]
    if len(found) < 2:
        raise Failure(f"{names[0]} is no experiment with several variants. Name what to compare it with.")
    if len({each.name for each in found}) < len(found):
        raise Failure("the same side is named twice")
    baseline, *tests = _narrowed(found, metrics)
    title = (
        fetch(found[0].runs[0]).name
        if len(names) == 1
        else " against ".join([", ".join(names[1:]), names[0]])
    )
    comparison = judging.compare(title, baseline, tests)
    # Only here: where an experiment's run is shown, its own reasons stand beside the comparison.
    comparison = dataclasses.replace(comparison, notes=[*comparison.notes, *conclusion.misses(found)])
    if out:
        from collector.cli import reporting

        note(reporting.write_comparison(comparison, out))
    if as_json:
        emit(conclusion.document(comparison))
    else:
        print_comparison(comparison)
    return _EXITS[comparison.verdict]


def _sides(name: str, fetch: Callable[[str], pb.Run], is_alone: bool, every_point: bool) -> list[Side]:
    """A number is a run, even beside a folder of that name, which `./12` names."""
    if (match := _RUNS.fullmatch(name)) is None:
        return [_of_traces(name, every_point)]
    found = [fetch(run_id) for run_id in _run_ids(match["ids"])]
    if unfinished := [run.id for run in found if not run.verdict]:
        raise Failure(
            f"run {unfinished[0]} has not ended. Wait for it: collector show {unfinished[0]} --wait"
        )
    variants = [match["variant"]] if match["variant"] else sides.variants_of(found[0])
    if len(variants) > 1 and not is_alone:
        raise Failure(
            f"run {found[0].id} has the variants {wording.listed(variants)}. Name one: {name}:{variants[0]}"
        )
    return [
        sides.side(
            variant if len(variants) > 1 else name if match["variant"] else f"run {name}",
            [(run, _variant_in(run, variant if len(variants) > 1 else match["variant"])) for run in found],
            every_point=every_point,
        )
        for variant in variants
    ]


def _variant_in(run: pb.Run, wanted: str | None) -> str:
    known = sides.variants_of(run)
    if wanted is None and len(known) > 1:
        raise Failure(f"run {run.id} has the variants {wording.listed(known)}, and the others have one")
    if wanted is not None and wanted not in known:
        problem = unknown_name("variant", wanted, known) if run.baseline else "it is no experiment"
        raise Failure(f"run {run.id}: {problem}")
    return wanted or known[0]


def _run_ids(text: str) -> list[str]:
    ids: list[int] = []
    for part in text.split(","):
        first, *_, last = map(int, part.split("-") * 2)
        if not 0 <= last - first < _MOST_RUNS:
            raise Failure(f"{part} must run upwards, over at most {_MOST_RUNS} runs")
        ids += range(first, last + 1)
    return [str(number) for number in dict.fromkeys(ids)]


def _of_traces(name: str, every_point: bool) -> Side:
    from collector.traces import analysis, metrics
    from collector.traces.summary import TraceError

    if not Path(name).exists():
        raise Failure(f"{name} is neither a folder of traces nor a run, such as 12, 12:VARIANT or 3-7")
    try:
        repeats = [metrics.measurements(summary) for summary in analysis.repeats_in(Path(name))]
    except TraceError as error:
        raise Failure(str(error)) from None
    return Side(name, sides.values_of("", repeats, (), every_point=every_point), {"": repeats})


def _narrowed(found: Sequence[Side], metrics: Sequence[str]) -> list[Side]:
    known = dict.fromkeys(point.metric for each in found for point in each.values)
    if missing := [metric for metric in metrics if metric not in known]:
        raise Failure(f"--metric: {unknown_name('metric', missing[0], known)}")
    return [
        dataclasses.replace(
            each, values={p: v for p, v in each.values.items() if p.metric in (metrics or known)}
        )
        for each in found
    ]
