"""A plan's YAML, read into values that remember where they were written."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

import yaml

from rackproof.names import split_assignment
from rackproof.saved import YamlError, compose, is_empty, line_of
from workloads import parameters as p
from workloads.parameters import Written
from workloads.units import parse_duration

T = TypeVar("T")

FROM_FLAG = "from a flag"
"""The tag of a value that came into a plan from the command line."""
_DEEPEST_MERGE = 10


class PlanError(Exception):
    """Its message says where the mistake is, and what would be right."""


@dataclass(frozen=True)
class Value:
    node: yaml.Node
    source: str
    """A file's name, or a flag."""
    path: str = ""
    line: int | None = None

    @classmethod
    def from_flag(cls, flag: str, text: str) -> "Value":
        """A value from the command line, where [1,2] and 1,2 are both lists. Quotes protect a comma."""
        if listed := re.fullmatch(r"\s*\[([^][]*)]\s*", text):
            members = re.findall(
                r"""(?:^|,)\s*("[^"]*"(?=\s*(?:,|$))|'[^']*'(?=\s*(?:,|$))|[^,]*)\s*""", listed[1]
            )
            parts = [yaml.ScalarNode("", member.strip().strip("'\"")) for member in members]
            return cls(yaml.SequenceNode("", parts), flag)
        return cls(yaml.ScalarNode("", text), flag)

    def holding(self, written: Written) -> "Value":
        """Another value, whose mistakes are told at this place."""
        mark, tag = self.node.start_mark, FROM_FLAG if self.node.tag == FROM_FLAG else ""
        node: yaml.Node
        if isinstance(written, str):
            node = yaml.ScalarNode(tag, written, mark)
        else:
            node = yaml.SequenceNode("", [yaml.ScalarNode(tag, item, mark) for item in written], mark)
        return Value(node, self.source, self.path, self.line)

    def error(self, message: str) -> PlanError:
        place = f"{self.source}:{self.line}" if self.line else self.source
        return PlanError(": ".join(filter(None, [place, self.path, message])))

    @property
    def is_empty(self) -> bool:
        return is_empty(self.node)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    def read(self, reader: Callable[[Written], T]) -> T:
        """Read text, or a list of texts, with a function that raises ValueError."""
        written: Written = [item.text() for item in self.items()] if self.is_list else self.text()
        try:
            return reader(written)
        except ValueError as error:
            raise self.error(str(error)) from None

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error(f"takes a plain value, not a {'mapping' if self.is_mapping else 'list'}")
        return "" if self.is_empty else str(self.node.value)

    def items(self) -> list["Value"]:
        """A lone mapping counts as a list of one."""
        if self.is_mapping:
            return [self]
        if self.is_empty:
            return []
        if not self.is_list:
            raise self.error("takes a list, with a dash before each item")
        return [
            Value(node, self.source, f"{self.path}[{index}]", line_of(node))
            for index, node in enumerate(self.node.value, start=1)
        ]

    def entries(
        self, valid: Collection[str] | None = None, what: str = "key", *, depth: int = 0
    ) -> dict[str, "Value"]:
        if self.is_empty:
            return {}
        if not self.is_mapping:
            raise self.error("takes keys and values, written `key: value` with a space after the colon")
        merged: dict[str, Value] = {}
        own: dict[str, Value] = {}
        for key_node, node in self.node.value:
            key = Value(key_node, self.source, self.path, line_of(key_node)).text().strip()
            value = Value(node, self.source, f"{self.path}.{key}".lstrip("."), line_of(key_node))
            if key in own:
                raise value.error(f"the key {key!r} is repeated; it was set on line {own[key].line}")
            own[key] = value
            if key == "<<":
                if depth > _DEEPEST_MERGE:
                    raise value.error(f"merges may be nested {_DEEPEST_MERGE} deep")
                for part in value.items():
                    inherited = Value(part.node, self.source, self.path, part.line)
                    for name, entry in inherited.entries(valid, what, depth=depth + 1).items():
                        merged.setdefault(name, entry)
            elif valid is not None and key not in valid:
                hint = " Put a space after the colon." if ":" in key else ""
                raise value.error(p.unknown_name(what, key, valid) + hint)
        own.pop("<<", None)
        return merged | own


def assigned(flag: str, assignment: str) -> tuple[str, Value]:
    """The KEY=VALUE of a flag such as `--set`."""
    try:
        key, text = split_assignment(assignment)
    except ValueError as error:
        raise PlanError(f"{flag}: {error}") from None
    return key, Value.from_flag(f"{flag} {key}", text)


def duration(written: Written) -> float:
    return parse_duration(p.text(written))


def name_in(keys: Mapping[str, Value]) -> str:
    name = keys["name"].text().strip() if "name" in keys else ""
    if len(name) > 100 or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise keys["name"].error("must be one line of at most 100 characters")
    return name


def parse(name: str, content: bytes) -> Value:
    try:
        document = compose(name, content)
    except YamlError as error:
        raise PlanError(str(error)) from None
    if document is None:
        raise PlanError(f"{name}: the file is empty")
    return Value(document, name, line=line_of(document))
