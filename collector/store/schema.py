"""The tables as they are today. Each change needs a migration, and a test compares the two."""

import time

from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Index, MetaData, Table, text

from collector.store.types import JSON, Double, Integer, Text

metadata = MetaData()

# One random row, by which a state folder knows its own database.
identity = Table("identity", metadata, Column("id", Text, primary_key=True))

credentials = Table(
    "credentials",
    metadata,
    Column("id", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("secret_hash", Text, nullable=False, unique=True),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("revoked_at", Double),
)

nodes = Table(
    "nodes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("labels", JSON, nullable=False),
    Column("inventory", JSON, nullable=False),
    Column("fingerprint", JSON, nullable=False),
    Column("version", Text, nullable=False),
    Column("last_seen", Double),
    Column("drained", JSON),
    Column("last_tested", Double),
)

# The last record that was committed from each spool.
spool_cursors = Table(
    "spool_cursors",
    metadata,
    Column("node", Text, primary_key=True),
    Column("epoch", Text, primary_key=True),
    Column("sequence", BigInteger, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("plan", JSON, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("outcome", JSON),
    Column("created_by", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double, index=True),
    Index("ix_runs_created_at", "created_at", "id"),
    sqlite_autoincrement=True,
)

# When retention took a run's files, and the run itself. The row outlives the run.
prunings = Table(
    "prunings",
    metadata,
    Column("run_id", Integer, primary_key=True, autoincrement=False),
    Column("files_at", Double, nullable=False),
    Column("run_at", Double),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run_id", Integer, ForeignKey("runs.id"), nullable=False, index=True),
    Column("number", Integer, nullable=False),
    Column("step", Integer, nullable=False),
    Column("variant", Text, nullable=False),
    Column("repeat", Integer, nullable=False),
    Column("round", Integer, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("stage", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("accelerator", Text, nullable=False),
    Column("judgement", JSON),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("batch", Integer, nullable=False, server_default="0"),
)

# A row is committed before its job is submitted to Slurm, so that no job can be forgotten.
allocations = Table(
    "allocations",
    metadata,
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

fingerprints = Table(
    "fingerprints",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("content", JSON, nullable=False),
)

job_nodes = Table(
    "job_nodes",
    metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("node", Text, primary_key=True),
    Column("position", Integer, nullable=False),
    Column("ranks", Integer),
    Column("fingerprint", Text, ForeignKey("fingerprints.hash"), index=True),
    Column("ending", JSON),
    # The size of each file that the node has for the job, known once the job has ended there.
    Column("files", JSON),
    # Copied from the run and the job, so that a node's latest can be found without reading all its past.
    Column("run_id", Integer),
    Column("run_created_at", Double),
    # Only in a fleet run. An experiment changes its variables at every turn, which says nothing of the node.
    Column("fingerprinted_at", Double),
    Index("ix_job_nodes_runs", "node", "run_created_at", "run_id"),
    Index("ix_job_nodes_fingerprints", "node", "fingerprinted_at", "run_id", "fingerprint"),
)

measurements = Table(
    "measurements",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("job_id", Text, ForeignKey("jobs.id"), nullable=False, index=True),
    Column("metric", Text, nullable=False),
    Column("value", Double, nullable=False),
    Column("unit", Text, nullable=False),
    Column("nodes", JSON, nullable=False),
    Column("labels", JSON, nullable=False),
    Column("devices", JSON, nullable=False),
    Column("ceiling", Double),
    Column("headline", Boolean, nullable=False),
    Column("received_at", Double, nullable=False),
    Index(
        "ix_measurements_headlines",
        "job_id",
        sqlite_where=text("headline = 1"),
        postgresql_where=text("headline"),
    ),
)

# Which job holds each run of a tool that was imported, so that none is stored twice.
imports = Table(
    "imports",
    metadata,
    Column("identity", Text, primary_key=True),
    Column("job_id", Text, ForeignKey("jobs.id"), nullable=False, index=True),
    Column("imported_at", Double, default=time.time),
)

baselines = Table(
    "baselines",
    metadata,
    # A hash of the next two. A large group's name can be longer than PostgreSQL will index.
    Column("key", Text, primary_key=True),
    Column("series", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("workload", Text, nullable=False, index=True),
    Column("value", Double),
    # This and latest_fingerprints are JSON objects from node to hash, as text so that they can be searched.
    Column("fingerprints", Text, nullable=False),
    Column("pin", JSON),
    Column("recent", JSON, nullable=False),
    Column("passing_runs", Integer, nullable=False),
    Column("level", Double),
    Column("latest_fingerprints", Text, nullable=False),
    # Ids with spaces between: the runs that it last learnt from, and those that its value was taken from.
    # Format 1 recorded neither, so a pinned baseline may have no evidence by name.
    Column("latest_runs", Text, nullable=False, server_default=""),
    Column("evidence", Text, nullable=False, server_default=""),
)

findings = Table(
    "findings",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("about", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("nodes", JSON, nullable=False),
    Column("subjects", JSON, nullable=False),
    Column("step", JSON, nullable=False),
    Column("series", Text),
    Column("value", Double),
    Column("reference", Double),
    Column("run_id", Integer, ForeignKey("runs.id"), nullable=False, index=True),
    Column("opened_at", Double, nullable=False),
    Column("seen_at", Double, nullable=False),
    Column("cleared_at", Double, index=True),
    Column("cleared_by", Text),
    Column("confirmed", Boolean, nullable=False, server_default="1"),
)

schedules = Table(
    "schedules",
    metadata,
    Column("name", Text, primary_key=True),
    Column("cron", Text, nullable=False),
    Column("timezone", Text, nullable=False),
    Column("plan", JSON, nullable=False),
    Column("max_nodes", Text),
    Column("created_by", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("served_at", Double, nullable=False),
    Column("paused", Boolean, nullable=False),
    Column("last_run", JSON),
    Column("failures", Integer, nullable=False),
    Column("problem", Text, nullable=False),
)

# The latest run in which each node had its turn at a workload, or at one step of it.
turns = Table(
    "turns",
    metadata,
    Column("test", Text, primary_key=True),
    Column("node", Text, primary_key=True),
    Column("run_id", Integer, nullable=False),
    Column("missed", Boolean, nullable=False),
)
