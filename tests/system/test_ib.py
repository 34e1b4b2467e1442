"""The `ib` workload through agents, on real perftest over Soft-RoCE. All tests share one boot."""

import compileall
import re
from pathlib import Path

import pytest

from tests.lab import needs
from tests.lab.cluster import reasons, values, verdicts
from tests.lab.guest import Guest
from tests.lab.ib_cluster import IbCluster

PROJECT = Path(__file__).parents[2]
# Client first, as tests.lab.ib_cluster cables them.
FIRST_LINK = ["a:rxe0 b:rxe1", "b:rxe1 a:rxe0"]
SECOND_LINK = ["a:rxe2 b:rxe3", "b:rxe3 a:rxe2"]
TESTS = [f"{verb}_{kind}" for verb in ("write", "read", "send") for kind in ("bw", "lat")]

pytestmark = pytest.mark.timeout(1260)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    needs.programs("ib_write_bw", "pgrep")
    # Under emulation, compiling a module takes far longer than running it.
    for package in ("agent", "proto", "workloads"):
        compileall.compile_dir(PROJECT / package, quiet=2)
    with Guest(cpus=1) as guest, IbCluster(tmp_path_factory.mktemp("ib"), guest) as cluster:
        try:
            return dict(cluster.observe())
        finally:
            for name in cluster.processes:
                print(f"{name}:\n{cluster.log(name)}")


def directions(run, step=1, **labels):
    return sorted(
        " ".join(f"{node}:{m['devices'][node]}" for node in m["nodes"])
        for m in run["measurements"]
        if m["step"] == step and labels.items() <= m["labels"].items()
    )


def client_logs(run, device, pattern):
    """What perftest printed as a client, in order, where its command matches."""
    blocks = re.findall(r"^\$ ([^\n]* [\d.]+\.\d+)\n(.*?)^\((?:exit|stopped)", run["logs"], re.M | re.S)
    return [log for command, log in blocks if f"-d {device} " in command and re.search(pattern, command)]


def said(run):
    return " | ".join([*run["reasons"], reasons(run, "a"), reasons(run, "b")])


@pytest.mark.parametrize("name", ["together", "one_link", "shaped"])
def test_working_links_pass_and_software_devices_have_no_ceiling(seen, name):
    run = seen[name]

    assert (run["exit"], verdicts(run)) == (0, {"a": "pass", "b": "pass"}), said(run)
    assert {m["ceiling"] for m in run["measurements"]} == {None}


def test_rails_together_each_have_a_result_in_each_direction(seen):
    assert directions(seen["together"]) == sorted(FIRST_LINK + SECOND_LINK)


@pytest.mark.parametrize("test", TESTS)
def test_every_verb_gives_the_average_that_perftest_printed(seen, test):
    run = seen["one_link"]
    metric, column, scale = ("bandwidth", 3, 2**20) if test.endswith("_bw") else ("latency", 5, 1e-6)

    assert directions(run, test=test) == FIRST_LINK
    for device in ("rxe0", "rxe1"):
        # The last, since the driver tries again when perftest's timer does not calibrate.
        log = client_logs(run, device, rf"ib_{test} .*-n \d+ (-q 4|-u)")[-1]
        printed = float(re.search(r"^ 4096 .*", log, re.M)[0].split()[column]) * scale
        # To perftest's two decimals: the driver takes a finer bandwidth from the message rate.
        assert values(run, metric, device=device, test=test)[0] == pytest.approx(printed, abs=0.01 * scale)


@pytest.mark.parametrize(
    ("step", "options", "header"),
    [
        (2, "-q 2 .*-R", r"Number of qps\s+: 2.*rdma_cm QPs\s+: ON"),
        (3, "-D 2 .*-b", r"Bidirectional BW Test"),
    ],
)
def test_rdma_cm_queue_pairs_duration_and_both_directions_reach_perftest(seen, step, options, header):
    run = seen["one_link"]

    assert directions(run, step) == FIRST_LINK
    assert re.search(header, client_logs(run, "rxe1", options)[-1], re.S)


def test_loopback_measures_each_node_alone(seen):
    assert directions(seen["one_link"], 4) == ["a:rxe0", "b:rxe1"]


def test_each_node_runs_with_its_own_fabric_settings(seen):
    assert client_logs(seen["together"], "rxe0", "-x 1 --tclass 106 ")
    assert client_logs(seen["together"], "rxe1", "-x 1 -S 3 --tclass 104 ")


def test_a_link_slowed_to_40_mbit_reads_within_a_tenth_of_that(seen):
    assert values(seen["shaped"], "bandwidth", device="rxe0") == [pytest.approx(5e6, rel=0.1)]


def test_total_packet_loss_ends_at_the_deadline_and_the_other_rail_is_still_measured(seen):
    run = seen["lossy"]

    assert (run["exit"], directions(run)) == (1, FIRST_LINK)
    assert re.search(r"rxe2 and rxe3: .*no result within 30 s", said(run)) and "rxe0" not in said(run)


def test_a_killed_server_is_the_cause_and_blames_no_link(seen):
    run = seen["killed"]

    assert (run["exit"], run["measurements"]) == (3, [])
    assert "perftest was ended by signal 9" in reasons(run, "b")


def test_a_link_that_goes_down_during_the_job_ends_it_and_is_named_at_both_ends(seen):
    run = seen["unplugged"]

    # With both ends down at once, neither node is blamed.
    assert (run["exit"], run["measurements"]) == (3, [])
    assert "rxe0: the link went down" in reasons(run, "a")
    assert "rxe1: the link went down" in reasons(run, "b")


def test_links_that_are_down_give_no_pass_and_are_named_on_their_nodes(seen):
    run = seen["down"]

    assert (run["exit"], run["measurements"]) == (3, [])
    assert "rxe0 is DOWN, rxe2 is DOWN" in reasons(run, "a")
    assert "rxe1 is DOWN, rxe3 is DOWN" in reasons(run, "b")


def test_no_run_leaves_a_process_behind(seen):
    assert {name: run["left_behind"] for name, run in seen.items()} == {name: [] for name in seen}
