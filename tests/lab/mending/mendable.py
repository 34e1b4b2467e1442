"""A fault that a test can repair, so that the very same check then passes."""

import dataclasses
from pathlib import Path

from faults import SCRIPTED


def run(rank, parameters):
    if Path(parameters.gate, f"{rank.member.node}.broken").exists():
        raise RuntimeError("the widget broke")
    rank.measure("index", 0)


MENDABLE = dataclasses.replace(SCRIPTED, name="mendable", program="mendable:run")
