"""One node's recent past."""

from collections.abc import Mapping

from sqlalchemy import Connection, select

from collector.model import Run
from collector.store.fingerprints import FingerprintStore
from collector.store.runs import RunStore
from collector.store.schema import job_nodes
from collector.verdicts.fingerprints import changes

_RUNS = 10
_JOBS = 2000
_CHANGES = 10


def past_runs(connection: Connection, node: str) -> list[Run]:
    """Newest first, without their jobs."""
    return [run for run in RunStore(connection).by_time(_RUNS, node) if run.outcome]


def fingerprint_changes(connection: Connection, node: str) -> list[tuple[float, int, list[str]]]:
    """When each change was first seen, in which run, and what it was. Newest first."""
    at = job_nodes.c.fingerprinted_at
    query = select(at, job_nodes.c.run_id, job_nodes.c.fingerprint).where(
        job_nodes.c.node == node, at.is_not(None)
    )
    rows = connection.execute(query.order_by(at.desc()).limit(_JOBS)).all()
    contents = FingerprintStore(connection)
    known: dict[str, str] = {}
    found = []
    old_news: set[str] = set()
    for started_at, run_id, key in reversed(rows):
        if key in old_news:
            continue
        current = contents.content(key)
        # Each workload reports its own libraries, so a key that is absent has not gone. A variable has.
        before: Mapping[str, str] = {k: v for k, v in known.items() if k in current or k.startswith("env.")}
        after = {k: v for k, v in current.items() if k in known or (known and k.startswith("env."))}
        if what := changes(before, after):
            found.append((started_at, run_id, what))
        updated = {k: v for k, v in known.items() if not k.startswith("env.")} | dict(current)
        known, old_news = updated, old_news | {key} if updated == known else {key}
    return found[::-1][:_CHANGES]
