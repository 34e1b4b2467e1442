import json

import pytest

from agent.jobs.journal import Journal
from agent.spool import OpenJob
from rackproof.causes import Cause
from rackproof.state import StateError
from rackproof.v1.common_pb2 import Runtime
from tests.agent.parts import request, spooled, unwritable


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
