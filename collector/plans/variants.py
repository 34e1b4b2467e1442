"""The variants of an experiment: named ones, or every combination of a matrix."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import yaml

from collector.plans.document import Value
from collector.plans.model import Experiment
from collector.urls import shown
from rackproof.redaction import is_secret
from workloads import parameters as p

KEYS = ("variants", "matrix", "baseline", "repeats")
_SECTIONS = ("params", "env", "runtime")
_REPEATS = 5
_MOST_VARIANTS, _MOST_REPEATS = 100, 100


@dataclass(frozen=True)
class Variant:
    name: str = ""
    params: Mapping[str, Value] = field(default_factory=dict)
    runtimes: Sequence[Value] = ()
    """Each overrides the step's runtime in turn."""


def read_experiment(keys: Mapping[str, Value]) -> tuple[Experiment | None, list[Variant]]:
    """A plan that is no experiment has one variant, which changes nothing."""
    if not keys.keys() & KEYS:
        return None, [Variant()]
    if "variants" in keys and "matrix" in keys:
        raise keys["matrix"].error("a plan has `variants` or a `matrix`, not both")
    source = keys.get("variants", keys.get("matrix"))
    variants = [Variant("default")]
    if source:
        variants = list(_named(source) if "variants" in keys else _combinations(source))
        _check_names(source, [variant.name for variant in variants])
    names = tuple(variant.name for variant in variants)
    baseline = keys["baseline"].read(_name) if "baseline" in keys else names[0]
    if baseline not in names:
        raise keys["baseline"].error(f"{baseline!r} is none of the variants: {'; '.join(names)}")
    repeats = keys["repeats"].read(p.integer(1, _MOST_REPEATS)) if "repeats" in keys else _REPEATS
    return Experiment(names, baseline, repeats), variants


def _name(written: p.Written) -> str:
    """That of a combination is its values, with commas."""
    return re.sub(r"\s*,\s*", ",", p.text(written if isinstance(written, str) else ",".join(written)))


def _name_of(entry: Value) -> str:
    if (name := entry.entries().get("name")) is None:
        raise entry.error("needs a `name`")
    return name.read(_name)


def _check_names(source: Value, names: Sequence[str]) -> None:
    if not 0 < len(names) <= _MOST_VARIANTS:
        raise source.error(f"takes from 1 to {_MOST_VARIANTS} variants")
    for index, name in enumerate(names):
        if name in names[:index]:
            raise source.error(f"has the variant {name!r} twice")
        if not (name.isprintable() and 0 < len(name) <= 200):
            raise source.error(
                f"{name[:40]!r} cannot name a variant: that takes one line of up to 200 characters"
            )


def _named(source: Value) -> Iterator[Variant]:
    """Either `name: {...}`, or a list in which each has its `name`."""
    if source.is_list:
        entries = [(_name_of(item), item.entries(["name", *_SECTIONS])) for item in source.items()]
    else:
        entries = [(name, entry.entries(_SECTIONS)) for name, entry in source.entries().items()]
    for name, keys in entries:
        runtimes = [keys["runtime"]] if "runtime" in keys else []
        runtimes += [_nested(["env"], keys["env"])] if "env" in keys else []
        yield Variant(name and _name(name), keys["params"].entries() if "params" in keys else {}, runtimes)


def _combinations(matrix: Value) -> Iterator[Variant]:
    axes = []
    for section, entries in matrix.entries(_SECTIONS).items():
        if section == "runtime" and entries.is_list:
            axes.append([Variant(_name_of(runtime), runtimes=[runtime]) for runtime in entries.items()])
        else:
            axes += [list(_axis(section, key, values)) for key, values in entries.entries().items()]
    if (count := math.prod(map(len, axes))) > _MOST_VARIANTS:
        many = count if count < 10**9 else "billions of"
        raise matrix.error(f"has {many} combinations, and an experiment may have {_MOST_VARIANTS}")
    for parts in itertools.product(*axes) if axes else ():
        runtimes = [runtime for part in parts for runtime in part.runtimes]
        yield Variant(
            ",".join(part.name for part in parts),
            {name: value for part in parts for name, value in part.params.items()},
            # A change of image forgets the interpreter, whichever axis comes first.
            sorted(runtimes, key=lambda runtime: list(runtime.entries()) == ["python"]),
        )


def _axis(section: str, key: str, values: Value) -> Iterator[Variant]:
    """Names with commas between them vary together: `A, B: ["1,2", "3,4"]`."""
    names = [name.strip() for name in key.split(",")]
    items = values.items() if values.is_list or values.is_empty else [values]
    for number, item in enumerate(items, start=1):
        parts = [item]
        if len(names) > 1:
            parts = (
                item.items() if item.is_list else [item.holding(t.strip()) for t in item.text().split(",")]
            )
        if len(parts) != len(names):
            raise item.error(f'takes {len(names)} values, such as "{",".join("123456789"[: len(names)])}"')
        paired = list(zip(names, parts, strict=True))
        title = ",".join(_title(name, part, number) for name, part in paired)
        settings = {name: part for name, part in paired if not part.is_empty}
        if section == "params":
            yield Variant(title, params=settings)
        else:
            paths = {name: ["env", name] if section == "env" else name.split(".") for name in settings}
            yield Variant(title, runtimes=[_nested(paths[name], part) for name, part in settings.items()])


def _title(name: str, value: Value, number: int) -> str:
    """A variant's name is shown to viewers and published, so it holds no secret."""
    if value.is_empty:
        return "unset"
    if is_secret(name.rpartition(".")[2]):
        return f"secret{number}"
    title = value.read(lambda written: _name(written or "empty"))
    return shown(title) if "://" in title else title


def _nested(path: Sequence[str], value: Value) -> Value:
    """As if the plan said `a: {b: VALUE}`."""
    node, mark = value.node, value.node.start_mark
    for key in reversed(path):
        node = yaml.MappingNode("", [(yaml.ScalarNode("", key, mark), node)], mark)
    return Value(node, value.source, "", value.line)
