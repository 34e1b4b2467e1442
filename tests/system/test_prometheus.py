"""What Prometheus gets."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from rackproof.telemetry import Metric
from tests.deploy.stack import start_prometheus
from tests.lab import needs
from tests.lab.cluster import Cluster, values, wait_for
from tests.lab.hardware import gpu_node
from tests.lab.monitoring import Prometheus


def test_prometheus_scrapes_a_result(fleet):
    run = fleet.run("collective", "--nodes", "n[1-2]", sizes="16KiB,32KiB,512KiB", iterations=3)
    prometheus = Prometheus(fleet)

    found = wait_for(
        lambda: prometheus.query('rackproof_bus_bandwidth_bytes_per_second{size="524288"}'), "series"
    )

    assert {series["metric"]["node"] for series in found} == {"n1", "n2"}
    assert [float(found[0]["value"][1])] == pytest.approx(values(run, "bus_bandwidth", size=524288))
    assert prometheus.query('{__name__=~"rackproof_.*", size="32768"}') == [], (
        "only headline points are exported"
    )
    prometheus.stop()


def test_samples_are_exported_while_a_job_runs(fleet, tmp_path):
    run = fleet.schedule("scripted", "--nodes", "n3", gate=tmp_path / "gate")

    wait_for(lambda: 'rackproof_live_index{node="n3",workload="scripted"} 42' in fleet.metrics(), "sample")

    assert 'rackproof_node_busy{node="n3"} 1' in fleet.metrics()
    fleet.cli("cancel", run["id"], expect=0)


def test_results_outlive_a_restart_but_not_their_nodes_silence(cluster):
    cluster.join("n1", "n2").run("scripted")

    cluster.kill("collector")
    cluster.serve().await_states(n1="ready", n2="ready")
    assert len(re.findall(r"^rackproof_index\{", cluster.metrics(), re.M)) == 2

    cluster.kill("n2")
    wait_for(lambda: 'rackproof_node_up{node="n2"} 0' in cluster.metrics(), "node down")
    assert re.findall(r'^rackproof_index\{.*,node="(\w+)"', cluster.metrics(), re.M) == ["n1"]


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """Four GPU nodes with something of everything that the collector exports."""
    folder = tmp_path_factory.mktemp("troubled")
    vendors = {"n1": "nvidia", "n2": "amd", "n3": "nvidia", "n4": "nvidia"}
    nodes = {name: gpu_node(folder / f"{name}-parts", vendor, 2, 2) for name, vendor in vendors.items()}
    with Cluster(folder) as cluster:
        cluster.environment["STAGE"] = str(folder)
        cluster.environment["PYTHONPATH"] += f"{os.pathsep}{Path(__file__).parents[1]}/deploy/plugins"
        token = cluster.serve().token()
        (folder / "n3").mkdir()
        (folder / "n3/spool.db").write_text("not a spool" * 100)
        for name, node in nodes.items():
            options = ["--join", token, "--label", "class=alike", *node.options]
            cluster.start_agent(name, *options, environment=node.environment)
        wait_for(lambda: cluster.metrics().count("\nrackproof_spool_bytes{") == 4, "first telemetry")
        nodes["n1"].log_xid(1, 79)
        nodes["n2"].set_port(1, up=False)
        nodes["n4"].break_driver()
        (folder / "collective").write_text("n3")
        (folder / "ib").write_text("n1 n2")
        steps = [{"workload": f"staged-{name}", "group": "pairs"} for name in ("collective", "ib")]
        steps.append({"workload": "staged-training", "group": "each"})
        cluster.run(cluster.plan(yaml.dump({"steps": steps})), expect=1)
        cluster.run("scripted", "--nodes", "n4", do="raise", expect=1)
        cluster.cli("schedule", "scripted", "--cron", "0 0 29 2 *", expect=0)
        signs = (r'timestamp_seconds.*"xid_79"', r'part="link"', r'probe_success.*"nvidia"} 0')
        for sign in signs:
            wait_for(lambda sign=sign: re.search(sign, cluster.metrics()), sign)
        cluster.schedule("scripted", "--nodes", "n2", gate=folder / "never")
        wait_for(lambda: "rackproof_live_index" in cluster.metrics(), "sample")
        cluster.json("monitoring", "--out", folder / "monitoring", "--target", cluster.http)
        yield cluster


def test_a_scrape_with_every_family_is_clean_and_has_what_the_rules_read(troubled):
    needs.programs("promtool")
    scrape = troubled.metrics()
    [group] = yaml.safe_load((troubled.folder / "monitoring/prometheus/rules.yml").read_text())["groups"]
    queries = [
        query
        for rule in group["rules"]
        for query in (rule["expr"], *re.findall(r"{{.*?query.*?}}", str(rule.get("annotations"))))
    ]
    read = set(re.findall(r"rackproof_\w+", " ".join(queries))) - {"rackproof_quantity"}
    for stem in ("rackproof_regression", "rackproof_shared_regression"):  # A template completes these.
        read = read - {stem} | {f"{stem}_{end}" for end in ("ratio", "value", "reference")}
    read = {name for name in read if "_slurm_" not in name}  # test_slurm_drains.py has a Slurm to show them.

    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=scrape, text=True, capture_output=True, check=False
    )

    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    families = set(re.findall(r"^# TYPE (\w+)", scrape, re.M))
    assert {metric.exported_name for metric in Metric} - families == set()
    assert len(read) > 15 and read - families == set()
    assert {"rackproof_live_index", "rackproof_node_verdict", "rackproof_latency_seconds"} <= families


def test_real_faults_fire_their_own_alerts_and_no_others(troubled):
    prometheus = start_prometheus(troubled, troubled.folder / "monitoring")
    nodes = {
        "GpuError": "n1",
        "LinkError": "n2",
        "Regression": "n3",
        "NodeFailing": "n4",
        "ProbeFailing": "n4",
    }
    wanted = {(f"Rackproof{name}", node) for name, node in (nodes | {"FabricFault": None}).items()}

    def exactly_those():
        alerts = prometheus.api("alerts")["alerts"]
        return {(a["labels"]["alertname"], a["labels"].get("node")) for a in alerts} == wanted and alerts

    texts = {a["labels"]["alertname"]: a["annotations"] for a in wait_for(exactly_those, f"alerts {wanted}")}

    assert texts["RackproofGpuError"]["description"].startswith("gpu1: xid_79, last seen")
    assert "is 200 GB/s, 50% worse than the peers' 400 GB/s" in texts["RackproofRegression"]["description"]
    assert "is 24 GB/s, 50% worse than the peers' 48 GB/s" in texts["RackproofFabricFault"]["description"]
