"""Ranks that move in step over TCP, without torch, and write all that they measure in a ledger too."""

import dataclasses
import itertools
import os
import socket
import subprocess
import time
from pathlib import Path

from workloads import parameters as p
from workloads.rank.context import JOB_MARK
from workloads.rank.errors import PeerLost
from workloads.spec import EVERY_POINT, Better, Metric, Readiness, Scope, Workload
from workloads.units import Unit

_PAUSE_SECONDS = 0.2


@dataclasses.dataclass(frozen=True)
class Parameters:
    ledger: str = p.parameter("", p.text, "a file on a disk that stays well")
    steps: int = p.parameter(1, p.integer(1), "of a fifth of a second each")


def check(node, _parameters):
    time.sleep(_PAUSE_SECONDS)  # So that a fault can meet it.
    return Readiness(ranks=node.ranks or 1)


def run(rank, parameters):
    ledger = os.open(parameters.ledger, os.O_WRONLY | os.O_APPEND)
    where = f"{rank.remote_variables[JOB_MARK]} {Path.cwd().parents[1].name}"
    subprocess.Popen(["sleep", "3600"], start_new_session=True)  # It is the agent's to end.
    # Unique, since the soak has its own process ids, and easy to find among a spool's bytes.
    serials = itertools.count(2**52 + (os.getpid() << 12))
    peers = _meet(rank)
    for step in range(parameters.steps):
        rank.working("a step")
        for serial in itertools.islice(serials, 5):
            os.write(ledger, f"begun {serial} {where}\n".encode())
            rank.measure("serial", serial)
            os.write(ledger, f"done {serial} {where}\n".encode())
        rank.progress(step / parameters.steps)
        print(f"step {step}")
        time.sleep(_PAUSE_SECONDS)
        _await(rank, peers)
    Path("result").write_bytes(bytes(20_000))
    rank.artifact(Path("result"))
    if rank.index == 0:
        rank.measure("bandwidth", 100e9)


def _meet(rank):
    rank.waiting("its peers")
    address = rank.members[0].address, rank.members[0].port
    if rank.index == 0:
        with socket.create_server(address) as server:
            return [server.accept()[0] for _ in range(rank.world_size - 1)]
    while True:
        try:
            return [socket.create_connection(address)]
        except ConnectionError:
            time.sleep(0.05)


def _await(rank, peers):
    rank.waiting("its peers")
    for peer in peers:
        peer.sendall(b".")
    if not all(peer.recv(1) for peer in peers):
        raise PeerLost("a peer closed its connection")


TALLIED = Workload(
    name="tallied",
    summary="Keeps a ledger of its own measurements",
    parameters=Parameters,
    metrics=(
        Metric("serial", Unit.NUMBER, Better.HIGHER, "never the same", Scope.NODE, EVERY_POINT, None),
        Metric("bandwidth", Unit.BYTES_PER_SECOND, Better.HIGHER, "made up", Scope.GROUP, EVERY_POINT),
    ),
    program="tallied:run",
    check="tallied:check",
)
