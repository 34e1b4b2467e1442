"""The data of one database into another that is empty, whichever engine each is on."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, RowMapping, Table, func, insert, select, text

from collector.store.schema import identity, metadata

_BATCH = 5000


def copy(source: Connection, target: Connection) -> None:
    """Both have today's schema. It reads in one transaction, so a collector may go on writing."""
    for table in (each for each in metadata.sorted_tables if each is not identity):
        in_order = select(table).order_by(*table.primary_key).execution_options(yield_per=_BATCH)
        for rows in source.execute(in_order).mappings().partitions():
            for alike in _by_columns(table, rows):
                target.execute(insert(table), alike)
        if table.autoincrement_column is not None and (last := _last_id(source, table)):
            _set_last_id(target, table, last)


def _by_columns(table: Table, rows: Sequence[RowMapping]) -> list[list[dict[str, Any]]]:
    """NULLs are left out, since None in a JSON column would be stored as JSON's own null."""
    groups = defaultdict(list)
    optional = {column.name for column in table.columns if column.nullable}
    for row in rows:
        values = {name: value for name, value in row.items() if value is not None or name not in optional}
        groups[tuple(values)].append(values)
    return list(groups.values())


def _last_id(connection: Connection, table: Table) -> int:
    """Pruned runs count too: a number must not come to mean another run."""
    if connection.dialect.name == "postgresql":
        query = "SELECT pg_sequence_last_value(pg_get_serial_sequence(:name, 'id'))"
    else:
        query = "SELECT seq FROM sqlite_sequence WHERE name = :name"
    given = connection.scalar(text(query), {"name": table.name})
    return int(given or connection.scalar(select(func.max(table.c.id))) or 0)


def _set_last_id(connection: Connection, table: Table, last: int) -> None:
    values = {"name": table.name, "last": last}
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT setval(pg_get_serial_sequence(:name, 'id'), :last)"), values)
    elif table.dialect_options["sqlite"]["autoincrement"]:
        connection.execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), values)
        connection.execute(text("INSERT INTO sqlite_sequence VALUES (:name, :last)"), values)
