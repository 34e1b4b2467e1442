"""A node's agent.yaml: deploy changes single keys, and leaves the operator's lines as they are."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import yaml

from rackproof import saved, settings_file
from rackproof.names import split_assignment

PATH = "/etc/rackproof/agent.yaml"
_HEADING = "# The options of `rackproof-agent run`. `collector deploy` keeps what you add.\n"
_PLAIN = ("name", "state", "python", "image", "engine", "collector")
_KEYS = {**dict.fromkeys(_PLAIN, False), "label": True}

Changes = Mapping[str, str | Mapping[str, str] | None]
"""None removes a key."""


@dataclass(frozen=True)
class Settings:
    content: bytes = b""
    values: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, content: bytes) -> "Settings":
        """Raises `ValueError`. The other keys are for the agent to judge, which may be newer than we are."""
        try:
            others = {_name(key): True for key, _ in _entries(content)}
            found = settings_file.read(PATH, content, others | _KEYS)
        except saved.YamlError as error:
            raise ValueError(str(error)) from None
        labels = found.pop("label", None)
        try:
            assigned = dict(map(split_assignment, labels.value if labels else ()))
        except ValueError as error:
            raise ValueError(f"{PATH}: label: {error}") from None
        return cls(content, {key: str(found[key].value) for key in _PLAIN if key in found}, assigned)

    def changed(self, wanted: Changes) -> Changes:
        now: Changes = {**self.values, "label": self.labels}
        return {key: value for key, value in wanted.items() if (value or None) != (now.get(key) or None)}

    def edited(self, changes: Changes) -> bytes:
        if not changes:
            return self.content
        text = saved.decode(self.content).rstrip("\n").removesuffix("\n...")
        lines = (text + "\n").splitlines(keepends=True) if text else [_HEADING]
        entries = _entries(self.content)
        margin = " " * entries[0][0].start_mark.column if entries else ""
        written = {key: _written(key, value, margin) if value else "" for key, value in changes.items()}
        for key, value in reversed(entries):
            if _name(key) in written:
                lines[key.start_mark.line : _last_line(key, value) + 1] = [written.pop(_name(key))]
        content = "".join([*lines, *written.values()]).encode()
        with contextlib.suppress(ValueError):
            result = Settings.read(content)
            kept = {_name(key) for key, _ in entries}.difference(changes)
            if not result.changed(changes) and kept <= {_name(key) for key, _ in _entries(content)}:
                return content
        raise ValueError(f"cannot set {', '.join(changes)} in {PATH}. Write each key on a line of its own.")


def _entries(content: bytes) -> list[tuple[yaml.Node, yaml.Node]]:
    document = saved.compose(PATH, content)
    return document.value if isinstance(document, yaml.MappingNode) else []


def _name(key: yaml.Node) -> str:
    name = str(key.value).strip().replace("-", "_")
    return "label" if name == "labels" else name


def _last_line(key: yaml.Node, value: yaml.Node) -> int:
    """A block's own end lies at the next key, past the comments that belong to that."""
    while isinstance(value, yaml.CollectionNode) and not value.flow_style:
        value = value.value[-1][1] if isinstance(value, yaml.MappingNode) else value.value[-1]
    return max(key.start_mark.line, value.end_mark.line - (value.end_mark.column == 0))


def _written(key: str, value: str | Mapping[str, str], margin: str) -> str:
    text = yaml.safe_dump({key: value if isinstance(value, str) else dict(value)}, width=10_000)
    return "".join(margin + line for line in text.splitlines(keepends=True))
