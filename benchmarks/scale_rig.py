"""A real collector with a simulated fleet, and the gauges that the scale benchmarks read."""

import contextlib
import json
import os
import queue
import re
import secrets
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import grpc
import psutil

from benchmarks.simulated_fleet import PATIENCE_SECONDS, SimulatedFleet, allow_files
from rackproof.channel import CLIENT_OPTIONS, bearer, trusting
from rackproof.join_token import JoinToken
from rackproof.v1 import agent_pb2 as pb
from rackproof.v1.agent_pb2_grpc import AgentServiceStub
from tests.lab.cluster import Cluster
from tests.lab.monitoring import Prometheus
from tests.lab.postgres import Server

T = TypeVar("T")

SCRAPE_SECONDS = 30
MOST_CPU, MOST_MEBIBYTES, NODES_SECONDS = 0.6, 1536, 2
_PULSE_SECONDS = 0.05


@dataclass(frozen=True)
class Cost:
    """The agents share the machine, so the server's own CPU time is given beside the time taken."""

    seconds: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s (collector CPU {self.cpu:.2f} s)"

    @property
    def share(self) -> float:
        return self.cpu / self.seconds


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def cost_of(pid: int, action: Callable[[], T]) -> tuple[Cost, T]:
    started, before = time.monotonic(), cpu_seconds(pid)
    result = action()
    return Cost(time.monotonic() - started, cpu_seconds(pid) - before), result


class Rig(contextlib.ExitStack):
    def __init__(self, folder: Path, most_agents: int) -> None:
        super().__init__()
        allow_files(most_agents)
        is_on_postgres = os.environ.get("RACKPROOF_BENCH_DATABASE") == "postgresql"
        server = self.enter_context(Server()) if is_on_postgres else None
        self.cluster = self.enter_context(Cluster(folder, patience=PATIENCE_SECONDS))
        self.cluster.postgres = server
        self.cluster.serve()
        self._token = JoinToken.decode(self.cluster.token("--ttl", "1d"))
        self.fleet = self.enter_context(SimulatedFleet(self._token))

    @property
    def pid(self) -> int:
        return int(self.cluster.processes["collector"].pid)

    def cost(self, action: Callable[[], T]) -> tuple[Cost, T]:
        return cost_of(self.pid, action)

    def command(self, *arguments: str) -> tuple[Cost, str]:
        return self.cost(lambda: self.cluster.cli(*arguments, expect=0).stdout)

    def mebibytes(self, *, peak: bool = False) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[0]) / 1024

    def scrape(self, encoding: str = "identity") -> bytes:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.addheaders = [("Accept-Encoding", encoding)]
        with direct.open(f"http://{self.cluster.http}/metrics") as response:
            return bytes(response.read())

    @contextlib.contextmanager
    def prometheus(self) -> Iterator[Prometheus]:
        job = {"job_name": "rackproof", "static_configs": [{"targets": [self.cluster.http]}]}
        times = dict.fromkeys(("scrape_interval", "scrape_timeout"), f"{SCRAPE_SECONDS}s")
        config = self.cluster.folder / "prometheus.yml"
        config.write_text(json.dumps({"global": times, "scrape_configs": [job]}))
        server = Prometheus(self.cluster, config)
        try:
            yield server
        finally:
            server.stop()

    @contextlib.contextmanager
    def pulse(self) -> Iterator[list[float]]:
        """Gives the round trips of one more agent, which is in this process and so waits for no other.

        A heartbeat has no answer. An empty batch of records takes the same way in, and has one.
        """
        token, name, secret = self._token, f"pulse-{secrets.token_hex(4)}", secrets.token_urlsafe(32)
        requests: queue.SimpleQueue[pb.ConnectRequest | None] = queue.SimpleQueue()
        trips: list[float] = []
        is_over = threading.Event()

        def beat() -> None:
            while not is_over.wait(_PULSE_SECONDS):
                sent_at = time.monotonic()
                requests.put(pb.ConnectRequest(records=pb.Records()))
                next(answers)
                trips.append(time.monotonic() - sent_at)

        with grpc.secure_channel(token.address, trusting(token.ca_certificate), CLIENT_OPTIONS) as channel:
            stub = AgentServiceStub(channel)
            stub.Enrol(pb.EnrolRequest(name=name, secret=secret), metadata=bearer(token.secret))
            requests.put(pb.ConnectRequest(hello=pb.Hello()))
            answers = stub.Connect(iter(requests.get, None), metadata=bearer(secret))
            next(answers)
            thread = threading.Thread(target=beat)
            thread.start()
            try:
                yield trips
            finally:
                is_over.set()
                thread.join()
                requests.put(None)
        self.cluster.cli("token", "revoke", "--node", name, expect=0)
