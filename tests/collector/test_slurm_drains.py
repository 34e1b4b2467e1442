"""The drainer against a real Slurm, with findings that are put straight into the collector's memory."""

import asyncio
import contextlib
import dataclasses
import re

import pytest

from collector.exporter.exporter import Exporter
from collector.scheduling.fleet import Node
from collector.server.core import Core
from collector.slurm import commands, drain_marks
from collector.slurm.drain_marks import NodeState, reason_for
from collector.slurm.drain_policy import Position, cap, decide
from collector.slurm.site import Site
from collector.store.credentials import Role
from collector.store.database import open_database
from collector.verdicts.finding import About, Kind
from tests.collector.test_exported_findings import CRASH
from tests.deploy.test_rules import RULES
from tests.lab import slurm
from tests.lab.cluster import wait_for

NODES = ("n1", "n2", "n3", "n4")


def finding(number, node, **changes):
    return dataclasses.replace(CRASH, id=number, nodes=(node,), **changes)


def ours(number):
    return f"rackproof: ib: rank 0 was killed [finding {number}]"


class Collector:
    def __init__(self, folder, site):
        self.folder, self.site, self.runner = folder, site, asyncio.Runner()
        self.core, self.calls = None, []

    def start(self, share=0.5):
        async def start():
            return Core(open_database(self.folder / "db"), self.folder, Site(drain=share))

        known = self.core.memory.open if self.core else {}
        self.stop()
        self.core = self.runner.run(start())
        self.core.memory.open = known
        for name in {*NODES, "stranger"}.difference(self.core.fleet):
            self.core.credentials.add(Role.AGENT, name, f"secret of {name}", 0)
            self.core.nodes.save(self.core.fleet.setdefault(name, Node(name)))

    def stop(self):
        if self.core:
            self.core.close()

    def finds(self, *findings):
        """These are then all that are open."""
        self.core.memory.open = {str(each.id): each for each in findings}
        self.runner.run(self.core.drainer.settle())
        return self.site.reasons()

    @property
    def positions(self):
        return self.core.drainer.decision.positions


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    settings = "MessageTimeout=4", "RebootProgram=/bin/true", "PartitionName=also Nodes=n[1-2] Hidden=YES"
    with slurm.lab(tmp_path_factory.mktemp("drains") / "slurm", NODES, *settings) as lab:
        yield lab


@pytest.fixture
def collector(site, tmp_path, monkeypatch):
    for name, value in (site.from_outside() | {"SINFO_PARTITION": "also"}).items():
        monkeypatch.setenv(name, value)
    collector = Collector(tmp_path, site)

    def counted(program, *arguments):
        collector.calls.append(program)
        return commands.slurm(program, *arguments)

    monkeypatch.setattr(drain_marks, "slurm", counted)
    with collector.runner, contextlib.ExitStack() as stack:
        stack.callback(collector.stop)
        collector.start()
        yield collector
    for name in site.reasons():
        site.update(name, "State=RESUME")


def test_the_worst_nodes_are_drained_up_to_the_cap_and_a_repair_makes_room(collector, caplog):
    slow = [
        finding(n, f"n{n}", kind=Kind.PEERS, value=value, reference=100) for n, value in [(1, 90), (2, 50)]
    ]
    shared = [finding(10 + n, "n4", about=about) for n, about in enumerate(About) if about is not About.NODE]

    assert collector.finds(*slow, finding(3, "n3"), *shared) == {"n2": ours(2), "n3": ours(3)}
    assert "not draining n1 in Slurm: the cap of 2 nodes is reached" in caplog.text
    metrics = Exporter(collector.core).render().decode()
    assert 'rackproof_slurm_drains{state="held_back"} 1.0' in metrics
    assert 'rackproof_node_slurm_drain{node="n1",state="held_back"} 1.0' in metrics
    read_by_alerts = set(re.findall(r"rackproof\w*_slurm_\w+", RULES.read_text()))
    assert read_by_alerts == set(re.findall(r"^# TYPE (\w+_slurm_\w+)", metrics, re.M))

    assert collector.finds(*slow, finding(3, "n3"), finding(4, "n4")) == {"n2": ours(2), "n3": ours(3)}
    assert collector.finds(*slow, *shared) == {"n1": ours(1), "n2": ours(2)}
    collector.calls.clear()
    assert collector.finds(*slow) == {"n1": ours(1), "n2": ours(2)}
    assert collector.finds() == {}
    assert collector.calls == ["sinfo", "scontrol"]


def test_an_administrators_drain_is_neither_overwritten_nor_resumed(collector, site):
    site.update("n1", "State=DRAIN", "Reason=rackproof: says it is slow")
    site.update("n2", "State=FAIL", "Reason=no power")
    theirs = {"n1": "rackproof: says it is slow", "n2": "no power"}
    found = [finding(number, name) for number, name in enumerate(NODES, 1)]
    assert collector.finds(*found) == theirs | {"n3": ours(3), "n4": ours(4)}

    site.update("n3", "State=DRAIN", f"Reason={ours(3)} RMA 77")
    site.update("n4", "State=DRAIN", f"Reason={ours(4)}\nRMA 78")

    assert collector.finds() == theirs | {"n3": f"{ours(3)} RMA 77", "n4": f"{ours(4)}\nRMA 78"}


