"""Runs that hold their nodes in a real Slurm, beside its tenants."""

import contextlib
import datetime
import re
import subprocess
import time

import pytest

from tests.lab import cluster as lab_cluster
from tests.lab import slurm
from tests.lab.cluster import PLUGINS, Cluster, reasons, verdicts

NODES = ("n1", "n2", "n3", "n4")
_SETTINGS = (
    "PartitionName=short Nodes=n[1-2] MaxTime=30 State=UP",
    "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1\nMessageTimeout=3",
)
# Once, Slurm takes the job and its answer never arrives.
_SBATCH = """#!/bin/sh
case "$*" in *--job-name*) if rm {folder}/lose-answer 2>/dev/null; then
    {real} "$@" >/dev/null; echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1
fi; esac
exec {real} "$@"
"""


def wait_for(condition, what):
    """Each look starts a process, so they are spaced out."""
    return lab_cluster.wait_for(lambda: condition() or time.sleep(0.7), what)


class Site:
    def __init__(self, lab, cluster):
        self.lab, self.cluster, self.gate = lab, cluster, cluster.folder / "gate"
        cluster.environment |= lab.from_outside()
        cluster.environment["PYTHONPATH"] += f":{PLUGINS.with_name('paced')}"
        sbatch = lab.folder / "bin" / "sbatch"
        real = sbatch.rename(sbatch.with_name("real-sbatch"))
        sbatch.write_text(_SBATCH.format(folder=lab.folder, real=real))
        sbatch.chmod(0o755)
        cluster.serve().join(*NODES)
        self.is_required = False

    def restart_with_slurm_required(self, meanwhile=lambda: None):
        self.cluster.kill("collector")
        meanwhile()
        self.cluster.serve("--slurm-required", "--slurm-drain", "25%", "--slurm-partition", "lab")
        self.is_required = True
        for node in NODES:
            self.cluster.await_log("collector", f"{node} connected")

    def submit(self, nodes):
        hold = ("--exclusive", "--output=/dev/null", "--wrap=exec sleep 600")
        return self.lab.ask("sbatch", "--parsable", "--job-name=tenant", f"-w{nodes}", *hold)

    def tenant(self, nodes):
        job = self.submit(nodes)
        self.await_state(job, "RUNNING")
        return job

    def state(self, job):
        return self.lab.ask("squeue", "-h", "--states=all", f"--jobs={job}", "--format=%T")

    def await_state(self, job, state):
        wait_for(lambda: self.state(job) == state, f"Slurm job {job} {state}")

    def ours(self):
        """The nodes of each of Rackproof's jobs that is pending or running, by id."""
        rows = self.lab.ask("squeue", "-h", "--states=PD,R", "--format=%j|%i|%N").splitlines()
        return dict(row.split("|")[1:] for row in rows if row.startswith("rackproof"))

    def start(self, nodes, *options):
        """A run that stays in its job until the gate is opened."""
        self.gate.unlink(missing_ok=True)
        run = self.cluster.schedule("scripted", "--nodes", nodes, "--slurm", *options, gate=self.gate)
        wait_for(lambda: self.cluster.ranks(*verdicts(run)), "ranks")

        def at_the_gate():
            shown = self.cluster.show(run)
            return len(shown["measurements"]) == len(run["nodes"]) and shown["slurm"]["allocations"]

        return run, wait_for(at_the_gate, "measurements")[0]["job_id"]

    def recur(self, source, *options):
        """The run of a schedule that is due once, a moment from now."""
        before = self.cluster.json("runs", "--limit", 1)
        for delay in (1, 4, 16):  # On a slow machine the moment may have passed.
            due = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=delay)
            cron = ("--cron", f"{due:%S %M %H %d %m} *", "--name", "nightly", "--replace")
            if self.cluster.schedule(source, *cron, *options)["upcoming"][0] < due.timestamp() + 1:
                break
        return wait_for(lambda: [r for r in self.cluster.json("runs", "--limit", 1) if [r] != before], "run")[
            0
        ]

    def await_release(self):
        wait_for(lambda: not self.ours(), "release")


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    with slurm.lab(folder / "slurm", NODES, *_SETTINGS) as lab, Cluster(folder) as cluster:
        try:
            yield Site(lab, cluster)
        finally:  # Or slurmstepd and its sleep would outlive the lab.
            lab.ask("scancel", "--me")
            wait_for(lambda: not lab.ask("squeue", "-h"), "empty queue")


