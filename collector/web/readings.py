"""A node's latest series, read back from the form in which they are exported."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from collector.exporter.exposition import Template
from collector.exporter.series import Series

_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Reading(NamedTuple):
    labels: Mapping[str, str]
    value: float


def latest(series: Series, node: str, now: float, names: Collection[str]) -> dict[str, list[Reading]]:
    found = defaultdict(list)
    for row in series.of_node(node, now):
        for template, value in zip(*row, strict=True):
            if template.name in names:
                found[template.name].append(Reading(_labels(template), value))
    return dict(found)


@functools.lru_cache(maxsize=2**14)
def _labels(template: Template) -> Mapping[str, str]:
    return {
        name: re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], value)
        for name, value in _LABEL.findall(template.head + template.tail)
        if name != "node"
    }
