"""Keeping the nodes that Rackproof has drained in Slurm in step with its open findings."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collector.server.core import Core


class Drainer:
    def __init__(self, core: "Core") -> None:
        self._core = core

    async def run(self) -> None:
        """Runs until it is cancelled, or returns at once if draining is off."""

    async def settle(self) -> None:
        """Drain what the findings so far call for. Never raises, and gives up on a Slurm that is down."""
