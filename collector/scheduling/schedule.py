"""A schedule, and what the clock does to it. No I/O, and the time is passed in."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

from collector.model import Verdict
from collector.plans.limit import Limit
from collector.plans.model import Plan
from collector.scheduling.cron import Cron

# As in cron: a larger step backwards corrects a clock that was wrong, and its times are served afresh.
_CORRECTION_SECONDS = 3 * 3600
_LATE_SECONDS = 60


@dataclass(frozen=True)
class LastRun:
    id: int
    created_at: float
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Ranges of nodes, by cause."""
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Schedule:
    name: str
    cron: Cron
    plan: Plan
    """Its nodes are those that may be chosen. Without any, the whole fleet may."""
    limit: Limit | None
    created_by: str
    created_at: float
    served_at: float
    """Due times up to this one have been dealt with."""
    paused: bool = False
    last_run: LastRun | None = None
    failures: int = 0
    problem: str = ""
    # These follow from the rest and the clock, and are not stored.
    due_at: float | None = None
    counted_from: float | None = None
    """The time after which `due_at` is the first."""

    def does_the_same_as(self, other: "Schedule") -> bool:
        def essence(schedule: Schedule) -> object:
            cron, plan = schedule.cron, schedule.plan
            return cron.fields, cron.zone, plan.nodes, plan.steps, plan.slurm, schedule.limit

        return essence(self) == essence(other)

    def served(self, now: float) -> "Schedule":
        """However many due times have passed, this deals with them all."""
        return dataclasses.replace(self, served_at=now, due_at=None, counted_from=None)

    def failed(self, problem: str) -> "Schedule":
        return dataclasses.replace(self, failures=self.failures + 1, problem=problem)

    def at(self, now: float) -> "Schedule":
        """With `due_at` right for a clock that reads `now`. Raises ValueError as `Cron.after` does."""
        if self.paused:
            return self
        if self.due_at is not None and self.counted_from is not None and now >= self.counted_from:
            # A clock that went back and leaps forwards again has missed nothing on the way.
            has_returned = self.counted_from < self.served_at and now - self.due_at > _LATE_SECONDS
            if not has_returned:
                return self
        start = now if self._starts_afresh(now) else self.served_at
        return dataclasses.replace(self, due_at=self.cron.after(start), counted_from=start)

    def _starts_afresh(self, now: float) -> bool:
        """Whether the clock has gone back, and the times that it passes again should be served again."""
        step = self.served_at - now
        if step <= 0 or step > _CORRECTION_SECONDS:
            return step > 0
        # A rhythm should not fall silent for hours. Nor should a small step repeat its latest run.
        return not self.cron.names_times_of_day and self.cron.after(self.cron.after(now)) <= self.served_at
