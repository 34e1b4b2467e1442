"""What each node last said about itself, and how far its spool has been read."""

import dataclasses
from collections.abc import Iterable

from google.protobuf.json_format import MessageToDict, ParseDict
from sqlalchemy import Connection, bindparam, func, insert, select, update

from collector.model import Note
from collector.scheduling.fleet import Node
from collector.store.schema import nodes, spool_cursors
from rackproof.v1.common_pb2 import Device

# Building a statement costs more than running it.
_UPDATE = update(nodes).where(nodes.c.name == bindparam("node"))
_SPOOL = (spool_cursors.c.node == bindparam("of")) & (spool_cursors.c.epoch == bindparam("spool"))
_READ_CURSOR = select(spool_cursors.c.sequence).where(_SPOOL)
_MOVE_CURSOR = update(spool_cursors).where(_SPOOL)


class NodeStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._moved: dict[tuple[str, str], int] = {}
        self._latest: dict[str, tuple[str, int]] = {}
        """The stored cursor of each node's latest spool. A failed change stops the collector, so it holds."""

    def all(self) -> list[Node]:
        return [
            Node(
                row.name,
                row.labels,
                [ParseDict(device, Device()) for device in row.inventory],
                row.fingerprint,
                row.version,
                row.last_seen,
                Note(**row.drained) if row.drained else None,
                last_tested=row.last_tested,
            )
            for row in self._connection.execute(select(nodes).order_by(nodes.c.name))
        ]

    def save(self, node: Node) -> None:
        values = {
            "labels": dict(node.labels),
            "inventory": [MessageToDict(device) for device in node.inventory],
            "fingerprint": dict(node.fingerprint),
            "version": node.version,
            "last_seen": node.last_seen,
            "drained": dataclasses.asdict(node.drained) if node.drained else None,
        }
        if not self._connection.execute(_UPDATE, {"node": node.name, **values}).rowcount:
            self._connection.execute(insert(nodes), {"name": node.name, **values})

    def save_last_seen(self, seen: Iterable[Node]) -> None:
        if rows := [{"node": node.name, "last_seen": node.last_seen} for node in seen]:
            self._connection.execute(_UPDATE, rows)

    def save_last_tested(self, tested: Iterable[Node]) -> None:
        if rows := [{"node": node.name, "last_tested": node.last_tested} for node in tested]:
            self._connection.execute(_UPDATE, rows)

    def advance_cursor(self, node: str, epoch: str, sequence: int) -> int:
        """Move a spool's cursor up to `sequence`, and return where it was. `save_cursors` must follow."""
        previous = self._moved.get((node, epoch))
        if previous is None:
            previous = self._stored_cursor(node, epoch)
        if sequence > previous:
            self._moved[node, epoch] = sequence
        return previous

    def cursor_before(self, node: str, sequence: int) -> int:
        """The nearest of the node's cursors, in any epoch, or 0."""
        self.save_cursors()
        at = spool_cursors.c.sequence
        return (
            self._connection.scalar(select(func.max(at)).where(spool_cursors.c.node == node, at < sequence))
            or 0
        )

    def save_cursors(self) -> None:
        """Call it before each commit. Many batches share one, and so this one statement."""
        moved, self._moved = self._moved, {}
        if rows := [{"of": node, "spool": epoch, "sequence": at} for (node, epoch), at in moved.items()]:
            self._connection.execute(_MOVE_CURSOR, rows)
            self._latest |= {node: (epoch, at) for (node, epoch), at in moved.items()}

    def _stored_cursor(self, node: str, epoch: str) -> int:
        if (latest := self._latest.get(node)) and latest[0] == epoch:
            return latest[1]
        stored: int | None = self._connection.scalar(_READ_CURSOR, {"of": node, "spool": epoch})
        if stored is None:
            self._connection.execute(insert(spool_cursors), {"node": node, "epoch": epoch, "sequence": 0})
        self._latest[node] = epoch, stored or 0
        return stored or 0
