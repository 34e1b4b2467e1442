"""Pruning old runs and their files, for an operator who asks for it."""

from dataclasses import dataclass

from collector.server.core import Core


@dataclass(frozen=True)
class Retention:
    """How many seconds after a run's end things are kept. `None` is for ever."""

    runs: float | None = None
    files: float | None = None


async def prune_regularly(core: Core, retention: Retention) -> None:
    """Until cancelled. Returns at once if everything is to be kept."""
