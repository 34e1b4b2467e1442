"""Reading sysfs, where attributes differ by driver and a device can vanish at any time."""

import os
import re
from pathlib import Path


def children(folder: Path) -> list[Path]:
    """In the order in which people count."""
    try:
        return sorted(folder.iterdir(), key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(9), path.name))
    except OSError:
        return []


def read(path: Path) -> str:
    """Empty if it cannot be read. An unused attribute fails with EINVAL."""
    try:
        return path.read_bytes().decode(errors="replace").strip()
    except OSError:
        return ""


def allowed_among(cpus: str) -> set[int]:
    """Those of a list such as `0-31,64-95` that this process may run on."""
    listed: set[int] = set()
    for span in filter(None, cpus.split(",")):
        first, _, last = span.partition("-")
        listed.update(range(int(first), int(last or first) + 1))
    return listed & os.sched_getaffinity(0)
