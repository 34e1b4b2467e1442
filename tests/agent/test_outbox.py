import os
import resource

import pytest

from agent.jobs import outbox
from agent.jobs.outbox import Outbox
from agent.runtimes.environment import environment_fingerprint
from rackproof.redaction import is_secret, secret_values
from rackproof.v1.common_pb2 import Runtime
from tests.agent.parts import within_memory


class Log:
    def __init__(self, folder):
        self._folder = folder
        (folder / "job/logs").mkdir(parents=True)
        self.restart()

    def restart(self):
        self._outbox = Outbox(self._folder / "job", self._folder / "out", ["hf_hidden"])

    def copy_after(self, data, *, final=False):
        with (self._folder / "job/logs/rank-0.log").open("ab") as file:
            file.write(data)
        self._outbox.copy_logs(final=final)
        return (self._folder / "out/logs/rank-0.log").read_bytes()


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


def test_a_secret_that_is_written_in_two_pieces_never_reaches_the_copy(log):
    assert log.copy_after(b"one\ntoken hf_hi") == b"one\n"
    assert (
        log.copy_after(b"dden\n\xff last hf_hidden", final=True) == b"one\ntoken [secret]\n\xff last [secret]"
    )


def test_a_long_log_keeps_whole_lines_of_its_head_and_tail_and_counts_the_rest(log, monkeypatch):
    monkeypatch.setattr(outbox, "LOG_HEAD_BYTES", 10)
    monkeypatch.setattr(outbox, "LOG_TAIL_BYTES", 10)

    assert log.copy_after(b"".join(b"%03d\n" % number for number in range(100))) == b"000\n001\n"
    assert log.copy_after(b"", final=True) == b"000\n001\n[384 bytes left out]\n098\n099\n"


def test_a_restarted_agents_copy_continues_the_first(log):
    log.copy_after(b"one hf_hidden\n")

    log.restart()

    assert log.copy_after(b"two\n", final=True) == b"one [secret]\ntwo\n"


def test_an_artifact_that_links_out_of_the_jobs_folder_is_refused(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "private").write_text("mine")
    (tmp_path / "job/result").symlink_to(tmp_path / "private")

    with pytest.raises(ValueError, match="not a file in the job's folder"):
        Outbox(tmp_path / "job", tmp_path / "out", []).add_artifact(tmp_path / "job/result")


def test_secrets_are_told_from_settings_by_name():
    assert all(map(is_secret, ["HF_TOKEN", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "db_password"]))
    assert not any(map(is_secret, ["TOKENIZERS_PARALLELISM", "MAX_TOKENS", "NCCL_IB_PKEY", "PATH"]))


def test_a_password_in_a_url_stays_out_of_logs_and_of_the_fingerprint():
    environment = {"https_proxy": "http://me:s3cret!@proxy.example:3128", "HF_TOKEN": "hf_hidden"}

    fingerprint = environment_fingerprint(Runtime(environment=environment))

    assert secret_values(environment) == ["hf_hidden", "s3cret!"]
    assert secret_values({"URLS": f"ssh://builder@host https://{'t' * 20}@host"}) == ["t" * 20]
    assert fingerprint["env.https_proxy"] == "http://me:[secret]@proxy.example:3128"
    assert "env.HF_TOKEN" not in fingerprint


def test_a_long_line_is_cut_after_its_secrets_are_blanked(log):
    start = b"x" * (outbox.LONGEST_LINE - 4)

    assert log.copy_after(start + b"hf_hidden\nnext\n") == start + b"[sec [4 bytes left out]\nnext\n"


def test_a_copy_that_a_full_disk_cut_short_is_made_whole(log, tmp_path):
    log.copy_after(b"one\n")
    with (tmp_path / "job/logs/rank-0.log").open("ab") as file:
        file.write(b"two\n")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (6, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            log.copy_after(b"")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert log.copy_after(b"three\n") == b"one\ntwo\nthree\n"


def test_a_runaway_log_takes_little_memory_and_gives_its_middle_back_to_the_disk(log, tmp_path):
    log.copy_after(b"first\n")
    path = tmp_path / "job/logs/rank-0.log"
    with path.open("r+b") as file:
        file.seek(2**35)
        file.write(b"x" * 2**22)
        file.truncate(2**36)

    with within_memory(2**25):
        copy = log.copy_after(b"\nlast\n", final=True)

    assert copy == b"first\n[%d bytes left out]\nlast\n" % (2**36 - 5)
    assert path.stat().st_blocks * 512 < 2**21


def test_an_artifact_over_the_limit_is_refused(tmp_path):
    (tmp_path / "trace").touch()
    os.truncate(tmp_path / "trace", 4 * 2**30 + 1)

    with pytest.raises(ValueError, match="'trace' is over 4 GiB"):
        Outbox(tmp_path, tmp_path / "out", []).add_artifact(tmp_path / "trace")


def test_an_artifact_of_one_long_line_loses_its_secrets_in_little_memory(tmp_path):
    piece = b"x" * (2**20 - 10) + b"hf_hidden"  # Each lies a byte further across a mebibyte's end.
    (tmp_path / "trace").write_bytes(b"0123456789" + piece * 20)

    with within_memory(2**23):
        Outbox(tmp_path, tmp_path / "out", ["hf_hidden"]).add_artifact(tmp_path / "trace")

    blanked = piece.replace(b"hf_hidden", b"[secret]")
    assert (tmp_path / "out/artifacts/trace").read_bytes() == b"0123456789" + blanked * 20
