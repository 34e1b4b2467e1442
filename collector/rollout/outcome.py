"""How each host ended, and the fleet's summary."""

import enum
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field


class State(enum.StrEnum):
    READY = "ready"
    PLANNED = "to change"
    REMOVED = "removed"
    REVOKED = "revoked"
    HELD_BACK = "held back"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


@dataclass
class Outcome:
    host: str
    state: State = State.INTERRUPTED
    node: str = ""
    version: str = ""
    """The one that it is meant to run."""
    steps: Sequence[str] = ()
    """What was done or, in a dry run, would be."""
    cause: str = ""
    warnings: list[str] = field(default_factory=list)
    doctor: Sequence[Mapping[str, str]] = ()

    def end(self, state: State, cause: str = "") -> None:
        self.state, self.cause = state, cause

    @property
    def is_good(self) -> bool:
        return self.state not in (State.HELD_BACK, State.INTERRUPTED, State.FAILED)


def tally(outcomes: Iterable[Outcome]) -> str:
    """Such as `125 ready, 3 failed`."""
    counts = Counter(outcome.state for outcome in outcomes)
    return ", ".join(f"{counts[state]} {state}" for state in State if counts[state])


def by_cause(outcomes: Sequence[Outcome]) -> list[tuple[State, str, list[str]]]:
    """Failures come last, where they stay on the screen."""
    return [
        (state, text, hosts)
        for state in State
        for text, hosts in _alike(
            (outcome, outcome.cause or ", ".join(outcome.steps) or "no change")
            for outcome in outcomes
            if outcome.state is state
        )
    ]


def by_warning(outcomes: Sequence[Outcome]) -> list[tuple[str, list[str]]]:
    return _alike((outcome, warning) for outcome in outcomes for warning in outcome.warnings)


def _alike(remarks: Iterable[tuple[Outcome, str]]) -> list[tuple[str, list[str]]]:
    """Remarks that differ only in their node's name are one."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for outcome, text in remarks:
        groups[_anonymous(text, outcome.node or outcome.host)][outcome.host] = text
    return [
        (general if len(set(texts.values())) > 1 else next(iter(texts.values())), list(texts))
        for general, texts in groups.items()
    ]


def _anonymous(text: str, name: str) -> str:
    return re.sub(rf"(?<![\w/.-]){re.escape(name)}(?![\w/-])", "NODE", text)
