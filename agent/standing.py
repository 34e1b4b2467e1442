"""The node's standing, cached for deploy/slurm/rackproof-health-check. No file means healthy."""

import contextlib
import logging
import os
import time
from pathlib import Path

from rackproof.state import write_private
from rackproof.v1.agent_pb2 import Standing

_WORDS = {
    Standing.STATE_DRAINING: "draining",
    Standing.STATE_DRAINED: "drained",
    Standing.STATE_RESUMING: "resuming",
}

log = logging.getLogger(__name__)


class StandingFile:
    def __init__(self, state: Path) -> None:
        self._path = state / "standing"

    def keep(self, standing: Standing, node: str) -> None:
        """One line: a version, the state, the time by this node's clock, our process, the node, a reason."""
        if standing.state not in _WORDS:
            self.forget()
            return
        fields = (1, _WORDS[standing.state], int(time.time()), os.getpid(), node, *standing.reason.split())
        try:
            write_private(self._path, " ".join(map(str, fields)) + "\n")
        except OSError as error:
            log.warning("cannot write %s for Slurm's health check: %s", self._path, error.strerror)
            self.forget()

    def forget(self) -> None:
        with contextlib.suppress(OSError):  # It goes stale by itself.
            self._path.unlink()