def test_an_administrators_resume_stands_through_a_restart_until_a_new_finding(collector, site):
    first, second = finding(1, "n1"), finding(2, "n1")
    assert collector.finds(first) == collector.finds(first, second) == {"n1": ours(1)}
    assert collector.finds(second) == {"n1": ours(2)}

    site.update("n1", "State=RESUME")
    collector.start()

    assert collector.finds(second) == {}
    assert collector.positions == {"n1": Position.OVERRULED}
    assert collector.finds(second, finding(3, "n1")).keys() == {"n1"}


def test_with_a_damaged_record_a_drain_is_adopted_only_if_its_finding_is_open(collector, tmp_path, caplog):
    collector.finds(finding(1, "n1"), finding(2, "n2"))
    (tmp_path / "slurm-drains.json").write_text('{"nodes": [')
    collector.start()

    assert collector.finds(finding(1, "n1"), finding(3, "n3")) == {"n1": ours(1), "n2": ours(2)}
    assert collector.finds() == {"n2": ours(2)}
    assert "cannot read" in caplog.text and "leaving n2 alone" in caplog.text


def test_a_reason_stays_text_and_a_node_unknown_to_slurm_stops_no_other(collector, tmp_path, caplog):
    text = f'"$(touch {tmp_path}/x)" State=RESUME|%n\n\x1b[2J 2 µs → é'
    wanted = f'rackproof: ib: "$(touch {tmp_path}/x)" State=RESUME|%n ?[2J 2 us -> e [finding 2]'
    long = finding(3, "n2", reason="x" * 5000)

    drained = collector.finds(finding(1, "stranger"), finding(2, "n1", reason=text), long)

    assert drained == {"n1": wanted, "n2": f"rackproof: ib: {'x' * 193}... [finding 3]"}
    assert not (tmp_path / "x").exists()
    assert "cannot drain stranger: no such node" in caplog.text
    assert collector.finds() == {}


def test_nothing_is_asked_of_slurm_unless_the_site_has_opted_in(collector):
    collector.start(share=0)

    assert collector.finds(finding(1, "n1")) == {}
    collector.runner.run(collector.core.drainer.run())
    assert collector.calls == []
    assert b"slurm" not in Exporter(collector.core).render()


def test_a_controller_that_is_down_is_asked_once_for_all_who_wait_and_caught_up_with(collector, site):
    collector.finds(finding(1, "n1"))
    site.stop_controller()
    collector.calls.clear()
    drainer, collector.core.memory.open = collector.core.drainer, {"2": finding(2, "n2")}

    async def outage():
        await asyncio.gather(*(drainer.settle() for _ in range(100)))
        assert collector.calls == ["sinfo"]
        assert b"rackproof_slurm_up 0" in Exporter(collector.core).render()
        running = asyncio.create_task(drainer.run())
        while len(collector.calls) < 2 or drainer._lock.locked():
            await asyncio.sleep(0.05)
        site.start_controller()
        while collector.positions != {"n2": Position.DRAINED}:
            await asyncio.sleep(0.05)
        running.cancel()

    collector.runner.run(outage())

    assert site.reasons() == {"n2": ours(2)}


def test_a_drain_is_still_ours_after_a_reboot_but_is_not_lifted_during_it(collector, site):
    collector.finds(finding(1, "n4"))
    site.ask("scontrol", "reboot", "ASAP", "n4")
    wait_for(lambda: site.reasons() == {"n4": f"{ours(1)} : reboot issued"}, "reboot")

    assert collector.finds().keys() == {"n4"}
    rebooted = {"n4": NodeState(frozenset({"idle", "drain"}), site.reasons()["n4"])}
    after = decide([], rebooted, collector.core.drainer.decision.ledger, NODES, 0.5)
    assert after.positions == {"n4": Position.RESUMING}


@pytest.mark.parametrize(
    ("share", "nodes", "most"), [(0.05, 1000, 50), (0.05, 39, 1), (0.05, 4, 1), (0.29, 100, 29)]
)
def test_the_cap_is_rounded_down_but_not_to_nothing(share, nodes, most):
    assert cap(share, nodes) == most


def test_a_drain_that_is_not_yet_carried_out_keeps_its_place_when_a_worse_node_turns_up():
    states = {f"n{number}": NodeState() for number in range(1000)}
    slow = [finding(n, f"n{n}", kind=Kind.PEERS, value=90, reference=100) for n in range(60)]
    first = decide(slow, states, {}, states, 0.05)

    second = decide([*slow, finding(99, "n99")], states, first.ledger, states, 0.05)

    assert second.at(Position.DRAINING) == [f"n{number}" for number in range(50)]
    assert second.reasons["n0"] == reason_for(slow[0])
    assert len(second.at(Position.HELD_BACK)) == 11
