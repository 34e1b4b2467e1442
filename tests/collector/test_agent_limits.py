"""What one agent can make the collector hold."""

import os

import grpc
import pytest

from collector.exporter.exporter import Exporter
from collector.model import Verdict
from collector.server import limits
from rackproof.telemetry import MOST_SERIES
from rackproof.v1 import agent_pb2 as pb
from rackproof.v1.common_pb2 import Device
from tests.collector.streams import Aborted, Streams

HUGE = {"fact": "x" * limits.DESCRIPTION_BYTES}


@pytest.fixture
def rig(tmp_path):
    with Streams(tmp_path, "ab") as two:
        yield two


def test_a_node_that_says_too_much_of_itself_is_refused_and_none_of_it_is_kept(rig):
    rig.hang_up("a")
    rig.connect("a", labels=HUGE)
    rig.send("b", telemetry=pb.Telemetry(hardware=pb.Telemetry.Hardware(fingerprint=HUGE)))

    for node in [*rig.core.fleet.values(), *rig.core.nodes.all()]:
        code, details = rig.streams[node.name].status
        assert code is grpc.StatusCode.OUT_OF_RANGE
        assert "take 257 KiB, and the limit is 256 KiB" in details
        assert not (node.connected or node.labels or node.fingerprint)


def test_a_node_with_a_thousand_virtual_ports_is_welcome_and_a_change_in_them_is_stored(rig):
    ports = [
        Device(kind="nic", name=f"mlx5_{n}", model="MT4126", attributes={"state": "UP"}) for n in range(1000)
    ]
    facts = {f"{port.name}.{fact}": "28.39.1002" for port in ports for fact in ("firmware", "rate", "mtu")}

    rig.connect("a", inventory=ports, fingerprint=facts)
    rig.send("a", offer=pb.Offer(inventory=ports[1:]))
    rig.restart()

    assert (rig.core.fleet["a"].inventory, rig.core.fleet["a"].fingerprint) == (ports[1:], facts)


def test_an_offer_that_is_too_large_ends_its_job_and_blames_nobody(rig):
    run = rig.submit("a")
    offer = pb.Offer(job=rig.core.fleet["a"].holding, fingerprint=HUGE)

    rig.send("b", offer=offer)
    rig.live(1)
    assert rig.outcome(run) is None
    rig.send("a", offer=offer)
    rig.live(1)

    judgement = rig.outcome(run).nodes["a"]
    assert judgement.verdict is Verdict.INCONCLUSIVE and "the limit is 256 KiB" in judgement.reasons[0]


def test_series_stop_at_their_limits_however_they_come_and_go(rig):
    run, key = rig.start_job("a")
    ids = range(3000)

    for turn in range(2):
        names = [f"s{turn}_{i}" + "x" * (300 if i == 0 else 0) for i in ids]
        series = [pb.Series(id=i, metric=names[i]) for i in ids]
        rig.send("a", samples=pb.Samples(job=key, series=series, ids=ids, values=ids, activity="y" * 999))
        series = [pb.Series(id=i, metric="GPU_POWER_WATTS", labels=[names[i]]) for i in ids]
        rig.send("a", telemetry=pb.Telemetry(series=series, ids=ids, values=ids))

    [job] = run.jobs
    assert len(job.samples) == limits.SAMPLE_SERIES and max(map(len, job.samples)) < 10
    assert job.activity == "y" * 200
    lines = [line for line in Exporter(rig.core).render().split(b"\n") if line.startswith(b"rackproof_gpu_")]
    assert len(lines) == MOST_SERIES and max(map(len, lines)) < 160


def refusal(rig, **piece):
    with pytest.raises(Aborted) as aborted:
        rig.upload("a", **piece)
    code, details = aborted.value.args
    assert code is grpc.StatusCode.INVALID_ARGUMENT, "every release of the agent gives up at this one"
    return details


def test_a_file_stops_at_its_limit_and_a_job_at_its_own_even_across_a_restart(rig):
    _, key = rig.start_job("ab")
    folder = rig.core.files.folder(key.id, key.attempt, "a")
    almost = (
        {"logs/0": 2**26 - 1}
        | {f"artifacts/{n}": 2**33 - 1 for n in range(3)}
        | {"artifacts/3": 2**33 - 2**26}
    )
    for name, size in almost.items():
        rig.upload("a", job=key, name=name)
        os.truncate(folder / name, size)  # Sparse, so they take no room.
    rig.restart()

    for name, limit in (("logs/0", "64 MiB."), ("artifacts/0", "8 GiB.")):
        assert refusal(rig, job=key, name=name, offset=almost[name], data=b"xy").endswith(f"at most {limit}")
        for _ in range(2):
            assert rig.upload("a", job=key, name=name, offset=almost[name], data=b"x") == almost[name] + 1
    assert "at most 8 GiB" in refusal(rig, job=key, name="artifacts/huge", data=b"x", size=2**33 + 1)
    assert "at most 32 GiB for one job" in refusal(rig, job=key, name="logs/1", data=b"xyz")
    assert not (folder / "logs/1").exists()
    assert rig.upload("a", job=key, name="logs/1", data=b"xy") == 2
    assert rig.upload("b", job=key, name="logs/1", data=b"xyz") == 3


def test_the_files_that_a_job_declares_are_those_that_it_may_upload(rig, monkeypatch):
    monkeypatch.setattr(limits, "JOB_FILES", 2)
    _, key = rig.start_job("a")
    kept = {"logs/z": 0, "artifacts/a": 0}

    for name in [*kept, *kept]:
        rig.upload("a", job=key, name=name)
    rig.complete("a", key, files=kept | {"artifacts/b": 0})

    assert "at most 2 files" in refusal(rig, job=key, name="artifacts/b")
    assert rig.core.runs.files_of(key.id) == {"a": kept}
    assert rig.upload("a", job=rig.start_job("a")[1], name="artifacts/b") == 0


@pytest.mark.parametrize("epoch", ["e" * 3000, "\0"], ids=["long", "nul"])
def test_an_epoch_that_postgresql_could_not_store_ends_only_its_stream(rig, epoch):
    rig.send("a", records=pb.Records(epoch=epoch))

    assert rig.streams["a"].status[0] is grpc.StatusCode.INVALID_ARGUMENT
