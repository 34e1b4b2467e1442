"""Experiments on real agents, and `collector compare`."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.lab import traces
from tests.lab.cluster import Cluster

EXAMPLES = Path(__file__).parents[2] / "examples"
# The scripted workload measures 0 to count − 1, of which more is better.
COUNTS = """\
name: counts
nodes: n[1-2]
inputs: {fewer: 3}
variants:
  usual: {params: {count: 5}}
  same: {params: {count: 5}, env: {NCCL_ALGO: Tree}}
  fewer: {params: {count: $fewer}}
  broken: {params: {do: raise, on: n2}}
repeats: 3
steps: {workload: scripted}
"""


def test_the_example_sweep_runs_and_reports_in_one_command(fleet, tmp_path):
    options = ["--nodes", "n[1-2]", "--input", "repeats=2", "--input", "parallelism=ddp", "--out", tmp_path]
    options += ["--publish", tmp_path / "shelf", "--traces"]

    run = fleet.run(EXAMPLES / "sweep.yaml", *options)

    turns = [(m["variant"], m["repeat"]) for m in run["measurements"] if m["metric"] == "step_time"]
    assert sorted(turns) == [(variant, n) for variant in ("ddp,off", "ddp,on") for n in (1, 2)]
    comparison = fleet.json("compare", run["id"], expect=None)
    changes = {each["metric"]: each for each in comparison["differences"]}
    assert changes["loss"]["change"] == "no change" and changes["trace_total"]["interval"]
    assert comparison["tests"][0]["fingerprint_changes"] == ["params.checkpointing off → on"]
    page = (tmp_path / "report.html").read_text()
    assert all(part in page for part in (comparison["conclusion"][0], "Timeline", "Ranks"))
    assert len(list(tmp_path.glob("shelf/*/sweep/traces/**/*.json.gz"))) == 2 * 2 * 2


def test_variants_are_compared_and_even_a_failing_one_leaves_the_fleets_state_alone(cluster):
    cluster.join("n1", "n2")

    run = cluster.run(cluster.plan(COUNTS), "--input", "fewer=2", expect=1)

    assert (run["kind"], run["baseline"]) == ("experiment", "usual")
    assert run["reasons"][0].startswith(
        "variant broken, scripted: fail in 2 of 2 repeats; n2: rank 1 crashed"
    )
    comparison = cluster.json("compare", run["id"], expect=1)
    found = {
        each["test"]: (each["effect"], each["change"], each["values"]) for each in comparison["differences"]
    }
    assert found == {"same": (0, "no change", [2] * 3), "fewer": (pytest.approx(-0.75), "worse", [0.5] * 3)}
    assert comparison["tests"][0]["fingerprint_changes"] == ["env.NCCL_ALGO none → Tree"]
    assert "broken did not run properly: n2: rank 1 crashed" in cluster.cli("show", 1, expect=1).stdout
    cluster.cli("compare", "1:usual", "1:same", expect=0)
    cluster.cli("compare", "1:usual", "1:broken", expect=3)
    assert "did you mean 'usual'?" in cluster.cli("compare", "1:usuall", "1:same", expect=2).stderr

    for _ in ("as it ended", "as the store has it"):
        assert not re.search(r"^rackproof_(index|node_verdict|last_measurement)", cluster.metrics(), re.M)
        assert 'rackproof_node_last_tested_timestamp_seconds{node="n1"} 0' in cluster.metrics()
        node = cluster.json("explain", "n2")
        assert node["findings"] == node["fingerprint_changes"] == cluster.json("baseline", "show") == []
        cluster.kill("collector")
        cluster.serve().await_states(n1="ready", n2="ready")


def test_each_ordinary_run_is_one_repeat(fleet):
    a, b, c, d = (fleet.run("scripted", "--nodes", "n1", count=count)["id"] for count in (3, 3, 5, 5))

    assert "too few repeats" in fleet.cli("compare", a, c, expect=3).stdout
    [difference] = fleet.json("compare", f"{a}-{b}", f"{c},{d}")["differences"]
    assert (difference["effect"], difference["change"]) == (pytest.approx(1), "better")
    assert "no experiment with several variants" in fleet.cli("compare", a, expect=2).stderr

    plan = "nodes: n1\nsteps: [{workload: scripted, params: {count: 3}, expect: [{metric: index, max: 1}]}]"
    missed = fleet.run(fleet.plan(plan), expect=1)["id"]
    [note] = fleet.json("compare", f"{a},{missed}", f"{c},{d}")["notes"]
    assert f"failed its own checks in run {missed}" in note and "above the expected maximum of 1" in note


def test_folders_of_traces_are_compared_without_a_collector(tmp_path):
    for side, latency in (("before", 400), ("after", 600)):
        for repeat in range(3):
            traces.write_job(tmp_path / side / f"try{repeat}", ranks=2, latency=latency + repeat)
    nothing = Cluster(tmp_path)

    comparison = json.loads(nothing.cli("compare", "before", "after", "--json", expect=1).stdout)

    changes = {each["metric"]: (each["change"], each["effect"]) for each in comparison["differences"]}
    assert changes["trace_communication"] == ("worse", pytest.approx(0.5, abs=0.01))
    assert changes["trace_compute"] == ("no change", 0)
    nothing.cli("compare", "before", "after", "--metric", "trace_compute", expect=0)
    assert "neither a folder of traces nor a run" in nothing.cli("compare", "before", "x", expect=2).stderr


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_example_workflow_passes_actionlint():
    done = subprocess.run(["actionlint", EXAMPLES / "github/nightly.yml"], capture_output=True, check=False)

    assert (done.returncode, done.stdout) == (0, b"")
