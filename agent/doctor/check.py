"""What a check is given, and what it says."""

import enum
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from agent.probes.bus import Gpu
from agent.probes.source import Facts
from rackproof.telemetry import Metric


class Status(enum.StrEnum):
    OK = "ok"
    PROBLEM = "problem"
    UNCHECKED = "unchecked"
    ABSENT = "absent"
    """The node lacks it, and does not need it."""


@dataclass(frozen=True)
class Result:
    status: Status
    detail: str
    fix: str = ""


@dataclass(frozen=True)
class Subject:
    root: Path
    facts: Facts
    gpus: list[Gpu]
    python: str
    python_given: bool
    expected_gpus: int | None
    image: str = ""
    """Where ranks run by default, if not on the host."""
    engine: str = ""

    def values(self, metric: Metric, *other_labels: str) -> dict[str, float]:
        """By device, or whatever the first label is."""
        return {
            labels[0]: value
            for (found, labels), value in self.facts.samples.items()
            if found is metric and labels[1:] == other_labels
        }

    def problems_of(self, *probes: str) -> list[str]:
        parts = (problem.partition(": ") for problem in self.facts.problems)
        return list(dict.fromkeys(problem for probe, _, problem in parts if probe in probes))

    @property
    def nics(self) -> list[str]:
        return [device.name for device in self.facts.inventory if device.kind == "nic"]


def tally(models: Iterable[str]) -> str:
    return ", ".join(f"{number} × {model}" for model, number in Counter(models).items())


def grouped(texts: Mapping[str, str]) -> str:
    """Such as `gpu1, gpu2: x8; gpu5: x4`."""
    devices = defaultdict(list)
    for device, text in texts.items():
        devices[text].append(device)
    return "; ".join(f"{', '.join(alike)}: {text}" for text, alike in devices.items())
