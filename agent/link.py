"""The agent's connection to the collector, kept up for ever."""

import asyncio
import functools
import logging
import random
import secrets
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from agent.identity import Identity, discard_left_token
from agent.jobs.supervisor import Supervisor
from agent.node import Node
from agent.outgoing import Outgoing
from agent.spool import Spool
from agent.standing import StandingFile
from agent.uploads import Uploader
from rackproof.channel import LONGEST_BACKOFF_SECONDS, bearer
from rackproof.join_token import JoinToken
from rackproof.service import Notifier
from rackproof.v1.agent_pb2 import ConnectRequest, ConnectResponse, EnrolRequest, Hello
from rackproof.v1.agent_pb2_grpc import AgentServiceStub

if TYPE_CHECKING:
    from rackproof.v1.agent_pb2_grpc import AgentServiceAsyncStub

    Stream = grpc.aio.StreamStreamCall[ConnectRequest, ConnectResponse]

_CALL_SECONDS = 60
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)

log = logging.getLogger(__name__)


class Refused(Exception):
    """The collector will not have this agent, and trying again would not help."""


def backoff(failures: int, chance: float) -> float:
    """Doubles up to a cap. `chance`, from 0 to 1, keeps a fleet from retrying in step."""
    return min(LONGEST_BACKOFF_SECONDS, 0.2 * 2.0 ** min(failures, 10)) * (1 + chance) / 2


class Link:
    def __init__(
        self,
        state: Path,
        identity: Identity,
        token: JoinToken | None,
        node: Node,
        supervisor: Supervisor,
        spool: Spool,
        outgoing: Outgoing,
        notifier: Notifier,
    ) -> None:
        self._state, self._identity, self._token = state, identity, token
        self._node, self._supervisor, self._spool, self._outgoing = node, supervisor, spool, outgoing
        self._notifier, self._standing = notifier, StandingFile(state)
        self._instance = secrets.token_hex(8)
        self._failures, self._was_welcome = 0, False
        self._last_complaint = ""

    async def run(self) -> None:
        """Returns never. Raises `Refused`."""
        self._standing.forget()
        while True:
            async with self._identity.dial() as channel:
                stub = AgentServiceStub(channel)
                try:
                    if self._token and not self._identity.enrolled_with:
                        await self._enrol(stub, self._token)
                    code, details = await self._converse(stub)
                except grpc.aio.AioRpcError as error:
                    code, details = error.code(), error.details() or ""
            self._notifier.status(f"No connection to {self._identity.address}: {details}")
            if code in _REFUSALS:
                self._replace_credential(details)
            elif code is grpc.StatusCode.OUT_OF_RANGE and not self._was_welcome:
                raise Refused(f"the collector refuses this node: {details}")  # Later, it may pass by itself.
            elif details != self._last_complaint:
                self._last_complaint = details
                log.warning(
                    "no connection to the collector at %s; retrying: %s", self._identity.address, details
                )
            await asyncio.sleep(backoff(self._failures, random.random()))
            self._failures += 1

    async def _enrol(self, stub: "AgentServiceAsyncStub", token: JoinToken) -> None:
        request = EnrolRequest(name=self._identity.name, secret=self._identity.secret)
        try:
            await stub.Enrol(request, metadata=bearer(token.secret), timeout=_CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() in (*_REFUSALS, grpc.StatusCode.ALREADY_EXISTS, grpc.StatusCode.INVALID_ARGUMENT):
                raise Refused(f"cannot join: {error.details()}") from None
            raise
        self._identity = self._identity.enrolled(token)
        self._identity.save(self._state)

    def _replace_credential(self, why: str) -> None:
        renewed = self._identity.renewed(self._token)
        if renewed is None:
            raise Refused(f"the collector refuses this node: {why} Join again with a new token.")
        self._identity = renewed
        renewed.save(self._state)

    async def _converse(self, stub: "AgentServiceAsyncStub") -> tuple[grpc.StatusCode, str]:
        """Hold one stream until it ends, and return its status."""
        facts = await self._node.facts(quick=True)
        metadata = bearer(self._identity.secret)
        stream = stub.Connect(metadata=metadata)
        hello = Hello(
            instance=self._instance,
            version=version("rackproof"),
            labels=self._node.labels,
            inventory=facts.inventory,
            fingerprint=facts.fingerprint,
        )
        upload = functools.partial(stub.Upload, metadata=metadata, timeout=_CALL_SECONDS)
        uploader = Uploader(self._state / "outbox", self._spool, upload)
        async with asyncio.TaskGroup() as tasks:
            helpers = [tasks.create_task(self._write(stream, hello))]
            try:
                async for message in stream:
                    if message.HasField("welcome"):
                        self._note_welcome()
                        helpers.append(tasks.create_task(uploader.run(self._outgoing.files_changed)))
                    self._obey(message)
            except grpc.aio.AioRpcError:
                pass  # The status is read below, as it is when the collector closes the stream itself.
            finally:
                self._standing.forget()
            for helper in helpers:
                helper.cancel()
        return await stream.code(), await stream.details() or "the collector closed the stream"

    def _note_welcome(self) -> None:
        discard_left_token(self._state, self._token)
        self._token = None  # Or a token that was not needed now would undo a later revocation.
        self._failures, self._last_complaint, self._was_welcome = 0, "", True
        self._notifier.status(f"Connected to {self._identity.address} as {self._identity.name}")
        log.info("connected to %s as %s", self._identity.address, self._identity.name)

    async def _write(self, stream: "Stream", hello: Hello) -> None:
        try:
            hello.jobs.extend(self._supervisor.known_jobs())
            await stream.write(ConnectRequest(hello=hello))
            async for message in self._outgoing.messages():
                await stream.write(message)
        except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
            return  # The stream has ended, and the reader learns why.

    def _obey(self, message: ConnectResponse) -> None:
        match message.WhichOneof("body"):
            case "welcome":
                self._node.site_fabric = dict(message.welcome.fabric)
            case "prepare":
                self._supervisor.prepare(message.prepare, self._identity)
            case "start":
                self._supervisor.start(message.start)
            case "stop":
                self._supervisor.stop(message.stop.job)
            case "standing":
                self._standing.keep(message.standing, self._identity.name)
            case "acknowledge":
                self._outgoing.acknowledge(message.acknowledge.sequence)
