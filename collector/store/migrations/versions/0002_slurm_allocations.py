"""Slurm allocations, the batch that each job belongs to, and which findings are confirmed."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Integer, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", Column("batch", Integer, nullable=False, server_default="0"))
    op.add_column("findings", Column("confirmed", Boolean, nullable=False, server_default="1"))
    op.execute("UPDATE findings SET confirmed = false WHERE kind = 'integrity' AND seen_at = opened_at")
    op.create_table(
        "allocations",
        Column("name", Text, primary_key=True),
        Column("run_id", Integer, ForeignKey("runs.id"), nullable=False, index=True),
        Column("number", Integer, nullable=False),
        Column("batch", Integer, nullable=False),
        Column("ask", JSON, nullable=False),
        Column("asked_at", Double, nullable=False),
        Column("job_id", Text, nullable=False),
        Column("unanswered_at", Double),
        Column("nodes", JSON, nullable=False),
        Column("granted_at", Double),
        Column("time_limit", Double, nullable=False),
        Column("given_up_at", Double),
        Column("loss", Text, nullable=False),
        Column("gone", Boolean, nullable=False, index=True),
    )
