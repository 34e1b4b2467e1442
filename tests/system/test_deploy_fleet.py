"""A deploy across several nodes, with a real collector and agents. The hosts are stand-ins."""

import collections
import dataclasses
import json
import os
import signal
import socket
import threading

import pytest

from collector.cli import deploy
from collector.rollout.facts import Credential, Facts, Problem, Python
from collector.rollout.fleet import DRAIN_REASON
from collector.rollout.machine import BadChange
from collector.rollout.plan import Wish
from collector.rollout.rollout import Pace
from collector.ssh.hosts import Host
from collector.ssh.options import Options
from tests.lab import releases
from tests.lab.cluster import Cluster, verdicts, wait_for

NAMES = ["n1", "n2", "n3"]
TWO_STEPS = "nodes: n1\nsteps: [{{workload: scripted, params: {{gate: {}}}}}, {{workload: scripted}}]"


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("deploy")) as cluster:
        yield cluster.serve().join(*NAMES)


class Stage:
    """Stands for the hosts, each of which has an earlier release and does what `on_apply` says."""

    def __init__(self, cluster, capsys, release):
        self.cluster, self._capsys, self._release = cluster, capsys, release
        self.applied, self.on_apply, self.differences = [], {}, collections.defaultdict(dict)

    def machine(stage, _pool, host):
        class Machine:
            name = host.name

            async def survey(self, wish, collector=""):
                return stage.facts(self.name)

            async def upload(self, made):
                pass

            async def apply(self, found, made, token, patience):
                stage.applied.append(self.name)
                stage.on_apply.get(self.name, lambda token: None)(token)
                return [{"name": "gpus", "status": "ok"}]

            async def uninstall(self, state):
                stage.applied.append(self.name)

        return Machine()

    def facts(self, name):
        if isinstance(self.differences[name], Problem):
            raise self.differences[name]
        found = Facts(
            boot=name,
            systemd=252,
            machine="x86_64",
            glibc=(2, 36),
            free_bytes=10**9,
            pythons=[Python("/usr/bin/python3.11", (3, 11))],
            current="earlier",
            unit_state="enabled",
            is_connected=True,
            credential=Credential(name, self.cluster.address, ""),
        )
        return dataclasses.replace(found, **self.differences[name])

    def run(self, names=NAMES, *, uninstall=False, revoke=False, **pace):
        hosts, pace = list(map(Host, names)), Pace(**{"at_once": 2, "job_wait": 200, "start_wait": 1} | pace)
        request = deploy.Request(hosts, Options(), Wish(b""), pace, [self._release], uninstall, revoke, True)
        status = deploy.run(request, self.cluster.config, as_json=True)
        self.hosts = {host["host"]: host for host in json.loads(self._capsys.readouterr().out)["hosts"]}
        return status, [host["state"] for host in self.hosts.values()]

    def drains(self):
        return {
            node["name"]: node["drained"]["reason"] for node in self.cluster.json("nodes") if node["drained"]
        }

    def meanwhile(self, condition, action):
        def wait():
            wait_for(condition, "moment to act", 200)
            action()

        thread = threading.Thread(target=wait)
        thread.start()
        return thread


@pytest.fixture
def stage(nodes, capsys, monkeypatch, tmp_path):
    stage = Stage(nodes, capsys, releases.make(tmp_path))
    monkeypatch.setattr(deploy, "Machine", stage.machine)
    yield stage
    assert stage.drains() == {}
    assert "deploy" not in [token["name"] for token in nodes.json("token", "list")]


def raising(error):
    def action(_):
        raise error

    return action


def test_a_canary_whose_agent_does_not_return_holds_back_every_other_host(stage):
    stage.on_apply["n2"] = raising(BadChange("its agent exited"))
    stage.differences["new"] = {"credential": None, "is_connected": False}
    stage.cluster.cli("drain", "n3", "--reason", DRAIN_REASON, expect=0)  # As a killed deploy leaves it.

    ended = stage.run([*NAMES, "new"], canaries={"n2"})

    assert ended == (1, ["held back", "failed", "held back", "held back"])
    assert (stage.applied, stage.drains()) == (["n2"], {})


