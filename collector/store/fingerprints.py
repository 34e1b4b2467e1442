"""Fingerprints, stored once each under their hash, since they seldom change from job to job."""

import hashlib
import json
from collections.abc import Collection, Mapping

from sqlalchemy import Connection, delete, exists, insert, select

from collector.store.schema import baselines, fingerprints, job_nodes


class FingerprintStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._contents: dict[str, Mapping[str, str]] = {}
        self._hashes: dict[tuple[tuple[str, str], ...], str] = {}

    def hash(self, content: Mapping[str, str]) -> str:
        """Stores it if it is new."""
        items = tuple(content.items())
        if items not in self._hashes:
            key = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]
            if self._connection.scalar(select(fingerprints.c.hash).where(fingerprints.c.hash == key)) is None:
                self._connection.execute(insert(fingerprints), {"hash": key, "content": content})
            self._hashes[items] = key
        return self._hashes[items]

    def content(self, key: str) -> Mapping[str, str]:
        if key not in self._contents:
            query = select(fingerprints.c.content).where(fingerprints.c.hash == key)
            self._contents[key] = self._connection.execute(query).scalar_one()
        return self._contents[key]

    def contents(self, keys: Collection[str]) -> dict[str, Mapping[str, str]]:
        return dict(self._connection.execute(select(fingerprints).where(fingerprints.c.hash.in_(keys))).all())

    def forget(self) -> None:
        self._contents, self._hashes = {}, {}

    def handed_out(self) -> Collection[str]:
        """Since `forget`. These must not be removed, because `hash` would not store them again."""
        return self._hashes.values()

    def unused(self) -> list[str]:
        """Those that no job and no baseline has."""
        query = select(fingerprints.c.hash).where(
            ~exists().where(job_nodes.c.fingerprint == fingerprints.c.hash)
        )
        keys = set(self._connection.scalars(query))
        for column in (baselines.c.fingerprints, baselines.c.latest_fingerprints) if keys else ():
            for hashes in self._connection.scalars(select(column).distinct()):
                keys.difference_update(json.loads(hashes).values())
        return sorted(keys)

    def remove(self, keys: Collection[str]) -> None:
        self._connection.execute(delete(fingerprints).where(fingerprints.c.hash.in_(keys)))
