"""The agents' service on a real core, without gRPC. The test plays the agents and the wall clock."""

import asyncio
import contextlib
from unittest.mock import Mock, patch

from collector.plans.model import Plan, Step
from collector.scheduling.fleet import Node
from collector.server.agent_service import AgentService
from collector.server.core import Core
from collector.store.credentials import Role
from collector.store.database import open_database
from rackproof.channel import bearer
from rackproof.v1 import agent_pb2 as pb
from rackproof.v1.common_pb2 import CAUSE_COMPLETED, Measurement
from workloads.fabric import Fabric


class Aborted(Exception):
    """With the status code and its details."""


def context_of(name):
    async def abort(code, details):
        raise Aborted(code, details)

    return Mock(invocation_metadata=lambda: bearer(f"secret of {name}"), abort=abort)


class Stream:
    def __init__(self, service, name):
        self.incoming, self.received, self.status = asyncio.Queue(), [], None
        self.task = asyncio.ensure_future(self._hold(service, name))

    async def _hold(self, service, name):
        try:
            async for message in service.Connect(self._messages(), context_of(name)):
                self.received.append(message)
        except Aborted as aborted:
            self.status = aborted.args

    async def _messages(self):
        while (message := await self.incoming.get()) is not None:
            yield message


class Streams(contextlib.ExitStack):
    def __init__(self, folder, names):
        super().__init__()
        self.folder, self.now, self.streams, self._sequence = folder, 2e9, {}, 0
        self.enter_context(patch("time.time", lambda: self.now))
        self._runner = self.enter_context(asyncio.Runner())
        self.do(self._start)
        self.callback(self.do, self._stop)
        for name in names:
            self.core.credentials.add(Role.AGENT, name, f"secret of {name}", self.now)
            self.core.nodes.save(self.core.fleet.setdefault(name, Node(name)))
            self.connect(name)

    def _start(self):
        self.core = Core(open_database(self.folder / "db"), self.folder)
        self.service = AgentService(self.core, Fabric())

    def _stop(self):
        self.service.disconnect_all()
        self.core.close()

    def restart(self, seconds=0):
        self.do(self._stop)
        self.now += seconds
        self.do(self._start)

    def do(self, action):
        """On the event loop, followed by all that it sets off."""

        async def settled():
            result = action()
            result = await result if asyncio.iscoroutine(result) else result
            for _ in range(12):
                await asyncio.sleep(0)
            return result

        result = self._runner.run(settled())
        assert self.core.failure.cancelled() or not self.core.failure.done(), self.core.failure.result()
        return result

    def connect(self, name, **hello):
        self.streams[name] = self.do(lambda: Stream(self.service, name))
        self.send(name, hello=pb.Hello(instance=name, **hello))

    def hang_up(self, name):
        self.do(lambda: self.streams[name].incoming.put_nowait(None))

    def send(self, name, **body):
        self.do(lambda: self.streams[name].incoming.put_nowait(pb.ConnectRequest(**body)))

    def live(self, seconds, silent=""):
        def second():
            for name, stream in self.streams.items():
                if name not in silent:
                    stream.incoming.put_nowait(pb.ConnectRequest())
            self.core.tick()
            self.service.count_a_second()

        for _ in range(int(seconds)):
            self.now += 1
            self.do(second)

    def submit(self, nodes, **step):
        def submit():
            with self.core.change() as now:
                return self.core.scheduler.submit(
                    Plan("p", tuple(nodes), (Step("w", {}, **step),)), "me", now
                )

        return self.do(submit)

    def start_job(self, nodes, **step):
        run = self.submit(nodes, **step)
        key = self.core.fleet[nodes[0]].holding
        for name in nodes:
            self.send(name, offer=pb.Offer(job=key, addresses=["127.0.0.1/8"], ranks=1))
        return run, key

    def record(self, name, key, **body):
        self._sequence += 1
        self.send(name, records=pb.Records(records=[pb.Record(sequence=self._sequence, job=key, **body)]))

    def complete(self, name, key, **ending):
        self.record(name, key, measurement=Measurement(metric="m", value=1, nodes=[name]))
        self.record(name, key, ending=pb.Ending(cause=CAUSE_COMPLETED, **ending))

    def upload(self, node, **piece):
        return self.do(lambda: self.service.Upload(pb.UploadRequest(**piece), context_of(node))).size

    def outcome(self, run):
        return self.core.runs.get(run.id).outcome
