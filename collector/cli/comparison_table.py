"""A comparison, for a terminal."""

from collections.abc import Iterator

from collector import wording
from collector.cli.terminal import Row, show, styled, table
from collector.comparing import conclusion
from collector.comparing.model import Comparison
from workloads.units import format_quantity


def print_comparison(comparison: Comparison) -> None:
    headings = [
        "STEP",
        "METRIC",
        "AT",
        "BASELINE",
        "SIDE",
        "VALUE",
        "EFFECT",
        "95% INTERVAL",
        "REPEATS",
        "CHANGE",
    ]
    show(*conclusion.sentences(comparison))
    if comparison.differences:
        show("", table(headings, _rows(comparison), right=["BASELINE", "VALUE", "EFFECT"]))
    base = comparison.baseline.name
    changes = [
        f"From {base} to {name}: {', '.join(own) or 'no parameter or fingerprint differs'}."
        for name, own in comparison.changes.items()
    ]
    if remarks := [*changes, *(f"Note: {text}." for text in comparison.notes)]:
        show("", *remarks)


def _rows(comparison: Comparison) -> Iterator[Row]:
    before = None
    for each in comparison.differences:
        point = each.point
        heading = [
            "" if before and before.step == point.step else point.step,
            point.metric,
            wording.point(dict(point.labels)),
            format_quantity(each.baseline, point.unit),
        ]
        yield [
            *(heading if point != before else [""] * len(heading)),
            each.side if len(comparison.tests) > 1 else "",
            format_quantity(each.value, point.unit),
            conclusion.signed(each.effect),
            conclusion.interval(each),
            " and ".join(map(str, dict.fromkeys(each.repeats))),
            styled(each.change),
        ]
        before = point
