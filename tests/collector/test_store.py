import asyncio
import dataclasses
import hashlib
import math
import sqlite3

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from collector.model import Job, Measurement, Order
from collector.plans.model import Plan, Step
from collector.scheduling.fleet import Node
from collector.server.core import Core
from collector.server.session import Session
from collector.store import database
from collector.store.database import open_database
from collector.store.knowledge import BaselineStore
from collector.store.runs import RunStore
from collector.store.schema import metadata
from collector.verdicts.baselines import Baseline
from rackproof.state import StateError
from rackproof.v1.agent_pb2 import ConnectRequest, Hello, Record, Records, Welcome


def test_the_migrations_give_the_schema_that_the_code_uses(tmp_path):
    with open_database(tmp_path / "db").connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


@pytest.mark.sqlite
def test_a_newer_or_damaged_database_is_refused_and_left_as_it_is(tmp_path):
    open_database(tmp_path / "newer").dispose()
    with sqlite3.connect(tmp_path / "newer") as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    (tmp_path / "damaged").write_text("not a database" * 100)

    with pytest.raises(StateError, match="written by a newer collector"):
        open_database(tmp_path / "newer")
    with pytest.raises(StateError, match="not a database"):
        open_database(tmp_path / "damaged")
    assert (tmp_path / "damaged").read_text() == "not a database" * 100


async def node_with_a_job(tmp_path):
    core = Core(open_database(tmp_path / "db"), tmp_path)
    session = Session(core, core.fleet.setdefault("a", Node("a")), Hello(), Welcome())
    with core.change() as now:
        core.scheduler.submit(Plan("p", ("a",), (Step("w", {}),)), "me", now)
    assert (await session.outgoing.get()).HasField("welcome")
    key = (await session.outgoing.get()).prepare.job

    def send(epoch, *sequences):
        records = [Record(sequence=n, job=key, measurement={"value": n, "nodes": ["a"]}) for n in sequences]
        session.receive(ConnectRequest(records=Records(epoch=epoch, records=records)))

    return core, session, send


def committed_values(tmp_path):
    engine = database.backend(tmp_path / "db").engine()
    with engine.connect() as connection:
        values = connection.exec_driver_sql("SELECT value FROM measurements ORDER BY id").scalars().all()
    engine.dispose()
    return values


def test_a_record_is_acknowledged_after_its_commit_and_a_repeat_is_ignored(tmp_path):
    async def scenario():
        core, session, send = await node_with_a_job(tmp_path)
        send("first", 1, 2)
        assert session.outgoing.empty() and committed_values(tmp_path) == []
        assert (await session.outgoing.get()).acknowledge.sequence == 2
        assert committed_values(tmp_path) == [1, 2]

        send("first", 1, 2, 3)
        send("second", 1)
        await core.committed()
        assert committed_values(tmp_path) == [1, 2, 3, 1]

    asyncio.run(scenario())


@pytest.mark.sqlite
def test_a_full_disk_acknowledges_nothing_and_stops_the_collector(tmp_path):
    async def scenario():
        core, session, send = await node_with_a_job(tmp_path)
        core._connection.exec_driver_sql("PRAGMA max_page_count = 1")

        with pytest.raises(Exception, match="full"):
            send("first", *range(1, 2000))

        assert "full" in str(await core.failure)
        core.close()
        assert session.outgoing.empty() and committed_values(tmp_path) == []

    asyncio.run(scenario())


def test_any_text_and_number_that_sqlite_holds_comes_back_the_same_from_either_database(tmp_path):
    odd = "a\0b \uffff0 \\ % _ é"
    plan = Plan(f"{odd}\ud800", ("a",), (Step("w", {"limits": [math.inf, -math.inf]}),))
    results = [Measurement(odd, math.inf, odd, ("a",), {odd: odd}, ceiling=math.nan)]
    with open_database(tmp_path / "db").connect() as connection:
        store = RunStore(connection)
        run = store.create(plan, odd, 0)
        store.add_jobs(run, [job := Job("j", 1, Order(0, ("a",), variant=odd), attempt=2**32 - 1)])
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql(f"SELECT setval('measurements_id_seq', {2**40})")
        store.add_measurements(job.id, results, 0)
        job.measurements = [dataclasses.replace(results[0], ceiling=None)]
        store.mark_headlines(job, [0])

        assert store.get(run.id) == dataclasses.replace(run, jobs=[job])
        assert store.members(job.id, job.attempt) == {"a"} and not store.members(odd, 1)
        asked = [(job.attempt, "a"), (job.attempt, odd), (1, "a")]
        assert [store.is_member(job.id, *each) for each in asked] == [True, False, False]
        assert store.get(2**62) is None


def test_a_baseline_is_found_by_any_node_and_its_group_may_have_a_long_name(tmp_path):
    nodes = ["a_1", "ax1", 'é"%\\']
    group = ",".join(hashlib.sha256(bytes(n)).hexdigest() for n in range(200))
    with open_database(tmp_path / "db").connect() as connection:
        store, series = BaselineStore(connection), '{"workload": "w"}'
        for run_id in (1, 2):
            store.save([(series, group + n, Baseline(latest_fingerprints={n: {}})) for n in nodes], run_id)

        for node in nodes:
            assert list(store.load(node=node)[series]) == [group + node]
