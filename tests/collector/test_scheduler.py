"""The scheduler on a real store, with the agents and the clock played by the test."""

import itertools
from unittest.mock import Mock

import pytest

from collector.model import Ending, Measurement, Verdict
from collector.plans.model import Expectation, Plan, Step
from collector.scheduling.fleet import RESTART_SECONDS, Node
from collector.scheduling.memory import Memory
from collector.scheduling.scheduler import Scheduler
from collector.store.database import open_database
from collector.store.knowledge import BaselineStore, FindingStore
from collector.store.runs import RunStore
from rackproof.causes import Cause
from rackproof.v1.agent_pb2 import KnownJob, Offer


class Rig:
    def __init__(self, connection):
        self.connection, self.now = connection, 1000.0
        self.sent = {name: [] for name in "abc"}
        self.keys = {}
        self.restart()
        for name in self.sent:
            self.hello(name)

    def restart(self):
        self.store = RunStore(self.connection)
        self.fleet = {name: Node(name, expected_until=self.now + RESTART_SECONDS) for name in self.sent}
        memory = Memory(BaselineStore(self.connection), FindingStore(self.connection))
        self.scheduler = Scheduler(self.fleet, self.store, memory, Mock(), self.now)

    def wait(self, seconds=0.0):
        self.now += seconds
        self.scheduler.tick(self.now)
        self.scheduler.dispatch(self.now)

    def hello(self, name, phase=None):
        def outlet(message):
            self.sent[name].append(message.WhichOneof("body"))
            if message.HasField("prepare"):
                self.keys[name] = message.prepare.job

        self.fleet[name].outlet = outlet
        known = [KnownJob(job=self.keys[name], phase=phase)] if phase else []
        self.scheduler.on_hello(self.fleet[name], known, self.now)
        self.wait()

    def submit(self, nodes="ab", **step):
        run = self.scheduler.submit(Plan("p", tuple(nodes), (Step("w", {}, **step),)), "me", self.now)
        self.wait()
        return run.id

    def offer(self, *names):
        for name in names:
            offer = Offer(job=self.keys[name], addresses=["127.0.0.1/8"], ranks=1)
            self.scheduler.on_offer(self.fleet[name], offer, self.now)

    def measure(self, name, value=1.0, key=None, nodes=None):
        measurement = Measurement("m", value, "1", tuple(nodes or name))
        self.scheduler.on_measurements(self.fleet[name], key or self.keys[name], [measurement], self.now)

    def end(self, name, cause=Cause.COMPLETED):
        self.scheduler.on_ending(self.fleet[name], self.keys[name], Ending(cause, cause.value), {}, self.now)
        self.wait()

    def verdicts(self, run_id):
        return {name: judgement.verdict for name, judgement in self.store.get(run_id).outcome.nodes.items()}

    def values(self, run_id):
        return [m.value for job in self.store.get(run_id).jobs for m in job.measurements]


@pytest.fixture
def rig(tmp_path):
    with open_database(tmp_path / "db").connect() as connection:
        yield Rig(connection)


def test_nothing_starts_until_every_node_has_offered(rig):
    rig.submit()

    rig.offer("a")
    assert rig.sent == {"a": ["prepare"], "b": ["prepare"], "c": []}
    rig.offer("b")
    assert rig.sent["a"] == rig.sent["b"] == ["prepare", "start"]


@pytest.mark.parametrize("order", list(itertools.permutations("abc")))
def test_the_cause_is_chosen_by_kind_whatever_the_order_of_arrival(rig, order):
    run = rig.submit("abc")
    rig.offer(*"abc")

    for name in order:
        rig.end(name, {"a": Cause.PEER_LOST, "b": Cause.CRASHED, "c": Cause.STALLED}[name])

    assert rig.verdicts(run) == {"a": "inconclusive", "b": "fail", "c": "inconclusive"}


def test_a_failure_stops_the_other_nodes_after_a_grace(rig):
    rig.submit()
    rig.offer(*"ab")

    rig.end("a", Cause.CRASHED)
    assert "stop" not in rig.sent["b"]
    rig.wait(1)
    assert rig.sent["b"][-1] == "stop"


def test_a_crash_on_every_node_fails_the_run_and_convicts_none(rig):
    run = rig.submit()
    rig.offer(*"ab")

    rig.end("a", Cause.CRASHED)
    rig.end("b", Cause.CRASHED)

    assert rig.store.get(run).outcome.verdict is Verdict.FAIL
    assert rig.verdicts(run) == {"a": "inconclusive", "b": "inconclusive"}


def test_a_partial_start_is_aborted_and_its_measurements_do_not_count(rig):
    run = rig.submit()
    rig.offer(*"ab")
    first = rig.keys["a"]
    rig.measure("a", 1.0)

    rig.hello("b", KnownJob.PHASE_PREPARING)

    assert rig.sent["a"][-1] == rig.sent["b"][-1] == "stop"
    rig.end("a", Cause.STOPPED)
    assert rig.sent["a"][-1] == "stop", "b has not confirmed yet"
    rig.end("b", Cause.STOPPED)
    assert rig.keys["a"].attempt == 2
    rig.offer(*"ab")
    rig.measure("a", 2.0, key=first)
    rig.measure("a", 3.0, nodes="ab")
    rig.end("a")
    rig.end("b")
    assert rig.values(run) == [3.0]
    assert rig.verdicts(run) == {"a": "pass", "b": "pass"}


