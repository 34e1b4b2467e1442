"""A daemon's YAML file, whose keys are the long options of its command."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import yaml

from rackproof.saved import YamlError, compose, is_empty, line_of


@dataclass(frozen=True)
class Setting:
    value: str | list[str]
    place: str
    """The file, line and key."""


def read(name: str, content: bytes, repeatable: Mapping[str, bool]) -> dict[str, Setting]:
    """`repeatable` has every option, spelt with underscores. Raises `YamlError`."""
    document = compose(name, content)
    if document is None:
        return {}
    if not isinstance(document, yaml.MappingNode):
        raise YamlError(f"{name}:{line_of(document)}: write `key: value`, with a space after the colon")
    settings: dict[str, Setting] = {}
    lines: dict[str, int | None] = {}
    for key, line, node in _entries(name, document, repeatable):
        place = f"{name}:{line}: {key.replace('_', '-')}"
        if key not in repeatable:
            nearest = difflib.get_close_matches(key.lower(), repeatable, n=1)
            hint = f"did you mean {nearest[0].replace('_', '-')}?" if nearest else "see --help for the keys"
            raise YamlError(f"{place}: no such setting; {hint}")
        if key in lines:
            raise YamlError(f"{place}: repeated; it was set on line {lines[key]}")
        lines[key] = line
        if not is_empty(node):
            settings[key] = Setting(_texts(node, place) if repeatable[key] else _text(node, place), place)
    return settings


def _entries(
    name: str, mapping: yaml.MappingNode, known: Mapping[str, bool], section: str = ""
) -> Iterator[tuple[str, int | None, yaml.Node]]:
    """`slurm: {drain: 5%}` is `slurm-drain: 5%`."""
    for key_node, node in mapping.value:
        key = section + _text(key_node, f"{name}:{line_of(key_node)}: a key").replace("-", "_")
        if key not in known and known.get(key.removesuffix("s")):
            key = key.removesuffix("s")  # `labels` is what people write over several.
        is_section = key not in known and any(option.startswith(f"{key}_") for option in known)
        if is_section and isinstance(node, yaml.MappingNode):
            yield from _entries(name, node, known, f"{key}_")
        elif not (is_section and is_empty(node)):
            yield key, line_of(key_node), node


def _texts(node: yaml.Node, place: str) -> list[str]:
    """A list of values or of mappings, a mapping for KEY=VALUE, or one value."""
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    texts = []
    for item in items:
        if isinstance(item, yaml.MappingNode):
            texts += [f"{_text(key, place)}={_joined(value, place)}" for key, value in item.value]
        elif not is_empty(item):
            texts.append(_text(item, place))
    return texts


def _joined(node: yaml.Node, place: str) -> str:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return ",".join(_text(item, place) for item in items)


def _text(node: yaml.Node, place: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        kind = "mapping" if isinstance(node, yaml.MappingNode) else "list"
        raise YamlError(f"{place}: takes a plain value, not a {kind}. Put it in quotes if it is one.")
    return "" if is_empty(node) else str(node.value).strip()
