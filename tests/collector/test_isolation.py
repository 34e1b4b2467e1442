"""Who is blamed for a slow or failing job, and how soon."""

import pytest

from benchmarks.detection.fleets import Fleet
from collector.model import Ending, Verdict
from collector.plans.model import Aim
from rackproof.causes import Cause
from tests.collector import faults
from tests.collector.faults import DEVICES, failed, has_all, has_any, not_passed, reasons, slower
from tests.lab.simulation import World, names

SEEDS = range(5)
BREAKING = {
    "crash": lambda *bad: faults.own(Cause.CRASHED, *bad),
    "hang": lambda *bad: faults.own(Cause.HUNG, *bad),
    "stall": faults.stalls,
    "wrong values": faults.wrong_values,
}


def world_with(kind, count, *bad, **more):
    if kind == "slow":
        return World(names(count), speed=dict.fromkeys(bad, 0.8), **more)
    return World(names(count), fault=BREAKING[kind](*bad), **more)


def findings(world):
    [step] = world.conclude(world.plan(2, Aim.DIAGNOSE)).steps
    return [(finding.about, finding.subjects) for finding in step.findings]


@pytest.mark.parametrize("kind", ["slow", *BREAKING])
@pytest.mark.parametrize("count", [4, 5, 7, 8, 17])
def test_any_one_bad_node_is_found_in_three_rounds_and_its_partners_pass(kind, count):
    for seed, bad in enumerate(names(count)):
        world = world_with(kind, count, bad, seed=seed)
        outcome = world.diagnose()
        assert failed(outcome) == not_passed(outcome) == {bad}
        assert len(outcome.nodes[bad].reasons) == 1
        assert outcome.reasons == ()
        assert world.rounds <= 3


@pytest.mark.parametrize("kind", ["slow", *BREAKING])
@pytest.mark.parametrize("bad", [("n1", "n2"), ("n2", "n3"), ("n8", "n9")])
def test_two_bad_nodes_are_both_found_even_when_paired_together(kind, bad):
    world = world_with(kind, 9, *bad)
    outcome = world.diagnose()
    assert failed(outcome) == not_passed(outcome) == set(bad)
    assert [len(outcome.nodes[node].reasons) for node in bad] == [1, 1]
    assert outcome.reasons == ()
    assert world.rounds <= 3


@pytest.mark.parametrize("kind", ["slow", *BREAKING])
@pytest.mark.parametrize("bad", names(3))
def test_a_fleet_of_three_finds_its_bad_node(kind, bad):
    outcome = world_with(kind, 3, bad, noise=0.001).diagnose()
    assert failed(outcome) == not_passed(outcome) == {bad}


@pytest.mark.parametrize("kind", ["stall", "wrong values"])
def test_a_fleet_of_two_fails_without_guessing_whose_fault_it_is(kind):
    outcome = world_with(kind, 2, "n2").diagnose()
    assert (outcome.verdict, failed(outcome), not_passed(outcome)) == (Verdict.FAIL, set(), {"n1", "n2"})
    assert "too few good partners" in outcome.reasons[0]


def test_a_crash_convicts_without_a_rerun():
    world = world_with("crash", 8, "n3")
    assert failed(world.diagnose()) == {"n3"}
    assert sum("n3" in job.nodes for job in world.jobs) == 1


def test_a_failed_large_job_is_not_rerun_and_blames_nobody():
    world = world_with("stall", 8, "n3")
    outcome = world.run(4)
    assert (outcome.verdict, failed(outcome), not_passed(outcome)) == (Verdict.FAIL, set(), set(names(4)))
    assert world.rounds == 1


@pytest.mark.parametrize("count", [4, 8, 33])
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "planted",
    [{"factor": slower(has_all("n3", "n4"))}, {"fault": faults.shared(Cause.STALLED, has_all("n3", "n4"))}],
)
def test_a_bad_path_fails_the_run_and_blames_no_node(count, seed, planted):
    world = World(names(count), seed, **planted)
    outcome = world.diagnose()
    assert (outcome.verdict, not_passed(outcome)) == (Verdict.FAIL, set())
    [reason] = outcome.reasons
    assert reason.startswith("the path between n3 and n4")
    assert world.rounds == 3


