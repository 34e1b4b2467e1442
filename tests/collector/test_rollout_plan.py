"""What deploy decides to do to a host, and how it edits the host's settings."""

import asyncio
import dataclasses
import os
import subprocess
from unittest import mock

import pytest
import yaml

from collector.rollout import facts, outcome, plan, scripts
from collector.rollout.facts import Credential, Facts, Problem, Python
from collector.rollout.fleet import Fleet, Member
from collector.rollout.outcome import Outcome, State
from collector.rollout.plan import Wish
from collector.rollout.pythons import torch_python
from collector.rollout.releases import first_that_fits
from collector.rollout.settings import Settings
from rackproof.join_token import JoinToken
from rackproof.v1 import operator_pb2 as pb
from tests.lab import needs, releases

OURS = JoinToken("head:7443", "OUR CA\n", "")
SYSTEM = Python("/usr/bin/python3.11", (3, 11))
CONDA = Python("/opt/conda/bin/python3", (3, 10), torch="2.8.0+rocm6.4", torch_for="amd")
FRESH = Facts(
    boot="1",
    systemd=252,
    hostname="localhost",
    machine="x86_64",
    glibc=(2, 35),
    free_bytes=10**9,
    pythons=[SYSTEM, CONDA],
    groups=["video"],
    manager="dnf",
)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return releases.make(tmp_path_factory.mktemp("bundles"))


@pytest.fixture
def decide(release):
    """Plans for a node on which an earlier deploy has ended well, but for the given differences."""
    deployed = dataclasses.replace(
        FRESH,
        member_of=["rackproof", "video"],
        current=release.id,
        releases=[release.id],
        interpreter=SYSTEM.path,
        command_link="/opt/rackproof/current/bin/rackproof-agent",
        unit=b"unit",
        unit_state="enabled",
        is_connected=True,
        credential=Credential("gpu1", OURS.address, OURS.ca_certificate),
    )
    online = Member(True, release.agent_version)

    def decide(wish=None, member=online, start=deployed, settings=f"python: {CONDA.path}", **differences):
        found = dataclasses.replace(start, settings=Settings.read(settings.encode()), **differences)
        wanted = Wish(b"unit", **wish or {})
        plan.check_host(wanted, found, plan.collector_address(wanted, found, OURS))
        return plan.make(wanted, plan.node_name(wanted, "gpu1", found), found, member, release, OURS)

    return decide


def written(made):
    return yaml.safe_load(made.settings)


def test_a_fresh_node_joins_under_its_listed_name_with_its_own_torch(decide):
    made = decide(start=FRESH, settings="", member=None)

    assert (made.upload, made.join, made.revoke_first, made.groups) == (True, True, False, ["video"])
    assert (made.interpreter, written(made)) == (SYSTEM.path, {"name": "gpu1", "python": CONDA.path})


def test_a_deployed_node_is_left_alone_even_when_newer_interpreters_appear(decide):
    newer = [
        Python("/usr/bin/python3.11-new", (3, 11)),
        dataclasses.replace(CONDA, path="/opt/x", torch="3.0"),
    ]

    assert decide(pythons=[*newer, SYSTEM, CONDA], free_bytes=0).steps == []


@pytest.mark.parametrize(
    ("differences", "steps"),
    [
        ({"missing_packages": ["perftest"]}, ["install perftest"]),
        ({"unit_state": "disabled"}, ["enable the unit"]),
        ({"wish": {"doctor": True}}, ["run doctor"]),
        ({"wish": {"restart": True}}, ["restart the agent"]),
        ({"member": Member(True, "0.1.0+other")}, ["restart the agent"]),
        ({"groups": ["render", "video"]}, ["add rackproof to render", "restart the agent"]),
        ({"lacks_subids": True, "engines": ["docker"]}, []),
        ({"engines": ["podman"]}, []),
        (
            {"lacks_subids": True, "engines": ["podman"]},
            ["give rackproof subordinate ids", "restart the agent"],
        ),
        (
            {"lacks_subids": True, "missing_packages": ["podman"], "settings": "image: team/torch"},
            ["install podman", "give rackproof subordinate ids", "restart the agent"],
        ),
        ({"unit": b"older"}, ["write the unit", "restart the agent"]),
        ({"interpreter": ""}, ["mend its links", "restart the agent"]),
        ({"is_unfinished": True}, ["finish an interrupted deploy", "restart the agent"]),
        ({"is_connected": False, "member": Member(False)}, ["start the agent"]),
        ({"wish": {"labels": {"rack": "7"}}}, ["set label to rack=7", "restart the agent"]),
        ({"wish": {"rejoin": True}}, []),
    ],
)
def test_only_what_differs_is_done(decide, differences, steps):
    made = decide(**differences)

    assert (made.steps, made.restart) == (steps, any("start" in step for step in steps))


