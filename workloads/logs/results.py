"""What a workload's `log_reader` finds in a log."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

MOST_ROWS = 100_000

UNKNOWN = "unknown"
"""The value of a label that the log does not give."""


@dataclass(frozen=True, slots=True)
class Value:
    metric: str
    """One that the workload declares."""
    value: float
    """In that metric's unit."""
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LoggedJob:
    """One run of a tool. It passes if it has values, no failure and no gap."""

    values: Sequence[Value] = ()
    failure: str = ""
    """The cause, if the tool failed."""
    gaps: Sequence[str] = ()
    """Why values are missing: the log is cut short, or a row is damaged."""
    notes: Sequence[str] = ()
    """What else a reader of the values should know."""
    hosts: Sequence[str] = ()
    signature: str = ""
    """Equal for any copy of this run's output, and for no other run's. Empty if it holds too little."""


class OtherKind(Exception):
    """The log is in a reader's format, of something that its workload does not measure.

    Its message completes a sentence that begins with the file's name, and is shown if nothing else is found.
    """


class TooLarge(Exception):
    """Its message completes a sentence that begins with the file's name."""


def check_rows(count: int) -> None:
    """As they are read: a log full of rows would take gigabytes before its import was refused."""
    if count > MOST_ROWS:
        raise TooLarge(f"has more than {MOST_ROWS:,} rows of results. Split it")


Reader = Callable[[str], Iterable[LoggedJob]]
"""Is given a whole log. Finds nothing in that of another tool, and raises only the two above."""
