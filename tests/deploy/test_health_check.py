"""What the health check makes of the agent's cache. tests/system/test_slurm_drains.py runs it under Slurm."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from agent.standing import StandingFile
from rackproof.v1.agent_pb2 import Standing

SCRIPT = Path(__file__).parents[2] / "deploy/slurm/rackproof-health-check"
REASON = 'rackproof: ib: "$(touch x)" `touch x` * State=RESUME [finding 7]'
DRAIN = ["update", "NodeName=n1", "State=DRAIN", f"Reason={REASON}"]
UNDRAIN = ["update", "NodeName=n1", "State=UNDRAIN"]


def check(folder, sinfo="idle|none", step_seconds=20, stuck=False):
    """Its exit status, what it printed, and the arguments that scontrol got."""
    (folder / "rows").write_text(f"{sinfo}\n")
    programs = {"sinfo": "exec sleep 600" if stuck else "cat rows", "scontrol": 'printf "%s\\n" "$@" >>asked'}
    for name, body in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    (folder / "asked").write_text("")
    environment = {"SLURM_BIN": str(folder), "SLURMD_NODENAME": "n1", "STEP_SECONDS": str(step_seconds)}
    done = subprocess.run(
        [SCRIPT, folder], env=environment, cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.stderr == "" and not (folder / "x").exists()
    return done.returncode, done.stdout.strip(), (folder / "asked").read_text().splitlines()


def cache(folder, state, reason=REASON):
    StandingFile(folder).keep(Standing(state=f"STATE_{state.upper()}", reason=reason), "n1")


@pytest.mark.parametrize(
    ("standing", "sinfo", "status", "asked"),
    [
        ("healthy", "idle|none", 0, []),
        ("draining", "mixed|none", 1, DRAIN),
        ("draining", "idle+drain|RMA 77", 1, []),
        ("draining", "down|Not responding", 1, []),
        ("draining", "idle+reboot_requested|none", 1, []),
        ("drained", f"idle+drain|{REASON}", 1, []),
        ("drained", "idle|none", 0, []),
        ("resuming", f"idle+drain|{REASON}\nidle+drain|{REASON}", 0, UNDRAIN),
        ("resuming", f"idle+drain|{REASON} : reboot issued", 0, UNDRAIN),
        ("resuming", f"down+drain+reboot_issued|{REASON} : reboot issued", 0, []),
        ("resuming", f"idle+drain|{REASON} RMA 77", 0, []),
        ("resuming", f"idle+drain|{REASON}\nRMA 77", 0, []),
        ("resuming", "idle+drain|RMA 77", 0, []),
    ],
)
def test_it_does_what_the_collector_decided_unless_an_administrator_has_acted(
    tmp_path, standing, sinfo, status, asked
):
    cache(tmp_path, standing, "" if standing == "resuming" else REASON)

    found, said, called = check(tmp_path, sinfo)

    assert (found, called) == (status, asked)
    assert said == REASON if status else said.startswith("rackproof: healthy")


def test_a_cache_that_is_stale_damaged_or_of_a_stopped_agent_is_healthy(tmp_path):
    with subprocess.Popen(["true"]) as gone:
        pass
    now, pid = int(time.time()), os.getpid()
    good = f"1 draining {now} {pid} n1 {REASON}\n"
    (tmp_path / "standing").write_text(good)
    assert check(tmp_path) == (1, REASON, DRAIN)

    for damaged in [
        good.replace(str(now), str(now - 121)),
        good.replace(str(now), str(now + 3600)),
        good.replace(str(now), "now[$(touch${IFS}x)]"),
        good.replace(f" {pid} ", f" {gone.pid} "),
        good.replace(" n1 ", " n2 "),
        good.replace(" n1 ", " ALL "),
        good.replace("1 draining", "2 draining"),
        good.replace("ib:", "\x1b[2J"),
        good.replace("ib:", "\0"),
        good.replace("ib:", "x" * 10**6),
        good.replace(REASON, "an administrator's words"),
        good.replace(f" {REASON}", ""),
        good + good,
        good[:-10],
        "",
    ]:
        (tmp_path / "standing").write_text(damaged)
        status, said, asked = check(tmp_path)
        assert (status, asked) == (0, []) and said.startswith("rackproof: healthy"), damaged[:200]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("elsewhere")])
def test_only_a_plain_file_is_read_and_a_pipe_does_not_hang_it(tmp_path, make):
    cache(tmp_path, "draining")
    (tmp_path / "standing").rename(tmp_path / "elsewhere")
    make(tmp_path / "standing")

    assert check(tmp_path, step_seconds=600) == (0, "rackproof: healthy", [])


def test_it_changes_nothing_and_does_not_wait_when_slurm_does_not_answer(tmp_path):
    cache(tmp_path, "draining")

    assert check(tmp_path, step_seconds=2, stuck=True) == (1, REASON, [])