@pytest.fixture
def site(shared_site):
    """Whatever a test does, Rackproof must have given every node back."""
    yield shared_site
    shared_site.await_release()
    shared_site.lab.ask("scancel", "--name=tenant")
    wait_for(lambda: set(shared_site.lab.states().values()) == {"idle"}, "idle nodes")
    assert "Traceback" not in shared_site.cluster.log("collector")


def test_a_tenant_waits_for_a_run_and_a_run_for_a_tenant_without_holding_up_other_nodes(site):
    cluster = site.cluster
    run, job = site.start("n[1-2]", "--slurm-partition", "short")
    tenant = site.submit("n2")

    wait_for(lambda: site.lab.ask("squeue", "-h", f"-j{tenant}", "-o%r") != "None", "a waiting tenant")
    assert (site.state(tenant), site.ours()) == ("PENDING", {job: "n[1-2]"})
    assert site.lab.ask("squeue", "-h", f"-j{job}", "-o%P %l") == "short 30:00"
    site.gate.touch()
    ended = cluster.show(run, "--wait", expect=0)
    assert ended["slurm"]["allocations"] == [
        {"job_id": job, "state": "released", "node_range": "n[1-2]", "reason": None}
    ]
    site.await_state(tenant, "RUNNING")

    command = cluster.command("diagnose", "--workload", "paced", "--nodes", "n[2-3]", "--slurm")
    diagnosis = cluster.spawn("diagnose", command)
    cluster.await_log("diagnose", "to get n[2-3] (")
    [waiting] = cluster.json("runs", "--limit", 1)
    [pending] = site.ours()
    assert f"waiting for Slurm job {pending} " in cluster.cli("show", waiting["id"], expect=0).stdout
    assert waiting["state"] == "queued"
    cluster.run("scripted", "--nodes", "n3")
    impatient = cluster.schedule("scripted", "--nodes", "n2", "--slurm-wait", "1s")
    cluster.run("scripted", "--nodes", "n4", "--slurm", do="unprepared", expect=3)
    regretted = cluster.schedule("scripted", "--nodes", "n2", "--slurm")
    cluster.await_log("collector", f"run {regretted['id']}: submitted")
    cluster.cli("cancel", regretted["id"], expect=0)

    impatient = cluster.show(impatient, "--wait", expect=3)
    wait_for(lambda: list(site.ours()) == [pending], "the release of all others")
    assert re.search(r"not tested: Slurm job \d+ was still pending \(.+\)", reasons(impatient, "n2"))
    assert impatient["jobs"] == []
    site.lab.ask("scancel", tenant)
    assert diagnosis.wait(60) == 0


def test_an_allocation_that_is_lost_stops_the_job_and_blames_no_node(site):
    cluster, ask = site.cluster, site.lab.ask

    def crash_with_it(job):
        """As ranks that srun started do, before the collector can have heard from Slurm."""
        ranks = cluster.ranks("n1")
        ask("scancel", job)
        subprocess.run(["kill", "-SEGV", *(str(rank.pid) for rank in ranks)], check=False)

    def fail_a_node(_job):
        ask("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")

    for cause, lose in {
        "was cancelled|was ended": crash_with_it,
        "lost one of its nodes|was ended": fail_a_node,
    }.items():
        run, job = site.start("n[1-2]")
        lose(job)

        ended = cluster.show(run, "--wait", expect=3)
        assert (ended["state"], set(verdicts(ended).values())) == ("cancelled", {"inconclusive"})
        assert re.match(rf"the allocation was lost: Slurm job {job} .*({cause})", ended["reasons"][0])
        assert cluster.json("explain", "n1")["findings"] == []
        wait_for(lambda: not cluster.ranks("n1", "n2"), "the end of the ranks")
        if lose is fail_a_node:
            with contextlib.suppress(subprocess.CalledProcessError):  # It may have returned by itself.
                ask("scontrol", "update", "NodeName=n2", "State=RESUME")
            wait_for(lambda: site.lab.states()["n2"] == "idle", "n2's return")


def test_what_slurm_refuses_is_said_at_once_and_queues_nothing(site):
    cluster = site.cluster
    before = cluster.json("runs")
    cluster.join("stranger")
    for options, message in {
        "--slurm-partition shrot": "unknown Slurm partition 'shrot'; did you mean 'short'?",
        "--slurm-partition short --nodes n[2-3]": "n3 (not in partition short). Try --slurm-partition",
        "--slurm-partition short --slurm-time 1h": "allows at most 30 min",
        "--slurm-reservation none --cron @daily": "reservation is invalid",
        "--slurm --nodes n1,stranger": "stranger (unknown to Slurm). An agent's --name",
        "--slurm-wait 10": "with a unit",
    }.items():
        assert message in cluster.cli("schedule", "scripted", *options.split(), expect=2).stderr
    rehearsed = cluster.schedule("scripted", "--slurm", "--dry-run")
    assert (rehearsed["node_range"], rehearsed["slurm"]["notes"]) == (
        "n[1-4]",
        ["left out stranger (unknown to Slurm)"],
    )
    cluster.cli("token", "revoke", "--node", "stranger", expect=0)
    assert (cluster.json("runs"), site.ours()) == (before, {})


