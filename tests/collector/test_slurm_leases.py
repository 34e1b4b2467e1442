"""What a real Slurm cannot be made to show in a test: a thousand nodes, hours, and answers that come late."""

import asyncio
import concurrent.futures
import contextlib
import json
import sqlite3
from collections import Counter
from unittest.mock import patch

import grpc
import pytest

from collector import ranges
from collector.cli.options import Failure
from collector.cli.slurm import insist_on_slurm
from collector.model import Ending, JobState, Verdict
from collector.plans.model import Plan, SlurmTerms, Step
from collector.server.core import Core
from collector.slurm import queue, survey
from collector.slurm.allocation import Ask
from collector.slurm.broker import Broker
from collector.slurm.commands import Unreachable
from collector.slurm.site import Site
from collector.slurm.terms import inside, launches_with_srun
from collector.store.database import open_database
from collector.store.runs import RunStore
from rackproof.causes import Cause
from rackproof.v1.operator_pb2 import ScheduleRequest, SlurmOptions
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub
from tests.collector.recurring import Rig, step
from tests.lab.simulation import names


class Bench(Rig):
    """With the broker, and a Slurm that grants what is free as it is asked."""

    def __init__(self, folder, nodes, site=None):
        self.loop, self.site = asyncio.new_event_loop(), site
        self.nodes, self.busy, self.jobs, self.calls = nodes, set(), {}, Counter()
        self.silent, self.late = set(), []
        super().__init__(folder)
        self.join(*nodes)

    def start(self):
        async def core():
            return Core(open_database(self.folder / "db"), self.folder, self.site)

        self.core = self._await(core())
        self.broker, self.looked_at = Broker(self.core), self.now

    def _await(self, work):
        with (
            patch("time.time", lambda: self.now),
            patch.object(queue, "slurm", self._answer),
            patch.object(survey, "slurm", self._answer),
        ):
            return self.loop.run_until_complete(work)

    def live(self, seconds, *, finish=True):
        async def second():
            self.core.now()
            if self.now - self.looked_at >= self.broker.pause():
                await self.broker.look()
                self.looked_at = self.now
            await self.core.committed()

        for _ in range(seconds):
            self.now += 1
            self._await(second())
            self.core.timetable.tick(self.now)
            if finish:
                self.finish()

    def sit_out(self, seconds):
        """Quicker than living through them, since it looks at nothing but the clock."""
        with patch("time.time", lambda: self.now):
            for _ in range(seconds):
                self.now += 1
                self.core.now()

    def submit(self, nodes, **terms):
        plan = Plan("p", tuple(nodes), (step(2),), slurm=SlurmTerms(**terms))
        return self.core.scheduler.submit(plan, "me", self.now)

    def active(self):
        return [job for job in self.jobs.values() if job["state"] in ("PENDING", "RUNNING")]

    async def _answer(self, program, *arguments, input=""):
        self.calls[program] += 1
        options = dict(argument.partition("=")[::2] for argument in arguments)
        if program in self.silent:
            self.late += [options] * (program == "sbatch")
            raise Unreachable(f"{program}: Socket timed out")
        if program == "sbatch":
            return self.accept(options)
        for job in self.jobs.keys() & set(arguments):
            self.jobs[job]["state"] = "CANCELLED"
        free = self._grant()
        if program == "sinfo":
            states = {"idle": free, "allocated": set(self.nodes) - free}
            return "\n".join(f"lab*|infinite|{state}|{ranges.fold(some)}" for state, some in states.items())
        rows = (f"{j['--job-name']}|{i}|{j['state']}|{j['range']}|Resources" for i, j in self.jobs.items())
        return "\n".join(rows)

    def accept(self, options):
        self.jobs[str(len(self.jobs) + 1)] = options | {"state": "PENDING", "nodes": [], "range": ""}
        return str(len(self.jobs))

    def _grant(self):
        free = set(self.nodes).difference(self.busy, *(job["nodes"] for job in self.active()))
        for job in (job for job in self.active() if job["state"] == "PENDING"):
            least, most = map(int, job["--nodes"].split("-"))
            named, excluded = (ranges.expand(job[o]) if o in job else [] for o in ("--nodelist", "--exclude"))
            nodes = [*named, *sorted(free.difference(named, excluded))][:most]
            if len(nodes) >= least and free.issuperset(named):
                job |= {"state": "RUNNING", "nodes": nodes, "range": ranges.fold(nodes)}
                free -= set(nodes)
        return free


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path, names(4), Site(required=True)) as four, contextlib.closing(four.loop):
        yield four


