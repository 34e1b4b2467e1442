"""Measurements, which are most of the store's rows."""

import dataclasses
import functools
import json
from collections.abc import Collection, Iterator, Mapping, Sequence

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Text,
    bindparam,
    cast,
    delete,
    insert,
    select,
    update,
)

from collector.model import Job, Measurement, Run
from collector.store.schema import jobs, measurements

_COLUMNS = measurements.c
_FIELDS = [field.name for field in dataclasses.fields(Measurement)]
_ALL = select(
    _COLUMNS.job_id,
    _COLUMNS.metric,
    _COLUMNS.value,
    _COLUMNS.unit,
    *(cast(column, Text) for column in (_COLUMNS.nodes, _COLUMNS.labels, _COLUMNS.devices)),
    _COLUMNS.ceiling,
    _COLUMNS.headline,
).order_by(_COLUMNS.id)

# These run for every job, and building a statement costs three times as much as running it.
_OF_JOB = _ALL.where(_COLUMNS.job_id == bindparam("job", type_=jobs.c.id.type))
_IDS = _OF_JOB.with_only_columns(_COLUMNS.id)
_ADD = insert(measurements)
_MARK_HEADLINE = update(measurements).where(_COLUMNS.id == bindparam("chosen")).values(headline=True)


def headlines(and_all_of: Collection[str] = ()) -> ColumnElement[bool]:
    """A choice for `load_measurements`. `and_all_of` names metrics."""
    return _COLUMNS.headline | _COLUMNS.metric.in_(and_all_of) if and_all_of else _COLUMNS.headline


class MeasurementStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def add_measurements(self, job_id: str, new: Sequence[Measurement], now: float) -> None:
        shared = {"job_id": job_id, "received_at": now}
        if rows := [{name: getattr(each, name) for name in _FIELDS} | shared for each in new]:
            self._connection.execute(_ADD, rows)

    def remove_measurements(self, job_id: str) -> None:
        self._connection.execute(delete(measurements).where(_COLUMNS.job_id == job_id))

    def mark_headlines(self, job: Job, positions: Sequence[int]) -> None:
        ids = self._connection.scalars(_IDS, {"job": job.id}).all()
        if chosen := [{"chosen": ids[position]} for position in positions]:
            self._connection.execute(_MARK_HEADLINE, chosen)
        for position in positions:
            job.measurements[position] = dataclasses.replace(job.measurements[position], headline=True)

    def measurements_of(self, job_id: str) -> list[Measurement]:
        return [measurement for _, measurement in self._read(_OF_JOB, {"job": job_id})]

    def load_measurements(self, run: Run, wanted: ColumnElement[bool]) -> None:
        """Add the wanted ones to the run's jobs."""
        by_id = {job.id: job for job in run.jobs}
        for job_id, measurement in self._read(_ALL.join(jobs).where(jobs.c.run_id == run.id, wanted), {}):
            by_id[job_id].measurements.append(measurement)

    def _read(self, query: Executable, values: Mapping[str, str]) -> Iterator[tuple[str, Measurement]]:
        # Few of the texts differ, so each is decoded once, and the measurements share the result.
        mapping, names = functools.cache(json.loads), functools.cache(lambda text: tuple(json.loads(text)))
        rows = self._connection.execute(query, values).all()
        for job_id, metric, value, unit, nodes, labels, devices, ceiling, headline in rows:
            about = names(nodes), mapping(labels), mapping(devices)
            yield job_id, Measurement(metric, value, unit, *about, ceiling, headline)
