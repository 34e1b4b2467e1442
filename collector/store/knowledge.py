"""What runs have taught: baselines, open findings, and each node's past."""

import dataclasses
import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select, update

from collector.model import Note
from collector.plans.model import Step
from collector.store.fingerprints import FingerprintStore
from collector.store.schema import baselines, findings
from collector.verdicts.baselines import STEADY_RUNS, Baseline
from collector.verdicts.finding import About, Kind
from collector.verdicts.recovery import OpenFinding

_KEYS_AT_ONCE = 5000


class BaselineStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.fingerprints = FingerprintStore(connection)

    def load(
        self, workloads: Collection[str] | None = None, node: str | None = None
    ) -> dict[str, dict[str, Baseline]]:
        """By series and subject. `node` narrows it roughly: some other subjects may come too."""
        query = select(baselines)
        if workloads is not None:
            query = query.where(baselines.c.workload.in_(workloads))
        if node is not None:
            query = query.where(baselines.c.latest_fingerprints.contains(json.dumps(node), autoescape=True))
        found: dict[str, dict[str, Baseline]] = defaultdict(dict)
        for row in sorted(self._connection.execute(query), key=lambda row: row.key):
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

    def of_node(self, node: str) -> list[tuple[str, str, Baseline]]:
        """Each with its series and subject: the node, its devices, and the groups that it is in."""
        return [
            (series, subject, baseline)
            for series, subjects in self.load(node=node).items()
            for subject, baseline in subjects.items()
            if node in baseline.latest_fingerprints
        ]

    def save(self, changed: Iterable[tuple[str, str, Baseline]], taught_by: int | None = None) -> None:
        """Those that have learnt from that run. Without one, those whose latest level was accepted."""
        new = {_key(series, subject): (series, subject, baseline) for series, subject, baseline in changed}
        workloads = {series: json.loads(series)["workload"] for series in {each[0] for each in new.values()}}
        sources = self._take_out(list(new))
        rows = [
            {
                "key": key,
                "series": series,
                "subject": subject,
                "workload": workloads[series],
                "value": baseline.value,
                "fingerprints": self._hashes(baseline.fingerprints),
                "pin": dataclasses.asdict(baseline.pin) if baseline.pin else None,
                "recent": baseline.recent,
                "passing_runs": baseline.passing_runs,
                "level": baseline.level,
                "latest_fingerprints": self._hashes(baseline.latest_fingerprints),
                **_sources(*sources.get(key, ("", "", None)), baseline, taught_by),
            }
            for key, (series, subject, baseline) in new.items()
        ]
        if rows:
            self._connection.execute(insert(baselines), rows)

    def _take_out(self, keys: Sequence[str]) -> dict[str, tuple[str, str, float | None]]:
        """Delete them, and return the latest runs, evidence and value that each had."""
        b = baselines.c
        removal = delete(baselines).returning(b.key, b.latest_runs, b.evidence, b.value)
        return {
            key: (latest, evidence, value)
            for start in range(0, len(keys), _KEYS_AT_ONCE)
            for key, latest, evidence, value in self._connection.execute(
                removal.where(b.key.in_(keys[start : start + _KEYS_AT_ONCE]))
            )
        }

    def _hashes(self, fingerprints: Mapping[str, Mapping[str, str]]) -> str:
        return json.dumps({node: self.fingerprints.hash(content) for node, content in fingerprints.items()})

    def _contents(self, hashes: str) -> dict[str, Mapping[str, str]]:
        return {node: self.fingerprints.content(key) for node, key in json.loads(hashes).items()}


def _key(series: str, subject: str) -> str:
    return hashlib.sha256(f"{series}\n{subject}".encode()).hexdigest()[:32]


def _sources(
    latest: str, evidence: str, value: float | None, baseline: Baseline, taught_by: int | None
) -> dict[str, str]:
    """Which runs a baseline comes from, given what was stored for it before."""
    runs = latest.split()
    if taught_by is None:
        evidence = "".join(runs[-1:])
    else:
        runs = [*runs, str(taught_by)][-STEADY_RUNS:]
        # With fewer, it began to learn in format 1, and its evidence is found as that of one pinned there.
        if value is None and baseline.value is not None and len(runs) == STEADY_RUNS:
            evidence = " ".join(runs)
    return {"latest_runs": " ".join(runs), "evidence": evidence}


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
