"""The text format. For a large fleet, prometheus-client needs seconds to write it."""

import functools
import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


class Sample(NamedTuple):
    """A name that ends in `_total` is a counter's."""

    name: str
    description: str
    value: float
    labels: Mapping[str, str] = {}


class Template(NamedTuple):
    """One series' line, on either side of its node's name. All nodes share it."""

    name: str
    description: str
    head: str
    tail: str


@functools.lru_cache(maxsize=2**16)
def template(name: str, description: str, labels: tuple[tuple[str, str], ...]) -> Template:
    before = "".join(f"{_pair(label, value)}," for label, value in sorted(labels) if label < "node")
    after = "".join(f",{_pair(label, value)}" for label, value in sorted(labels) if label > "node")
    return Template(name, description, f'{name}{{{before}node="', f'"{after}}} ')


class Row(NamedTuple):
    """Some of a node's series. The values are finite."""

    templates: tuple[Template, ...]
    values: Sequence[float]


class _Column(NamedTuple):
    """One series on many nodes."""

    template: Template
    nodes: list[bytes]
    values: Sequence[float]


class Exposition:
    """Most nodes have the same series. Written a column at a time, no line needs a step of Python."""

    def __init__(self) -> None:
        self._families: dict[str, list[str]] = {}
        self._tables: dict[tuple[Template, ...], tuple[list[bytes], array[float]]] = {}

    def add(self, samples: Iterable[Sample]) -> None:
        for name, description, value, labels in samples:
            pairs = ",".join(_pair(*label) for label in sorted(labels.items()))
            series = f"{name}{{{pairs}}}" if pairs else name
            self._family(name, description).append(f"{series} {_number(value)}\n")

    def add_for_node(self, node: str, rows: Iterable[Row]) -> None:
        name = _bytes(node.translate(_ESCAPES))
        for row in rows:
            nodes, values = self._tables.setdefault(row.templates, ([], array("d")))
            nodes.append(name)
            values.extend(row.values)

    def pieces(self) -> Iterator[bytes]:
        """Each is quick to make, so the event loop never waits long for the interpreter."""
        columns: dict[str, list[_Column]] = defaultdict(list)
        for templates, (nodes, values) in self._tables.items():
            table = memoryview(values)
            for position, each in enumerate(templates):
                self._family(each.name, each.description)
                columns[each.name].append(_Column(each, nodes, table[position :: len(templates)]))
        for name, lines in self._families.items():
            yield _bytes("".join(lines))
            yield from map(_lines, columns[name])

    def _family(self, name: str, description: str) -> list[str]:
        if name not in self._families:
            kind = "counter" if name.endswith("_total") else "gauge"
            text = description.replace("\\", r"\\").replace("\n", r"\n")
            self._families[name] = [f"# HELP {name} {text}\n# TYPE {name} {kind}\n"]
        return self._families[name]


def _lines(column: _Column) -> bytes:
    parts = [_bytes(column.template.head), b"", _bytes(column.template.tail), b"", b"\n"] * len(column.nodes)
    parts[1::5] = column.nodes
    # JSON's numbers are Prometheus's too, and msgspec writes them ten times as fast as `repr`.
    parts[3::5] = msgspec.json.encode(list(column.values))[1:-1].split(b",")
    return b"".join(parts)


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _pair(label: str, value: str) -> str:
    return f'{label}="{value.translate(_ESCAPES)}"'


def _number(value: float) -> str:
    return "NaN" if math.isnan(value) else str(float(value)).replace("inf", "Inf")