@pytest.mark.parametrize(
    ("differences", "cause"),
    [
        ({"systemd": 0}, "does not run systemd"),
        ({"systemd": 219}, "needs 239"),
        ({"glibc": ()}, "not glibc"),
        ({"lacks": ["tar"]}, "lacks tar"),
        ({"unreachable": "No route to host"}, r"at head:7443 \(No route to host\)"),
        ({"settings": "collector: head"}, "'head' is not HOST:PORT. Give --collector"),
        ({"credential": Credential("gpu1", "head:99999", "")}, "not HOST:PORT"),
        ({"unit_state": "masked"}, "masked"),
        ({"command_link": "/usr/local/bin/rackproof-agent"}, "not installed by deploy"),
        ({"missing_packages": ["perftest"], "manager": ""}, "needs apt, dnf or zypper"),
        ({"wish": {"groups": ["docker"]}}, "no group docker"),
        ({"releases": [], "free_bytes": 100}, "free in /opt"),
        ({"pythons": [CONDA]}, "has Python 3.10, and the bundle is for 3.11"),
        ({"gone": [CONDA.path]}, "has no /opt/conda/bin/python3"),
        ({"wish": {"python": "/home/a/python"}, "barred": ["/home/a/python"]}, "cannot run /home/a/python"),
        ({"wish": {"python": "/old"}, "pythons": [SYSTEM, Python("/old", (3, 9))]}, "ranks need 3.10"),
        ({"wish": {"image": "team/torch"}}, "no Podman, Docker or Apptainer"),
        ({"settings": "name: gpu2"}, "--rejoin renames"),
        ({"credential": None, "is_connected": False}, "another agent is connected under its name"),
        ({"member": None, "is_connected": False}, "was revoked. --rejoin"),
        ({"member": None, "credential": Credential("gpu1", "x:1", "THEIR CA")}, "another collector"),
    ],
)
def test_an_unfit_host_is_refused_with_the_cause(decide, differences, cause):
    with pytest.raises(Problem, match=cause):
        decide(**differences)


def test_a_reinstalled_node_takes_its_name_back_and_a_revoked_one_only_when_asked(decide):
    reinstalled = decide(start=FRESH, member=Member(False))
    revoked = decide({"rejoin": True}, member=None, is_connected=False)

    assert (reinstalled.join, reinstalled.revoke_first) == (True, True)
    assert (revoked.join, revoked.revoke_first) == (True, False)


def test_torch_for_the_nodes_gpus_wins_over_a_newer_one():
    builds = [("2.9.0", "cpu"), ("2.10.0+cu128", "nvidia"), ("2.8.0a0+git1", "amd"), ("2.9.1", "nvidia")]
    pythons = [Python(f"/{torch}", (3, 12), torch=torch, torch_for=kind) for torch, kind in builds]
    pythons.append(Python("/too-old", (3, 9), torch="2.11.0", torch_for="amd"))

    def chosen(*gpus):
        return torch_python(dataclasses.replace(FRESH, pythons=pythons, gpus=gpus)).path

    assert (chosen("amd"), chosen("nvidia"), chosen()) == ("/2.8.0a0+git1", "/2.10.0+cu128", "/2.10.0+cu128")


def test_a_host_interpreter_does_not_follow_ranks_into_an_image_or_out_of_it(decide):
    moved_in = decide({"image": "team/torch"}, engines=["docker"])
    moved_out = decide({"image": "none"}, settings="image: team/torch\npython: /in/image")

    assert written(moved_in) == {"image": "team/torch"}
    assert "--group docker" in moved_in.warnings[0]
    assert written(moved_out) == {"python": CONDA.path}
    assert decide(settings="image: team/torch", engines=["podman"]).steps == []


