"""What each node last said about itself, and how far its spool has been read."""

import dataclasses
from collections.abc import Iterable

from google.protobuf.json_format import MessageToDict, ParseDict
from sqlalchemy import Connection, bindparam, insert, select, update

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
        self._cursors: dict[str, tuple[str, int]] = {}
        """Of each node's latest spool. A collector whose change fails stops, so they are never stale."""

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
        """Move a spool's cursor up to `sequence`, and return where it was."""
        spool, latest = {"of": node, "spool": epoch}, self._cursors.get(node)
        previous = (
            latest[1] if latest and latest[0] == epoch else self._connection.scalar(_READ_CURSOR, spool)
        )
        if previous is None:
            self._connection.execute(
                insert(spool_cursors), {"node": node, "epoch": epoch, "sequence": sequence}
            )
        elif sequence > previous:
            self._connection.execute(_MOVE_CURSOR, {**spool, "sequence": sequence})
        self._cursors[node] = epoch, max(previous or 0, sequence)
        return previous or 0
