"""No everyday query may read more as history grows. SQLite counts its instructions, so nothing is timed."""

import asyncio
import time

import pytest
from sqlalchemy import Engine, event

from benchmarks.history_store import SECONDS_BETWEEN_RUNS, lengthen
from collector.server import core as core_module
from collector.store import past
from collector.store.knowledge import BaselineStore
from collector.store.listing import newest_first
from collector.store.runs import RunStore
from tests.collector.stored import collector, play

READS = {
    "runs": lambda connection: list(newest_first(connection, 5)),
    "show": lambda connection: RunStore(connection).get(3),
    "a node's runs": lambda connection: past.past_runs(connection, "a"),
    "a node's changes": lambda connection: past.fingerprint_changes(connection, "a"),
    "a node's baselines": lambda connection: BaselineStore(connection).of_node("a"),
}


class Meter:
    instructions = 0

    def attach(self, connection, _record):
        connection.set_progress_handler(self._count, 1)

    def take(self):
        taken, self.instructions = self.instructions, 0
        return taken

    def _count(self):
        self.instructions += 1


async def costs(folder, runs):
    folder.mkdir()
    with collector(folder) as core:
        await play(core, "ab")
    lengthen(folder / "collector.db", 2 * runs)
    meter = Meter()
    event.listen(Engine, "connect", meter.attach)
    try:
        with collector(folder) as core:
            found = {"start-up": meter.take()}
            for name, read in READS.items():
                assert await core.read(read) is not None
                found[name] = meter.take()
            await play(core, "ab")
            found["a new run"] = meter.take()
            with core.change():
                core.runs.pruning.mark_run(5, time.time())
                assert core.runs.pruning.remove_some(5)
                core.runs.fingerprints.remove([core.runs.fingerprints.hash({})])
            return found | {"pruning a run": meter.take()}
    finally:
        event.remove(Engine, "connect", meter.attach)


@pytest.mark.sqlite
def test_no_everyday_query_reads_more_of_a_longer_history(tmp_path, monkeypatch):
    monkeypatch.setattr(past, "_JOBS", 5)
    monkeypatch.setattr(core_module, "RESULT_SECONDS", 2.5 * SECONDS_BETWEEN_RUNS)
    short, long = (asyncio.run(costs(tmp_path / str(runs), runs)) for runs in (15, 75))

    assert all(short.values())
    # Reading even one index entry for each of the 60 further runs would cost more than this.
    assert {name: (short[name], long[name]) for name in short if long[name] - short[name] > 60} == {}
