"""What each of this node's ranks is told of its place in a job."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agent.network import Address
from rackproof.v1.agent_pb2 import Member, Offer
from workloads.fabric import Fabric
from workloads.spec import Workload


class Rank(NamedTuple):
    name: str
    task: dict[str, Any]
    variables: dict[str, str]
    """torchrun's, and those that choose the network."""


def ranks(
    workload: Workload,
    members: Sequence[Member],
    position: int,
    offer: Offer,
    addresses: Sequence[Address],
    fabric: Fabric,
) -> Iterator[Rank]:
    """`position` is this node's among the members, and `offer` and `addresses` are its own."""
    interface = next(a.interface for a in addresses if str(a.value.ip) == members[position].address)
    first_rank = sum(member.ranks for member in members[:position])
    task = {
        "function": workload.program,
        "launches_remotely": workload.launches_remotely,
        "node_index": position,
        "accelerator": offer.accelerator,
        "members": [
            {
                "node": m.node,
                "address": m.address,
                "port": m.port,
                "ranks": m.ranks,
                "details": json.loads(m.details),
            }
            for m in members
        ],
    }
    # Left alone, Gloo advertises whatever the host's name resolves to, which is often loopback.
    defaults = {
        "GLOO_SOCKET_IFNAME": interface,
        "NCCL_SOCKET_IFNAME": f"={interface}",
        "NCCL_DEBUG": "WARN",
        **fabric.nccl_variables(),
    }
    shared = {name: value for name, value in defaults.items() if f"env.{name}" not in offer.fingerprint}
    shared |= {
        "MASTER_ADDR": members[0].address,
        "MASTER_PORT": str(members[0].port),
        "WORLD_SIZE": str(sum(member.ranks for member in members)),
        "GROUP_RANK": str(position),
        "GROUP_WORLD_SIZE": str(len(members)),
        "LOCAL_WORLD_SIZE": str(offer.ranks),
    }
    for local in range(offer.ranks):
        variables = shared | {"RANK": str(first_rank + local), "LOCAL_RANK": str(local)}
        yield Rank(f"rank {first_rank + local}", task | {"local_index": local}, variables)
