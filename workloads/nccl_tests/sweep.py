"""What one run of nccl-tests or rccl-tests printed, and whether that says it failed."""

from dataclasses import dataclass, field

from workloads.nccl_tests import identify, table
from workloads.nccl_tests.symptoms import Symptom, Voice, explain, find_cause
from workloads.nccl_tests.table import Header, Row
from workloads.rank.errors import Degraded, LinkFailed, WorkloadError, WrongValues


@dataclass
class Sweep:
    """One run of one program."""

    rows: list[Row] = field(default_factory=list)
    """As printed, with repeats and those of size 0."""
    rejected: list[str] = field(default_factory=list)
    """For each row that is no measurement, its line and the reason."""
    ranks: dict[int, str] = field(default_factory=dict)
    """The host of each rank that is listed."""
    groups: set[int] = field(default_factory=set)
    """More than one if NCCL_TESTS_SPLIT divided the ranks."""
    finished: bool = False
    """Whether it printed its footer."""
    mixed: bool = False
    """Whether another sweep printed at the same time, untagged, so that rows may be the other's."""
    recognised: bool = False
    """False while all its lines could be those of any other program."""
    header: Header | None = None
    declared: str | None = None
    mentioned: str | None = None
    out_of_bounds: bool = False
    average_too_low: str | None = None
    symptoms: list[Symptom] = field(default_factory=list)

    @property
    def world_size(self) -> int | None:
        return max(self.ranks) + 1 if self.ranks else None

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(host for _, host in sorted(self.ranks.items())))

    @property
    def op(self) -> str | None:
        """As `collective` names it; None if the log neither says nor shows which it is."""
        if self.declared or not self.rows:
            return self.declared or self.mentioned
        ranks = self.world_size if len(self.groups) < 2 else None
        found = identify.candidates(self.header or table.USUAL_HEADER, self.rows, ranks)
        return identify.choose(found, self.mentioned)

    @property
    def cause(self) -> Symptom | None:
        """The line that best explains a failure or a hang. A sweep that passes may have one too."""
        return find_cause(self.symptoms)

    @property
    def failure(self) -> WorkloadError | None:
        """A sweep that was merely cut short has none, and is not `finished` either."""
        wrong = sorted({row.size for row in self.rows if row.wrong})
        if wrong:
            return WrongValues(f"Values were wrong at {len(wrong)} of the sizes, first at {wrong[0]} bytes.")
        if self.out_of_bounds:
            return WrongValues("Values were out of bounds.")
        if self.average_too_low:
            return Degraded(
                f"The average bus bandwidth, {self.average_too_low} GB/s, is below the test's limit."
            )
        error = explain(cause) if (cause := self.cause) else None
        fatal = any(symptom.voice is not Voice.WARNING for symptom in self.symptoms)
        return error if fatal or (isinstance(error, LinkFailed) and not self.finished) else None
