import json
import os

import pytest

from agent.jobs.journal import Journal
from agent.spool import BATCH_BYTES, OpenJob
from rackproof.causes import Cause
from rackproof.state import StateError
from rackproof.v1.common_pb2 import Runtime
from tests.agent.parts import request, spooled, unwritable, within_memory
from workloads.rank.errors import LinkFailed
from workloads.rank.events import EventWriter


@pytest.fixture
def journal(tmp_path, spool):
    job = OpenJob(request(runtime=Runtime(environment={"HF_TOKEN": "hf_hidden"})), ["a", "b"], {})
    opened = Journal(job, "a", tmp_path, spool)
    opened.open()
    return opened


def line(event, **fields):
    return json.dumps({"event": event, **fields}) + "\n"


def latency(value, **fields):
    usual = {"metric": "latency", "labels": {}, "devices": {}, "ceiling": None}
    return line("measurement", value=value, **{**usual, **fields})


def append(journal, text):
    with journal.events_path("rank 0").open("a") as file:
        file.write(text)


def values(spool):
    return [record.measurement.value for record in spooled(spool) if record.HasField("measurement")]


def test_a_measurement_gets_its_declared_unit_and_the_nodes_of_its_scope(journal, spool):
    append(journal, latency(0.5, labels={"size": "8"}))

    assert journal.close().cause is Cause.COMPLETED

    found = spooled(spool)[0].measurement
    assert (found.value, found.unit, found.nodes, found.labels) == (0.5, "seconds", ["a", "b"], {"size": "8"})
    assert not found.HasField("ceiling") and not journal.folder.exists()


def test_a_half_written_line_waits_for_its_other_half(journal, spool):
    append(journal, latency(1) + latency(2)[:20])
    journal.read()
    assert values(spool) == [1]

    append(journal, latency(2)[20:])
    journal.read()
    assert (values(spool), journal.failures) == ([1, 2], [])


def test_a_restarted_agent_reads_on_without_repeats_and_finds_earlier_artifacts(journal, spool, tmp_path):
    (journal.folder / "curve.csv").write_text("12345")
    append(journal, line("artifact", path=str(journal.folder / "curve.csv")) + latency(1))
    journal.read()
    append(journal, latency(2))

    Journal(spool.open_jobs()[0], "a", tmp_path, spool).close()

    assert values(spool) == [1, 2]
    assert spooled(spool)[-1].ending.files == {"artifacts/curve.csv": 5}


@pytest.mark.parametrize(
    "bad",
    [
        pytest.param("{oops\n", id="no JSON"),
        pytest.param("[1]\n", id="no object"),
        pytest.param("[" * 100_000 + "\n", id="nested too deep"),
        pytest.param(latency(float("nan")), id="NaN"),
        pytest.param(latency(10**400), id="beyond a float"),
        pytest.param(latency("3"), id="text"),
        pytest.param(latency(3, metric="speed"), id="undeclared"),
        pytest.param(latency(3, labels={"op": "x" * 300_000}), id="too long"),
        pytest.param(line("error", cause="completed", message="", devices=[]), id="error without a fault"),
        pytest.param(line("artifact", path="../../spool.db"), id="artifact from elsewhere"),
    ],
)
def test_a_bad_event_is_no_pass_and_costs_no_other_measurement(journal, spool, bad):
    append(journal, latency(1) + bad + latency(2))

    assert journal.close().cause is Cause.INCOMPLETE
    assert values(spool) == [1, 2]


def test_an_ending_holds_no_secret_and_nothing_that_cannot_be_sent(journal, spool):
    append(journal, line("error", cause="link_failed", message="hf_hidden \udcff", devices=["mlx\udcff"]))

    journal.close()

    [record] = spooled(spool)
    assert (record.ending.message, record.ending.devices) == ("[secret] ?", ["mlx?"])


def test_measurements_that_met_a_full_disk_are_spooled_once_when_there_is_room(journal, spool):
    append(journal, latency(1))
    with unwritable(spool):
        with pytest.raises(StateError):
            journal.read()
        append(journal, latency(2))
        with pytest.raises(StateError):
            journal.close()
        assert [path.name for path in journal.folder.iterdir()] == ["events"]

    journal.close()

    assert values(spool) == [1, 2]
    assert len(spool.ended_jobs()) == 1


def test_measurements_that_met_a_full_disk_outlive_the_agent(journal, spool, tmp_path):
    append(journal, latency(1))
    with unwritable(spool), pytest.raises(StateError):
        journal.close()

    Journal(spool.open_jobs()[0], "a", tmp_path, spool).close()

    assert values(spool) == [1]


@pytest.mark.parametrize(("size", "kept"), [(2**25, [1, 2]), (2**36, [1])])
def test_a_huge_line_is_never_held_in_memory(journal, spool, size, kept):
    append(journal, latency(1))
    os.truncate(journal.events_path("rank 0"), size)
    append(journal, "\n" + latency(2))

    with within_memory(2**22):
        failure = journal.close()

    assert failure.cause is Cause.INCOMPLETE and "over 256 KiB long" in failure.message
    assert values(spool) == kept


def test_a_flood_of_errors_gives_an_ending_that_fits_a_batch_and_hides_no_graver_one(journal, spool):
    for number in range(1200):
        devices = [f"{number}-{index}" + "x" * 1000 for index in range(5)]
        append(journal, line("error", cause="incomplete", message="m" * 3000, devices=devices))
    append(journal, line("error", cause="link_failed", message="down", devices=["x" * 200] * 1000))

    assert journal.close().cause is Cause.LINK_FAILED
    assert len(journal.failures) == 501 and spooled(spool)[0].ByteSize() < BATCH_BYTES


def test_a_line_that_a_full_disk_cut_short_does_not_swallow_the_ranks_reason(journal, monkeypatch):
    events, write = EventWriter(journal.events_path("rank 0")), os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda file, data: write(file, data[:5]))
        with pytest.raises(OSError, match="No space"):
            events.write("pulse")
    events.error(LinkFailed("down"))

    journal.read()

    assert journal.gave_reason == {"rank 0"}
