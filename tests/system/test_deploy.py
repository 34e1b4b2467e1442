"""`collector deploy` over real sshd into a guest with systemd: one node's whole life, in one boot."""

import json
import os
import socket
import subprocess

import pytest

from tests.lab import needs, releases, wheels
from tests.lab.cluster import Cluster, values, verdicts, wait_for
from tests.lab.guest import USER, Guest
from tests.lab.sshd import Sshd

PATIENCE = 900
UNIT = "rackproof-agent.service"
OWN_SETTINGS = "# Kept for the night shift.\ngpus: 0   # none yet\nlabel: {row: b}\n"
LABEL = "a 'b' $(touch /opt/run) \"c\""

# Its torch only tells where it was imported, which doctor repeats. The newer one is closed to others.
PREPARE = f"""
groupadd -f render
mkdir -p /etc/rackproof /etc/systemd/system/{UNIT}.d
cat >/etc/rackproof/agent.yaml
printf '[Service]\\nEnvironment=SITE=drop-in\\n' >/etc/systemd/system/{UNIT}.d/site.conf
for version in 2.8.0 2.9.0; do
    torch=/opt/$version/lib/python{wheels.PYTHON}/site-packages/torch
    mkdir -p /opt/$version/bin $torch
    ln -s /usr/bin/python3 /opt/$version/bin/python3
    echo 'home = /usr/bin' >/opt/$version/pyvenv.cfg
    echo "__version__ = '$version'" >$torch/version.py
    echo 'import os
raise ImportError(os.environ["USER"], os.environ["SITE"], os.statvfs("/etc").f_flag & os.ST_RDONLY)
' >$torch/__init__.py
done
chmod 700 /opt/2.9.0
"""
BROKEN_AGENT = """
import os, time
def main():
    open("/var/lib/rackproof/agent/broken", "w").close()
    while not os.path.exists("/run/gate"):
        time.sleep(0.2)
    raise SystemExit("the widget is gone")
"""
PLACES = "/opt/rackproof /etc/rackproof /etc/systemd/system /usr/local/bin/rackproof-agent"


class Site:
    def __init__(self, guest, cluster):
        self.guest, self.cluster = guest, cluster

    def shell(self, script, **options):
        return self.guest.run(["bash", "-ec", script], **options).stdout.strip()

    def arguments(self, hosts, *options):
        waits = ["--start-wait", f"{PATIENCE}s", "--connect-timeout", f"{PATIENCE}s"]
        return ["deploy", hosts, "--ssh-config", self.guest.ssh_config, *waits, *options]

    def deploy(self, hosts, *options, expect=0):
        return self.cluster.json(*self.arguments(hosts, *options), expect=expect)

    def service(self, *names):
        shown = self.guest.run(["systemctl", "show", UNIT, "-p", ",".join(names)]).stdout
        return dict(line.split("=", 1) for line in shown.splitlines())

    def files(self):
        """With their inodes and times of change."""
        return self.shell(f"find {PLACES} /etc/passwd /etc/group -maxdepth 3 -printf '%p %i %C@\\n'")

    def node(self):
        [node] = self.cluster.json("nodes")
        return node

    def await_return(self, cause):
        """The collector's log is watched, since each look into the guest is costly."""
        before = self.cluster.log("collector").count("gpu001 connected")
        cause()
        wait_for(lambda: self.cluster.log("collector").count("gpu001 connected") > before, "agent", PATIENCE)


@pytest.fixture
def site(tmp_path):
    needs.programs("ib_write_bw")
    with Guest(systemd=True, cpus=1, lifetime=2400) as guest, Cluster(tmp_path, patience=PATIENCE) as cluster:
        guest.reach(cluster.serve().address)
        cluster.environment |= {
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(wheels.installed(tmp_path / "wheels")),
            "PIP_CONFIG_FILE": os.devnull,
        }
        yield Site(guest, cluster)


@pytest.mark.timeout(2460)
def test_a_node_is_deployed_survives_faults_and_a_broken_upgrade_and_is_removed(site):
    site.shell(PREPARE, input=OWN_SETTINGS)
    options = ["--packages", "perftest", "--label", f"note={LABEL}"]

    deploys_through_a_bastion_beside_a_dead_host(site, options)
    runs_ib_under_its_unit(site)
    returns_after_sigkill_and_a_hang(site)
    changes_nothing_the_second_time(site, options)
    rolls_back_a_broken_upgrade_although_ssh_drops(site)
    uninstalls_cleanly(site)


