"""One collector with its agents, and the runs that keep them busy."""

import contextlib
import random
import signal
import sqlite3
import threading
import time

import grpc

from collector.client_config import ClientConfig
from rackproof.channel import bearer, options_for, trusting
from rackproof.join_token import JoinToken
from rackproof.v1 import operator_pb2 as pb
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub
from tests.lab.cluster import wait_for
from tests.soak.relay import Relay
from tests.soak.service import Service

PATIENCE = 150
_RUNS_AT_ONCE = 4
_ENDED = (pb.RUN_STATE_FINISHED, pb.RUN_STATE_CANCELLED)


class Fleet:
    def __init__(self, folder, port, size, seed, postgres=None):
        folder.mkdir()
        self.folder, self.postgres, self._random = folder, postgres, random.Random(seed)
        self.address, self._port, self._size = f"127.0.0.1:{port}", port, size
        self.ledger = folder / "ledger"
        self.ledger.touch()
        options = ["--listen", self.address, "--http", "127.0.0.1:0"]
        options += ["--database", postgres.url()] if postgres else []
        self.collector = Service(folder, f"{folder.name}-collector", "collector", "serve", *options)
        self.collector.start()
        self.agents, self.relays, self.twins = {}, {}, []
        self.accepted, self.signalled, self.tears = [], [], []
        self.busy = False

    def join(self):
        wait_for(lambda: "credential is in" in self.collector.log.read_text(), "collector", PATIENCE)
        config = ClientConfig.read(self.collector.state / "operator.yaml")
        options = (*options_for(config.ca_certificate), ("grpc.max_reconnect_backoff_ms", 500))
        channel = grpc.secure_channel(config.address, trusting(config.ca_certificate), options)
        self._stub, self._secret = OperatorServiceStub(channel), config.secret
        made = self._call("CreateToken", role=pb.ROLE_JOIN, ttl_seconds=7 * 86400)
        self.token = JoinToken(
            address=made.address, secret=made.secret, ca_certificate=made.ca_certificate
        ).encode()
        for name in (f"{self.folder.name}{number}" for number in range(1, self._size + 1)):
            self.relays[name] = Relay(("127.0.0.1", self._port))
            self.agents[name] = self.agent(name, name, self.relays[name].address)
            self.agents[name].start()
        for work in (self._supervise, self._keep_busy):
            threading.Thread(target=work, daemon=True).start()

    def agent(self, state, name, address, disk=True):
        options = ("--name", name, "--gpus", "0", "--join", self.token, "--collector", address)
        return Service(self.folder, state, "rackproof-agent", "run", *options, disk=disk)

    @property
    def services(self):
        return [self.collector, *self.agents.values()]

    def _call(self, method, **fields):
        request = getattr(pb, f"{method}Request")(**fields)
        return getattr(self._stub, method)(request, metadata=bearer(self._secret), timeout=30)

    def _supervise(self):
        while True:
            for service in self.services:
                service.supervise()
            time.sleep(1)

    def _keep_busy(self):
        while True:
            with contextlib.suppress(grpc.RpcError):
                if self.busy and len(self.unfinished(limit=30)) < _RUNS_AT_ONCE:
                    self.schedule(self._random_nodes(), self._random.choice(["all", "pairs", "each"]))
            time.sleep(0.5)

    def _random_nodes(self):
        """Now and then they include one that is offline."""
        known = self._call("ListNodes").nodes
        names = [n.name for n in known if n.state != pb.NODE_STATE_OFFLINE or self._random.random() < 0.1]
        return self._random.sample(names, self._random.randint(min(1, len(names)), len(names)))

    def schedule(self, nodes, group):
        settings = [f"ledger={self.ledger}", f"steps={self._random.randint(1, 15)}"]
        fields = {"nodes": ",".join(nodes), "group": group, "ranks_per_node": self._random.choice("112")}
        self.accepted.append(self._call("Schedule", workload="tallied", settings=settings, **fields).run.id)
        return self.accepted[-1]

    def unfinished(self, limit=0):
        return [run.id for run in self._call("ListRuns", limit=limit).runs if run.state not in _ENDED]

    def not_ready(self):
        ready = {node.name for node in self._call("ListNodes").nodes if node.state == pb.NODE_STATE_READY}
        return sorted(self.agents.keys() - ready)

    def unsettled(self):
        """What is still under way, in words."""
        try:
            return [
                *(f"run {run} of {self.collector.name} has not ended" for run in self.unfinished()),
                *(f"{name} is not ready" for name in self.not_ready()),
                *(f"{name} has not emptied its spool" for name, a in self.agents.items() if _has_backlog(a)),
            ]
        except grpc.RpcError as error:
            return [f"{self.collector.name} does not answer: {error.details()}"]

    def empty_the_twins(self):
        """One that stood in for its node may hold results, and gets the name for as long as that takes."""
        for name, twin in self.twins:
            if f" {twin.name}\n" in self.ledger.read_text() and _has_backlog(twin):
                self.agents[name].stop(signal.SIGTERM)
                twin.start()
                wait_for(lambda twin=twin: not _has_backlog(twin), f"results from {twin.name}", PATIENCE)
                twin.stop(signal.SIGTERM)

    def runs(self):
        listed = self._call("ListRuns").runs
        return [self._call("GetRun", id=run.id, headlines_only=True).run for run in listed]

    def query(self, statement):
        if self.postgres:
            return self.postgres.execute(statement)
        return _query(self.collector.state / "collector.db", statement)


def _query(path, statement):
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        return database.execute(statement).fetchall()


def _has_backlog(agent):
    try:
        waiting = _query(agent.state / "spool.db", "SELECT 1 FROM records UNION SELECT 1 FROM open_jobs")
    except sqlite3.Error:
        return True
    return bool(waiting or list(agent.state.glob("outbox/*")))