@pytest.mark.parametrize("node", ["n1", "n9", "n10"])
@pytest.mark.parametrize("kind", ["slow", "dead", "down"])
def test_a_bad_device_is_named(kind, node):
    planted = {
        "slow": {"speed": {f"{node}:mlx5_2": 0.8}},
        "dead": {"fault": faults.dead_link(node, "mlx5_2")},
        "down": {"fault": faults.port_down(node, "mlx5_2")},
    }
    world = World(names(11), points=DEVICES, **planted[kind])
    outcome = world.diagnose()
    assert failed(outcome) == not_passed(outcome) == {node}
    assert reasons(outcome, node).startswith("mlx5_2")
    assert reasons(outcome, node).count("mlx5_2") == 1
    assert world.rounds <= 3
    assert findings(world) == [("node", (f"{node}:mlx5_2",))]


@pytest.mark.parametrize("plant", [faults.dead_link, faults.port_down])
def test_partners_with_different_bad_devices_are_each_blamed_for_their_own(plant):
    fault = faults.together(plant("n1", "mlx5_0"), plant("n2", "mlx5_3"))
    world = World(names(8), points=DEVICES, fault=fault)
    assert sorted(findings(world)) == [("node", ("n1:mlx5_0",)), ("node", ("n2:mlx5_3",))]
    assert not_passed(world.diagnose()) == {"n1", "n2"}


def test_a_port_that_is_down_is_blamed_even_in_a_fleet_of_two():
    outcome = World(names(2), points=DEVICES, fault=faults.port_down("n2", "mlx5_1")).diagnose()
    assert failed(outcome) == {"n2"}


def test_a_dead_path_between_two_devices_is_named_once():
    fault = faults.shared(Cause.LINK_FAILED, has_all("n9", "n10"), ("mlx5_1",))
    outcome = World(names(12), points=DEVICES, fault=fault).diagnose()
    [reason] = outcome.reasons
    assert reason.startswith("the path between n9:mlx5_1 and n10:mlx5_1")
    assert failed(outcome) == set()


@pytest.mark.parametrize("cause", [Cause.OFFLINE, Cause.UNPREPARED])
@pytest.mark.parametrize("group", [2, 4])
def test_the_partners_of_an_absent_node_get_others(cause, group):
    outcome = World(names(8), fault=faults.own(cause, "n3")).run(group)
    assert (outcome.verdict, not_passed(outcome)) == (Verdict.INCONCLUSIVE, {"n3"})


def test_a_slow_node_is_found_although_its_first_partner_is_offline():
    outcome = World(names(8), speed={"n4": 0.8}, fault=faults.own(Cause.OFFLINE, "n3")).diagnose()
    assert (failed(outcome), not_passed(outcome)) == ({"n4"}, {"n3", "n4"})


@pytest.mark.parametrize("kind", ["slow", "stall"])
@pytest.mark.parametrize("gone", ["n2", "n4", "n5"])
def test_a_partner_that_goes_offline_in_a_later_round_is_replaced(kind, gone):
    world = world_with(kind, 8, "n3")
    offline = faults.only(lambda order: order.round > 1, faults.own(Cause.OFFLINE, gone))
    world.fault = faults.together(offline, world.fault)
    outcome = world.diagnose()
    assert failed(outcome) == {"n3"}
    assert not_passed(outcome) <= {"n3", gone}


def test_a_crash_beside_a_node_that_ran_out_of_time_blames_nobody():
    endings = {"n1": Ending(Cause.CRASHED, "x"), "n2": Ending(Cause.TIMED_OUT, "y")}
    fault = faults.only(has_all("n1", "n2"), lambda _: endings)
    outcome = World(names(2), fault=fault).run(None)
    assert (outcome.verdict, failed(outcome)) == (Verdict.INCONCLUSIVE, set())


def test_a_crash_beside_a_node_that_vanished_blames_nobody():
    fault = faults.only(
        has_all("n1", "n2"), lambda _: {"n1": Ending(Cause.CRASHED, "x"), "n2": Ending(Cause.OFFLINE, "y")}
    )
    assert not_passed(World(names(6), fault=fault).diagnose()) == {"n2"}


