"""A workload whose group is as fast as its slowest member, without torch and whatever this machine's load."""

import dataclasses

from workloads import parameters as p
from workloads.spec import EVERY_POINT, Better, Metric, Readiness, Scope, Workload
from workloads.units import Unit


@dataclasses.dataclass(frozen=True)
class Parameters:
    slow: str = p.parameter("", p.text, "the node that halves its group's rate")


def check(_node, _parameters):
    return Readiness()


def run(rank, parameters):
    if rank.index == 0:
        is_slow = any(member.node == parameters.slow for member in rank.members)
        rank.measure("bandwidth", 50e9 if is_slow else 100e9)


PACED = Workload(
    name="paced",
    summary="Reports a made-up rate",
    parameters=Parameters,
    metrics=(Metric("bandwidth", Unit.BYTES_PER_SECOND, Better.HIGHER, "made up", Scope.GROUP, EVERY_POINT),),
    program="paced:run",
    check="paced:check",
)
