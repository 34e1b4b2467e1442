"""Another tool's own YAML file, turned into a workload's parameters. No key is passed over in silence."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from workloads.parameters import Reader, Written

T = TypeVar("T")

Tree = str | Sequence["Tree"] | Mapping[str, "Tree"]
"""Every scalar is text, as it was typed. An empty value and `null` are the empty text."""


class BadKey(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def as_written(key: str, found: Tree) -> Written:
    """As a plan would give it to a parameter."""
    if isinstance(found, Mapping) or not all(isinstance(item, str) for item in found):
        raise BadKey(key, "takes a plain value, or a list of them")
    return found if isinstance(found, str) else list(map(str, found))


class Configuration:
    """What a workload's `config_reader` is given. Keys are dotted paths, such as `model.num_layers`.

    The reader takes the keys that it supports. The operator is told of all that are left.
    """

    def __init__(self, tree: Mapping[str, Tree]) -> None:
        self._tree = tree
        self._taken: set[str] = set()
        self.parameters: dict[str, tuple[str, Written]] = {}
        """Each with the key that it came from. The plan's `params` and `--set` override them."""
        self.environment: dict[str, str] = {}
        """The runtime's `env` overrides it."""
        self.notes: list[str] = []

    def peek(self, key: str) -> Tree | None:
        """None if the key is absent or empty."""
        found: Tree | None = self._tree
        for part in key.split("."):
            found = found.get(part) if isinstance(found, Mapping) else None
        return found or None

    def take(self, key: str) -> Tree | None:
        """Counts the key, and all below it, as supported."""
        self._taken.add(key)
        return self.peek(key)

    def text(self, key: str) -> str | None:
        found = self.take(key)
        if found is None or isinstance(found, str):
            return found
        raise BadKey(key, "takes a plain value")

    def read(self, key: str, reader: Reader[T], default: T) -> T:
        found = self.text(key)
        try:
            return default if found is None else reader(found)
        except ValueError as error:
            raise BadKey(key, str(error)) from None

    def give(self, parameter: str, written: Written, key: str) -> None:
        self.parameters[parameter] = key, written

    def copy(self, key: str, parameter: str) -> None:
        """For a key that is written as the parameter is."""
        if found := self.take(key):
            self.give(parameter, as_written(key, found), key)

    def accept(self, key: str, *values: str) -> None:
        """Counts the key as supported if it asks for what the workload does anyway."""
        found = self.peek(key)
        if isinstance(found, str) and found.lower() in values:
            self._taken.add(key)

    def unsupported(self) -> list[str]:
        """In the file's order. A section of which nothing is supported stands for its keys."""
        return list(self._left(self._tree, ""))

    def _left(self, section: Mapping[str, Tree], prefix: str) -> Iterator[str]:
        for name, value in section.items():
            key = prefix + name
            if "." in name:  # No lookup finds it, although it reads like a path that one does.
                yield f"{prefix}{name!r}"
            elif not value or key in self._taken:
                continue
            elif not isinstance(value, Mapping):
                yield key
            elif len(value) > 1 and not any(taken.startswith(f"{key}.") for taken in self._taken):
                yield f"{key}.*"
            else:
                yield from self._left(value, f"{key}.")
