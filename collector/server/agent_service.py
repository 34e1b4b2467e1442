"""The service that agents call."""

import asyncio
import math
from collections.abc import AsyncIterator

import grpc

from collector.scheduling.fleet import SILENCE_SECONDS, Node
from collector.server import limits
from collector.server.auth import Context, authorise, refuse
from collector.server.core import Core
from collector.server.session import Closed, Session
from collector.store.credentials import Role
from rackproof.names import check_node_name
from rackproof.v1 import agent_pb2 as pb
from rackproof.v1.agent_pb2_grpc import AgentServiceServicer
from workloads.fabric import Fabric

_SHORTEST_SECRET = 32
_COSTLY_MESSAGES_A_TURN = 32


class AgentService(AgentServiceServicer):
    def __init__(self, core: Core, fabric: Fabric) -> None:
        self._core, self._welcome = core, pb.Welcome(fabric=fabric.written())
        self._sessions: dict[str, Session] = {}
        self._allowances: dict[str, limits.Allowance] = {}
        self._turns = asyncio.Semaphore(_COSTLY_MESSAGES_A_TURN)

    def disconnect(self, name: str, code: grpc.StatusCode, details: str) -> None:
        if session := self._sessions.pop(name, None):
            session.close(code, details)

    def disconnect_all(self) -> None:
        for name in list(self._sessions):
            self.disconnect(name, grpc.StatusCode.UNAVAILABLE, "the collector is stopping")

    async def drop_silent_streams(self) -> None:
        """A frozen host or a cut cable closes nothing."""
        while True:
            await asyncio.sleep(1)
            self.count_a_second()

    def count_a_second(self) -> None:
        """Silence is counted and not read off a clock, which also runs while we cannot listen."""
        for name, session in list(self._sessions.items()):
            session.silent_seconds += 1
            if session.silent_seconds > SILENCE_SECONDS:
                self.disconnect(
                    name, grpc.StatusCode.DEADLINE_EXCEEDED, f"silent for {SILENCE_SECONDS:.0f} s"
                )

    async def Enrol(self, request: pb.EnrolRequest, context: Context) -> pb.EnrolResponse:
        await self._await_turn()
        credentials = self._core.credentials
        known, holder = credentials.find(request.secret), credentials.of_node(request.name)
        if known is not None and known is holder:
            # A retry, whose secret is proof enough although the token may have expired since.
            await self._core.committed()
            return pb.EnrolResponse()
        await authorise(credentials, context, Role.JOIN)
        try:
            check_node_name(request.name)
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        if known is not None or len(request.secret) < _SHORTEST_SECRET:
            await context.abort(
                grpc.StatusCode.INVALID_ARGUMENT, "the secret is too short, or was used before"
            )
        if holder is not None:
            await context.abort(
                grpc.StatusCode.ALREADY_EXISTS,
                f"the name {request.name} is taken. Choose another with --name or, if this is that node "
                f"reinstalled, run `collector token revoke --node {request.name}` first.",
            )
        with self._core.change() as now:
            credentials.add(Role.AGENT, request.name, request.secret, now)
            node = self._core.fleet.setdefault(request.name, Node(request.name))
            self._core.nodes.save(node)
        await self._core.committed()
        return pb.EnrolResponse()

    async def Connect(
        self, request_iterator: AsyncIterator[pb.ConnectRequest], context: Context
    ) -> AsyncIterator[pb.ConnectResponse]:
        await authorise(self._core.credentials, context, Role.AGENT)
        messages = aiter(request_iterator)
        first = await anext(messages, None)
        await self._await_turn()
        # Again, since it may have been revoked during the wait.
        name = (await authorise(self._core.credentials, context, Role.AGENT)).name
        if first is None or not first.HasField("hello"):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "a stream opens with Hello")
        if refusal := limits.description_refusal(first.hello.ByteSize()):
            await context.abort(grpc.StatusCode.OUT_OF_RANGE, refusal)
        if name in self._sessions and self._sessions[name].instance != first.hello.instance:
            await context.abort(
                grpc.StatusCode.ALREADY_EXISTS,
                f"another agent is connected as {name}. Either this node has just rebooted, and that will "
                "time out, or its state folder was copied.",
            )
        self.disconnect(name, grpc.StatusCode.UNAVAILABLE, "replaced by a newer stream")
        session = self._sessions[name] = Session(
            self._core, self._core.fleet[name], first.hello, self._welcome
        )
        reader = asyncio.create_task(self._read(messages, session))
        try:
            while not isinstance(message := await session.outgoing.get(), Closed):
                yield message
        finally:
            reader.cancel()
            if self._sessions.get(name) is session:
                self.disconnect(name, grpc.StatusCode.UNAVAILABLE, "the stream was closed")
        await context.abort(message.code, message.details)

    async def _read(self, messages: AsyncIterator[pb.ConnectRequest], session: Session) -> None:
        try:
            async for message in messages:
                if message.records.records or message.HasField("offer") or message.telemetry.series:
                    session.silent_seconds = -math.inf  # The wait is ours, and `receive` ends it.
                    await self._await_turn()
                session.receive(message)
        finally:
            session.close(grpc.StatusCode.UNAVAILABLE, "the stream was closed")

    async def _await_turn(self) -> None:
        """A thousand agents may report at once. Each turn of the loop takes a few, so other calls get in."""
        async with self._turns:
            await asyncio.sleep(0)

    async def Upload(self, request: pb.UploadRequest, context: Context) -> pb.UploadResponse:
        name = (await authorise(self._core.credentials, context, Role.AGENT)).name
        job = request.job
        if not self._core.runs.is_member(job.id, job.attempt, name):
            await context.abort(grpc.StatusCode.NOT_FOUND, f"{name} has no part in that job")
        allowance = self._allowances.setdefault(name, limits.Allowance(self._core.files, name))
        try:
            size = await asyncio.to_thread(allowance.write, request)
        except (ValueError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
            await refuse(context, str(error))
        except OSError as error:
            await context.abort(
                grpc.StatusCode.RESOURCE_EXHAUSTED, f"the collector cannot write: {error.strerror}"
            )
        return pb.UploadResponse(size=size)
