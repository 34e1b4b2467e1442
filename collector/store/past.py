"""One node's recent past."""

from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import Connection, select

from collector.model import Run
from collector.store.fingerprints import FingerprintStore
from collector.store.listing import newest_first
from collector.store.schema import job_nodes
from collector.verdicts.fingerprints import Fingerprint, changes

_RUNS = 10
_JOBS = 2000
_CHANGES = 10


def past_runs(connection: Connection, node: str) -> list[Run]:
    """Newest first, without their jobs."""
    return [run for run in newest_first(connection, _RUNS, node) if run.outcome]


def fingerprint_changes(connection: Connection, node: str) -> list[tuple[float, int, list[str]]]:
    """When each change was first seen, in which run, and what it was. Newest first."""
    at = job_nodes.c.fingerprinted_at
    query = select(at, job_nodes.c.run_id, job_nodes.c.fingerprint).where(
        job_nodes.c.node == node, at.is_not(None)
    )
    rows = connection.execute(query.order_by(at.desc()).limit(_JOBS)).all()[::-1]
    contents = FingerprintStore(connection).contents({key for _, _, key in rows})
    latest = list(_differences([key for _, _, key in rows], contents))[-_CHANGES:]
    return [
        (rows[index].fingerprinted_at, rows[index].run_id, what)
        for index, before, after in reversed(latest)
        if (what := changes(before, after))
    ]


def _differences(
    keys: Sequence[str], contents: Mapping[str, Fingerprint]
) -> Iterator[tuple[int, Fingerprint, Fingerprint]]:
    """The position of each fingerprint that differs from what was known, with before and after."""
    known: dict[str, str] = {}
    old_news: set[str] = set()
    for index, key in enumerate(keys):
        if key in old_news:
            continue
        current = contents[key]
        # Each workload reports its own libraries, so a key that is absent has not gone. A variable has.
        lasting = {k: v for k, v in known.items() if not k.startswith("env.")}
        before = {k: v for k, v in known.items() if k in current or k not in lasting}
        after = {k: v for k, v in current.items() if k in known or (known and k.startswith("env."))}
        if before != after:
            yield index, before, after
        updated = {**lasting, **current}
        known, old_news = updated, old_news | {key} if updated == known else {key}
