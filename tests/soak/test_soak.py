"""A short soak that meets each kind of fault once, and proof that its checks can fail."""

import copy
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import needs
from tests.lab.cluster import wait_for
from tests.lab.postgres import Server
from tests.soak import checks
from tests.soak.evidence import strays
from tests.soak.faults import KINDS
from tests.soak.service import Service

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def soaked(tmp_path_factory):
    needs.namespaces()
    needs.programs("gcc", "mount")
    Server()  # It skips where PostgreSQL is missing.
    out = tmp_path_factory.mktemp("soak") / "out"
    options = ["--faults", str(len(KINDS)), "--nodes", "2", "--longest", "6", "--out", out]
    command = [sys.executable, "-m", "tests.soak", *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads((out / "evidence.json").read_text())


def test_every_kind_of_fault_is_met_and_survived(soaked):
    assert sorted(kind for kind, _ in soaked["faults"]) == sorted(KINDS)
    assert all(checks.owed(fleet) for fleet in soaked["fleets"])
    assert checks.problems(soaked) == {}


def lose_one(_evidence, fleet):
    serial = checks.owed(fleet)[-1]["serial"]
    fleet["stored"] = [row for row in fleet["stored"] if row[0] != serial]


def last_run(fleet):
    return next(run for run in fleet["runs"] if run["id"] == fleet["last_run"])


def finding(fleet):
    return {"run": fleet["last_run"], "about": "node", "nodes": ["lite1"], "reason": "slow"}


def life(memory=0, descriptors=0):
    return "lite1", [(2**26 + memory * second, 20 + descriptors * second // 10) for second in range(200)]


@pytest.mark.parametrize(
    ("check", "spoil"),
    [
        ("lost", lose_one),
        ("doubled", lambda _, fleet: fleet["stored"].append(fleet["stored"][0])),
        ("doubled", lambda _, fleet: fleet["stored"].append([7.0, fleet["stored"][0][1]])),
        ("stuck", lambda _, fleet: fleet["accepted"].append("999")),
        ("stuck", lambda _, fleet: last_run(fleet).update(verdict="inconclusive")),
        ("blamed", lambda _, fleet: last_run(fleet).update(failed={"lite1": ["hung"]})),
        ("blamed", lambda _, fleet: fleet["findings"].append(finding(fleet))),
        ("orphaned", lambda evidence, _: evidence["strays"].append("7 sleep")),
        ("crashed", lambda evidence, _: evidence["crashes"].append("lite1 exited with 1")),
        ("leaked", lambda evidence, _: evidence["lives"].append(life(memory=100_000))),
        ("leaked", lambda evidence, _: evidence["lives"].append(life(descriptors=1))),
    ],
)
def test_a_check_fails_on_spoilt_evidence(soaked, check, spoil):
    evidence = copy.deepcopy(soaked)

    spoil(evidence, evidence["fleets"][0])

    assert list(checks.problems(evidence)) == [check]


@pytest.mark.parametrize(("may_exit_until", "crashes"), [(0, 1), (math.inf, 0)])
def test_a_service_that_exits_by_itself_has_crashed_unless_a_fault_excuses_it(
    tmp_path, may_exit_until, crashes
):
    service = Service(tmp_path, "lone", "rackproof-agent", "run", "--no-such-option", disk=False)
    service.may_exit_until = may_exit_until
    service.start()
    wait_for(lambda: service.process.poll() is not None, "its exit")

    service.supervise()

    assert [crash.partition(":")[0] for crash in service.crashes] == ["lone exited with 2"] * crashes


def test_a_process_of_no_service_is_a_stray():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        assert f"{process.pid} cat" in strays([], None)
