"""Turning what an inquiry needs into one round of groups."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from collector.model import Job
from collector.plans.model import Plan
from collector.scheduling.groups import Group, alike
from collector.verdicts.inquiry import DIAGNOSIS_ROUNDS, Inquiry
from collector.verdicts.needs import Needs, Retest
from rackproof.causes import Cause

# How many fitting neighbours are weighed against each other. It keeps a round's planning linear.
_CANDIDATES = 24
_MOST_REPEATS = 4
# A class below the first size is measured in two rounds, and one below the second in three.
_SMALL_CLASS, _TINY_CLASS = 16, 6


def small_classes(plan: Plan, inquiry: Inquiry) -> set[str]:
    """Among a few pairs, every one may hold a slow node and all look alike. New partners show it."""
    sizes = Counter(plan.classes.get(node) for node in inquiry.available)

    def rounds(size: int) -> int:
        if not 2 < size < _SMALL_CLASS:
            return 1
        return DIAGNOSIS_ROUNDS if size < _TINY_CLASS or inquiry.is_noisy else 2

    return {node for node in inquiry.measured if inquiry.rounds < rounds(sizes[plan.classes.get(node)])}


def regroup(plan: Plan, inquiry: Inquiry, size: int | None, at_hand: Collection[str]) -> list[Group]:
    """New groups for the nodes whose partner was offline, unprepared or broken."""
    if inquiry.rounds >= DIAGNOSIS_ROUNDS:
        return []
    if size is None:
        return [group for group in _all_but_those_in_use(plan, inquiry) if set(group).issubset(at_hand)]
    fit = inquiry.available.intersection(at_hand) - inquiry.suspects
    stranded = (fit & inquiry.stranded.keys()).difference(
        inquiry.measured, *(f.nodes for f in inquiry.findings)
    )
    spares = [node for node in plan.nodes if node in fit and node in inquiry.measured]
    return alike(plan, [node for node in plan.nodes if node in stranded], size, spares) if stranded else []


def _all_but_those_in_use(plan: Plan, inquiry: Inquiry) -> list[Group]:
    """`all` means all, so a broken node spoils the step. One that is in use is only skipped."""
    in_use = {n for job in inquiry.jobs for n, ending in job.endings.items() if ending.cause is Cause.IN_USE}
    rest = tuple(node for node in plan.nodes if node not in in_use)
    is_new = bool(in_use) and all(job.nodes != rest for job in inquiry.jobs)
    return (
        [rest] if is_new and len(rest) > 1 and not inquiry.measured and inquiry.available == set(rest) else []
    )


def plan_round(
    plan: Plan, needs: Needs, jobs: Sequence[Job], available: Collection[str], size: int | None
) -> dict[Group, int]:
    """Each group, and how many times to run it."""
    matcher = _Matcher(plan, needs.retests, jobs, available)
    groups = matcher.serve_retests()
    taken = {node for group in groups for node in group}
    for group, repeats in needs.reruns.items():
        groups[group] = max(repeats, groups.get(group, 0))
        taken.update(group)
    rest = [
        node for node in plan.nodes if node in needs.reshuffle and node in available and node not in taken
    ]
    if size == 2:
        matcher.free -= taken
        more = matcher.shuffle(rest)
        # In a fleet of three, the good pair can only be measured after the retest.
        more = more or ([pair] if rest and (pair := matcher.second_turn(rest[0])) else [])
    else:
        more = alike(plan, rest, size) if rest else []
    repeats = min(_MOST_REPEATS, math.ceil(needs.readings / len(more))) if more and needs.readings else 1
    return groups | dict.fromkeys(more, repeats)


class _Matcher:
    def __init__(
        self, plan: Plan, retests: Sequence[Retest], jobs: Sequence[Job], available: Collection[str]
    ) -> None:
        self._plan, self._available = plan, available
        self._position = {node: index for index, node in enumerate(plan.nodes)}
        self.free = set(available)
        self._wants: dict[str, list[Retest]] = defaultdict(list)
        for retest in sorted(retests, key=lambda retest: -retest.urgency):
            self._wants[retest.node].append(retest)
        ranks = {node: count for job in jobs for node, count in job.ranks.items()}
        self._kind = {node: (plan.classes.get(node), ranks.get(node)) for node in plan.nodes}
        self._met: dict[str, list[str]] = defaultdict(list)
        for job in jobs:
            for node in job.nodes:
                self._met[node] += job.nodes

    def serve_retests(self) -> dict[Group, int]:
        groups: dict[Group, int] = {}
        wanting = list(self._wants)
        # Good partners go round first. Whoever is left meets another suspect, which may clear both.
        for choose in (self._new_good_partner, self._known_good_partner, self._any_partner):
            for node in wanting:
                if node in self.free and (partner := choose(node)):
                    wants = self._wants[node] + self._wants.get(partner, [])
                    groups[self._take(node, partner)] = max(want.repeats for want in wants)
        return groups

    def shuffle(self, nodes: Sequence[str]) -> list[Group]:
        """Pairs that have met as seldom as possible."""
        pool = set(nodes)
        return [
            self._take(node, partner)
            for node in nodes
            if node in self.free and (partner := self._least_met(node, pool))
        ]

    def second_turn(self, node: str) -> Group | None:
        others = [
            other for other in self._near(node) if other in self._available and other not in self._wants
        ]
        return self._ordered(node, min(others, key=self._met[node].count)) if others else None

    def _new_good_partner(self, node: str) -> str | None:
        first, *others = self._wants[node]

        def merit(partner: str) -> tuple[bool, int]:
            unserved = sum(partner not in want.good or partner in want.tried for want in others)
            unserved += sum(node not in want.good for want in self._wants.get(partner, ()))
            return self._crosses(node, partner), unserved

        candidates = self._free_near(
            node, first.like, lambda other: other in first.good and other not in first.tried
        )
        return min(candidates, key=merit, default=None)

    def _known_good_partner(self, node: str) -> str | None:
        """Worth it only when no new one exists; otherwise a later round will have one free."""
        first = self._wants[node][0]
        if any(
            other not in first.tried and self._kind[other] == self._kind[first.like] for other in first.good
        ):
            return None
        return self._least_met(node, first.good, first.like)

    def _any_partner(self, node: str) -> str | None:
        return self._least_met(node, self._available, self._wants[node][0].like)

    def _least_met(self, node: str, pool: Collection[str], like: str = "") -> str | None:
        candidates = self._free_near(node, like or node, pool.__contains__)
        return min(
            candidates,
            key=lambda other: (self._crosses(node, other), self._met[node].count(other)),
            default=None,
        )

    def _free_near(self, node: str, like: str, fits: Callable[[str], bool]) -> Iterator[str]:
        found = (
            o for o in self._near(node) if o in self.free and self._kind[o] == self._kind[like] and fits(o)
        )
        return itertools.islice(found, _CANDIDATES)

    def _near(self, node: str) -> Iterator[str]:
        """Nearest first: where switches are not known, neighbours are the likeliest to share one."""
        nodes, here = self._plan.nodes, self._position[node]
        for distance in range(1, max(here, len(nodes) - 1 - here) + 1):
            yield from (nodes[i] for i in (here + distance, here - distance) if 0 <= i < len(nodes))

    def _crosses(self, node: str, other: str) -> bool:
        return self._plan.switches.get(node) != self._plan.switches.get(other)

    def _take(self, node: str, partner: str) -> Group:
        self.free -= {node, partner}
        return self._ordered(node, partner)

    def _ordered(self, *nodes: str) -> Group:
        return tuple(sorted(nodes, key=self._position.__getitem__))