def test_a_recurring_run_gives_back_what_it_has_tested_and_reports_the_node_that_stayed_busy(site):
    cluster = site.cluster
    site.tenant("n4")
    run = site.recur("scripted", "--group", "pairs", "--slurm-wait", "6s")

    ended = cluster.show(run, "--wait", expect=0)
    assert verdicts(ended) == {"n1": "pass", "n2": "pass", "n3": "pass", "n4": "skipped"}
    assert ended["reasons"] == ["could not test n4: busy in Slurm"]
    assert [each["node_range"] for each in ended["slurm"]["allocations"]] == ["n[1-3]", None]
    assert cluster.json("schedules")[0]["last_run"]["left_out"] == {"busy in Slurm": "n4"}


def test_a_lost_answer_a_silent_controller_and_a_killed_collector_lose_no_run_and_leak_no_node(site):
    cluster = site.cluster
    (site.lab.folder / "lose-answer").touch()
    run, job = site.start("n[1-2]")
    assert not (site.lab.folder / "lose-answer").exists()
    assert site.ours() == {job: "n[1-2]"}
    doomed, doomed_job = site.start("n3")

    site.lab.stop_controller()
    assert f"Slurm job {doomed_job} will be released" in cluster.cli("cancel", doomed["id"], expect=0).stdout
    cluster.await_log("collector", "cannot keep up with Slurm")
    site.restart_with_slurm_required(meanwhile=site.lab.start_controller)
    site.await_state(doomed_job, "CANCELLED")
    assert site.ours() == {job: "n[1-2]"}
    site.gate.touch()

    ended = cluster.show(run, "--wait", expect=0)
    assert [each["job_id"] for each in ended["slurm"]["allocations"]] == [job]
    assert (len(ended["jobs"]), len(ended["measurements"])) == (1, 4)


def test_where_slurm_is_required_a_suspect_is_confirmed_and_drained_before_a_tenant_gets_it(site):
    cluster = site.cluster
    if not site.is_required:
        site.restart_with_slurm_required()
    released = cluster.log("collector").count("released Slurm job")
    leaving = site.tenant("n[3-4]")
    limit = "expect: [{metric: bandwidth, min: 90 GB/s}]"
    run = site.recur(cluster.plan(f"- {{workload: paced, group: pairs, params: {{slow: n4}}, {limit}}}"))
    wait_for(lambda: cluster.log("collector").count("released Slurm job") > released, "the first batch")
    others = site.tenant("n[1-2]")
    site.lab.ask("scancel", leaving)

    wait_for(lambda: sorted(site.ours().values()) == ["", "n[3-4]"], "a request for partners")
    assert "partners for its suspects" in wait_for(lambda: cluster.show(run)["slurm"]["waiting"], "a wait")
    hopeful = site.submit("n4")
    site.lab.ask("scancel", others)

    ended = cluster.show(run, "--wait", expect=1)
    assert verdicts(ended) == {"n1": "pass", "n2": "pass", "n3": "pass", "n4": "fail"}
    wait_for(lambda: site.lab.states()["n4"] == "drained", "n4's drain")
    assert site.state(hopeful) == "PENDING"
    site.lab.ask("scancel", hopeful)

    plain = cluster.run("scripted", "--group", "each")
    assert [each["node_range"] for each in plain["slurm"]["allocations"]] == ["n[1-3]"]
    assert plain["slurm"]["partition"] == "lab"
    site.tenant("n1")
    verified = cluster.json("verify", "n4", expect=1)
    assert verified["node_range"] == "n[2-4]"
    assert [each["node_range"] for each in verified["slurm"]["allocations"]] == ["n[2-3]"]

    alone = cluster.schedule("scripted", "--nodes", "n4", gate=cluster.folder / "never")
    wait_for(lambda: cluster.show(alone)["measurements"], "a measurement")
    assert site.ours() == {}
    site.lab.ask("scontrol", "update", "NodeName=n4", "State=RESUME")
    assert "Slurm has put n4 back in service" in cluster.show(alone, "--wait", expect=3)["reasons"][0]