def test_a_node_that_stalls_for_a_peer_whom_the_start_never_reached_fails_nothing(rig):
    run = rig.submit()
    rig.offer(*"ab")

    rig.restart()
    rig.hello("a", KnownJob.PHASE_ENDED)
    rig.end("a", Cause.STALLED)
    rig.hello("b", KnownJob.PHASE_PREPARING)

    assert rig.store.get(run).outcome.verdict is Verdict.INCONCLUSIVE
    assert rig.sent["b"][-1] == "stop"


def test_a_running_job_and_the_queue_behind_it_outlive_a_restart(rig):
    first, second = rig.submit(), rig.submit()
    rig.offer(*"ab")
    rig.measure("a", nodes="ab")
    rig.end("a")

    rig.restart()
    rig.hello("a")
    rig.hello("b", KnownJob.PHASE_RUNNING)
    assert rig.sent["a"] == rig.sent["b"] == ["prepare", "start"]
    rig.end("b")

    assert rig.verdicts(first) == {"a": "pass", "b": "pass"}
    assert rig.keys["a"].id == rig.store.get(second).jobs[0].id


def test_a_job_that_was_preparing_at_a_restart_is_prepared_again(rig):
    rig.submit()
    rig.offer("a")

    rig.restart()
    rig.hello("a", KnownJob.PHASE_PREPARING)
    rig.hello("b")
    rig.end("a", Cause.STOPPED)

    assert rig.sent == {"a": ["prepare", "stop", "prepare"], "b": ["prepare", "prepare"], "c": []}


def test_silence_is_inconclusive_and_what_arrives_late_is_kept(rig):
    run = rig.submit("a")
    rig.offer("a")

    rig.restart()
    rig.wait(RESTART_SECONDS)

    assert rig.verdicts(run) == {"a": "inconclusive"}
    rig.hello("a", KnownJob.PHASE_ENDED)
    rig.measure("a", 7.0)
    rig.end("a")
    assert rig.values(run) == [7.0]
    assert rig.verdicts(run) == {"a": "inconclusive"}


def test_an_agent_that_never_ends_its_job_is_given_up_on_at_the_deadline(rig):
    run = rig.submit("a", timeout=100)
    rig.offer("a")

    rig.wait(100)
    assert rig.store.get(run).outcome is None
    rig.wait(31)
    assert rig.verdicts(run) == {"a": "inconclusive"}
    assert rig.sent["a"][-1] == "stop"


def test_a_cancelled_jobs_node_stays_reserved_until_it_confirms(rig):
    run = rig.submit("a")
    rig.offer("a")
    rig.submit("a")

    rig.scheduler.cancel(rig.scheduler.runs[run], "me", rig.now)
    rig.wait(5)

    assert rig.sent["a"] == ["prepare", "start", "stop"]
    assert rig.store.get(run).outcome.reasons == ("cancelled by me",)
    rig.end("a", Cause.STOPPED)
    assert rig.sent["a"][-1] == "prepare"


def test_a_node_speaks_only_for_jobs_and_results_that_it_is_part_of(rig):
    run = rig.submit()
    rig.offer(*"ab")

    rig.measure("c", key=rig.keys["a"], nodes="a")
    rig.measure("b", nodes="a")
    rig.measure("a", nodes="ac")

    assert rig.values(run) == []


def test_an_expectation_that_matches_nothing_is_never_a_pass(rig):
    run = rig.submit("a", expect=(Expectation("m", {"device": "mlx5_9"}, minimum=0),))
    rig.offer("a")
    rig.measure("a")
    rig.end("a")

    outcome = rig.store.get(run).outcome
    assert outcome.verdict is Verdict.INCONCLUSIVE
    assert "m device=mlx5_9 matches no measurement" in outcome.reasons[0]


def test_jobs_do_not_wait_for_ever_for_an_agent_that_never_confirms(rig):
    first, second = rig.submit("a"), rig.submit("a")
    rig.offer("a")

    rig.scheduler.cancel(rig.scheduler.runs[first], "me", rig.now)
    rig.wait(61)

    assert "has not confirmed the end" in rig.store.get(second).outcome.nodes["a"].reasons[0]


def test_a_crash_that_follows_a_peers_disappearance_convicts_nobody(rig):
    run = rig.submit()
    rig.offer(*"ab")

    rig.end("a", Cause.CRASHED)
    rig.end("b", Cause.INTERRUPTED)

    assert rig.verdicts(run) == {"a": "inconclusive", "b": "inconclusive"}


def test_a_run_that_cannot_be_judged_can_still_be_cancelled(rig, monkeypatch):
    run_id = rig.submit()
    monkeypatch.setattr("collector.scheduling.scheduler.conclude", Mock(side_effect=KeyError("bug")))

    rig.scheduler.cancel(rig.scheduler.runs[run_id], "me", rig.now)

    outcome = rig.store.get(run_id).outcome
    assert outcome.verdict is Verdict.INCONCLUSIVE
    assert outcome.reasons == ("cancelled by me", "the collector could not judge this run: KeyError('bug')")
