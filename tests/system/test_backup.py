"""A backup under load, and the fleet's return from it. Each test runs on both databases."""

import gzip
import io
import shutil
import signal
import tarfile

import grpc
import pytest

from collector.cli.client import connect
from rackproof.v1.operator_pb2 import WatchRunRequest
from tests.lab.cluster import Cluster, values
from tests.web.client import fetch


def where(cluster):
    database = ["--database", cluster.postgres.url_for(cluster.folder)] if cluster.postgres else []
    return ["--state", cluster.config.parent, *database]


def test_a_backup_of_a_busy_collector_brings_the_fleet_back_on_the_other_database(
    cluster, tmp_path, postgres
):
    cluster.join("n1", "n2")
    cluster.run("scripted", "--nodes", "n1", do="artifact", count=50)
    cluster.run("scripted", "--nodes", "n2", do="raise", expect=1)
    cluster.cli("drain", "n2", "--reason", "ticket «77»", expect=0)
    questions = [("show", 1), ("show", 2), ("logs", 1), ("token", "list")]
    before = [cluster.json(*question, expect=None) for question in questions]
    going = cluster.schedule("scripted", "--nodes", "n1", count=3, gate=tmp_path / "gate")
    cluster.await_measurements(going, 3)

    made = cluster.json("backup", tmp_path, *where(cluster))

    assert (made["nodes"], made["runs"]) == (2, 3)
    [archive] = tmp_path.glob("rackproof-*.tar.gz")
    assert archive.stat().st_mode & 0o777 == 0o600
    cluster.kill("collector", signal.SIGKILL)
    shutil.rmtree(cluster.config.parent)
    (tmp_path / "gate").touch()

    other = [] if cluster.postgres else ["--database", postgres.url_for(archive)]
    cluster.postgres = None
    said = cluster.cli("restore", archive, *where(cluster), *other, expect=0).stdout
    assert said.startswith("Restored 2 nodes and 3 runs as of ")
    assert (cluster.config.parent / "collector.db").exists() != bool(other)
    cluster.serve(*other)

    assert values(cluster.show(going, "--wait", expect=0), "index") == [0, 1, 2, 3, 4, 5]
    cluster.await_states(n1="ready", n2="drained")
    assert [cluster.json(*question, expect=None) for question in questions] == before
    assert cluster.json("explain", "n2")["drained"]["reason"] == "ticket «77»"
    cluster.cli("artifacts", 1, "--out", tmp_path / "out", expect=0)
    assert next((tmp_path / "out").rglob("data.bin")).read_bytes() == bytes(range(256)) * 24_000
    assert cluster.run("scripted", "--nodes", "n2", do="segfault", expect=1)["id"] == "4"


@pytest.mark.sqlite
def test_a_bad_backup_or_place_is_refused_and_nothing_is_changed(cluster, tmp_path):
    good, state, fresh = tmp_path / "good", cluster.config.parent, tmp_path / "fresh"
    cluster.cli("backup", good, "--state", state, "--no-files", expect=0)
    content = good.read_bytes()
    (tmp_path / "cut").write_bytes(content[:-4])
    (tmp_path / "newer").write_bytes(
        gzip.compress(gzip.decompress(content).replace(b'"format": 1', b'"format": 9'))
    )
    with tarfile.open(tmp_path / "other", "w:gz") as other:
        other.addfile(tarfile.TarInfo("notes"), io.BytesIO())

    for arguments, message in [
        (["backup", good, "--state", state], "exists. Choose another name"),
        (["backup", state, "--state", state], "would be lost together"),
        (["backup", tmp_path / "x", "--state", fresh], "is no collector's state folder"),
        (["restore", good, "--state", state], "another collector is using"),
        (["restore", good, "--state", tmp_path], "is not empty"),
        (["restore", tmp_path / "absent", "--state", fresh], "No such file"),
        (["restore", tmp_path / "cut", "--state", fresh], "damaged or cut short"),
        (["restore", tmp_path / "newer", "--state", fresh], "from a newer collector"),
        (["restore", tmp_path / "other", "--state", fresh], "is not from `collector backup`"),
    ]:
        assert message in cluster.cli(*arguments, expect=2).stderr

    assert good.read_bytes() == content
    assert [path.name for path in fresh.iterdir()] == ["collector.lock"]


@pytest.mark.sqlite
def test_a_collector_starts_only_on_its_own_database_and_only_alone(tmp_path, postgres):
    postgres.execute("CREATE DATABASE fleet")
    url = postgres.url("fleet").replace("rackproof@", "rackproof:hunter2@")

    def refusal(state, *database):
        options = ["--state", state, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", *database]
        said = cluster.cli("serve", *options, expect=2).stderr
        assert "hunter2" not in said
        return said

    with Cluster(tmp_path) as cluster:
        state = cluster.serve("--database", url).config.parent
        assert "another collector is using this PostgreSQL" in refusal(tmp_path / "b", "--database", url)
        cluster.cli("backup", tmp_path / "copy", "--state", state, "--database", url, expect=0)

        # One that has lost its lock writes nothing more, even though the server is back.
        postgres.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'fleet'")
        cluster.cli("token", "create", expect=4)
        assert cluster.processes["collector"].wait(60) == 1
        assert "cannot go on" in cluster.log("collector")

        assert "whose state folder is not" in refusal(tmp_path / "b", "--database", url)
        assert "keeps its data in PostgreSQL" in refusal(state)
        assert "is empty, and" in refusal(state, "--database", postgres.url_for(tmp_path))
        anothers = postgres.url_for(tmp_path / "another")
        cluster.cli("restore", tmp_path / "copy", "--state", tmp_path / "d", "--database", anothers, expect=0)
        assert "is another collector's" in refusal(state, "--database", anothers)
        mixed = cluster.cli("backup", tmp_path / "mixed", "--state", state, "--database", anothers, expect=2)
        assert "is another collector's" in mixed.stderr
        assert 'database "fleat" does not exist' in refusal(
            state, "--database", url.replace("fleet", "fleat")
        )
        again = cluster.cli(
            "restore", tmp_path / "copy", "--state", tmp_path / "c", "--database", url, expect=2
        )
        assert "already holds a collector's data" in again.stderr
        cluster.cli("restore", tmp_path / "copy", "--state", tmp_path / "c", expect=0)
        assert "would leave behind" in refusal(tmp_path / "c", "--database", url)
        (tmp_path / "c" / "collector.db").unlink()
        assert "has lost its collector.db" in refusal(tmp_path / "c")


@pytest.mark.sqlite
def test_a_database_that_takes_no_more_connections_is_named_and_reads_work_again_afterwards(
    tmp_path, postgres
):
    postgres.execute("CREATE DATABASE crowded")
    with Cluster(tmp_path) as cluster:
        cluster.serve("--database", postgres.url("crowded"))
        postgres.execute("ALTER DATABASE crowded ALLOW_CONNECTIONS false")

        said = cluster.cli("runs", expect=4).stderr
        assert "cannot read the database" in said and "not currently accepting connections" in said
        assert "SELECT" not in said and "Is it running?" not in said
        with connect(cluster.config) as stub, pytest.raises(grpc.RpcError) as refusal:
            list(stub.WatchRun(WatchRunRequest(id="1")))
        assert refusal.value.code() is grpc.StatusCode.UNAVAILABLE
        page = fetch(cluster.http, "/runs")
        assert page.status == 503 and "cannot read its database" in page.text

        postgres.execute("ALTER DATABASE crowded ALLOW_CONNECTIONS true")
        assert cluster.json("runs") == []
