"""A job whose allocation turns out to have been lost keeps its measurements, and they count for nothing."""

import pytest

from collector.model import Ending
from collector.plans.model import Expectation
from collector.scheduling.advance import conclude
from rackproof.causes import Cause
from tests.collector.faults import failed
from tests.lab.simulation import RATE, WORKLOAD, World, names


@pytest.mark.parametrize(
    "expect", [(), (Expectation("bandwidth", minimum=0.8 * RATE),)], ids=["peers", "floor"]
)
def test_a_node_is_not_convicted_by_a_round_that_a_tenant_may_have_slowed(expect):
    world = World(names(32), speed={"n2": 0.5})
    plan = world.plan(expect=expect)
    assert failed(world.conclude(plan).outcome) == {"n2"}

    for job in world.jobs:
        if job.order.round == world.rounds:
            job.endings = dict.fromkeys(job.nodes, Ending(Cause.STOPPED, "the allocation was lost"))

    assert not failed(conclude(plan, world.jobs, {WORKLOAD.name: WORKLOAD}, {}).outcome)
