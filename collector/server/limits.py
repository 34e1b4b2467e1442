"""The most that one agent can make the collector hold. Each limit is far above real use."""

import threading
from collections.abc import Mapping

from collector.store.files import FileStore
from rackproof.v1.agent_pb2 import UploadRequest

DESCRIPTION_BYTES = 256 * 2**10
"""Of a Hello, an Offer, or the hardware in telemetry. Eight GPUs and eight NICs take about 5 KiB."""
SAMPLE_SERIES = 1000
"""On one stream. Telemetry has `rackproof.telemetry.MOST_SERIES`."""
TEXT_CHARACTERS = 200
"""Of a sample's name, a job's activity or a spool's epoch."""

LOG_BYTES = 64 * 2**20
ARTIFACT_BYTES = 8 * 2**30
JOB_FILES = 1000
JOB_BYTES = 32 * 2**30
"""Like `JOB_FILES`, for one node."""


def description_refusal(size: int) -> str | None:
    if size <= DESCRIPTION_BYTES:
        return None
    return (
        f"its labels, inventory and fingerprint take {-(-size // 2**10)} KiB, and the limit is "
        f"{DESCRIPTION_BYTES // 2**10} KiB. Check the agent's --label options and the node's devices."
    )


def file_refusal(held: Mapping[str, int], name: str, size: int) -> str | None:
    """Why a node that has the files `held` in a job may not have `name` at this size."""
    if name.startswith("logs/") and size > LOG_BYTES:
        return f"a log may have at most {LOG_BYTES // 2**20} MiB."
    if size > ARTIFACT_BYTES:
        return f"an artifact may have at most {ARTIFACT_BYTES // 2**30} GiB."
    if name not in held and len(held) >= JOB_FILES:
        return f"a node may upload at most {JOB_FILES:,} files for one job."
    if sum(held.values()) - held.get(name, 0) + size > JOB_BYTES:
        return f"a node may upload at most {JOB_BYTES // 2**30} GiB for one job."
    return None


class Allowance:
    """One node's uploads."""

    def __init__(self, files: FileStore, node: str) -> None:
        self._files, self._node = files, node
        self._lock = threading.Lock()
        self._place: tuple[str, int, str] | None = None
        self._held: dict[str, int] = {}
        """The files of that job, so that its folder is not walked for every piece."""

    def write(self, piece: UploadRequest) -> int:
        """As `FileStore.write`, and on any thread. Past a limit, it raises ValueError."""
        place = piece.job.id, piece.job.attempt, self._node
        with self._lock:  # Or several calls could each take the last of the room.
            if place != self._place:
                self._held, self._place = self._files.sizes(*place), place
            size = max(piece.size, piece.offset + len(piece.data))
            if refusal := file_refusal(self._held, piece.name, size):
                raise ValueError(refusal)
            self._held[piece.name] = self._files.write(*place, piece.name, piece.offset, piece.data)
            return self._held[piece.name]
