"""Findings and baselines from one run to the next, in a real database."""

import dataclasses

import pytest

from collector.model import Note, Verdict
from collector.plans.model import Aim, Expectation, Runtime
from collector.scheduling.memory import Memory
from collector.slurm.drain_policy import convictions
from collector.store.database import open_database
from collector.store.knowledge import BaselineStore, FindingStore
from collector.store.runs import RunStore
from rackproof.causes import Cause
from tests.collector import faults
from tests.collector.faults import DEVICES, has_all, leaves, slower
from tests.lab.simulation import RATE, World, names

FLOOR = (Expectation("bandwidth", minimum=0.9 * RATE),)
LAX = (Expectation("bandwidth", minimum=0.1 * RATE),)
NOTE = Note(99, "me", "derated")


class Site:
    def __init__(self, connection):
        self.connection, self.now = connection, 0
        self.world = World(names(8), noise=0.002)
        self.restart()

    def restart(self):
        self.memory = Memory(BaselineStore(self.connection), FindingStore(self.connection))

    def run(self, group=2, aim=Aim.MEASURE, nodes=None, **step):
        plan = self.world.plan(group, aim, **step)
        return self.execute(dataclasses.replace(plan, nodes=nodes or plan.nodes))

    def verify(self, node, nodes=None):
        steps = tuple(finding.step for finding in self.memory.against(node))
        plan = self.world.plan(aim=Aim.VERIFY)
        return self.execute(dataclasses.replace(plan, nodes=nodes or plan.nodes, steps=steps, target=node))

    def execute(self, plan):
        self.now += 1
        run = RunStore(self.connection).create(plan, "me", self.now)
        self.world.baselines = self.memory.baselines_for(plan)
        return self.memory.record(run, self.world.conclude(run.plan), self.now)

    def settle(self, group=2):
        for _ in range(5):
            self.run(group)

    def plant(self, **planted):
        vars(self.world).update(planted)

    def repair(self):
        self.plant(speed={}, fault=lambda _: {}, factor=lambda _: 1)

    @property
    def open(self):
        return sorted((f.about, f.kind) for f in self.memory.open.values())


@pytest.fixture
def site(tmp_path):
    engine = open_database(tmp_path / "db")
    with engine.connect() as connection:
        yield Site(connection)
    engine.dispose()


SWITCHES = {node: f"s{index // 2}" for index, node in enumerate(names(8))}
FAULTS = {
    "slow node": ({"speed": {"n3": 0.8}}, {}),
    "crash": ({"fault": faults.own(Cause.CRASHED, "n3")}, {}),
    "crash in the whole fleet's job": ({"fault": faults.own(Cause.CRASHED, "n3")}, {"group": None}),
    "stall": ({"fault": faults.stalls("n3")}, {}),
    "stall of a large group": ({"fault": faults.stalls("n3")}, {"group": None}),
    "dead device": ({"points": DEVICES, "fault": faults.dead_link("n3", "mlx5_1")}, {}),
    "slow path": ({"factor": slower(has_all("n3", "n4"))}, {}),
    "dead path": ({"fault": faults.shared(Cause.STALLED, has_all("n3", "n4"))}, {}),
    "uplink": ({"switches": SWITCHES, "factor": slower(leaves(SWITCHES, "s1"))}, {"aim": Aim.DIAGNOSE}),
    "software": ({"fault": faults.own(Cause.CRASHED, *names(8))}, {}),
    "floor": ({"speed": {"n3": 0.8}}, {"group": 1, "expect": FLOOR, "nodes": ("n3",)}),
    "floor of the whole fleet": ({"factor": lambda _: 0.8}, {"group": None, "expect": FLOOR}),
}


@pytest.mark.parametrize(("planted", "how"), FAULTS.values(), ids=FAULTS)
def test_a_finding_opens_once_survives_a_restart_and_clears_on_recovery(site, planted, how):
    site.plant(**planted)
    assert site.run(**how).verdict is Verdict.FAIL
    [first] = site.memory.open.values()
    site.restart()
    site.run(**how)
    [again] = site.memory.open.values()
    assert (again.id, again.opened_at, again.seen_at) == (first.id, 1, 2)
    site.repair()
    assert site.run(**how).verdict is Verdict.PASS
    site.restart()
    assert site.open == []


@pytest.mark.parametrize(
    ("fault", "easier"),
    [
        ("slow node", {"group": 1}),
        ("slow node", {"runtime": Runtime("other")}),
        ("slow node", {"runtime": Runtime("new", against="default")}),
        ("slow node", {"nodes": ("n5", "n6", "n7", "n8")}),
        ("stall", {"group": 1}),
        ("stall", {"group": None, "nodes": ("n3",)}),
        ("stall", {"parameters": {"sizes": [8]}}),
        ("crash", {"ranks_per_node": 1}),
        ("stall of a large group", {"group": 2}),
        ("slow path", {"nodes": names(8)[1:7]}),
        ("dead path", {"nodes": names(8)[1:7]}),
        ("uplink", {}),
        ("uplink", {"aim": Aim.DIAGNOSE, "parameters": {"sizes": [8]}}),
        ("floor", {"group": 1}),
        ("floor", {"group": 1, "expect": LAX}),
        ("floor of the whole fleet", {"group": 2, "expect": FLOOR}),
    ],
)
def test_an_easier_or_unrelated_run_clears_nothing(site, fault, easier):
    planted, how = FAULTS[fault]
    site.plant(**planted)
    site.run(**how)
    before = site.open
    site.repair()
    site.run(**easier)
    assert site.open == before != []


