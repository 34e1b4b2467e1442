"""A rank's only channel to its agent: JSON lines, appended to a file of its own."""

import errno
import json
import os
from pathlib import Path
from typing import Any

from workloads.rank.errors import WorkloadError

CANNOT_WRITE = os.EX_IOERR
"""The exit status of a process that could not write its events or its log."""
NO_SAMPLES = "no-samples"
"""The agent puts this file beside the events while it must save the disk for measurements."""
# The agent skips an event that is too long, and would take the exit that follows for a crash.
_LONGEST_MESSAGE = 16_000


class EventWriter:
    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._no_samples = path.absolute().with_name(NO_SAMPLES)
        self._unfinished = False

    @property
    def takes_samples(self) -> bool:
        return not self._no_samples.exists()

    def write(self, event: str, **fields: Any) -> None:
        # A line that a full disk cut short must not swallow the next, which may say why the rank ends.
        line = b"\n" * self._unfinished + json.dumps({"event": event, **fields}).encode() + b"\n"
        # One unbuffered append, so that threads cannot interleave and a crash loses nothing.
        self._unfinished = os.write(self._file, line) < len(line)
        if self._unfinished:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def error(self, error: WorkloadError) -> None:
        self.write("error", cause=error.cause, message=str(error)[:_LONGEST_MESSAGE], devices=error.devices)
