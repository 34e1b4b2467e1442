import shutil
import subprocess
from pathlib import Path

import pytest

import deploy
from tests.lab import needs
from tests.lab.cluster import BIN

FILES = Path(deploy.__file__).with_name("systemd")


def verify(unit):
    needs.programs("systemd-analyze")
    # It checks that the command exists, and this host has ours elsewhere.
    unit.write_text(unit.read_text().replace("ExecStart=/usr/local/bin/", f"ExecStart={BIN}/"))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, check=False)
    # An unknown key is only a warning, with status 0.
    return done.returncode, [line for line in done.stderr.splitlines() if "rackproof" in line]


@pytest.mark.parametrize("name", ["rackproof-agent.service", "rackproof-collector.service"])
def test_systemd_has_nothing_to_say_of_the_units(tmp_path, name):
    assert verify(Path(shutil.copy(FILES / name, tmp_path))) == (0, [])


def test_nor_of_the_strict_drop_in_though_it_would_of_a_misspelt_one(tmp_path):
    unit = Path(shutil.copy(FILES / "rackproof-agent.service", tmp_path))
    drop_in = tmp_path / "rackproof-agent.service.d" / "strict.conf"
    drop_in.parent.mkdir()
    shutil.copy(FILES / "strict.conf", drop_in)
    assert verify(unit) == (0, [])

    drop_in.write_text(drop_in.read_text().replace("Privileges", "Priviledges"))
    assert verify(unit)[1]


def test_sysusers_makes_two_users_and_gives_the_agents_the_gpus_groups(tmp_path):
    needs.programs("systemd-sysusers")
    needs.root("to own the files of users")
    (tmp_path / "etc").mkdir()

    subprocess.run(["systemd-sysusers", f"--root={tmp_path}", *FILES.glob("*.sysusers")], check=True)

    users = dict(line.split(":x:") for line in (tmp_path / "etc/passwd").read_text().splitlines())
    members = {
        line.split(":")[0]: line.split(":")[3] for line in (tmp_path / "etc/group").read_text().split()
    }
    assert users.keys() == {"rackproof", "rackproof-collector"}
    assert (members["render"], members["video"]) == ("rackproof", "rackproof")
