"""Simulated agents in a process of their own."""

import asyncio
import contextlib
import multiprocessing
import resource
from collections import Counter
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.figures import Skipped
from benchmarks.simulated_agent import SimulatedAgent, Tally
from rackproof.join_token import JoinToken
from tests.lab.cluster import wait_for

PATIENCE_SECONDS = 900


def allow_files(agents: int) -> None:
    """For this process and those that it starts."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < agents + 1000:
        raise Skipped(f"needs {agents + 1000:,} open files, and the limit is {most:,}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def identity(nodes: Sequence[str], metric: str, size: str, value: float) -> object:
    """Of a measurement."""
    return " ".join(sorted(nodes)), metric, size, value


class SimulatedFleet(contextlib.AbstractContextManager["SimulatedFleet"]):
    def __init__(self, token: JoinToken) -> None:
        self.size = 0
        self._pipe, theirs = multiprocessing.Pipe()
        # gRPC does not survive a fork.
        self._process = multiprocessing.get_context("spawn").Process(target=_serve, args=(token, theirs))
        self._process.start()
        theirs.close()

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()

    def grow_to(self, size: int) -> None:
        """The new agents all enrol at once."""
        self.size = size
        self._ask("grow_to", size)
        self.await_connected()

    def await_connected(self) -> Tally:
        wait_for(lambda: self.tally().connected == self.size, f"{self.size} agents", PATIENCE_SECONDS)
        return self.tally()

    def await_running(self, agents: int) -> Tally:
        wait_for(lambda: self.tally().running == agents, f"job on {agents} agents", PATIENCE_SECONDS)
        return self.tally()

    def tally(self) -> Tally:
        tally: Tally = self._ask("tally")
        return tally

    def finish_jobs(self) -> None:
        """Until then, a job that has started goes on."""
        self._ask("finish_jobs")

    def take_sent(self) -> Counter[object]:
        """The identity of each measurement since the last call."""
        return Counter(self._ask("take_sent"))

    def _ask(self, method: str, *arguments: object) -> Any:
        self._pipe.send((method, arguments))
        return self._pipe.recv()


class _Agents:
    def __init__(self, token: JoinToken, tasks: asyncio.TaskGroup) -> None:
        self._token, self._tasks, self._tally = token, tasks, Tally()
        self._agents: list[SimulatedAgent] = []

    def grow_to(self, size: int) -> None:
        for number in range(len(self._agents) + 1, size + 1):
            self._agents.append(SimulatedAgent(number, self._token, self._tally))
            self._tasks.create_task(self._agents[-1].run())

    def tally(self) -> Tally:
        return self._tally

    def finish_jobs(self) -> None:
        for agent in self._agents:
            agent.finish_job()

    def take_sent(self) -> list[object]:
        sent = [m for agent in self._agents for m in agent.sent]
        for agent in self._agents:
            agent.sent.clear()
        return [identity(m.nodes, m.metric, m.labels["size"], m.value) for m in sent]


def _serve(token: JoinToken, pipe: Connection) -> None:
    async def serve() -> None:
        async with asyncio.TaskGroup() as tasks:
            agents = _Agents(token, tasks)
            while True:
                method, arguments = await asyncio.to_thread(pipe.recv)
                pipe.send(getattr(agents, method)(*arguments))

    asyncio.run(serve())
