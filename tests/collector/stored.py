"""The collector's core on a running loop and a real store, with the agents played by the test."""

import contextlib
from unittest.mock import patch

from sqlalchemy import func, select

from collector.model import Ending, JobState, Measurement
from collector.plans.model import Plan, Step
from collector.scheduling.fleet import Node
from collector.server.core import Core
from collector.store.database import open_database
from rackproof.causes import Cause
from rackproof.v1.agent_pb2 import Offer
from tests.lab.simulation import RATE, WORKLOAD
from workloads.catalogue import catalogue

LOG = "logs/rank-0.log"


@contextlib.contextmanager
def collector(folder):
    with (
        patch.dict(catalogue(), {WORKLOAD.name: WORKLOAD}),
        contextlib.closing(Core(open_database(folder / "collector.db"), folder)) as core,
    ):
        yield core


async def submit(core, nodes, workload=WORKLOAD.name):
    with core.change() as now:
        for name in nodes:
            core.nodes.save(core.fleet.setdefault(name, Node(name)))
            core.fleet[name].outlet = lambda message: None
        run = core.scheduler.submit(Plan("p", tuple(nodes), (Step(workload, {}, 1),)), "me", now)
    await core.committed()
    return run


async def play(
    core, nodes="a", workload=WORKLOAD.name, *, speed=1, kernel="6.1", points=1, cause=Cause.COMPLETED
):
    """A whole run, with a job and a log on each node. A workload that is not known feeds no baseline."""
    run, scheduler = await submit(core, nodes, workload), core.scheduler
    while run.outcome is None:
        with core.change() as now:
            for job in [job for job in run.jobs if job.state is JobState.PREPARING]:
                node = core.fleet[job.nodes[0]]
                key = node.holding
                offer = Offer(job=key, addresses=["127.0.0.1/8"], ranks=1, fingerprint={"kernel": kernel})
                scheduler.on_offer(node, offer, now)
                results = [Measurement("bandwidth", RATE * speed, "bytes/s", job.nodes)] * points
                scheduler.on_measurements(node, key, results, now)
                core.files.write(job.id, job.attempt, node.name, LOG, 0, b"log")
                scheduler.on_ending(node, key, Ending(cause), {LOG: 3}, now)
        await core.committed()
    return run


async def count(core, table):
    return await core.read(lambda connection: connection.scalar(select(func.count()).select_from(table)))
