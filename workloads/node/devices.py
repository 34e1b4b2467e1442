"""Which of a node's devices a job tests, and which rank has each."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from workloads.ib import sysfs
from workloads.node import naming
from workloads.rank import device as accelerators
from workloads.rank.context import Rank
from workloads.rank.errors import Unprepared
from workloads.spec import Node, Readiness


@dataclass(frozen=True)
class Device:
    name: str
    index: int
    """Torch's."""
    address: str = ""


def check(node: Node, wanted: Sequence[str]) -> Readiness:
    ready = accelerators.check(node, None)
    if ready.accelerator == "cpu":
        found = [Device(f"cpu{index}", index) for index in range(ready.ranks)]
    else:
        addresses = naming.visible_addresses()
        names = naming.names(addresses, naming.ROOT)
        found = [Device(name, index, addresses[index]) for index, name in enumerate(names)]
        found.sort(key=lambda device: device.address)
    if missing := [name for name in wanted if name not in {device.name for device in found}]:
        listed = ", ".join(device.name for device in found)
        raise Unprepared(f"it has no device {missing[0]} that torch can use; it has {listed}.")
    if wanted and node.ranks not in (None, len(wanted)) and ready.accelerator != "cpu":
        raise Unprepared(f"the plan asks for {node.ranks} ranks per node, and names {len(wanted)} devices.")
    tested = [device for device in found if device.name in wanted] or found[: ready.ranks]
    details = {"devices": [dataclasses.asdict(device) for device in tested]}
    return dataclasses.replace(ready, ranks=len(tested), details=details)


def indices(ready: Readiness) -> list[int]:
    return [device["index"] for device in ready.details["devices"]]


def chosen(rank: Rank) -> list[Device]:
    """In the order of the ranks."""
    return [Device(**fields) for fields in rank.member.details["devices"]]


def claim(rank: Rank) -> tuple[str, torch.device]:
    """This rank's device, by name and as torch knows it."""
    own = chosen(rank)[rank.local_index]
    rank.working(f"opening {own.name}")
    if own.address:
        _move_near(own.address)
    return own.name, accelerators.claim(rank, own.index)


def _move_near(address: str) -> None:
    """Host buffers land beside the CPU that asks for them, and the far socket slows a healthy GPU."""
    with contextlib.suppress(OSError, ValueError):
        if allowed := sysfs.allowed_among(sysfs.read(naming.folder_of(address) / "local_cpulist")):
            os.sched_setaffinity(0, allowed)
