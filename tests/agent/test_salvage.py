"""Spools as a power cut, a failing disk or a copy leaves them."""

import contextlib
import random
import shutil
import sqlite3
from pathlib import Path

import pytest

from agent.spool import Damaged, Spool
from rackproof.causes import Cause
from rackproof.v1.agent_pb2 import Ending, Record
from rackproof.v1.common_pb2 import Measurement
from tests.agent.parts import KEY, spooled
from tests.agent.test_spool import JOB, record, reopened
from tests.soak import tearing

SERIALS = range(2**52 + 1, 2**52 + 401)
COMPLETED = Record(job=KEY, ending=Ending(cause=Cause.COMPLETED.to_proto()))


def snapshot(folder):
    """A copy while it is open is what a kill leaves."""
    return {path: path.read_bytes() for path in folder.glob("spool.*") if path.suffix != ".db-shm"}


def restore(files):
    for path, content in files.items():
        path.write_bytes(content)


def numbered(spool):
    """As the collector tells records apart."""
    found, after = {}, 0
    while (batch := spool.batch(after)).records:
        found |= {(batch.epoch, each.sequence): each for each in batch.records}
        after = batch.records[-1].sequence
    return found


def values(records):
    return [each.measurement.value for each in records if each.HasField("measurement")]


@pytest.mark.parametrize("way", tearing.WAYS)
@pytest.mark.parametrize("file", ["spool.db", "spool.db-wal"])
def test_damage_costs_only_the_records_that_it_touches_and_a_job_that_lost_some_is_no_pass(
    tmp_path, way, file
):
    for seed in range(5):
        folder = tmp_path / str(seed)
        folder.mkdir()
        with reopened(folder) as spool:
            spool.save(JOB, map(record, SERIALS[:300]))
        with reopened(folder) as spool:
            spool.acknowledge(50)
            for first in range(300, 400, 25):
                spool.save(JOB, map(record, SERIALS[first : first + 25]))
            spool.save(JOB, [COMPLETED])
            before, files = numbered(spool), snapshot(folder)
        restore(files)
        touched = tearing.tear(folder / file, way, random.Random(seed))

        with reopened(folder) as spool:
            after = numbered(spool)
            spool.save(JOB, [record(0)])
            assert not numbered(spool).keys() - after.keys() <= before.keys()

        kept = values(after.values())
        assert set(SERIALS[50:]) - touched <= set(kept)
        assert all(values([each]) == values([before[key]]) for key, each in after.items())
        causes = [Cause.from_proto(each.ending.cause) for each in after.values() if each.HasField("ending")]
        assert causes in ([], [Cause.COMPLETED if len(kept) == 350 else Cause.INCOMPLETE])


def test_a_spool_that_has_lost_its_latest_commit_says_so_and_reads_no_event_twice(tmp_path, caplog):
    with reopened(tmp_path) as spool:
        spool.save(JOB, [record(1)])
        earlier = (tmp_path / "spool.db-wal").read_bytes()
        spool.save(JOB, [record(2), record(3)])
        files = snapshot(tmp_path)
    restore(files | {tmp_path / "spool.db-wal": earlier})

    with reopened(tmp_path) as spool:
        assert (values(spooled(spool)), spool.open_jobs()) == ([1], [])
    with reopened(tmp_path) as spool:
        assert not spool.mended_at

    [said] = caplog.messages
    assert "its latest writes are missing. Records saved: 1; lost: 2." in said
    assert (tmp_path / "spool.damaged/spool.db-wal").read_bytes() == earlier


def test_a_file_that_is_no_spool_is_set_aside(tmp_path):
    (tmp_path / "spool.db").write_text("no database\n" * 100)

    with reopened(tmp_path) as spool:
        assert spool.mended_at and spool.is_empty()

    assert (tmp_path / "spool.damaged/spool.db").read_text() == "no database\n" * 100


def test_a_garbled_name_of_a_column_is_damage_too(tmp_path):
    with reopened(tmp_path) as spool:
        spool.save(JOB, [record(7)])
    path = tmp_path / "spool.db"
    path.write_bytes(path.read_bytes().replace(b"key TEXT", b"kez TEXT"))

    with reopened(tmp_path) as spool:
        spool.save(JOB, [COMPLETED])
        assert values(spooled(spool)) == [7]


def test_a_record_that_spans_pages_is_saved_from_a_spool_that_is_damaged_elsewhere(tmp_path):
    with reopened(tmp_path) as spool:
        spool.save(JOB, [Record(measurement=Measurement(metric="garble me")), record(7, padding=20_000)])
    path = tmp_path / "spool.db"
    path.write_bytes(path.read_bytes().replace(b"garble me", b"garbled!!"))

    with reopened(tmp_path) as spool:
        assert values(spooled(spool)) == [7]


def test_mending_that_is_cut_short_is_finished_at_the_next_start(tmp_path, monkeypatch):
    with reopened(tmp_path) as spool:
        spool.save(JOB, [record(7)])
        files = snapshot(tmp_path)
    restore(files | {tmp_path / "spool.db": b""})
    replace = Path.replace

    def die_at_the_last_step(path, target):
        if target.name == "spool.db":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", die_at_the_last_step)
        with pytest.raises(KeyboardInterrupt):
            reopened(tmp_path)

    with reopened(tmp_path) as spool:
        assert values(spooled(spool)) == [7]


def test_a_record_that_changes_while_the_spool_is_open_is_never_sent(spool, tmp_path):
    spool.save(JOB, [record(7)])
    with contextlib.closing(sqlite3.connect(tmp_path / "spool.db")) as database, database:
        database.execute("UPDATE records SET body = ?", [record(8).SerializeToString()])

    with pytest.raises(Damaged, match="checksum"):
        spool.batch(after=0)


def test_a_copy_shares_only_the_numbers_of_what_was_copied_and_leaves_the_open_job(tmp_path):
    (tmp_path / "original").mkdir()
    with reopened(tmp_path / "original") as original:
        original.save(JOB, [record(1)])
        shutil.copytree(tmp_path / "original", tmp_path / "copy")
        with reopened(tmp_path / "copy") as copy:
            assert copy.open_jobs() == []
            for spool in (original, copy):
                spool.save(JOB, [record(2)])

            assert numbered(original).keys() & numbered(copy).keys() == {(original.epoch, 1)}


def test_a_released_spool_is_salvaged_under_its_own_epoch(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "released/format-1/n1/spool.db", tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "spool.db")) as database, database:
        (epoch,) = database.execute("SELECT value FROM epoch").fetchone()
        first, *others = (number for (number,) in database.execute("SELECT sequence FROM records"))
        database.execute("UPDATE records SET body = x'ffff' WHERE sequence = ?", [first])

    with contextlib.closing(Spool(tmp_path / "spool.db")) as spool:
        assert others and list(numbered(spool)) == [(epoch, number) for number in others]


def test_a_header_that_forbids_writing_is_mended(tmp_path):
    with reopened(tmp_path) as spool:
        spool.save(JOB, [record(1)])
    with (tmp_path / "spool.db").open("r+b") as file:
        file.seek(18)
        file.write(b"\x82")

    with reopened(tmp_path) as spool:
        spool.save(JOB, [record(2)])
        assert values(spooled(spool)) == [1, 2]