@pytest.mark.parametrize("count", [3, 4, 8])
@pytest.mark.parametrize("rounds", [{1}, {2}, {1, 3}])
def test_a_failure_that_does_not_repeat_fails_the_run_and_blames_nobody(count, rounds):
    fault = faults.only(lambda order: order.round in rounds, faults.stalls("n3"))
    outcome = World(names(count), fault=fault).diagnose()
    assert (outcome.verdict, failed(outcome)) == (Verdict.FAIL, set())
    assert all("n3" in reason for reason in outcome.reasons)


def test_a_failure_counts_although_the_same_pair_passed_before():
    fault = faults.shared(Cause.STALLED, lambda order: order.round == 2 and has_all("n1", "n2")(order))
    world = World(names(2), fault=fault)
    for _ in range(5):
        world.run()
    world.slow_down(world.nodes, 0.2)
    assert any("stalled" in reason for reason in world.run().reasons)


def test_a_node_that_fails_now_and_then_with_different_partners_does_not_pass():
    fault = faults.only(lambda order: order.round < 3, faults.stalls("n3"))
    outcome = World(names(8), fault=fault).diagnose()
    assert (outcome.verdict, failed(outcome), not_passed(outcome)) == (Verdict.FAIL, set(), {"n3"})


@pytest.mark.parametrize(
    ("group", "everywhere"), [(1, True), (2, True), (2, False), (4, True), (4, False), (None, True)]
)
def test_every_job_crashing_is_the_fault_of_the_software(group, everywhere):
    crash = Ending(Cause.CRASHED, "ImportError")
    world = World(
        names(8), fault=lambda order: dict.fromkeys(order.nodes[: None if everywhere else 1], crash)
    )
    outcome = world.run(group)
    assert (outcome.verdict, failed(outcome)) == (Verdict.FAIL, set())
    [reason] = outcome.reasons
    assert "software" in reason
    assert "ImportError" in reason


def test_a_node_that_crashes_every_job_because_it_is_in_all_of_them_is_blamed():
    outcome = World(names(4), fault=faults.own(Cause.CRASHED, "n2")).run(3)
    assert failed(outcome) == {"n2"}


def test_one_crashing_node_in_each_pair_is_not_taken_for_software():
    outcome = World(names(4), fault=faults.own(Cause.CRASHED, "n1", "n3")).diagnose()
    assert failed(outcome) == not_passed(outcome) == {"n1", "n3"}


@pytest.mark.parametrize("points", [[("", "")], DEVICES])
def test_a_slowdown_seen_only_while_all_groups_run_is_one_finding_about_the_fabric(points):
    crowded = has_any(*names(12))
    points = [(device, label) for device, _ in points for label in "ab"]
    world = World(names(32), points=points, factor=slower(lambda order: order.round == 1 and crowded(order)))
    outcome = world.diagnose()
    assert (outcome.verdict, failed(outcome)) == (Verdict.INCONCLUSIVE, set())
    [reason] = outcome.reasons
    assert "fabric" in reason


def test_one_slow_reading_convicts_nobody():
    world = World(names(16), factor=slower(lambda order: order.round == 1 and "n1" in order.nodes))
    outcome = world.diagnose()
    assert (outcome.verdict, outcome.reasons) == (Verdict.PASS, ())


@pytest.mark.parametrize("seed", SEEDS)
def test_chance_among_many_series_is_taken_neither_for_a_path_nor_for_the_fabric(seed):
    points = [(f"mlx5_{device}", label) for device in range(8) for label in "abc"]
    world = World(names(64), seed, noise=0.02, outliers=0.01, points=points)
    world.slow_down(world.nodes[::10], 0.1)
    outcome = world.diagnose()
    assert failed(outcome) == set(world.speed)
    assert outcome.reasons == ()


def test_a_crowded_fabric_does_not_hide_a_slow_node():
    crowded = has_any(*names(12))
    factor = slower(lambda order: order.round == 1 and crowded(order))
    assert failed(World(names(32), speed={"n20": 0.9}, factor=factor).diagnose()) == {"n20"}


def test_a_node_convicted_in_one_series_gets_no_extra_round_for_another():
    world, slow = Fleet(256, 3, spread=0.015).build(seed=4)

    assert failed(world.diagnose()) == slow and world.rounds == 3