def test_a_node_without_torch_is_deployed_with_a_warning(decide):
    made = decide(settings="", pythons=[SYSTEM], barred=["/opt/ml/bin/python3"], engines=["podman"])

    assert made.steps == []
    assert "cannot run /opt/ml/bin/python3" in made.warnings[0] and "--image" in made.warnings[0]


@pytest.mark.parametrize(
    ("host", "wish", "name"),
    [
        ("gpu7.example.org", {}, "gpu7"),
        ("gpu7-mgmt", {"use_hostnames": True}, "localhost"),
        ("10.0.0.7", {}, "localhost"),
        ("fd00::7", {}, "localhost"),
    ],
)
def test_a_new_node_is_named_as_listed_unless_that_is_an_address(host, wish, name):
    assert plan.node_name(Wish(b"", **wish), host, FRESH) == name


def test_each_node_gets_the_first_bundle_that_it_can_run(tmp_path):
    kinds = [{"machine": "aarch64"}, {"glibc": "2.39"}, {}, {"python": "3.13", "carries_interpreter": True}]
    arm, _, plain, carrying = given = [releases.make(tmp_path, **kind) for kind in kinds]

    def chosen(**differences):
        return first_that_fits(given, dataclasses.replace(FRESH, **differences))

    assert (chosen(), chosen(machine="aarch64"), chosen(pythons=[CONDA])) == (plain, arm, carrying)
    with pytest.raises(Problem, match=r"no --bundle is for x86_64 with glibc 2\.17"):
        chosen(glibc=(2, 17))


OWN = """\
# Ours.
labels:
  - rack=r1   # moved in May
  - row=b

# About the fabric.
fabric: {gid_index: 3}
python:   /old/python
mount:
- /data:ro"""


@pytest.mark.parametrize(
    "content",
    [
        OWN.encode(),
        OWN.replace("\n", "\r\n").encode("utf-8-sig"),
        OWN.encode("utf-16"),
        f"---\n{OWN}\n...\n".encode(),
    ],
)
def test_an_edit_keeps_the_operators_keys_and_comments(content):
    settings = Settings.read(content)

    edited = settings.edited({"label": {**settings.labels, "rack": "007"}, "python": None, "name": "no"})

    assert yaml.safe_load(edited) == {
        "label": {"rack": "007", "row": "b"},
        "fabric": {"gid_index": 3},
        "mount": ["/data:ro"],
        "name": "no",
    }
    assert b"# Ours.\nlabel:" in edited and b"\n\n# About the fabric.\nfabric: {gid_index: 3}\n" in edited
    assert settings.edited(settings.changed({"python": "/old/python", "image": None})) == content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{gpus: 8, python: /a}", "on a line of its own"),
        ("gpus: 8\n\tpython: /a", r"agent\.yaml:2: not valid YAML"),
        ("python: /a\npython: /c", "repeated"),
        ("label: [rack]", "not KEY=VALUE"),
    ],
)
def test_settings_that_cannot_be_edited_safely_are_refused(content, cause):
    with pytest.raises(ValueError, match=cause):
        Settings.read(content.encode()).edited({"python": "/b"})


def test_the_summary_groups_hosts_by_cause():
    outcomes = [Outcome(f"gpu{number}", State.READY, steps=["join"]) for number in range(125)]
    for name, cause in (("a", "the name a is taken"), ("b", "the name b is taken"), ("c", "c is full")):
        outcomes.insert(0, Outcome(name, State.FAILED, cause=cause))

    assert outcome.tally(outcomes) == "125 ready, 3 failed"
    assert [(state, text, len(hosts)) for state, text, hosts in outcome.by_cause(outcomes)] == [
        (State.READY, "join", 125),
        (State.FAILED, "c is full", 1),
        (State.FAILED, "the name NODE is taken", 2),
    ]


