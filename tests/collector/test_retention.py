"""What retention takes, what it leaves, and what a user is told afterwards."""

import asyncio
import contextlib
import os
import shutil
import time
from types import SimpleNamespace

import pytest
from sqlalchemy import select, update

from benchmarks.history_store import opened
from collector.imports.run import build
from collector.model import Ending, Measurement, Note
from collector.scheduling.cron import Cron
from collector.scheduling.schedule import LastRun, Schedule
from collector.server import retention
from collector.server.retention import Retention, prune, prune_regularly
from collector.slurm.allocation import Allocation, Ask
from collector.store import pruning, schema
from rackproof.causes import Cause
from rackproof.v1.agent_pb2 import JobKey
from rackproof.v1.imports_pb2 import LoggedJob
from rackproof.v1.operator_pb2 import VERDICT_PASS
from tests.collector.stored import LOG, collector, count, play, submit
from tests.lab.cluster import Cluster
from tests.released.test_released import FORMATS

DAY = 86400
EVERYTHING = Retention(runs=0)


def stored(core):
    return [run.id for run in core.runs.latest(None)][::-1]


def with_logs(core, runs):
    return [run.id for run in runs if core.files.sizes(run.jobs[0].id, 1, run.plan.nodes[0])]


async def fingerprints(core):
    query = select(schema.fingerprints.c.content)
    return sorted(each["kernel"] for each in await core.read(lambda c: c.scalars(query).all()))


def test_a_baseline_keeps_the_runs_that_it_comes_from_and_those_that_it_may(tmp_path):
    async def story():
        with collector(tmp_path) as core:
            # The first two are too far from the rest to be part of five steady runs.
            runs = [await play(core, speed=speed) for speed in (0.5, 0.7, 0.85)]
            await prune(core, EVERYTHING, time.time())
            assert (stored(core), with_logs(core, runs)) == ([1, 2, 3], [])

            runs += [await play(core, kernel=f"6.{number}") for number in range(4, 11)]
            await prune(core, EVERYTHING, time.time())
            assert (stored(core), with_logs(core, runs)) == ([3, 4, 5, 6, 7, 10], [4, 5, 6, 7])

            runs += [await play(core, speed=1.2, kernel=kernel) for kernel in ("6.8", "7.0", "7.1")]
            with core.change() as now:
                assert core.memory.accept(lambda *_: True, Note(now, "me", "faster"))
            runs += [await play(core, speed=1.2) for _ in range(2)]
            await prune(core, EVERYTHING, time.time())
            assert (stored(core), with_logs(core, runs)) == ([13, 15], [13])
            assert await fingerprints(core) == ["6.1", "7.1"]
            assert len(core.runs.get(13).jobs[0].measurements) == 1

            # A fingerprint that was removed is stored again when it comes back.
            assert (await play(core, speed=1.2, kernel="7.0")).outcome.verdict == "pass"
            assert await fingerprints(core) == ["6.1", "7.0", "7.1"]

    asyncio.run(story())


@pytest.mark.sqlite
def test_a_baseline_that_names_no_run_keeps_every_run_that_it_could_come_from(tmp_path):
    async def story():
        with collector(tmp_path) as core:
            await play(core, "a", "other")
            for _ in range(2):
                await play(core, "a")
            await play(core, "b")
            with core.change():  # As the upgrade leaves them.
                core._connection.execute(update(schema.baselines).values(latest_runs=""))
            for _ in range(5):
                await play(core, "a")
            await prune(core, EVERYTHING, time.time())
            assert stored(core) == [2, 3, 5, 6, 7, 9]

    asyncio.run(story())


def test_only_what_is_old_and_not_in_use_goes_and_files_go_first(tmp_path):
    async def story():
        with collector(tmp_path) as core:
            old, failed, held, scheduled = [
                await play(core, node, "other", cause=Cause.CRASHED if node == "b" else Cause.COMPLETED)
                for node in "abcd"
            ]
            unfinished = await submit(core, "e")
            with core.change() as now:
                for run, gone in ((old, True), (held, False)):
                    core.runs.allocations.save(
                        Allocation(f"{run.id}", run.id, 1, 0, Ask(1, 1), now, 60, gone=gone)
                    )
                last = LastRun(scheduled.id, now)
                daily = Schedule("s", Cron("0 0 * * *", "UTC"), old.plan, None, "me", now, now, last_run=last)
                core.timetable.save(daily, now)
            young = await play(core, "f", "other")
            runs, limits = [old, failed, held, scheduled, young], Retention(runs=10 * DAY, files=DAY)
            strays = [core.files.folder(digit * 16, 1, "a").parent for digit in "01"]
            for folder in (*strays, notes := strays[0].with_name("notes")):
                folder.mkdir(parents=True)
                os.utime(folder, (0, time.time() + 100 * DAY * (-1) ** (folder != strays[1])))

            await prune(core, limits, young.finished_at + DAY - 1e-4)
            assert (len(stored(core)), with_logs(core, runs)) == (6, [failed.id, held.id, young.id])
            assert [folder.exists() for folder in (*strays, notes)] == [False, True, True]
            assert "logs and artifacts of run 1 were pruned on 20" in core.runs.pruning.of_files(old.id)
            assert not core.runs.pruning.of_run(old.id) and not core.runs.pruning.of_files(young.id)

            core.files.write(scheduled.jobs[0].id, 1, "d", LOG, 0, b"late")
            await prune(core, limits, young.finished_at + 10 * DAY - 1e-4)
            assert stored(core) == [failed.id, held.id, scheduled.id, unfinished.id, young.id]
            assert with_logs(core, runs) == [failed.id, held.id]

            await play(core, "b", "other")
            assert not core.memory.open
            await prune(core, EVERYTHING, time.time())
            assert stored(core) == [held.id, scheduled.id, unfinished.id]
            assert (await submit(core, "a")).id == 8

    asyncio.run(story())


