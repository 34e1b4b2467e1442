"""The Slurm allocations that runs have asked for."""

import dataclasses
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, insert, select

from collector.slurm.allocation import Allocation, Ask
from collector.store.schema import allocations


class AllocationStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def of(self, run_id: int) -> list[Allocation]:
        return self._where(allocations.c.run_id == run_id)

    def left_in_slurm(self) -> list[Allocation]:
        return self._where(~allocations.c.gone)

    def save(self, allocation: Allocation) -> None:
        values = {column.name: getattr(allocation, column.name) for column in allocations.columns}
        self._connection.execute(delete(allocations).where(allocations.c.name == allocation.name))
        self._connection.execute(insert(allocations), values | {"ask": dataclasses.asdict(allocation.ask)})

    def _where(self, condition: ColumnElement[bool]) -> list[Allocation]:
        query = select(allocations).where(condition).order_by(allocations.c.number)
        return [_allocation(row) for row in self._connection.execute(query)]


def _allocation(row: Row[Any]) -> Allocation:
    ask = Ask(row.ask["least"], row.ask["most"], tuple(row.ask["nodes"]), tuple(row.ask["pool"]))
    return dataclasses.replace(Allocation(**row._asdict()), ask=ask, nodes=tuple(row.nodes))
