import os
import subprocess
import sys

from agent.spool.room import Room
from tests.lab import needs

_FILLED_MID_JOB = """
import os, shutil, sys
from pathlib import Path
from agent.spool import Spool
from agent.spool.room import Room
from tests.agent.parts import spooled
from tests.agent.test_spool import JOB, record

state = Path(sys.argv[1])
spool = Spool(state / "spool.db")
room = Room(state, spool)
assert not room.refusal()
with (state / "filler").open("w") as file:
    os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(state).free)
print(room.refusal())
spool.save(JOB, [record(value, padding=100) for value in range(5000)])
print(len(spooled(spool)), bool(room.refusal()))
"""


def test_a_growing_backlog_costs_samples_first_and_then_jobs_and_each_change_is_logged(
    tmp_path, spool, caplog
):
    caplog.set_level("INFO")
    room, artifact = Room(tmp_path, spool, limit=10 * 2**20), tmp_path / "outbox/job-1/artifacts/trace"
    artifact.parent.mkdir(parents=True)
    artifact.touch()

    def with_backlog(mebibytes):
        os.truncate(artifact, mebibytes * 2**20)
        shown = {metric.exported_name: value for (metric, _), value in room.samples().items()}
        return (
            shown["rackproof_spool_dropping_samples"],
            shown["rackproof_spool_refusing_jobs"],
            room.refusal(),
        )

    assert [with_backlog(size) for size in (7, 8, 9)] == [(0, 0, ""), (1, 0, ""), (1, 0, "")]
    *flags, refusal = with_backlog(11)
    assert flags == [1, 1] and "11.0 MiB waits for the collector, and --spool-limit is 10.0 MiB" in refusal
    assert with_backlog(0) == (0, 0, "")
    assert [record.levelname for record in caplog.records] == ["WARNING", "ERROR", "INFO"]


def test_a_disk_that_fills_during_a_job_still_takes_its_measurements_and_no_new_job(tmp_path):
    needs.namespaces()
    on_a_small_disk = 'mount -t tmpfs -o size=40m none "$0" && exec "$@" "$0"'
    command = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        on_a_small_disk,
        tmp_path,
        sys.executable,
        "-c",
        _FILLED_MID_JOB,
    ]

    refusal, after = subprocess.check_output(command, text=True).splitlines()

    assert f"the disk of {tmp_path} has 0 B free" in refusal
    assert after == "5000 True"