def test_a_long_history_is_not_listed_to_find_the_busy_nodes():
    history = [pb.Run(id=str(n), state=pb.RUN_STATE_FINISHED, node_range="n1") for n in range(5000)]
    history[300].state, listed = pb.RUN_STATE_RUNNING, []

    def list_runs(request, timeout):
        listed.append(len(runs := history[: request.limit or None]))
        return pb.ListRunsResponse(runs=runs)

    fleet = Fleet(mock.Mock())
    nodes = pb.ListNodesResponse(nodes=[{"name": "n1"}])
    fleet._operator = mock.Mock(ListRuns=list_runs, ListNodes=lambda *_, timeout: nodes)

    assert [asyncio.run(fleet.members())["n1"].busy_with for _ in range(2)] == ["run 300"] * 2
    assert listed == [1000, 400]


def run_script(program, *wrapper):
    done = subprocess.run([*wrapper, "bash", "-s"], input=program, capture_output=True, text=True, check=True)
    return scripts.report(f"Welcome!{done.stdout}")


def test_the_survey_reads_a_credential_without_its_secret(tmp_path):
    from agent.identity import Identity

    Identity("gpu1", "head:7443", "A\nB\n", "hush", enrolled_with="hash").save(tmp_path)
    program = scripts.program("survey", state=str(tmp_path))
    quiet = "systemctl() { :; }; settings_file=/dev/null; survey_installation"

    report = run_script(program.replace("{ main; }", quiet))

    assert facts.read(report).credential == Credential("gpu1", "head:7443", "A\nB\n")
    assert "hush" not in str(report)


def test_the_agents_user_gets_free_subordinate_ids_once_and_takes_them_along(tmp_path):
    needs.namespaces()
    needs.programs("useradd", "usermod", "userdel")
    others = "b:2100100000:65536\n# ours\na:2099990000:65536\nc:100000:65536\nd:2100300000:1\n"
    for name, text in {"passwd": "root:x:0:0::/:/bin/sh\n", "group": "root:x:0:\n", "subuid": others}.items():
        (tmp_path / name).write_text(text)
    hide = 'mount --bind "$0" /etc; for each in /var /opt /usr/local; do mount -t tmpfs none $each; done'
    apart = ["unshare", "--mount", "sh", "-ec", f'{hide}; exec "$@"', tmp_path]
    steps = """
        systemctl() { :; }
        survey_account; prepare_account; prepare_account; survey_account
        say ranges "$(grep -h rackproof /etc/subuid /etc/subgid)"
        main
    """
    program = scripts.program("survey", "apply", "uninstall", state="/var/x", subids="yes")

    report = run_script(program.replace("{ main; }", steps), *apart)

    assert report == {
        "unmapped": ["yes"],
        "member": ["rackproof"],
        "ranges": ["rackproof:2100165536:65536 rackproof:2100000000:65536"],
        "done": ["yes"],
    }
    assert [(tmp_path / name).read_text() for name in ("subuid", "subgid")] == [others, ""]


@pytest.mark.parametrize(
    ("names", "is_taken"), [(["lost+found"], True), (["credential.json", "spool"], True), (["thesis"], False)]
)
def test_a_state_folder_with_others_files_is_not_given_to_the_agent(tmp_path, names, is_taken):
    for name in names:
        (tmp_path / name).touch()
    steps = "chown() { say taken yes; }; own_state || say refused yes"

    report = run_script(scripts.program("apply", state=str(tmp_path)).replace("{ main; }", steps))

    assert list(report) == ["taken" if is_taken else "refused"]


@pytest.mark.parametrize(
    ("manager", "calls"),
    [("apt-get", ["install", "update", "install"]), ("dnf", ["install"]), ("zypper", ["install"])],
)
def test_a_package_that_cannot_be_installed_fails_with_the_managers_reason(tmp_path, manager, calls):
    (tmp_path / manager).write_text('#!/bin/sh\necho "$@" >>"$0.calls"; echo "No match: perftest"; exit 1')
    (tmp_path / manager).chmod(0o755)
    program = scripts.program("packages", manager=manager, packages=["perftest"], fakes=os.fspath(tmp_path))

    report = run_script(program.replace("{ main; }", "PATH=$fakes; install_packages"))

    assert report == {"failed": ["cannot install perftest: No match: perftest"]}
    made = (tmp_path / f"{manager}.calls").read_text().split()
    assert [word for word in made if word in ("install", "update")] == calls
