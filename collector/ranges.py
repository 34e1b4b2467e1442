"""Slurm-style node ranges, such as gpu[001-128,200].

ClusterShell takes quadratic time over scattered names with several numbers, such as ip-10-0-3-17. So it
is given one term of a range at a time, and folds only a few such names.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
from ClusterShell.RangeSet import RangeSet, RangeSetException

from workloads.parameters import unknown_name

MOST_NODES = 100_000
_LONGEST_NAME = 255
_FEW = 128
_BRACKETS = re.compile(r"\[[^][]*]")
_TERM = re.compile(r"([,!&^])((?:\[[^][]*]|[^,!&^])*+)")
_OPERATIONS = {
    ",": set[str].update,
    "!": set[str].difference_update,
    "&": set[str].intersection_update,
    "^": set[str].symmetric_difference_update,
}


def expand(pattern: str) -> list[str]:
    """The names in a range, in natural order. Spaces may stand for commas."""
    text = re.sub(r"[\s,]+", ",", _BRACKETS.sub(lambda part: "".join(part[0].split()), pattern)).strip(",")
    if not text:
        raise ValueError("names no node")
    shown = repr(pattern if len(pattern) <= 200 else f"{pattern[:200]}…")
    terms = _TERM.findall(f",{text}")
    if any(_length(term) > _LONGEST_NAME for _, term in terms):
        raise ValueError(f"{shown} has a name of more than {_LONGEST_NAME} characters")
    if sum(_size(term) for _, term in terms) > MOST_NODES:
        raise ValueError(f"{shown} names more than {MOST_NODES:,} nodes")
    names: set[str] = set()
    try:
        for operator, term in terms:
            if not term:
                raise ValueError("an operator lacks a name beside it")
            _OPERATIONS[operator](names, NodeSet(term, resolver=RESOLVER_NOGROUP))
    except (NodeSetException, RangeSetException, ValueError, AssertionError) as error:
        raise ValueError(f"{shown} is not a range such as gpu[001-128]: {str(error)[:200]}") from None
    if not names:
        raise ValueError(f"{shown} names no node")
    return in_order(names)


def _length(term: str) -> int:
    """Of its longest name."""
    return len(_BRACKETS.sub(lambda part: max(re.split(r"[-,/]", part[0][1:-1]), key=len) or "0", term))


def _size(term: str) -> int:
    """An upper bound, found without expanding a range with a few digits too many."""

    def count(span: str) -> int:
        ends = [int("".join(re.findall(r"\d", end)) or 0) for end in span.partition("/")[0].split("-")]
        return max(ends) - min(ends) + 1

    return math.prod(sum(map(count, brackets.split(","))) for brackets in _BRACKETS.findall(term))


def fold(names: Iterable[str]) -> str:
    listed = set(names)
    if len(listed) <= _FEW:
        return str(NodeSet.fromlist(listed, resolver=RESOLVER_NOGROUP))
    # Text and numbers alternate. Names that differ in one number only are joined, the last number first.
    terms = [tuple(re.split(r"([0-9]+)", name)) for name in listed]
    for axis in range(max(map(len, terms)) - 2, 0, -2):
        numbers: dict[tuple[tuple[str, ...], tuple[str, ...]], set[str]] = defaultdict(set)
        for term in terms:
            numbers[term[:axis], term[axis + 1 :]].update(term[axis : axis + 1])
        terms = [(*before, *_spans(found), *after) for (before, after), found in numbers.items()]
    terms.sort(key=lambda term: (term[::2], natural(",".join(term[1::2]).replace("[", ""))))
    return ",".join(map("".join, terms))


def _spans(numbers: set[str]) -> Iterable[str]:
    return numbers if len(numbers) < 2 else [f"[{RangeSet(numbers)}]"]


def expand_known(pattern: str, known: Collection[str]) -> list[str]:
    names = expand(pattern)
    unknown = [name for name in names if name not in known]
    if len(unknown) == 1:
        raise ValueError(unknown_name("node", unknown[0], known))
    if unknown:
        raise ValueError(f"unknown nodes {fold(unknown)}; see `collector nodes`")
    return names


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=natural)


def natural(name: str) -> tuple[str, str]:
    """A sort key that puts gpu2 before gpu10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name), name
