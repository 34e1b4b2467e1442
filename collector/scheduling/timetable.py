"""Starting runs when their schedules are due.

A run and the record that its due time was served are one change, so a crash keeps both or neither.
"""

import dataclasses
import logging

from collector import ranges
from collector.model import Run
from collector.plans.document import PlanError
from collector.scheduling.fleet import RESTART_SECONDS
from collector.scheduling.schedule import LastRun, Schedule
from collector.scheduling.scheduler import Scheduler
from collector.scheduling.selection import Selector
from collector.store.schedules import ScheduleStore

_LEAP_SECONDS = 10.0

log = logging.getLogger(__name__)


class Timetable:
    def __init__(self, store: ScheduleStore, scheduler: Scheduler, selector: Selector, now: float) -> None:
        self._store, self._scheduler, self._selector = store, scheduler, selector
        self.schedules = {schedule.name: _timed(schedule, now) for schedule in store.all()}
        """Each is replaced whole, so another thread may read a copy of this."""
        self._ticked_at = now
        self._patience = RESTART_SECONDS
        """How much longer a run waits for missing agents. It is counted down, as clocks step at boot."""

    def save(self, schedule: Schedule, now: float) -> Schedule:
        self._store.save(schedule)
        self.schedules[schedule.name] = _timed(schedule, now)
        return self.schedules[schedule.name]

    def set_paused(self, name: str, paused: bool, now: float) -> Schedule:
        schedule = self.schedules[name]
        if schedule.paused == paused:
            return schedule
        return self.save(dataclasses.replace(schedule.served(now), paused=paused), now)

    def remove(self, name: str) -> Schedule:
        self._store.remove(name)
        return self.schedules.pop(name)

    def renew_patience(self) -> None:
        self._patience = RESTART_SECONDS

    def tick(self, now: float) -> None:
        passed, self._ticked_at = now - self._ticked_at, now
        # A leap in time, like a restart, breaks the agents' streams.
        self._patience = RESTART_SECONDS if passed > _LEAP_SECONDS else self._patience - max(passed, 0)
        for name, schedule in self.schedules.items():
            self.schedules[name] = _timed(schedule, now)
        due = [each for each in self.schedules.values() if each.due_at is not None and each.due_at <= now]
        for schedule in sorted(due, key=lambda each: each.due_at or 0):
            if self._patience <= 0 or self._selector.all_connected(schedule.plan):
                self._serve(schedule.name, now)
                return  # One a tick, so that many which are due together do not hold up the agents.

    def run_ended(self, run: Run) -> None:
        schedule = self.schedules.get(run.plan.schedule)
        if not (schedule and schedule.last_run and schedule.last_run.id == run.id and run.outcome):
            return
        left_out = dict(schedule.last_run.left_out)
        for cause, nodes in run.outcome.untested.items():
            left_out[cause] = ranges.fold(ranges.expand(f"{left_out.get(cause, '')},{nodes}"))
        last_run = dataclasses.replace(schedule.last_run, verdict=run.outcome.verdict, left_out=left_out)
        schedule = dataclasses.replace(schedule, last_run=last_run)
        if any(job.measurements for job in run.jobs):
            schedule = dataclasses.replace(schedule, failures=0, problem="")
        else:
            own = (f"{node}: {why}" for node, each in run.outcome.nodes.items() for why in each.reasons)
            why = next(iter([*run.outcome.reasons, *own]), "its jobs gave no results")
            schedule = _failed(schedule, f"run {run.id} measured nothing: {why}")
        self.save(schedule, self._ticked_at)

    def _serve(self, name: str, now: float) -> None:
        for earlier in [run for run in self._scheduler.runs.values() if run.plan.schedule == name]:
            self._scheduler.make_way(earlier, now)
        schedule = self.schedules[name].served(now)
        if going := [run.id for run in self._scheduler.runs.values() if run.plan.schedule == name]:
            self.save(_failed(schedule, f"run {going[0]} was still going when the next was due"), now)
            return
        try:
            plan = self._scheduler.on_site(dataclasses.replace(schedule.plan, schedule=name))
            plan, left_out = self._selector.choose(plan, schedule.limit)
        except Exception as error:
            # Even our own mistake would otherwise stop the collector, again at every start.
            if not isinstance(error, PlanError):
                log.exception("cannot plan schedule %s", name)
            why = error if isinstance(error, PlanError) else repr(error)
            self.save(_failed(schedule, f"could not start: {why}"), now)
            return
        run = self._scheduler.submit(plan, f"schedule {name}", now)
        log.info("schedule %s queued run %s", name, run.id)
        self.save(dataclasses.replace(schedule, last_run=LastRun(run.id, now, left_out)), now)
        self.run_ended(run)  # In case it ended as it was submitted.


def _failed(schedule: Schedule, problem: str) -> Schedule:
    if problem != schedule.problem:
        log.warning("schedule %s: %s", schedule.name, problem)
    return schedule.failed(problem)


def _timed(schedule: Schedule, now: float) -> Schedule:
    try:
        return schedule.at(now)
    except ValueError as error:
        problem = f"cannot tell when it is due: {error}"
        return schedule if schedule.problem == problem else _failed(schedule, problem)
