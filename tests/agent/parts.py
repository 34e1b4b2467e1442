"""What the agent's tests share."""

import asyncio
import contextlib
import tracemalloc

from rackproof.v1.agent_pb2 import JobKey, Prepare

KEY = JobKey(id="job", attempt=1)


def request(workload="collective", **fields):
    limits = {"reservation_seconds": 60, "timeout_seconds": 60, "stall_seconds": 60}
    return Prepare(**{"job": KEY, "workload": workload, "parameters": "{}", **limits, **fields})


def spooled(spool):
    records = []
    while batch := spool.batch(after=records[-1].sequence if records else 0).records:
        records += batch
    return records


@contextlib.contextmanager
def unwritable(spool):
    """SQLite then refuses every write with the error class that it uses for a full disk."""
    spool._db.execute("PRAGMA query_only = ON")
    yield
    spool._db.execute("PRAGMA query_only = OFF")


@contextlib.contextmanager
def within_memory(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


async def until(condition):
    async with asyncio.timeout(60):
        while not (result := condition()):
            await asyncio.sleep(0.01)
    return result
