import contextlib
import sqlite3

import pytest

from agent.spool import BATCH_BYTES, FORMAT, OpenJob, Spool
from rackproof.state import StateError
from rackproof.v1.agent_pb2 import Ending, Record
from rackproof.v1.common_pb2 import Measurement
from tests.agent.parts import KEY, request, spooled, unwritable

JOB = OpenJob(request(), ["a", "b"], {"rank-0.jsonl": 12})


def record(value, padding=0):
    return Record(job=KEY, measurement=Measurement(metric="m" * padding, value=value))


def reopened(tmp_path):
    return contextlib.closing(Spool(tmp_path / "spool.db"))


def test_batches_are_capped_in_bytes_and_together_hold_everything_in_order(spool):
    spool.save(JOB, [record(value, padding=100_000) for value in range(12)])

    assert len(spool.batch(after=0).records) == BATCH_BYTES // 100_000
    assert [(r.sequence, r.measurement.value) for r in spooled(spool)] == [(v + 1, v) for v in range(12)]


def test_a_record_above_the_cap_travels_alone_and_blocks_nothing(spool):
    spool.save(JOB, [record(0, padding=BATCH_BYTES + 1), record(1)])

    assert [len(spool.batch(after=after).records) for after in (0, 1, 2)] == [1, 1, 0]


def test_what_was_not_acknowledged_keeps_its_epoch_and_number_across_a_restart(spool, tmp_path):
    spool.save(JOB, map(record, range(3)))
    spool.acknowledge(2)

    with reopened(tmp_path) as again:
        assert again.batch(after=0).epoch == spool.epoch
        assert [(r.sequence, r.measurement.value) for r in spooled(again)] == [(3, 2)]
        assert again.open_jobs() == [JOB]


def test_an_emptied_spool_reuses_no_number_and_reopens_in_a_new_epoch(spool, tmp_path):
    spool.save(JOB, [record(0)])
    spool.acknowledge(1)
    spool.save(JOB, [record(1)])
    assert [r.sequence for r in spooled(spool)] == [2]
    spool.acknowledge(2)

    with reopened(tmp_path) as again:
        assert again.epoch != spool.epoch


def test_an_ending_closes_its_job_and_is_known_until_acknowledged(spool):
    spool.save(JOB, [Record(job=KEY, ending=Ending())])
    assert (spool.open_jobs(), spool.ended_jobs()) == ([], [KEY])

    spool.acknowledge(1)
    assert spool.ended_jobs() == []


def test_a_full_disk_is_named_and_saves_no_part_of_a_write(spool):
    spool._db.execute("PRAGMA max_page_count = 20")

    with pytest.raises(StateError, match="disk is full"):
        spool.save(JOB, [record(0), record(1, padding=200_000)])

    assert (spooled(spool), spool.open_jobs()) == ([], [])


def test_an_acknowledgement_that_cannot_be_written_leaves_the_records_to_be_sent_again(spool):
    spool.save(JOB, [record(7)])

    with unwritable(spool):
        spool.acknowledge(1)

    assert [r.sequence for r in spooled(spool)] == [1]


def test_a_newer_format_is_refused(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "spool.db")) as database:
        database.execute(f"PRAGMA user_version = {FORMAT + 1}")

    with pytest.raises(StateError, match="newer agent"):
        reopened(tmp_path)


def test_the_room_of_a_backlog_is_given_back_and_its_numbers_are_not(spool, tmp_path):
    spool.save(JOB, [record(n, padding=10_000) for n in range(2000)])

    spool.acknowledge(2000)

    assert sum(path.stat().st_size for path in tmp_path.glob("spool.db*")) < 2**20
    spool.close()
    with reopened(tmp_path) as again:
        again.save(JOB, [record(0)])
        assert ([each.sequence for each in spooled(again)], again.mended_at) == ([2001], None)


def test_an_earlier_release_would_send_what_is_left_under_the_same_epoch(spool, tmp_path):
    def stored_epoch():
        with contextlib.closing(sqlite3.connect(tmp_path / "spool.db")) as db:
            return db.execute("SELECT value FROM epoch").fetchone()[0]

    spool.save(JOB, [record(1), record(2)])
    spool.close()
    with reopened(tmp_path) as again:
        again.save(JOB, [record(3)])
        for sequence in (1, 2):
            again.acknowledge(sequence)
            assert stored_epoch() == again.batch(after=0).epoch
