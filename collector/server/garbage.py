"""When Python searches the whole heap for cycles. With thousands of agents, that stops everything."""

import asyncio
import gc
import sys
import time

_GROWTH = 1.25
_LONGEST_SECONDS = 900
"""For garbage that is large, and yet of too few objects to be noticed."""
_NEVER = 2**31 - 1


class Sweeper:
    """Searches once the heap has grown by a quarter.

    Python's own rule counts every object that has lived a moment, even if it has since been freed. Each
    stream's wait for its next message is such an object, so it would search every few seconds, in vain.
    """

    def __init__(self, now: float) -> None:
        self._swept_at, self._fewest_blocks = now, sys.getallocatedblocks()

    def tick(self, now: float) -> None:
        blocks = sys.getallocatedblocks()
        if blocks > _GROWTH * self._fewest_blocks or now - self._swept_at > _LONGEST_SECONDS:
            gc.collect()
            self._swept_at, self._fewest_blocks = now, sys.getallocatedblocks()
        else:
            self._fewest_blocks = min(self._fewest_blocks, blocks)


async def sweep_when_due() -> None:
    """Until cancelled. Young objects are left to Python."""
    thresholds, sweeper = gc.get_threshold(), Sweeper(time.monotonic())
    gc.set_threshold(*thresholds[:2], _NEVER)
    try:
        while True:
            await asyncio.sleep(1)
            sweeper.tick(time.monotonic())
    finally:
        gc.set_threshold(*thresholds)
