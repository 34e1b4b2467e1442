"""Recurring runs that get their nodes a few at a time, on simulated fleets."""

import dataclasses
import random

import pytest

from collector.model import Ending, Verdict
from collector.scheduling.batches import Borrow, advance_batch, conclude_batches
from collector.scheduling.stages import Batch
from collector.scheduling.wants import next_batch
from collector.slurm.allocation import Ask
from collector.verdicts.finding import About
from rackproof.causes import Cause
from tests.lab.simulation import WORKLOAD, World, names, with_verdict

WORKLOADS = {WORKLOAD.name: WORKLOAD}


def run_in_batches(world, plan, most, busy=()):
    """Slurm grants up to `most` nodes at random. Returns the outcome, and who was convicted while held."""
    dice, jobs, convicted = random.Random(world.seed), [], set()
    size = max(step.group_size or 2 for step in plan.steps)
    number, held, borrowings = 0, set(), 0

    def some(nodes, count):
        free = sorted(set(nodes).difference(busy))
        return set(dice.sample(free, min(count, len(free))))

    while True:
        batch, may_borrow = Batch(number, frozenset(held)), bool(held) and borrowings < 2
        result = advance_batch(plan, jobs, WORKLOADS, world.baselines, batch, may_borrow=may_borrow)
        if isinstance(result, list):
            assert all(held.issuperset(order.nodes) for order in result)
            jobs += [world.run_job(n, order) for n, order in enumerate(result, len(jobs) + 1)]
        elif isinstance(result, Borrow):
            held, borrowings = held | some(result.pool, dice.randint(1, 4)), borrowings + 1
        else:
            failures = (f for step in result.so_far.steps for f in step.findings if f.verdict is Verdict.FAIL)
            convicted |= held & {f.nodes[0] for f in failures if f.about is About.NODE}
            number, held, borrowings = number + 1, some(result.wanted, dice.randint(size, most)), 0
            if not held:
                break
            held |= some(result.good - held, max(0, size - len(held)))
            assert number < 3 * len(plan.nodes)
    world.jobs = jobs
    untested = dict.fromkeys(busy, "busy")
    return conclude_batches(plan, jobs, WORKLOADS, {}, untested, Verdict.SKIPPED).outcome, convicted


@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize("seed", range(4))
def test_slow_nodes_are_convicted_while_they_are_held_and_no_good_one_is(group, seed):
    world = World(names(24), seed, noise=0.01)
    slow = set(random.Random(seed).sample(world.nodes[:-1], 2))
    world.slow_down(slow, 0.2)

    outcome, convicted = run_in_batches(world, world.plan(group), most=3, busy=["n24"])

    assert with_verdict(outcome, Verdict.FAIL) == convicted == slow
    assert with_verdict(outcome, Verdict.PASS) == set(world.nodes) - slow - {"n24"}
    assert (outcome.nodes["n24"].verdict, outcome.untested) == (Verdict.SKIPPED, {"busy": "n24"})


@pytest.mark.parametrize("group", [1, 2, 4, None])
def test_a_healthy_fleet_goes_through_every_step_with_no_retest(group):
    world = World(names(13))
    plan = world.plan(group)
    plan = dataclasses.replace(plan, steps=(*plan.steps, *world.plan(1).steps))

    outcome, _ = run_in_batches(world, plan, most=5)

    assert with_verdict(outcome, Verdict.PASS) == set(world.nodes)
    assert world.rounds == 1
    assert sorted(job.nodes[0] for job in world.jobs if job.order.step == 1) == sorted(world.nodes)


def test_a_slow_large_group_is_searched_within_its_batch():
    world = World(names(32), seed=3)
    world.slow_down(["n20"], 0.3)

    outcome, convicted = run_in_batches(world, world.plan(4), most=8)

    assert with_verdict(outcome, Verdict.FAIL) == convicted == {"n20"}


def test_the_partner_of_a_node_that_crashes_is_tested_in_a_later_batch():
    crash = {"n3": Ending(Cause.CRASHED, "SIGSEGV")}
    world = World(names(8), fault=lambda order: crash if "n3" in order.nodes else {})

    outcome, _ = run_in_batches(world, world.plan(2), most=2)

    assert with_verdict(outcome, Verdict.FAIL) == {"n3"}
    assert with_verdict(outcome, Verdict.PASS) == set(world.nodes) - {"n3"}


@pytest.mark.parametrize(
    ("wanted", "good", "idle", "ask"),
    [
        ("abc", "", "", Ask(2, 3, pool=tuple("abc"))),
        ("abc", "x", "abx", Ask(2, 3, pool=tuple("abc"))),
        ("abc", "xy", "by", Ask(2, 2, ("b",), ("x", "y"))),
        ("abc", "xy", "b", Ask(2, 3, pool=tuple("abc"))),
        ("a", "xy", "", Ask(2, 2, ("a",), ("x", "y"))),
        ("a", "", "a", None),
        ("", "xy", "xy", None),
    ],
)
def test_an_idle_node_does_not_wait_for_a_busy_one_if_a_tested_one_can_partner_it(wanted, good, idle, ask):
    assert next_batch(list(wanted), list(good), 2, idle.__contains__) == ask
