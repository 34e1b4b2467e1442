"""A clock that is set looks to the collector just like a stop or a suspension of its own."""

import grpc
import pytest

from collector.model import Verdict
from collector.scheduling.fleet import (
    RECONNECT_SECONDS,
    RESTART_SECONDS,
    SILENCE_SECONDS,
    Node,
    Reconnection,
    restore,
)
from rackproof.v1.agent_pb2 import KnownJob
from tests.collector.streams import Streams

YEAR = 365 * 86400
leaps = pytest.mark.parametrize("leap", [YEAR, 40, -40, -YEAR])


@pytest.fixture
def rig(tmp_path):
    with Streams(tmp_path, "abc") as three:
        yield three


def running(key):
    return [KnownJob(job=key, phase=KnownJob.PHASE_RUNNING)]


@leaps
def test_a_leap_ends_no_job_and_no_wait_and_times_stay_the_wall_clocks(rig, leap):
    cancelled, _ = rig.start_job("c")
    rig.do(lambda: rig.core.scheduler.cancel(cancelled, "me", rig.now))
    behind_it = rig.submit("c")
    run, key = rig.start_job("ab", timeout=5)
    rig.hang_up("b")
    rig.live(1, silent="abc")

    rig.now += leap
    rig.live(3, silent="abc")
    rig.connect("b", jobs=running(key))
    rig.complete("a", key)
    rig.complete("b", key)

    assert rig.outcome(run).verdict is Verdict.PASS
    assert rig.outcome(behind_it) is None
    assert all(node.connected for node in rig.core.fleet.values())
    assert run.finished_at == rig.core.fleet["a"].last_seen == rig.now


@leaps
def test_deadlines_still_come_on_time_after_a_leap(rig, leap):
    runs = {name: rig.start_job(name, timeout=5)[0] for name in "abc"}
    rig.hang_up("a")

    rig.now += leap
    ended = {}
    for second in range(1, 100):
        rig.live(1, silent="b")
        ended = {name: second for name, run in runs.items() if run.outcome} | ended

    away = RESTART_SECONDS if leap > 0 else RECONNECT_SECONDS
    assert ended == pytest.approx({"a": away, "b": SILENCE_SECONDS, "c": 35}, abs=2)
    assert rig.streams["b"].status[0] is grpc.StatusCode.DEADLINE_EXCEEDED


def test_after_standing_still_it_waits_for_the_whole_fleet_as_after_a_restart(rig):
    run, key = rig.start_job("a")

    rig.now += 600
    rig.hang_up("a")
    rig.live(RESTART_SECONDS - 1)
    rig.connect("a", jobs=running(key))
    rig.complete("a", key)

    assert rig.outcome(run).verdict is Verdict.PASS


@pytest.mark.parametrize("leap", [YEAR, -YEAR])
def test_a_job_has_its_time_and_no_more_when_the_clock_is_set_across_a_restart(rig, leap):
    run, key = rig.start_job("a", timeout=40)

    rig.restart(leap)
    rig.connect("a", jobs=running(key))
    rig.live(40)
    assert rig.outcome(run) is None
    rig.live(31)

    assert "by its deadline" in rig.outcome(run).nodes["a"].reasons[0]


def test_after_a_restart_jobs_wait_while_nodes_keep_arriving_but_not_for_one_that_flaps(rig):
    run, _ = rig.start_job("c", timeout=1000)

    rig.restart()
    for name in "ab":
        rig.live(RESTART_SECONDS - 1)
        rig.connect(name)
    rig.live(RESTART_SECONDS - 1)
    assert rig.outcome(run) is None
    rig.connect("a")
    rig.live(1)

    assert "offline" in rig.outcome(run).nodes["c"].reasons[0]


def test_a_fleet_of_4096_has_a_minute_to_return_even_if_no_node_comes_early():
    fleet = restore((Node(f"n{number}") for number in range(4096)), 0)

    Reconnection(fleet, 0)

    assert {(node.is_lost(60), node.is_lost(90)) for node in fleet.values()} == {(False, True)}