def deploys_through_a_bastion_beside_a_dead_host(site, options):
    with socket.socket() as closed, Sshd(site.cluster.folder / "bastion", site.guest.key) as bastion:
        closed.bind(("127.0.0.1", 0))
        site.guest.known_hosts.write_text(site.guest.known_hosts.read_text() + bastion.known_hosts_line)
        jump = ["--jump", f"plain@bastion:{bastion.port}"]
        done = site.deploy(f"gpu001,gpu002:{closed.getsockname()[1]}", *jump, *options, expect=1)
        assert bastion.count("Accepted publickey") == 1

    good, dead = done["hosts"]
    assert done["summary"] == "1 ready, 1 failed", done
    assert "refused" in dead["cause"]
    node = site.node()
    assert (node["name"], node["state"], node["version"]) == ("gpu001", "ready", good["version"])
    assert node["labels"] == {"row": "b", "note": LABEL}
    assert site.shell("cat /etc/rackproof/agent.yaml").startswith(OWN_SETTINGS.partition("label")[0])
    [torch] = [warning for warning in good["warnings"] if warning.startswith("torch:")]
    assert "/opt/2.8.0/bin/python3" in torch
    assert "('rackproof', 'drop-in', 1)" in torch

    assert [token["role"] for token in site.cluster.json("token", "list")] == ["operator"]
    # sudo has written each of its command lines to the journal.
    traces = site.shell("journalctl -o cat; ls -A /var/lib/rackproof/agent /run; ls /opt")
    assert "COMMAND=" in traces
    assert not [word for word in ("rackproof1_", "join-token\n", "\nrun\n") if word in f"{traces}\n"]
    assert site.shell("find /opt/rackproof ! -user root -o -perm /022 ! -type l") == ""
    if site.shell("command -v podman || true"):
        assert site.shell("grep -h ^rackproof: /etc/sub[ug]id").split() == ["rackproof:2100000000:65536"] * 2


def runs_ib_under_its_unit(site):
    run = site.cluster.run("ib", "--group", "each", sizes="4KiB", iterations=20, queue_pairs=1)

    assert verdicts(run) == {"gpu001": "pass"}
    assert min(values(run, "bandwidth")) > 0
    assert site.service("UnitFileState", "ProtectSystem", "LimitMEMLOCK", "User") == {
        "UnitFileState": "enabled",
        "ProtectSystem": "strict",
        "LimitMEMLOCK": "infinity",
        "User": "rackproof",
    }
    assert set(site.shell("id -Gn rackproof").split()) == {"rackproof", "render", "video"}


def returns_after_sigkill_and_a_hang(site):
    send = f"kill -%s $(systemctl show {UNIT} -p MainPID --value)"

    site.await_return(lambda: site.shell(send % "KILL"))
    site.await_return(lambda: site.shell(send % "STOP"))

    assert site.service("NRestarts") == {"NRestarts": "2"}
    assert "Watchdog timeout" in site.shell(f"journalctl -o cat -u {UNIT}")
    site.cluster.await_states(gpu001="ready")


def changes_nothing_the_second_time(site, options):
    before = site.files(), site.service("MainPID", "InvocationID")

    done = site.cluster.cli(*site.arguments("gpu001", *options), expect=0)

    assert done.stdout == "gpu001: ready\n  no change\n\n1 ready\n"
    assert "Making a bundle" not in done.stderr
    assert (site.files(), site.service("MainPID", "InvocationID")) == before


def rolls_back_a_broken_upgrade_although_ssh_drops(site):
    broken = releases.make(site.cluster.folder / "broken.tar.gz", BROKEN_AGENT, python=wheels.PYTHON)
    installed = "readlink /opt/rackproof/current; ls -A /opt/rackproof/{,releases}; cat /etc/rackproof/*"
    before, version = site.shell(installed), site.node()["version"]
    arguments = site.arguments("gpu001", "--bundle", broken.path, "--label", "row=c", "--json")
    command = site.cluster.command(*arguments)

    with subprocess.Popen(command, stdout=subprocess.PIPE, env=site.cluster.environment) as deploy:
        wait_for(lambda: deploy.poll() is not None or "disconnected" in last_word(site), "stop", PATIENCE)
        assert deploy.poll() is None, deploy.stdout.read()
        site.shell(
            f"""
            until [ -e /var/lib/rackproof/agent/broken ]; do sleep 1; done
            kill -KILL $(ps -u {USER} -o pid=,comm= | awk '$2 ~ /^sshd/ {{ print $1 }}')
            touch /run/gate
            """
        )
        [host] = json.load(deploy.stdout)["hosts"]

    assert (deploy.returncode, host["state"]) == (1, "failed")
    assert host["cause"] == (
        "its agent exited: the widget is gone. Rolled back, and the earlier agent is connected again."
    )
    assert site.shell(installed) == before
    node = site.node()
    assert (node["state"], node["version"], node["labels"]["row"]) == ("ready", version, "b")


def last_word(site):
    return [line for line in site.cluster.log("collector").splitlines() if " gpu001 " in line][-1]


def uninstalls_cleanly(site):
    assert site.deploy("gpu001", "--uninstall")["summary"] == "1 removed"

    assert site.cluster.json("nodes") == []
    assert site.service("LoadState", "ActiveState") == {"LoadState": "not-found", "ActiveState": "inactive"}
    left = """
        find /opt /var/lib /etc /usr/local/bin -maxdepth 1 -name '*rackproof*'
        find /etc/systemd /run -xdev -name '*rackproof*'
        grep rackproof /etc/passwd /etc/group /etc/shadow /etc/gshadow /etc/sub[ug]id || true
        ps -eo args | grep '[/]opt/rackproof' || true
    """
    assert site.shell(left) == ""
