"""Each node's latest telemetry."""

import functools
import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

from collector.exporter.exposition import Row, Template, template
from rackproof.telemetry import INTERVAL_SECONDS, MOST_SERIES, Metric
from rackproof.v1.agent_pb2 import Series, Telemetry

FRESH_SECONDS = 4 * INTERVAL_SECONDS
_LONGEST_LABEL = 100
_DECLARED = {name: metric.value for name, metric in Metric.__members__.items()}


@dataclass(frozen=True, slots=True)
class Snapshot:
    row: Row
    expires_at: float
    is_in_use: bool
    """Whether someone else has processes on the node's GPUs."""


class Decoder:
    """For one stream, on which each series is spelt out only once, and most reports have the same ones."""

    def __init__(self) -> None:
        self._known: dict[int, Template] = {}
        self._ids: list[int] | None = None
        """Of the latest report, if all could be exported as they came. Its templates follow."""
        self._templates: tuple[Template, ...] = ()
        self._foreign_at: int | None = None

    def decode(self, message: Telemetry, now: float) -> Snapshot:
        ids, values = message.ids[:MOST_SERIES], message.values[:MOST_SERIES]
        if message.series or ids != self._ids or len(values) != len(ids) or not math.isfinite(sum(values)):
            values = self._sort_out(message.series, ids, values)
        is_in_use = self._foreign_at is not None and bool(values[self._foreign_at])
        return Snapshot(Row(self._templates, array("d", values)), now + FRESH_SECONDS, is_in_use)

    def _sort_out(self, new: Iterable[Series], ids: list[int], values: list[float]) -> list[float]:
        known = self._known
        for series in new:
            known.pop(series.id, None)
            # A newer agent may know more.
            name, labels = series.metric, series.labels[:]
            if series.id < MOST_SERIES and name in _DECLARED and len(labels) == len(_DECLARED[name].labels):
                known[series.id] = _template(name, *[value[:_LONGEST_LABEL] for value in labels])
        usable = {known[i]: v for i, v in zip(ids, values, strict=False) if i in known and math.isfinite(v)}
        self._ids, self._templates = ids if len(usable) == len(ids) else None, tuple(usable)
        self._foreign_at = self._templates.index(_FOREIGN) if _FOREIGN in usable else None
        return list(usable.values())


@functools.lru_cache(maxsize=2**14)
def _template(name: str, *values: str) -> Template:
    declared = _DECLARED[name]
    labels = tuple(zip(declared.labels, values, strict=True))
    return template(Metric[name].exported_name, declared.description, labels)


_FOREIGN = _template(Metric.GPU_FOREIGN_PROCESSES.name)
