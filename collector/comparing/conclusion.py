"""A comparison in words and as JSON, for the terminal and for reports alike."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from collector import wording
from collector.comparing.model import Change, Comparison, Difference, Side


def signed(share: float | None) -> str:
    if share is None:
        return "from zero"
    return f"{share:+z.1%}" if abs(share) < 10 else "over +1000%" if share > 0 else "under -1000%"


def interval(difference: Difference) -> str:
    return " to ".join(map(signed, difference.interval or ()))


def sentences(comparison: Comparison) -> list[str]:
    """The conclusion: one for each side, and first the baseline's failures."""
    baseline = comparison.baseline
    failures = [f"The baseline {baseline.name} {_failed(baseline)}"] if baseline.failures else []
    return [*failures, *(_about(comparison, side) for side in comparison.tests)]


def misses(sides: Iterable[Side]) -> Iterator[str]:
    """Sides that are equally slow show no change, which alone would read as good news."""
    for side in sides:
        if side.misses:
            where = (
                f" in {wording.listed([f'run {run}' for run in side.misses], 3)}"
                if len(side.runs) > 1
                else ""
            )
            why = next(iter(side.misses.values())).rstrip(".")
            yield f"{side.name} failed its own checks{where}, which this verdict leaves out: {why}"


def _failed(side: Side) -> str:
    return f"did not run properly: {side.failures[0].rstrip('.')}."


def _about(comparison: Comparison, side: Side) -> str:
    differences, base = comparison.of(side), comparison.baseline.name
    if not differences:
        return f"{side.name} {_failed(side) if side.failures else f'has no result in common with {base}.'}"
    counts = Counter(difference.change for difference in differences)
    clear = [change for change in (Change.WORSE, Change.BETTER) if counts[change]]
    found = [
        f"{change}{f' than {base}' if change is clear[0] else ''} in "
        + _clearest([each for each in differences if each.change is change])
        for change in clear
    ]
    unsure = f"{counts[Change.TOO_FEW]} of {wording.count(len(differences), 'metric')}"
    if found:
        text = f"{side.name} is {', and '.join(found)}."
        text += f" There are too few repeats for {unsure}." if counts[Change.TOO_FEW] else ""
    elif counts[Change.TOO_FEW]:
        text = f"{side.name} has too few repeats to tell it from {base} in {unsure}"
        text += ", and no change in the rest." if counts[Change.NONE] else "."
    else:
        text = f"{side.name} shows no change from {base} in {wording.count(len(differences), 'metric')}."
    return f"{text} It {_failed(side)}" if side.failures else text


def _clearest(differences: list[Difference]) -> str:
    first, *rest = differences
    more = f" and {len(rest)} more" if rest else ""
    return f"{first.point.name} ({signed(first.effect)}){more}"


def document(comparison: Comparison) -> dict[str, Any]:
    def side(shown: Side) -> dict[str, Any]:
        return {
            "name": shown.name,
            "runs": list(shown.runs),
            "failures": list(shown.failures),
            "fingerprint_changes": list(comparison.changes.get(shown.name, ())),
        }

    sides = {each.name: each for each in comparison.tests}
    return {
        "name": comparison.name,
        "verdict": comparison.verdict.value,
        "conclusion": sentences(comparison),
        "baseline": side(comparison.baseline),
        "tests": [side(each) for each in comparison.tests],
        "differences": [
            {
                "test": each.side,
                "step": each.point.step,
                "metric": each.point.metric,
                "labels": dict(each.point.labels),
                "unit": each.point.unit,
                "better": "higher" if each.point.higher_is_better else "lower",
                "baseline": each.baseline,
                "value": each.value,
                "effect": each.effect,
                "interval": list(each.interval) if each.interval else None,
                "change": each.change.value,
                "baseline_values": list(comparison.baseline.values[each.point]),
                "values": list(sides[each.side].values[each.point]),
            }
            for each in comparison.differences
        ],
        "notes": list(comparison.notes),
    }