def test_an_import_ages_from_when_it_was_stored_and_can_then_be_imported_again(tmp_path):
    logged = LoggedJob(identity="x", workload="w", source="log", at=1, verdict=VERDICT_PASS, nodes=["a"])

    async def story():
        with collector(tmp_path) as core:
            for run_id in (1, 2):
                with core.change():
                    core.imports.begin()
                    core.imports.add(build([logged], "me"), ["x"])
                await prune(core, Retention(runs=DAY), time.time())
                assert core.imports.find(["x"])["x"].run_id == run_id
                await prune(core, Retention(runs=DAY), time.time() + DAY + 1)
                assert not core.imports.find(["x"]) and not stored(core)

    asyncio.run(story())


class Killed(BaseException):
    pass


def test_pruning_goes_on_wherever_it_was_stopped_and_late_records_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "_MEASUREMENTS_AT_ONCE", 4)
    monkeypatch.setattr(pruning, "_OTHERS_AT_ONCE", 2)
    step = retention._step

    @contextlib.asynccontextmanager
    async def last_step(core):
        async with step(core):
            yield
        raise Killed

    async def story():
        with collector(tmp_path) as core:
            run = await play(core, "ab", "other", points=3)
        monkeypatch.setattr(retention, "_step", last_step)
        left = []
        while True:
            with collector(tmp_path) as core:
                try:
                    await prune(core, EVERYTHING, time.time())
                except Killed:
                    left.append(await count(core, schema.measurements))
                else:
                    tables = schema.runs, schema.jobs, schema.job_nodes, schema.fingerprints
                    assert [await count(core, table) for table in tables] == [0] * 4
                    assert not list(core.files.job_folders())
                    return left
                assert core.runs.get(run.id) is None and not core.runs.latest(None)
                assert "run 1 was pruned" in core.runs.pruning.of_run(run.id)
                node, key = core.fleet["b"], JobKey(id=run.jobs[1].id, attempt=1)
                with core.change() as now:
                    core.scheduler.on_measurements(node, key, [Measurement("m", 1, "1", ("b",))], now)
                    core.scheduler.on_ending(node, key, Ending(Cause.COMPLETED), {}, now)
                assert not core.runs.members(key.id, 1)  # So an upload is refused.

    assert asyncio.run(story()) == [6, 2, 0, 0, 0, 0]


def test_nothing_is_pruned_unasked_and_a_clock_that_leaps_ahead_is_believed_only_after_a_day(monkeypatch):
    passes = []

    async def note(_core, _retention, now):
        passes.append(now)
        if len(passes) == 26:
            raise Killed

    async def sleep(seconds):
        assert seconds == 3600

    def elapsed():
        return 3600 * len(passes)

    clock = SimpleNamespace(monotonic=elapsed, time=lambda: elapsed() + 1000 * DAY * bool(passes))
    for name, fake in {"prune": note, "time": clock, "asyncio": SimpleNamespace(sleep=sleep)}.items():
        monkeypatch.setattr(retention, name, fake)

    asyncio.run(prune_regularly(None, Retention()))
    assert not passes
    with pytest.raises(Killed):
        asyncio.run(prune_regularly(None, Retention(files=30 * DAY)))
    assert [now > 1000 * DAY for now in passes] == [False] * 24 + [True] * 2


@pytest.mark.sqlite
def test_a_released_store_is_pruned_around_its_baseline_and_users_are_told(tmp_path):
    shutil.copytree(FORMATS[0], tmp_path, dirs_exist_ok=True)
    with opened(tmp_path / "collector" / "collector.db") as connection:
        runs = schema.runs
        connection.execute(update(runs).where(runs.c.finished_at > 0).values(finished_at=1))
        connection.execute(update(runs).where(runs.c.id == 1).values(finished_at=time.time() - 2 * DAY))
        connection.execute(update(schema.imports).values(imported_at=1))

    with Cluster(tmp_path).serve("--keep-runs", "10d", "--keep-files", "1d") as cluster:
        cluster.await_log("collector", "pruned 2 runs, and the files of 1 run; kept 4 runs")
        # The accepted baseline may come from any of 2 to 4. A finding is open from 5, and 8 has not ended.
        assert [run["id"] for run in cluster.json("runs")] == ["8", "5", "4", "3", "2", "1"]
        assert len(list(tmp_path.glob("collector/files/*/*/n2/logs"))) >= 3
        assert "run 6 was pruned on" in cluster.cli("show", 6, expect=2).stderr
        assert "logs and artifacts of run 1 were pruned on" in cluster.cli("logs", 1, expect=2).stderr
        assert "were pruned on" in cluster.get(f"http://{cluster.http}/runs/1/jobs/1")
