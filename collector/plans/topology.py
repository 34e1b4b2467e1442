"""Which switch each node is on, from a Slurm `topology.conf`."""

import re
from collections.abc import Iterator

from collector import ranges
from collector.plans.document import PlanError
from rackproof.saved import decode
from workloads.parameters import unknown_name

# On a fabric with rails, a node is on several switches.
_MOST_MENTIONS = 2 * ranges.MOST_NODES
# `scontrol show topology` adds Level.
_KEYS = ("SwitchName", "Nodes", "Switches", "LinkSpeed", "Level", "BlockName", "BlockSizes")
_KEY = re.compile(r"(?<![^\s,])(\w+)\s*=")
# A list may have spaces inside its brackets and beside its commas, and nowhere else.
_VALUE = re.compile(r'"[^"]*"|(?:\[[^][]*]|\s*,\s*|[^\s=])*')


def read_switches(name: str, content: bytes) -> dict[str, str]:
    """Only leaf switches count, and a block counts as one. A node on several keeps the first."""
    if name.endswith((".yaml", ".yml")):
        raise PlanError(f"{name}: give a topology.conf, or the output of `scontrol show topology`")
    switches: dict[str, str] = {}
    defined: dict[str, int] = {}
    mentions = 0
    for number, line in _lines(decode(content)):
        try:
            settings = _settings(line)
            if not settings.get("nodes") or settings.get("switches"):
                continue
            switch = settings.get("switchname") or settings.get("blockname")
            if not switch:
                raise ValueError("Nodes needs a SwitchName on its line")
            # Most likely a copied line, which would make two switches pass for one.
            if defined.setdefault(switch, number) != number:
                raise ValueError(f"{switch!r} is already defined on line {defined[switch]}")
            nodes = ranges.expand(settings["nodes"])
            if (mentions := mentions + len(nodes)) > _MOST_MENTIONS:
                raise ValueError(f"the switches so far list more than {_MOST_MENTIONS:,} nodes")
            for node in nodes:
                switches.setdefault(node, switch)
        except ValueError as error:
            raise PlanError(f"{name}:{number}: {error}") from None
    if not switches:
        raise PlanError(f"{name}: no line puts nodes on a switch, as `SwitchName=s0 Nodes=gpu[1-16]` would")
    return switches


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, joined where one ends in a backslash, and numbered by where they start."""
    start, joined = 1, ""
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        joined += line.partition("#")[0].rstrip()
        if joined.endswith("\\"):
            joined = joined[:-1]
        else:
            yield start, joined.strip()
            start, joined = number + 1, ""


def _settings(line: str) -> dict[str, str]:
    """By key, in lower case."""
    if re.match(r"include\s", line, re.IGNORECASE):
        raise ValueError("Include is not followed. Give one file, or the output of `scontrol show topology`.")
    stray, *parts = _KEY.split(line)
    settings = {}
    for key, text in zip(parts[::2], map(str.strip, parts[1::2]), strict=True):
        if key.lower() not in map(str.lower, _KEYS):
            raise ValueError(unknown_name("key", key, _KEYS))
        if key.lower() in settings:
            raise ValueError(f"the key {key!r} is repeated")
        value = _VALUE.findall(text)[0]
        settings[key.lower()] = value.strip('", ')
        stray = stray or text[len(value) :]
    if stray:
        raise ValueError(f"{stray.strip()[:60]!r} is not Key=value")
    return settings