def test_a_thousand_nodes_in_two_batches_take_a_handful_of_calls(tmp_path):
    with Bench(tmp_path, names(1000), Site(required=True)) as bench, contextlib.closing(bench.loop):
        bench.live(60)
        assert not bench.calls
        bench.busy = set(bench.nodes[::3])
        bench.add("2 12 * * *", step(2))
        bench.live(65)
        bench.busy = set()
        bench.live(20)

        [run] = bench.runs
        assert Counter(each.verdict for each in run.outcome.nodes.values()) == {Verdict.PASS: 1000}
        assert (bench.calls["sbatch"], bench.calls["scancel"], bench.active()) == (2, 2, [])
        assert bench.calls.total() < 30


def test_many_waiting_runs_share_one_call_every_ten_seconds_and_give_up_after_an_hour(bench):
    bench.busy = {"n1"}
    runs = [bench.submit(["n1", "n2"]) for _ in range(20)]
    bench.live(100)
    bench.calls.clear()

    bench.live(100)
    assert bench.calls == {"squeue": 10}
    assert runs[0].waiting == "waiting for Slurm job 1 to get n[1-2] (Resources)"
    bench.now += 7200  # The clock is set, which is no waiting.
    bench.live(12)
    assert not any(run.outcome for run in runs)
    bench.sit_out(3400)
    bench.live(12)
    assert ({run.outcome.verdict for run in runs}, bench.active()) == ({Verdict.INCONCLUSIVE}, [])


def test_a_submission_that_slurm_acts_on_late_is_released_even_after_a_cancel_and_a_restart(bench):
    bench.silent = {"sbatch"}
    run = bench.submit(["n1", "n2"])
    bench.live(3)
    bench.silent = set()
    bench.live(5, finish=False)
    assert run.jobs[0].state is JobState.PREPARING

    bench.accept(bench.late.pop())
    bench.live(6, finish=False)
    assert [job["state"] for job in bench.jobs.values()] == ["RUNNING", "CANCELLED"]
    bench.core.scheduler.cancel(run, "me", bench.now)
    bench.commit()
    bench.restart()
    bench.connect(*bench.nodes)
    bench.live(30)
    bench.accept(bench.late.pop())
    bench.live(11)
    assert bench.active() == []

    bench.live(300)
    bench.calls.clear()
    bench.live(30)
    assert not bench.calls


def test_nodes_are_not_released_before_their_agents_confirm_that_the_ranks_are_gone(bench):
    run = bench.submit(["n1", "n2"])
    bench.live(3, finish=False)
    bench.core.scheduler.cancel(run, "me", bench.now)
    bench.live(20, finish=False)
    assert len(bench.active()) == 1

    for node in map(bench.core.fleet.get, ["n1", "n2"]):
        bench.core.scheduler.on_ending(node, node.holding, Ending(Cause.STOPPED), {}, bench.now)
    bench.live(1)
    assert bench.active() == []


@pytest.mark.parametrize("restart", [False, True])
def test_a_crash_is_not_held_against_a_node_if_the_allocation_turns_out_to_be_lost(bench, restart):
    bench.endings = {"n1": Cause.CRASHED}
    bench.submit(["n1", "n2"])
    bench.live(3, finish=False)
    bench.jobs["1"]["state"] = "PREEMPTED"
    bench.finish()
    if restart:
        bench.restart()
    bench.live(2)

    [run] = bench.runs
    assert run.outcome.reasons == ("the allocation was lost: Slurm job 1 was preempted",)
    assert {each.verdict for each in run.outcome.nodes.values()} == {Verdict.INCONCLUSIVE}
    assert not bench.core.memory.open


def test_silence_is_a_loss_only_once_the_time_limit_has_passed(bench):
    run = bench.submit(["n1", "n2"], time_limit=600)
    bench.live(3, finish=False)
    bench.silent = {"squeue"}
    bench.live(590, finish=False)
    assert run.outcome is None

    bench.live(30, finish=False)
    assert "passed its time limit" in run.outcome.reasons[0]


