"""What runs have taught: baselines, open findings, and each node's past."""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from collector.model import Note
from collector.plans.model import Step
from collector.store.fingerprints import FingerprintStore
from collector.store.schema import baselines, findings
from collector.verdicts.baselines import Baseline
from collector.verdicts.finding import About, Kind
from collector.verdicts.recovery import OpenFinding


class BaselineStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._fingerprints = FingerprintStore(connection)

    def load(
        self, workloads: Collection[str] | None = None, node: str | None = None
    ) -> dict[str, dict[str, Baseline]]:
        """By series and subject. `node` narrows it roughly: some other subjects may come too."""
        query = select(baselines)
        if workloads is not None:
            query = query.where(baselines.c.workload.in_(workloads))
        if node is not None:
            query = query.where(baselines.c.latest_fingerprints.contains(json.dumps(node)))
        found: dict[str, dict[str, Baseline]] = defaultdict(dict)
        for row in self._connection.execute(query).all():
            found[row.series][row.subject] = Baseline(
                row.value,
                self._contents(row.fingerprints),
                Note(**row.pin) if row.pin else None,
                tuple(row.recent),
                row.passing_runs,
                row.level,
                self._contents(row.latest_fingerprints),
            )
        return dict(found)

    def save(self, changed: Iterable[tuple[str, str, Baseline]]) -> None:
        rows = [
            {
                "series": series,
                "subject": subject,
                "workload": json.loads(series)["workload"],
                "value": baseline.value,
                "fingerprints": self._hashes(baseline.fingerprints),
                "pin": dataclasses.asdict(baseline.pin) if baseline.pin else None,
                "recent": baseline.recent,
                "passing_runs": baseline.passing_runs,
                "level": baseline.level,
                "latest_fingerprints": self._hashes(baseline.latest_fingerprints),
            }
            for series, subject, baseline in changed
        ]
        if rows:
            same = (baselines.c.series == bindparam("series")) & (baselines.c.subject == bindparam("subject"))
            self._connection.execute(delete(baselines).where(same), rows)
            self._connection.execute(insert(baselines), rows)

    def _hashes(self, fingerprints: Mapping[str, Mapping[str, str]]) -> str:
        return json.dumps({node: self._fingerprints.hash(content) for node, content in fingerprints.items()})

    def _contents(self, hashes: str) -> dict[str, Mapping[str, str]]:
        return {node: self._fingerprints.content(key) for node, key in json.loads(hashes).items()}


class FindingStore:
    """A finding that has cleared stays in the table, with when and how it did."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def open(self) -> Iterator[OpenFinding]:
        query = select(findings).where(findings.c.cleared_at.is_(None)).order_by(findings.c.id)
        return map(_finding, self._connection.execute(query).all())

    def save(self, finding: OpenFinding) -> OpenFinding:
        """One with the id 0 is new, and is returned with its own."""
        values = dataclasses.asdict(finding)
        if values.pop("id"):
            self._connection.execute(update(findings).where(findings.c.id == finding.id), values)
            return finding
        new_id = self._connection.execute(insert(findings).returning(findings.c.id), values).scalar_one()
        return dataclasses.replace(finding, id=new_id)

    def clear(self, finding: OpenFinding, how: str, now: float) -> None:
        self._connection.execute(
            update(findings).where(findings.c.id == finding.id), {"cleared_at": now, "cleared_by": how}
        )


def _finding(row: Row[Any]) -> OpenFinding:
    return OpenFinding(
        row.id,
        About(row.about),
        Kind(row.kind),
        row.reason,
        tuple(row.nodes),
        tuple(row.subjects),
        Step.from_json(row.step),
        row.series,
        row.value,
        row.reference,
        row.run_id,
        row.opened_at,
        row.seen_at,
        row.confirmed,
    )
