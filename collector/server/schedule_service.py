"""The service for runs that recur."""

import asyncio
import dataclasses
import itertools
import re
import time
from collections.abc import Mapping

import grpc

from collector import ranges, views
from collector.builds.pinning import pinned
from collector.plans.document import PlanError
from collector.plans.model import Plan
from collector.scheduling.cron import DEFAULT_ZONE, Cron
from collector.scheduling.schedule import Schedule
from collector.server import planning
from collector.server.auth import READERS, Context, authorise, confirm, refuse
from collector.server.core import Core
from collector.slurm.terms import on_site
from collector.store.credentials import Role
from rackproof.v1 import schedule_pb2 as pb
from rackproof.v1.schedule_pb2_grpc import ScheduleServiceServicer
from workloads.parameters import unknown_name

_UPCOMING = 5
_LONGEST_NAME = 64
# A name ends up in commands and Prometheus labels.
_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{_LONGEST_NAME - 1}}}")

Answer = pb.CreateScheduleResponse


class ScheduleService(ScheduleServiceServicer):
    def __init__(self, core: Core) -> None:
        self._core = core

    async def CreateSchedule(self, request: pb.CreateScheduleRequest, context: Context) -> Answer:
        core = self._core
        caller = await authorise(core.credentials, context, Role.OPERATOR)
        zone = request.timezone if request.HasField("timezone") else DEFAULT_ZONE
        try:
            cron = await asyncio.to_thread(Cron.parse, request.cron, zone, time.time())
            plan, limit = await planning.without_choosing_nodes(core, request.run)
            await pinned(plan, core.state)  # Only as a check: each of its runs finds its own commits.
            warnings = await self._check_with_slurm(plan, request)
            name = _checked(request.name) if request.HasField("name") else _name_for(plan.name)
            await confirm(caller, context)
            # Nothing is awaited from here until it is saved, so two callers cannot both add it.
            now, known = time.time(), core.timetable.schedules
            new = Schedule(name, cron, plan, limit, caller.name, now, served_at=now)
            schedule, change = _among(known, new, request)
        except (PlanError, ValueError) as error:
            await refuse(context, str(error))
        answer = Answer(change=change, warnings=warnings)
        if change == Answer.CHANGE_CREATED and schedule.name != name:
            answer.warnings.append(
                f"a different schedule is named {name}, so this one is {schedule.name}. "
                "To change a schedule instead, add --replace."
            )
        if change != Answer.CHANGE_UNCHANGED and not request.run.dry_run:
            with core.change() as now:
                schedule = core.timetable.save(schedule, now)
        answer.schedule.CopyFrom(self._shown(schedule.at(now)))
        for _ in range(_UPCOMING):
            answer.upcoming.append(cron.after(answer.upcoming[-1] if answer.upcoming else now))
        try:
            chosen = core.selector.choose(
                core.scheduler.on_site(dataclasses.replace(plan, schedule=name)), limit
            ).plan
            if request.run.dry_run:
                answer.run.CopyFrom(views.run(planning.rehearsal(chosen, f"schedule {schedule.name}")))
        except PlanError as error:
            answer.warnings.append(f"if it were due now, it could not start: {error}")
        await core.committed()
        return answer

    async def ListSchedules(
        self, request: pb.ListSchedulesRequest, context: Context
    ) -> pb.ListSchedulesResponse:
        await authorise(self._core.credentials, context, *READERS)
        known = dict(self._core.timetable.schedules)
        await self._core.committed()
        # Folding a thousand names into a range takes tens of milliseconds.
        shown = await asyncio.to_thread(lambda: [self._shown(known[name]) for name in ranges.in_order(known)])
        return pb.ListSchedulesResponse(schedules=shown)

    async def SetPaused(self, request: pb.SetPausedRequest, context: Context) -> pb.SetPausedResponse:
        await self._may_change(request.name, context)
        with self._core.change() as now:
            schedule = self._core.timetable.set_paused(request.name, request.paused, now)
        await self._core.committed()
        return pb.SetPausedResponse(schedule=self._shown(schedule))

    async def RemoveSchedule(
        self, request: pb.RemoveScheduleRequest, context: Context
    ) -> pb.RemoveScheduleResponse:
        await self._may_change(request.name, context)
        with self._core.change():
            schedule = self._core.timetable.remove(request.name)
        await self._core.committed()
        return pb.RemoveScheduleResponse(schedule=self._shown(schedule))

    async def _check_with_slurm(self, plan: Plan, request: pb.CreateScheduleRequest) -> list[str]:
        slurm = await planning.admission(self._core, request.run)
        nodes = plan.nodes or tuple(self._core.enrolled())
        return await slurm.check_recurring(dataclasses.replace(plan, nodes=nodes)) if slurm and nodes else []

    def _shown(self, schedule: Schedule) -> pb.Schedule:
        shown = _shown(schedule)
        if terms := on_site(schedule.plan.slurm, self._core.slurm):
            shown.slurm.CopyFrom(views.slurm_terms(terms))
        return shown

    async def _may_change(self, name: str, context: Context) -> None:
        await authorise(self._core.credentials, context, Role.OPERATOR)
        if name not in (known := self._core.timetable.schedules):
            await context.abort(grpc.StatusCode.NOT_FOUND, unknown_name("schedule", name[:100], known))


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"--name: {name[:100]!r} cannot name a schedule: use up to {_LONGEST_NAME} letters, digits, "
            f"dots, dashes and underscores, starting with a letter or digit, as in {_name_for(name)!r}"
        )
    return name


def _name_for(text: str) -> str:
    """It leaves room for a number."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("._-")[: _LONGEST_NAME - 8] or "plan"


def _among(
    known: Mapping[str, Schedule], new: Schedule, request: pb.CreateScheduleRequest
) -> tuple[Schedule, Answer.Change.ValueType]:
    """What the new schedule comes to, beside those that exist."""
    is_named = request.HasField("name")
    if twin := next((other for other in known.values() if other.does_the_same_as(new)), None):
        if is_named and twin.name != new.name:
            raise ValueError(f"the schedule {twin.name} already runs the same plan at the same times")
        return twin, Answer.CHANGE_UNCHANGED
    if new.name not in known:
        return new, Answer.CHANGE_CREATED
    if request.replace:
        old = known[new.name]
        kept = dataclasses.replace(new, paused=old.paused, last_run=old.last_run)
        return kept, Answer.CHANGE_REPLACED
    if is_named:
        raise ValueError(
            f"a different schedule is named {new.name}. Choose another --name, or add --replace."
        )
    numbered = (f"{new.name}-{number}" for number in itertools.count(2))
    return dataclasses.replace(new, name=next(n for n in numbered if n not in known)), Answer.CHANGE_CREATED


def _shown(schedule: Schedule) -> pb.Schedule:
    shown = pb.Schedule(
        name=schedule.name,
        cron=schedule.cron.expression,
        timezone=schedule.cron.zone,
        plan=schedule.plan.name,
        workloads=dict.fromkeys(step.workload for step in schedule.plan.steps),
        node_range=ranges.fold(schedule.plan.nodes),
        max_nodes=str(schedule.limit or ""),
        created_by=schedule.created_by,
        created_at=schedule.created_at,
        paused=schedule.paused,
        next_run_at=schedule.due_at,
        failures=schedule.failures,
        problem=schedule.problem,
    )
    if last := schedule.last_run:
        verdict = views.verdict(last.verdict)
        shown.last_run.CopyFrom(
            pb.Schedule.LastRun(
                id=str(last.id), created_at=last.created_at, verdict=verdict, left_out=last.left_out
            )
        )
    return shown