def test_a_recurring_run_outlives_a_lost_batch_and_a_restart_and_makes_way_for_the_next(bench):
    bench.busy = {"n3", "n4"}
    bench.add("*/5 * * * *", step(1))
    bench.live(303, finish=False)
    bench.jobs["1"]["state"] = "CANCELLED"
    bench.live(10, finish=False)
    bench.restart()
    bench.connect(*bench.nodes)
    bench.busy = {"n4"}
    bench.live(290)

    first, second = bench.runs
    assert {node: each.verdict for node, each in first.outcome.nodes.items()} == {
        **dict.fromkeys(["n1", "n2"], Verdict.INCONCLUSIVE),
        "n3": Verdict.PASS,
        "n4": Verdict.SKIPPED,
    }
    assert (first.finished_at, bench.schedule.failures) == (second.created_at, 0)
    assert not bench.core.memory.open


def test_an_idle_node_is_tested_with_an_earlier_one_while_its_neighbour_stays_busy(bench):
    bench.busy = {"n3", "n4"}
    bench.add("1 12 * * *", step(2))
    bench.live(100)
    bench.busy = {"n4"}
    bench.live(20)

    [run] = bench.core.scheduler.runs.values()
    assert [job.nodes for job in run.jobs] == [("n1", "n2"), ("n1", "n3")]
    assert [job["--nodelist"] for job in bench.active()] == ["n4"]


def test_a_large_clusters_other_nodes_are_excluded_in_an_argument_that_linux_and_old_slurm_take():
    others = [*(f"cpu-rack1-node{n:05}" for n in range(10_000)), "login", "n9", "n10", "r1-ib", "r2-ib"]
    cluster = survey.Survey(dict.fromkeys([*others, "gpu1", "gpu2"], "idle"))

    options = queue._options(Ask(1, 2, pool=("gpu1", "gpu2")), SlurmTerms(), 60, cluster)

    assert "--exclude=cpu-rack1-node[00000-09999],login,n10,n9,r1-ib,r2-ib" in options


def test_srun_joins_the_allocation_and_mpirun_is_left_alone():
    srun = Step("nccl-tests", {"launcher": "/opt/slurm/bin/srun", "launcher_arguments": ["--mpi=pmix"]})
    mpirun = Step("nccl-tests", {"launcher": "mpirun", "launcher_arguments": []})

    assert inside(srun, "17")["launcher_arguments"] == ["--mpi=pmix", "--jobid=17"]
    assert (inside(srun, ""), inside(mpirun, "17")) == (srun.parameters, mpirun.parameters)
    assert launches_with_srun(srun) and not launches_with_srun(mpirun)


@pytest.mark.parametrize("workload", ["collective", "a-plug-in-that-was-removed"])
def test_a_step_joins_the_allocation_only_if_its_workload_says_how(workload):
    step = Step(workload, {"launcher": "srun", "launcher_arguments": []})

    assert inside(step, "17") == step.parameters and not launches_with_srun(step)


def test_a_collector_that_would_ignore_the_option_is_not_sent_the_run():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        older = grpc.server(pool)
        port = older.add_insecure_port("127.0.0.1:0")
        older.start()
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            insist_on_slurm(OperatorServiceStub(channel), ScheduleRequest())
            with pytest.raises(Failure, match="too old for --slurm"):
                insist_on_slurm(OperatorServiceStub(channel), ScheduleRequest(slurm=SlurmOptions()))
        older.stop(None).wait()


@pytest.mark.sqlite
def test_a_run_in_the_released_schema_opens_whole(tmp_path):
    open_database(tmp_path / "db", "0001").dispose()
    plan = Plan("old", ("n1",), (Step("w", {}),)).to_json()
    del plan["slurm"]
    outcome = {"verdict": "pass", "reasons": [], "nodes": {}, "steps": ["pass"], "by_step": [{"n1": "pass"}]}
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as old, old:
        row = "INSERT INTO runs VALUES (1, 'fleet', ?, 'finished', ?, 'me', 1, 2)"
        old.execute(row, [json.dumps(plan), json.dumps(outcome)])
        old.execute(
            "INSERT INTO jobs (id, run_id, number, step, variant, repeat, round, purpose, stage, state, "
            "attempt, accelerator) VALUES ('j', 1, 1, 0, '', 1, 1, 'measure', 'groups', 'finished', 1, '')"
        )
        old.execute("INSERT INTO job_nodes (job_id, node, position) VALUES ('j', 'n1', 0)")

    with open_database(tmp_path / "db").connect() as connection:
        run = RunStore(connection).get(1)

    assert (run.plan.slurm, run.outcome.verdict, run.outcome.untested) == (None, Verdict.PASS, {})
    assert [(job.nodes, job.order.batch) for job in run.jobs] == [(("n1",), 0)]
