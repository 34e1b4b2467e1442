"""A plan's `inputs`: typed values that `--input` overrides, and that `$name` stands for."""

import copy
import re
import string
from collections.abc import Callable, Mapping, Sequence

import yaml

from collector.plans.document import FROM_FLAG, PlanError, Value, assigned
from rackproof.saved import MOST_CHARACTERS, YamlError, check_expansion
from workloads import parameters as p
from workloads.units import Unit, parse_quantity

Inputs = Mapping[str, yaml.Node]


def _number(written: p.Written) -> str:
    parse_quantity(p.text(written), Unit.NUMBER)
    return p.text(written)


def _text(written: p.Written) -> str:
    return p.text(written) if written else ""


_TYPES: Mapping[str, Callable[[p.Written], str]] = {
    "text": _text,
    "integer": lambda written: str(p.integer(-(10**18), 10**18)(written)),
    "number": _number,
    "boolean": lambda written: str(p.switch(written)).lower(),
    "file": _text,
    "list": p.text,
}
_SPELLINGS = {"string": "text", "str": "text", "int": "integer", "float": "number", "bool": "boolean"}


def read_inputs(declared: Value | None, assignments: Sequence[str]) -> Inputs:
    entries = declared.entries() if declared else {}
    given = _given(assignments, entries)
    return {name: _read(name, entry, given.get(name)) for name, entry in entries.items()}


def _given(assignments: Sequence[str], declared: Mapping[str, Value]) -> dict[str, Value]:
    given: dict[str, Value] = {}
    for assignment in assignments:
        name, value = assigned("--input", assignment)
        if name not in declared:
            raise value.error(
                p.unknown_name("input", name, declared) if declared else "the plan has no `inputs`"
            )
        if given.setdefault(name, value) is not value:
            raise value.error("is given twice")
    return given


def _read(name: str, entry: Value, given: Value | None) -> yaml.Node:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise entry.error("an input's name takes only letters, digits and underscores")
    keys = (
        entry.entries(["type", "default", "choices", "description"])
        if entry.is_mapping
        else {"default": entry}
    )
    default = keys.get("default")
    kind = "list" if default and default.is_list else "text"
    kind = keys["type"].read(p.one_of(_TYPES, _SPELLINGS)) if "type" in keys else kind
    value = given or default
    if value is None or value.is_empty:
        about = f" ({keys['description'].text()})" if "description" in keys else ""
        raise entry.error(f"has no default, so it needs --input {name}=VALUE{about}")

    members = _members(value, default) if kind == "list" else [value]
    texts = [member.read(_TYPES[kind]) for member in members]
    choices = keys["choices"].read(p.items) if "choices" in keys else texts
    if strangers := set(texts).difference(choices):
        raise value.error(
            f"{next(text for text in texts if text in strangers)!r} is none of {', '.join(choices)}"
        )
    nodes = [yaml.ScalarNode(FROM_FLAG if given else "", text) for text in texts]
    return yaml.SequenceNode("", nodes) if kind == "list" else nodes[0]


def _members(value: Value, default: Value | None) -> list[Value]:
    """Spaces part them. So do commas, unless the default shows that a member has one: `56,256 37,384`."""
    if value.is_list:
        return value.items()
    has_commas = default and default.is_list and any("," in item.text() for item in default.items())
    text = value.read(p.text)
    parts = re.sub(r"\s*,\s*", ",", text).split() if has_commas else text.replace(",", " ").split()
    return [value.holding(part) for part in parts]


def substitute(value: Value, inputs: Inputs) -> Value:
    """A copy with the inputs in place. Their text is never read as YAML."""
    copies: dict[int, yaml.Node] = {}
    texts = {name: _joined(node) for name, node in inputs.items()}
    room = MOST_CHARACTERS

    def visit(node: yaml.Node) -> yaml.Node:
        nonlocal room
        if id(node) in copies:  # An alias.
            return copies[id(node)]
        own = copies[id(node)] = copy.copy(node)
        if isinstance(node, yaml.MappingNode):
            own.value = [(key, visit(item)) for key, item in node.value]
        elif isinstance(node, yaml.SequenceNode):
            own.value = [visit(item) for item in node.value]
        elif "$" in node.value:
            scalar = Value(node, value.source, line=node.start_mark.line + 1)
            room -= sum(len(texts.get(name, "")) for name in _uses(node.value))
            if room < 0:
                raise scalar.error(
                    f"too large: its inputs come to more than {MOST_CHARACTERS >> 20} MiB of text"
                )
            own = copies[id(node)] = _filled(scalar, inputs, texts)
            own.start_mark = node.start_mark
        return own

    try:
        check_expansion(value.source, filled := visit(value.node), "inputs")
    except YamlError as error:
        raise PlanError(str(error)) from None
    except RecursionError:
        raise value.error("nested too deeply") from None
    return Value(filled, value.source, value.path, value.line)


def _uses(text: str) -> list[str]:
    return [name for use in string.Template.pattern.finditer(text) if (name := use["named"] or use["braced"])]


def _joined(node: yaml.Node) -> str:
    return ",".join(item.value for item in node.value) if isinstance(node, yaml.SequenceNode) else node.value


def _filled(scalar: Value, inputs: Inputs, texts: Mapping[str, str]) -> yaml.Node:
    template = string.Template(scalar.text())
    if strangers := [name for name in _uses(template.template) if name not in inputs]:
        raise scalar.error(f"{p.unknown_name('input', strangers[0], inputs)}. For a dollar sign, write $$.")
    if not template.is_valid():
        raise scalar.error("an input is written $name or ${name}. For a dollar sign, write $$.")
    if whole := re.fullmatch(r"\$(\w+)|\$\{(\w+)}", template.template):
        return copy.copy(inputs[whole[1] or whole[2]])
    return yaml.ScalarNode("", template.substitute(texts))
