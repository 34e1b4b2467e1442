"""The probes' names for torch's devices. CUDA counts the fastest first, and only those that are visible."""

import ctypes
import re
from collections.abc import Sequence
from pathlib import Path

import torch

from workloads.ib.gpus import read_gpus
from workloads.rank.context import Rank
from workloads.rank.errors import Unprepared

ROOT = Path("/")


def names(addresses: Sequence[str], root: Path) -> list[str]:
    """For torch's devices, from their addresses. One that the probes do not list is never a `gpuN`."""
    on_bus = {gpu.address: gpu.name for gpu in read_gpus(root)}
    found = []
    for index, address in enumerate(addresses):
        partition = f"p{addresses[:index].count(address)}" if addresses.count(address) > 1 else ""
        found.append(on_bus[address] + partition if address in on_bus else f"cuda{index}")
    return found


def device_name(rank: Rank, device: torch.device) -> str:
    return (
        f"cpu{rank.local_index}" if device.type == "cpu" else names(visible_addresses(), ROOT)[device.index]
    )


def visible_addresses() -> list[str]:
    """In torch's order."""
    return [address_of(index) for index in range(torch.cuda.device_count())]


def folder_of(address: str) -> Path:
    return ROOT / "sys/bus/pci/devices" / address


def address_of(index: int) -> str:
    """As sysfs writes it. Partitions of a GPU share that of its function 0."""
    properties = torch.cuda.get_device_properties(index)
    if hasattr(properties, "pci_bus_id"):
        domain, bus, slot = (getattr(properties, f"pci_{part}_id") for part in ("domain", "bus", "device"))
    else:
        domain, bus, slot = (int(part, 16) for part in re.split("[:.]", _from_runtime(index))[:3])
    return f"{domain:04x}:{bus:02x}:{slot:02x}.0"


def _from_runtime(index: int, maps: Path = Path("/proc/self/maps")) -> str:
    """For an older torch. The copy that it has loaded is the one that counts devices as it does."""
    library, function = ("amdhip64", "hip") if torch.version.hip else ("cudart", "cuda")
    loaded = re.search(rf"/\S*/lib{library}[-.]\S*", maps.read_text())
    text = ctypes.create_string_buffer(32)
    if not loaded or getattr(ctypes.CDLL(loaded[0]), f"{function}DeviceGetPCIBusId")(text, len(text), index):
        raise Unprepared(
            f"torch {torch.__version__} cannot tell where GPU {index} is on the bus. Upgrade it."
        )
    return text.value.decode()
