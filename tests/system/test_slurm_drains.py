"""From a node's fault to Slurm's drain and back, with the health check running under each real slurmd."""

import shlex
import tempfile
from pathlib import Path

import pytest

from tests.deploy.test_health_check import SCRIPT
from tests.lab import needs, slurm
from tests.lab.cluster import PLUGINS, Cluster, wait_for

NODES = ("n1", "n2", "n3")


@pytest.fixture
def folder():
    """Unlike tmp_path, a user other than root can reach Slurm's files in it."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


def install_health_check(folder):
    """The nodes share one disk, so each needs to be told its agent's folder."""
    wrapper = folder / "health-check"
    wrapper.write_text(
        f"#!/bin/sh\ncd {shlex.quote(str(folder))}\nexport SLURM_CONF=$PWD/slurm/slurm.conf STEP_SECONDS=10\n"
        f'{shlex.quote(str(SCRIPT))} "$SLURMD_NODENAME" >>"$SLURMD_NODENAME.said"\n'
    )
    wrapper.chmod(0o755)
    return f"HealthCheckProgram={wrapper}", "HealthCheckInterval=1"


def await_checks(folder, node):
    """What the next whole run of the node's health check prints."""
    said = folder / f"{node}.said"
    before = said.read_text().count("\n")
    wait_for(lambda: said.read_text().count("\n") > before + 1, f"health check of {node}")
    return said.read_text().splitlines()[-1]


def take_away_the_collectors_right_to_drain(site):
    scontrol = site.folder / "bin/scontrol"
    enter = shlex.join(site.prefix)
    as_nobody = f"{enter} setpriv --reuid=65534 --regid=65534 --clear-groups"
    scontrol.write_text(scontrol.read_text().replace(enter, as_nobody))


def test_a_bad_node_is_drained_within_the_cap_and_resumed_by_the_collector_or_else_the_health_check(folder):
    needs.programs("setpriv")
    with (
        slurm.lab(folder / "slurm", NODES, *install_health_check(folder)) as site,
        Cluster(folder) as cluster,
    ):
        cluster.environment |= site.from_outside() | {"PYTHONPATH": f"{PLUGINS}:{PLUGINS.parent}/mending"}
        cluster.serve("--slurm-drain", "34%").join(*NODES)
        (folder / "n1.broken").touch()
        (folder / "n2.broken").touch()

        for _ in range(2):  # One crash is no proof.
            cluster.run("mendable", "--group", "each", gate=folder, expect=1)
        reason = wait_for(site.reasons, "drain")["n1"]
        assert reason.startswith("rackproof: mendable: ") and "the widget broke" in reason
        cluster.await_log("collector", "not draining n2 in Slurm: the cap of 1 node is reached")
        assert 'rackproof_slurm_drains{state="held_back"} 1.0' in cluster.metrics()
        wait_for((folder / "n1/standing").exists, "standing")
        assert await_checks(folder, "n1") == reason
        assert await_checks(folder, "n2") == "rackproof: healthy"
        assert site.reasons() == {"n1": reason}

        cluster.kill("collector")
        wait_for(lambda: not (folder / "n1/standing").exists(), "end of the standing")
        assert await_checks(folder, "n1") == "rackproof: healthy"
        assert site.reasons() == {"n1": reason}

        take_away_the_collectors_right_to_drain(site)
        cluster.serve("--slurm-drain", "34%")
        wait_for((folder / "n1/standing").exists, "standing after a restart")
        (folder / "n1.broken").unlink()
        cluster.await_states(n1="ready", n3="ready")
        cluster.cli("verify", "n1", expect=0)
        wait_for(lambda: site.reasons().keys() == {"n2"}, "resume of n1 and drain of n2")
        assert "cannot resume n1 in Slurm: scontrol: slurm_update error: Invalid user" in cluster.log(
            "collector"
        )
        assert "cannot drain n2 in Slurm" in cluster.log("collector")
        assert "the widget broke" in site.reasons()["n2"]

        wait_for(lambda: " drained " in (folder / "n2/standing").read_text(), "word of the drain")
        site.update("n2", "State=RESUME")
        # Slurm runs no check on a resumed node until its next ping, so it is run here as a prolog would be.
        said = site.ask("env", "SLURMD_NODENAME=n2", "STEP_SECONDS=10", SCRIPT, folder / "n2")
        assert said == "rackproof: healthy (resumed by an administrator)"
        assert site.reasons() == {}
        assert "Traceback" not in cluster.log("collector") + cluster.log("n2")
