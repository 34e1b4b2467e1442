import sys
from unittest.mock import Mock

import pytest

from agent.jobs.journal import Journal
from agent.jobs.outbox import Outbox
from agent.jobs.supervisor import Supervisor
from agent.runtimes.environment import environment_fingerprint
from agent.runtimes.pool import Runtimes, RuntimeSettings
from agent.runtimes.secrets import Secrets
from agent.spool import OpenJob
from rackproof.v1.common_pb2 import Runtime
from tests.agent.parts import request, spooled
from workloads.rank.errors import Unprepared


@pytest.fixture(autouse=True)
def _no_secret_of_the_machines(monkeypatch):
    for name in ("HF_TOKEN", "CREDENTIALS_DIRECTORY"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    "saved",
    [
        b"hf_a#b=c",
        b"  hf_a#b=c \r\n\r\n",
        "hf_a#b=c\r\n".encode("utf-8-sig"),
        "hf_a#b=c\r\n".encode("utf-16"),
        "\u200bhf_a#b=c\xa0".encode(),
        b'"hf_a#b=c"\n',
        b"# For the hub.\nexport HF_TOKEN='hf_a#b=c'  # Mine.\nOTHER=1\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "HF_TOKEN").write_bytes(saved)

    assert Secrets(tmp_path).read(["HF_TOKEN"]) == {"HF_TOKEN": "hf_a#b=c"}


def test_the_folder_comes_before_systemds_credentials_and_those_before_the_environment(tmp_path, monkeypatch):
    systemd = tmp_path / "credentials"
    systemd.mkdir()
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(systemd))
    for name in "ABC":
        monkeypatch.setenv(name, "from the environment")
    for path in (systemd / "A", systemd / "b", tmp_path / "A"):
        path.write_text("from systemd" if path.parent == systemd else "from the folder")

    found = Secrets(tmp_path).read("ABC")

    assert found == {"A": "from the folder", "B": "from systemd", "C": "from the environment"}


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (None, "no value for the secret HF_TOKEN. Save it in a file"),
        (b"\n", "no value for the secret HF_TOKEN"),
        (b"abc", "HF_TOKEN has under 6 characters"),
        (b"\x89PNG\r\n\x1a\n", "is not text"),
    ],
)
def test_a_secret_that_cannot_be_used_is_named(tmp_path, saved, words):
    if saved:
        (tmp_path / "HF_TOKEN").write_bytes(saved)

    with pytest.raises(Unprepared, match=words):
        Secrets(tmp_path).read(["HF_TOKEN"])


def test_a_named_secret_is_in_no_fingerprint_whatever_its_name(monkeypatch):
    monkeypatch.setenv("NCCL_LICENCE", "licence-1")
    monkeypatch.setenv("NCCL_NOTE", "uses licence-1")

    fingerprint = environment_fingerprint(Runtime(secrets=["NCCL_LICENCE"]), ["licence-1"])

    assert "env.NCCL_LICENCE" not in fingerprint and fingerprint["env.NCCL_NOTE"] == "uses [secret]"


@pytest.mark.parametrize(
    ("written", "uploaded"),
    [(b"a\nhf_hidden b", b"a\n[secret] b"), (b"\0hf_hidden", b"\0hf_hidden"), (b"", b"")],
)
def test_an_artifact_is_blanked_only_if_it_is_text(tmp_path, written, uploaded):
    (tmp_path / "result").write_bytes(written)

    Outbox(tmp_path, tmp_path / "out", ["hf_hidden"]).add_artifact(tmp_path / "result")

    assert (tmp_path / "out/artifacts/result").read_bytes() == uploaded


def test_a_restarted_agent_uploads_no_log_that_may_hold_a_secret_which_it_no_longer_has(tmp_path, spool):
    journal = Journal(OpenJob(request(runtime=Runtime(secrets=["HF_TOKEN"])), [], {}), "n1", tmp_path, spool)
    journal.open()
    journal.log_path("rank 0").write_text("hf_the_old_one\n")

    Supervisor(tmp_path, Mock(), Runtimes(tmp_path, RuntimeSettings(sys.executable)), spool, Mock(), Mock())

    assert "restarted" in spooled(spool)[-1].ending.message
    assert list(tmp_path.rglob("*.log")) == []


def test_a_log_that_links_out_of_the_jobs_folder_is_not_copied(tmp_path):
    (tmp_path / "job/logs").mkdir(parents=True)
    (tmp_path / "private").write_text("mine\n")
    (tmp_path / "job/logs/rank-0.log").symlink_to(tmp_path / "private")
    outbox = Outbox(tmp_path / "job", tmp_path / "out", [])

    outbox.copy_logs(final=True)

    assert outbox.sizes() == {}
