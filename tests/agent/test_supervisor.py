"""Whole jobs on one node, with real processes and no collector."""

import asyncio
import contextlib
import dataclasses
import sys
from pathlib import Path

import psutil
import pytest

from agent.jobs.supervisor import Supervisor
from agent.node import Node
from agent.outgoing import Outgoing
from agent.probes import Probes
from agent.runtimes.pool import Runtimes, RuntimeSettings
from agent.spool import OpenJob
from agent.spool.room import Room
from rackproof.causes import Cause
from rackproof.v1.agent_pb2 import Ending, JobKey, Member, Record, Start
from rackproof.v1.common_pb2 import Runtime
from tests.agent.parts import KEY, request, spooled, until, unwritable
from workloads.collective import COLLECTIVE


@pytest.fixture
def running(tmp_path, spool, monkeypatch):
    """Gives a supervisor that has been asked to prepare and start a job."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    import programs

    @contextlib.asynccontextmanager
    async def run(program="measure", check="ready", preload=(), outgoing=None, **fields):
        workload = dataclasses.replace(
            COLLECTIVE,
            program=f"programs:{program}",
            check=f"programs:{check}",
            parameters=programs.Parameters,
            preload=preload,
        )
        for module in ("agent.jobs.job", "agent.runtimes.pool"):
            monkeypatch.setattr(f"{module}.catalogue", lambda: {workload.name: workload})
        node = Node("n1", {}, state=tmp_path, collector="127.0.0.1:1", probes=Probes(probes={}))
        runtimes = Runtimes(tmp_path, RuntimeSettings(sys.executable))
        supervisor = Supervisor(
            tmp_path, node, runtimes, spool, outgoing or Outgoing(spool), Room(tmp_path, spool)
        )
        jobs = asyncio.create_task(supervisor.run())
        supervisor.prepare(request(**fields))
        member = Member(node="n1", address="127.0.0.1", port=1, ranks=1, details="{}")
        supervisor.start(Start(job=KEY, members=[member]))
        try:
            yield supervisor
        finally:
            supervisor.close()
            await jobs

    return run


async def ending(spool, key=KEY):
    [found] = await until(lambda: [r.ending for r in spooled(spool) if r.HasField("ending") and r.job == key])
    return Cause.from_proto(found.cause), found.message


@pytest.mark.parametrize(
    ("job", "cause", "words"),
    [
        ({"check": "broken_install"}, Cause.UNPREPARED, "libwidget.so.12 not found"),
        ({"program": "wait_with_the_gil_held", "stall_seconds": 2}, Cause.STALLED, "in a peer"),
        ({"program": "run_out_of_space_within_the_last_event"}, Cause.UNPREPARED, "could not write"),
        ({"program": "stop_the_launcher", "stall_seconds": 2}, Cause.INTERRUPTED, "the launcher died"),
        ({"program": "give_a_very_long_reason"}, Cause.UNPREPARED, "it lacks"),
        ({"check": "stop_itself"}, Cause.UNPREPARED, "its check's process was stopped"),
    ],
)
def test_trouble_that_is_not_the_hardwares_is_neither_a_pass_nor_a_crash(running, spool, job, cause, words):
    async def scenario():
        async with running(**job):
            return await ending(spool)

    found, message = asyncio.run(scenario())
    assert found is cause and words in message


def test_a_busy_node_refuses_another_job_and_ignores_a_repeat_of_its_own(running, spool):
    other = JobKey(id="other", attempt=1)

    async def scenario():
        async with running() as supervisor:
            supervisor.prepare(request())
            supervisor.prepare(request(job=other))
            return await ending(spool), await ending(spool, other)

    assert asyncio.run(scenario()) == (
        (Cause.COMPLETED, ""),
        (Cause.INTERRUPTED, "the node is busy with another job"),
    )


def test_an_agent_on_a_full_disk_lives_on_and_reports_when_there_is_room(running, spool, caplog):
    async def scenario():
        async with running() as supervisor:
            with unwritable(spool):
                await until(lambda: "Waiting for space" in caplog.text)
                assert [known.job for known in supervisor.known_jobs()] == [KEY]
            return await ending(spool)

    cause, message = asyncio.run(scenario())
    assert cause is Cause.INTERRUPTED and "cannot write to the spool" in message


def test_a_launcher_that_is_stuck_in_an_import_is_not_kept_for_the_next_job(running, spool, tmp_path):
    (tmp_path / "stuck.py").write_text("import time; time.sleep(600)")
    runtime = Runtime(environment={"PYTHONPATH": str(tmp_path)})
    before = set(psutil.Process().children())

    async def scenario():
        async with running(preload=("stuck",), reservation_seconds=1, runtime=runtime):
            return await ending(spool), set(psutil.Process().children()) - before

    assert asyncio.run(scenario()) == ((Cause.UNPREPARED, "its check did not finish in 1 s."), set())


def test_an_agent_that_cannot_watch_its_hardware_lives_on_and_gives_no_pass(running, spool, monkeypatch):
    async def look(_):
        raise OSError(24, "Too many open files")

    monkeypatch.setattr("agent.jobs.lookout.Lookout.look", look)

    async def scenario():
        async with running():
            return await ending(spool)

    cause, message = asyncio.run(scenario())
    assert cause is Cause.INTERRUPTED and "Too many open files" in message


def test_a_nearly_full_spool_drops_samples_which_still_count_as_progress(running, spool, monkeypatch):
    monkeypatch.setattr("agent.spool.room.FREE_FOR_SAMPLES", 2**62)

    async def scenario():
        async with running("show_life_by_samples_alone", stall_seconds=3):
            return await ending(spool)

    assert asyncio.run(scenario()) == (Cause.COMPLETED, "")
    assert spooled(spool)[0].measurement.value == 0


def test_a_full_spool_refuses_a_job_without_the_disk_and_loses_nothing_by_the_answer(
    running, spool, monkeypatch
):
    monkeypatch.setattr("agent.spool.room.FREE_FOR_JOBS", 2**62)
    spool.save(OpenJob(request(job=JobKey(id="earlier")), [], {}), [Record(ending=Ending())])
    outgoing = Outgoing(spool)

    async def scenario():
        with unwritable(spool):
            async with running(outgoing=outgoing) as supervisor:
                assert KEY not in [known.job for known in supervisor.known_jobs()]
                return (await anext(outgoing.messages())).records

    batch = asyncio.run(scenario())
    [refusal] = batch.records
    assert (refusal.job, Cause.from_proto(refusal.ending.cause)) == (KEY, Cause.UNPREPARED)
    assert "its spool is full" in refusal.ending.message and batch.epoch != spool.epoch
    outgoing.acknowledge(refusal.sequence)
    assert len(spooled(spool)) == 1


def test_a_rank_that_measures_without_end_is_stopped_at_the_limit(running, spool, monkeypatch):
    monkeypatch.setattr("agent.jobs.journal.MOST_MEASUREMENTS", 1000)

    async def scenario():
        async with running("measure_for_ever"):
            return await ending(spool)

    cause, message = asyncio.run(scenario())
    assert cause is Cause.UNPREPARED and "may report 1,000 measurements" in message
    assert len(spooled(spool)) == 1001


@pytest.mark.parametrize(("least_free", "cause"), [(2**62, Cause.UNPREPARED), (0, Cause.CRASHED)])
def test_a_crash_counts_unless_the_disk_has_filled_since_the_job_was_taken(
    running, spool, monkeypatch, least_free, cause
):
    async def scenario():
        async with running("die_of_a_bus_error"):
            monkeypatch.setattr("agent.spool.room.FREE_FOR_JOBS", least_free)
            return await ending(spool)

    found, message = asyncio.run(scenario())
    assert found is cause and "SIGBUS" in message
    assert ("is full" in message) == (cause is Cause.UNPREPARED)


def test_a_job_that_has_nothing_new_to_say_does_not_put_off_the_heartbeat(spool, monkeypatch):
    monkeypatch.setattr("agent.outgoing.HEARTBEAT_SECONDS", 0.2)

    async def scenario():
        outgoing = Outgoing(spool)
        messages = outgoing.messages()
        outgoing.job_activity(KEY, "compiling")
        assert (await anext(messages)).samples.activity == "compiling"
        coming = asyncio.ensure_future(anext(messages))
        await until(lambda: outgoing.job_activity(KEY, "compiling") or coming.done())
        return coming.result()

    assert asyncio.run(scenario()).WhichOneof("body") is None
