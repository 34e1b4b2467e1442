"""A step's `config`: another tool's YAML file, which the step's workload turns into parameters."""

import os
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from collector.plans.document import FROM_FLAG, Value, parse
from collector.plans.environment import VARIABLE
from workloads import parameters as p
from workloads.configuration import BadKey, Configuration, Tree
from workloads.spec import Workload

CONFIG = "config"
_DEEPEST = 20


@dataclass(frozen=True)
class Translation:
    parameters: Mapping[str, Value] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def path_of(named: Value) -> str:
    """A plan names files from its own folder, and a flag from the current one."""
    written = named.read(p.text)
    beside_the_plan = named.line is not None and named.node.tag != FROM_FLAG and not written.startswith("~")
    return os.fspath(PurePath(named.source).parent / written if beside_the_plan else written)


class Configs:
    """The files of one request. Each is read once, however many steps and variants name it."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files
        self._known: dict[tuple[str, str], Translation] = {}

    def translate(self, named: Value, workload: Workload) -> Translation:
        """Raises `PlanError`."""
        if not workload.config_reader:
            raise named.error(f"{workload.name} reads no config file")
        path = path_of(named)
        if path not in self._files:
            raise named.error(f"{path} was not sent with the request")
        if (path, workload.name) not in self._known:
            self._known[path, workload.name] = _translate(path, self._files[path], workload)
        return self._known[path, workload.name]


def _translate(path: str, content: bytes, workload: Workload) -> Translation:
    document, places = parse(path, content), _Places()
    configuration = Configuration({key: places.tree(value) for key, value in document.entries().items()})
    try:
        pkgutil.resolve_name(workload.config_reader)(configuration)
    except BadKey as error:
        raise places.get(error.key, document).error(str(error)) from None
    unsupported = ", ".join(configuration.unsupported())
    if not any(key in places for key, _ in configuration.parameters.values()):
        raise document.error(
            f"it sets nothing that {workload.name} supports. It has {unsupported or 'no values'}"
        )
    for name, text in configuration.environment.items():
        if not VARIABLE.fullmatch(name) or "\0" in text:
            raise document.error(f"{name!r} cannot be an environment variable")
    notes = list(configuration.notes)
    if unsupported:
        notes.append(f"{workload.name} does not support these keys, so they have no effect: {unsupported}")
    return Translation(
        {
            name: places.get(key, document).holding(written)
            for name, (key, written) in configuration.parameters.items()
        },
        configuration.environment,
        tuple(f"{path}: {note}" for note in notes),
    )


class _Places(dict[str, Value]):
    """Where each key of a file stands, for error messages."""

    def tree(self, value: Value, depth: int = 0) -> Tree:
        self[value.path] = value
        if depth > _DEEPEST:
            raise value.error("the file is nested too deeply to be a config")
        if value.is_mapping:
            return {key: self.tree(entry, depth + 1) for key, entry in value.entries().items()}
        return [self.tree(item, depth + 1) for item in value.items()] if value.is_list else value.text()
