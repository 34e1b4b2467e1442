"""What a person, or a script, sees."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from collector.cli.main import app
from tests.lab.cluster import BIN, reasons, verdicts, wait_for


def test_a_run_has_the_documented_json_and_progress_stays_on_stderr(fleet):
    done = fleet.cli(
        "schedule", "collective", "--nodes", "n[1-2]", "--set", "sizes=1 KiB", "--wait", "--json", expect=0
    )

    run = json.loads(done.stdout)
    assert (run["state"], run["verdict"]) == ("finished", "pass")
    assert verdicts(run) == {"n1": "pass", "n2": "pass"}
    assert "too few peers" in reasons(run, "n1")
    [bus] = [m for m in run["measurements"] if m["metric"] == "bus_bandwidth"]
    expected = {"workload": "collective", "unit": "bytes/s", "nodes": ["n1", "n2"]}
    assert bus | expected | {"labels": {"op": "all_reduce", "size": "1024"}} == bus
    assert "step 1/1 collective on n[1-2]: done" in done.stderr
    assert "\x1b" not in done.stderr
    assert fleet.json("runs")[0]["id"] == run["id"]
    assert "op=all_reduce size=1KiB" in fleet.cli("show", run["id"], expect=0).stdout


def test_a_missed_expectation_fails_with_the_value_and_the_limit(fleet):
    plan = "nodes: n1\nsteps: [{workload: scripted, params: {count: 3}, expect: [{metric: index, max: 1.6}]}]"

    run = fleet.run(fleet.plan(plan), expect=1)

    assert reasons(run, "n1") == "index 2.00 is 25% above the expected maximum of 1.60, in all 3 readings."


def test_a_job_that_measures_nothing_is_no_pass(fleet):
    assert "measured nothing" in reasons(fleet.run("scripted", "--nodes", "n1", count=0, expect=3), "n1")


def test_the_odd_node_out_is_tested_too(fleet):
    run = fleet.run("scripted", "--nodes", "n[1-3]", "--group", "pairs")

    assert [job["nodes"] for job in run["jobs"]] == [["n1", "n2"], ["n2", "n3"]]
    assert set(verdicts(run).values()) == {"pass"}


def test_disjoint_groups_run_side_by_side_and_a_large_job_keeps_its_place(fleet, tmp_path):
    first = fleet.schedule("scripted", "--nodes", "n[1-3]", "--group", "each", gate=tmp_path / "gate")
    fleet.await_measurements(first, 3)
    large = fleet.schedule("scripted")
    small = fleet.schedule("scripted", "--nodes", "n4")
    assert fleet.states() == {"n1": "busy", "n2": "busy", "n3": "busy", "n4": "ready"}

    (tmp_path / "gate").touch()

    [small_job] = fleet.show(small, "--wait", expect=0)["jobs"]
    [large_job] = fleet.show(large, expect=0)["jobs"]
    assert large_job["finished_at"] <= small_job["started_at"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["schedule", "colective"], "unknown workload 'colective'; did you mean 'collective'?"),
        (
            ["schedule", "collective", "--set", "size=1M"],
            "--set size: unknown parameter 'size'; did you mean 'sizes'?",
        ),
        (["schedule", "collective", "--nodes", "n[3-7]"], "unknown nodes n[5-7]"),
        (["schedule", "missing.yaml"], "cannot read the plan missing.yaml"),
        (["schedule", "collective", "--set", "op=" + "é" * 9000], "unknown value"),
        (["show", "9999999"], "there is no run '9999999'"),
        (["logs", "x"], "there is no run 'x'"),
        (["token", "create", "--ttl", "soon"], "--ttl: 'soon' is not a time"),
        (["nodes", "--config", "missing.yaml"], "cannot read missing.yaml"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(fleet, arguments, message):
    before = fleet.json("runs", "--limit", "1")

    done = fleet.cli(*arguments, expect=2)

    assert message in done.stderr
    assert done.stdout == ""
    assert fleet.json("runs", "--limit", "1") == before


def test_a_dry_run_prints_the_jobs_and_queues_nothing(fleet):
    before = fleet.json("runs", "--limit", "1")
    example = Path(__file__).parents[2] / "examples/acceptance.yaml"

    assert len(fleet.schedule(example, "--dry-run")["jobs"]) == 2 + 4 + 2 + 1
    assert "sizes=8B..1GiB" in fleet.cli("schedule", example, "--dry-run", expect=0).stdout
    assert fleet.json("runs", "--limit", "1") == before


def test_ctrl_c_says_how_to_reattach_or_cancel_and_the_run_goes_on(fleet, tmp_path):
    command = fleet.command("schedule", "scripted", "--set", f"gate={tmp_path / 'gate'}", "--wait")
    waiting = fleet.spawn("wait", command)
    fleet.await_log("wait", "running")

    waiting.send_signal(signal.SIGINT)

    assert waiting.wait(30) == 130
    run = fleet.json("runs")[0]
    assert f"collector show {run['id']} --wait" in fleet.log("wait")
    assert f"collector cancel {run['id']}" in fleet.log("wait")
    (tmp_path / "gate").touch()
    assert fleet.show(run, "--wait", expect=0)["verdict"] == "pass"


def test_a_terminal_gets_a_live_view(fleet, tmp_path):
    ours, theirs = pty.openpty()
    command = fleet.command("schedule", "scripted", "--set", f"gate={tmp_path / 'gate'}", "--wait")
    environment = fleet.environment | {"TERM": "xterm", "COLUMNS": "100", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment) as waiting:
        os.close(theirs)
        screen = b""
        while b"the gate, index 42" not in screen:
            screen += os.read(ours, 4096)
        (tmp_path / "gate").touch()
    os.close(ours)
    assert waiting.returncode == 0
    assert b"\x1b[" in screen


def test_logs_can_be_read_while_the_job_runs(fleet, tmp_path):
    run = fleet.schedule("scripted", "--nodes", "n1", gate=tmp_path / "gate")

    wait_for(lambda: "rank 0 of 1" in fleet.cli("logs", run["id"]).stdout, "live log")

    (tmp_path / "gate").touch()
    fleet.show(run, "--wait", expect=0)
    assert fleet.cli("logs", run["id"]).stdout.count("rank 0 of 1") == 1


def test_an_artifact_larger_than_a_grpc_message_arrives_whole(fleet, tmp_path):
    run = fleet.run("scripted", "--nodes", "n[1-2]", do="artifact", on="n2")

    fleet.cli("artifacts", run["id"], "--out", tmp_path, expect=0)

    assert (tmp_path / "step-1-scripted/job-1/n2/out/data.bin").read_bytes() == bytes(range(256)) * 24_000
    wait_for(lambda: not any((fleet.folder / "n2/outbox").iterdir()), "empty outbox")
    assert not any((fleet.folder / "n2/jobs").iterdir())


def test_ranks_get_torchruns_variables_and_secrets_reach_no_log_or_result(fleet):
    runtime = "runtime: {env: {HF_TOKEN: hf_0123456789, NCCL_ALGO: Ring}}\nnodes: n[1-2]\n"
    steps = "steps: [{workload: scripted, ranks_per_node: 2, params: {do: %s, on: n2}}]"
    printed = fleet.run(fleet.plan(runtime + steps % "environment"))
    raised = fleet.run(fleet.plan(runtime + steps % "raise"), expect=1)

    [log] = [log["text"] for log in fleet.json("logs", printed["id"]) if log["name"] == "rank-3.log"]
    expected = {
        "RANK=3",
        "LOCAL_RANK=1",
        "WORLD_SIZE=4",
        "MASTER_ADDR=127.0.0.1",
        "NCCL_ALGO=Ring",
        "HF_TOKEN=[secret]",
    }
    assert expected <= set(log.splitlines())
    assert "the token was [secret]" in reasons(raised, "n2")
    seen = [json.dumps(printed), json.dumps(raised), *(fleet.log(name) for name in fleet.processes)]
    seen += [fleet.cli("logs", run["id"]).stdout for run in (printed, raised)]
    assert not any("hf_0123456789" in text or "\x1b" in text for text in seen)


def test_nodes_report_labels_inventory_and_fingerprint(fleet):
    node = fleet.json("nodes")[0]

    assert (node["name"], node["state"], node["labels"]) == ("n1", "ready", {"rack": "[bold]r1"})
    assert node["fingerprint"]["kernel"] == os.uname().release
    assert node["inventory"][0]["kind"] == "cpu"
    assert "rack=[bold]r1" in fleet.cli("nodes").stdout


def test_an_absent_collector_exits_4_but_a_wrong_plan_is_still_refused(cluster):
    cluster.kill("collector", signal.SIGTERM)

    assert f"cannot reach the collector at {cluster.address}" in cluster.cli("nodes", expect=4).stderr
    cluster.cli("schedule", "collective", expect=4)
    assert "plan.yaml:1" in cluster.cli("schedule", cluster.plan("step: []"), expect=2).stderr


def test_help_lists_every_command_and_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", BIN / "collector", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"grpc", "sqlalchemy", "cryptography", "yaml", "torch"}
    listed = re.findall(r"^  (\w+)  ", done.stdout, re.MULTILINE)
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)
    assert listed[:2] == ["demo", "serve"] and "...\n" not in done.stdout.partition("\n")[2]
