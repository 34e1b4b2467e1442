"""Schedules, and how far each has got."""

import dataclasses
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select

from collector.model import Verdict
from collector.plans.limit import Limit
from collector.plans.model import Plan
from collector.scheduling.cron import Cron
from collector.scheduling.schedule import LastRun, Schedule
from collector.store.schema import schedules

_PLAIN = ("name", "created_by", "created_at", "served_at", "paused", "failures", "problem")


class ScheduleStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def all(self) -> list[Schedule]:
        query = select(schedules).order_by(schedules.c.created_at)
        return [_schedule(row) for row in self._connection.execute(query)]

    def save(self, schedule: Schedule) -> None:
        values = {column: getattr(schedule, column) for column in _PLAIN} | {
            "cron": schedule.cron.expression,
            "timezone": schedule.cron.zone,
            "plan": schedule.plan.to_json(),
            "max_nodes": str(schedule.limit) if schedule.limit else None,
            "last_run": dataclasses.asdict(schedule.last_run) if schedule.last_run else None,
        }
        self.remove(schedule.name)
        self._connection.execute(insert(schedules), values)

    def remove(self, name: str) -> None:
        self._connection.execute(delete(schedules).where(schedules.c.name == name))


def _schedule(row: Row[Any]) -> Schedule:
    last = row.last_run
    return Schedule(
        cron=Cron(row.cron, row.timezone),
        plan=Plan.from_json(row.plan),
        limit=Limit.parse(row.max_nodes) if row.max_nodes else None,
        last_run=last and LastRun(**last | {"verdict": last["verdict"] and Verdict(last["verdict"])}),
        **{column: getattr(row, column) for column in _PLAIN},
    )