def test_a_host_with_a_fault_of_its_own_stops_no_other_and_operators_drains_stay(stage):
    stage.on_apply["n1"] = raising(Problem("cannot install perftest"))
    stage.differences["dead"], stage.differences["alias"] = Problem("no route"), {"boot": "n1"}
    stage.cluster.cli("drain", "n2", "--reason", "fans", expect=0)
    stage.on_apply["n3"] = lambda _: stage.cluster.cli("drain", "n3", "--reason", "meanwhile", expect=0)

    assert stage.run(["dead", *NAMES, "alias"]) == (1, ["failed", "failed", "ready", "ready", "failed"])

    assert stage.applied == NAMES
    assert stage.hosts["alias"]["cause"] == "it is the same machine as n1."
    assert stage.drains() == {"n2": "fans", "n3": "meanwhile"}
    stage.cluster.cli("resume", "n[2-3]", expect=0)


def test_a_busy_node_is_kept_from_new_runs_and_waited_for_to_the_end_of_its_run(stage, tmp_path):
    cluster, seen = stage.cluster, {}
    run = cluster.schedule(cluster.plan(TWO_STEPS.format(tmp_path / "gate")))
    cluster.await_states(n1="busy")

    assert stage.run(["n1"], job_wait=0.01) == (1, ["failed"])
    assert f"still busy with run {run['id']}" in stage.hosts["n1"]["cause"]

    is_held = lambda: stage.drains() == {"n1": DRAIN_REASON}  # noqa: E731
    interrupter = stage.meanwhile(is_held, lambda: os.kill(os.getpid(), signal.SIGINT))
    assert stage.run(["n1"]) == (130, ["interrupted"])
    interrupter.join()
    assert (stage.applied, stage.drains()) == ([], {})

    def open_the_gate():
        seen["default nodes"] = list(verdicts(cluster.schedule("scripted", "--dry-run")))
        (tmp_path / "gate").touch()

    stage.on_apply["n1"] = lambda _: seen.update(run=cluster.show(run)["verdict"])
    opener = stage.meanwhile(lambda: len(stage.applied) == 2 and is_held(), open_the_gate)
    assert stage.run(at_once=1) == (0, ["ready"] * 3)
    opener.join()
    assert stage.applied == ["n2", "n3", "n1"]
    assert seen == {"default nodes": ["n2", "n3"], "run": "pass"}


def test_a_dry_run_touches_nothing_and_a_deploy_ends_the_drain_of_one_that_was_killed(stage):
    stage.cluster.cli("drain", "n1", "--reason", DRAIN_REASON, expect=0)

    for mode in ({}, {"uninstall": True}, {"revoke": True}):
        assert stage.run(dry_run=True, **mode) == (0, ["to change"] * 3)
    assert (stage.applied, stage.drains()) == ([], {"n1": DRAIN_REASON})

    assert stage.run(["n1"]) == (0, ["ready"])


def test_a_reinstalled_node_joins_again_and_one_that_does_not_answer_can_be_revoked(stage):
    cluster = stage.cluster
    cluster.join("n4").kill("n4")
    cluster.await_states(n4="offline")

    def reinstall(token):
        cluster.start_agent("n4", "--join", token.encode(), state="wiped")
        cluster.await_log("wiped", "connected to")

    stage.differences["n4"], stage.on_apply["n4"] = {"credential": None, "is_connected": False}, reinstall
    assert stage.run(["n4"]) == (0, ["ready"])

    stage.differences["n4.example"] = Problem("no route")
    assert stage.run(["n4.example"], uninstall=True) == (1, ["failed"])
    assert "n4" in cluster.states()
    assert stage.run(["n4.example"], uninstall=True, revoke=True) == (0, ["revoked"])
    assert cluster.processes["wiped"].wait(60) == 4
    assert stage.run(["n4"], revoke=True) == (1, ["failed"])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--packages", "perftest;reboot"], "'perftest;reboot' is not a name"),
        (["--packages", "sudo-"], "'sudo-' is not a name"),
        (["--python", "python3"], "not an absolute path"),
        (["--label", "rack"], "--label: 'rack' is not KEY=VALUE"),
        (["--bundle", "collector.log"], "is not a bundle"),
        (["--canary", "gpu9"], "gpu9 is not among the hosts"),
        (["--uninstall", "--image", "torch"], "cannot go with"),
        (["--no-collector"], "only for --uninstall"),
    ],
)
def test_bad_input_is_refused_before_any_host_is_reached(nodes, options, complaint):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        done = nodes.cli("deploy", host, "--ssh-config", os.devnull, *options, expect=2)

    assert complaint in done.stderr
