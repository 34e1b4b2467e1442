"""Indexes that keep queries off history, what retention must know, and PostgreSQL's types."""

import hashlib
import time

from alembic import op
from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Double,
    Integer,
    Text,
    column,
    inspect,
    select,
    table,
    text,
)

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _key_baselines_by_hash()
    _index_each_nodes_past()
    op.add_column("imports", Column("imported_at", Double))
    received = "SELECT min(received_at) FROM measurements WHERE measurements.job_id = imports.job_id"
    op.execute(text(f"UPDATE imports SET imported_at = coalesce(({received}), :now)").params(now=time.time()))
    op.create_table(
        "prunings",
        Column("run_id", Integer, primary_key=True, autoincrement=False),
        Column("files_at", Double, nullable=False),
        Column("run_at", Double),
    )
    if op.get_bind().dialect.name == "postgresql":
        _widen_types()
    op.create_index("ix_runs_created_at", "runs", ["created_at", "id"])
    for name, indexed in [
        ("runs", "finished_at"),
        ("job_nodes", "fingerprint"),
        ("imports", "job_id"),
        ("findings", "run_id"),
    ]:
        op.create_index(f"ix_{name}_{indexed}", name, [indexed])
    op.create_index(
        "ix_measurements_headlines",
        "measurements",
        ["job_id"],
        sqlite_where=text("headline = 1"),
        postgresql_where=text("headline"),
    )


def _key_baselines_by_hash() -> None:
    op.drop_index("ix_baselines_workload")
    op.rename_table("baselines", "old_baselines")
    columns: list[Column[object]] = [
        Column("series", Text, nullable=False),
        Column("subject", Text, nullable=False),
        Column("workload", Text, nullable=False, index=True),
        Column("value", Double),
        Column("fingerprints", Text, nullable=False),
        Column("pin", JSON),
        Column("recent", JSON, nullable=False),
        Column("passing_runs", Integer, nullable=False),
        Column("level", Double),
        Column("latest_fingerprints", Text, nullable=False),
    ]
    old = table("old_baselines", *(column(each.name, each.type) for each in columns))
    new = op.create_table(
        "baselines",
        Column("key", Text, primary_key=True),
        *columns,
        Column("latest_runs", Text, nullable=False, server_default=""),
        Column("evidence", Text, nullable=False, server_default=""),
    )
    for rows in op.get_bind().execute(select(old)).mappings().partitions(5000):
        op.bulk_insert(new, [{**row, "key": _key(row["series"], row["subject"])} for row in rows])
    op.drop_table("old_baselines")


def _key(series: str, subject: str) -> str:
    return hashlib.sha256(f"{series}\n{subject}".encode()).hexdigest()[:32]


def _index_each_nodes_past() -> None:
    op.drop_index("ix_job_nodes_node")
    op.add_column("job_nodes", Column("run_id", Integer))
    op.add_column("job_nodes", Column("run_created_at", Double))
    op.add_column("job_nodes", Column("fingerprinted_at", Double))
    op.execute(
        """UPDATE job_nodes SET (run_id, run_created_at, fingerprinted_at) = (
            SELECT runs.id, runs.created_at,
                CASE WHEN runs.kind = 'fleet' AND job_nodes.fingerprint IS NOT NULL THEN jobs.started_at END
            FROM jobs JOIN runs ON runs.id = jobs.run_id WHERE jobs.id = job_nodes.job_id
        )"""
    )
    op.create_index("ix_job_nodes_runs", "job_nodes", ["node", "run_created_at", "run_id"])
    op.create_index(
        "ix_job_nodes_fingerprints", "job_nodes", ["node", "fingerprinted_at", "run_id", "fingerprint"]
    )


def _widen_types() -> None:
    """To those of `collector.store.types`."""
    inspector = inspect(op.get_bind())
    for name in (
        *("nodes", "runs", "jobs", "allocations", "fingerprints", "job_nodes"),
        *("measurements", "baselines", "findings", "schedules", "turns", "prunings"),
    ):
        for found in inspector.get_columns(name):
            if isinstance(found["type"], Integer | JSON):
                wider = BigInteger if isinstance(found["type"], Integer) else Text
                op.alter_column(name, found["name"], type_=wider)
    for name in ("runs", "measurements", "findings"):
        op.execute(f"ALTER SEQUENCE {name}_id_seq AS bigint")