def test_a_slow_node_is_not_cleared_by_peers_that_are_as_slow(site):
    site.plant(speed={"n3": 0.8})
    site.run()
    site.plant(speed=dict.fromkeys(names(8), 0.8))
    assert site.run().verdict is Verdict.PASS
    assert site.open == [("node", "peers")]


def test_a_limit_that_nobody_could_meet_clears_when_it_is_corrected(site):
    site.run(expect=(Expectation("bandwidth", minimum=2 * RATE),))
    assert site.open == [("group", "floor")]
    site.run(expect=FLOOR)
    assert site.open == []


def test_accepting_a_level_clears_its_regression_and_is_recorded(site):
    site.settle()
    site.world.slow_down(site.world.nodes, 0.1)
    site.run()
    assert site.open == [("fleet", "history")]
    assert site.memory.accept(lambda *_: False, NOTE) == []
    assert site.open == [("fleet", "history")]
    site.memory.accept(lambda *_: True, NOTE)
    site.restart()
    assert site.open == []
    assert site.run().verdict is Verdict.PASS
    [known] = site.world.baselines.values()
    assert {baseline.pin for baseline in known.values()} == {NOTE}


def test_accepting_clears_a_missed_limit_but_not_a_node_that_is_slower_than_its_peers(site):
    site.settle(1)
    site.plant(speed={"n3": 0.8})
    site.run(1, expect=FLOOR)
    assert site.open == [("node", "floor"), ("node", "history"), ("node", "peers")]
    site.memory.accept(lambda _, baseline: "n4" in baseline.latest_fingerprints, NOTE)
    assert len(site.open) == 3
    site.memory.accept(lambda _, baseline: "n3" in baseline.latest_fingerprints, NOTE)
    assert site.open == [("node", "peers")]


def test_a_canary_changes_no_baseline_and_opens_no_finding(site):
    site.settle()
    before = BaselineStore(site.connection).load()
    site.plant(factor=lambda _: 0.8)
    assert site.run(runtime=Runtime("new", against="default")).verdict is Verdict.FAIL
    assert (BaselineStore(site.connection).load(), site.open) == (before, [])


@pytest.mark.parametrize(
    "fault", ["slow node", "crash", "crash in the whole fleet's job", "stall", "dead device", "floor"]
)
def test_a_verification_fails_until_the_node_is_repaired_and_then_clears_it(site, fault):
    planted, how = FAULTS[fault]
    site.plant(**planted)
    site.run(**how)
    assert site.verify("n3").verdict is Verdict.FAIL
    site.repair()
    assert site.verify("n3").verdict is Verdict.PASS
    assert site.open == []


def test_the_culprit_of_a_large_group_is_verified_in_pairs(site):
    site.plant(speed={"n3": 0.7})
    site.run(None, expect=FLOOR)
    assert [finding.step.group_size for finding in site.memory.against("n3")] == [2]
    site.repair()
    assert site.verify("n3").verdict is Verdict.PASS
    assert site.open == []


def test_a_verification_that_does_not_show_recovery_is_inconclusive(site):
    site.plant(speed={"n3": 0.8})
    site.run()
    outcome = site.verify("n3", nodes=("n3", "n4"))
    assert outcome.verdict is Verdict.INCONCLUSIVE
    assert outcome.nodes["n3"].reasons[0].startswith("not shown to have recovered")
    assert site.open == [("node", "peers")]


def test_a_verification_is_not_failed_by_a_bad_node_that_it_borrowed(site):
    site.plant(speed={"n3": 0.8})
    site.run()
    site.plant(speed={"n4": 0.8})
    assert site.verify("n3").verdict is Verdict.PASS
    assert [finding.nodes for finding in site.memory.open.values()] == [("n4",)]


def test_a_fault_of_the_software_clears_although_not_every_node_runs_again(site):
    site.plant(fault=faults.own(Cause.CRASHED, *names(8)))
    site.run()
    assert site.open == [("software", "integrity")]

    site.repair()
    site.run(nodes=names(4))

    assert site.open == []


@pytest.mark.parametrize(
    ("cause", "at_once"), [(Cause.CRASHED, False), (Cause.HUNG, False), (Cause.HARDWARE_FAILED, True)]
)
def test_a_crash_or_hang_calls_for_a_drain_only_once_it_has_recurred(site, cause, at_once):
    site.plant(fault=faults.own(cause, "n3"))

    site.run()
    site.restart()
    [first] = site.memory.open.values()
    assert convictions([first]) == ([first] if at_once else [])
    assert len(convictions([first, dataclasses.replace(first, id=first.id + 1)])) == 2

    site.verify("n3")
    site.restart()
    assert [finding.nodes for finding in convictions(site.memory.open.values())] == [("n3",)]
