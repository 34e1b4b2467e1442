"""One job's calls to the collector about its build."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from agent.identity import Identity
from rackproof import archives
from rackproof.channel import bearer
from rackproof.v1 import builds_pb2 as pb
from rackproof.v1.builds_pb2_grpc import BuildServiceStub

if TYPE_CHECKING:
    from rackproof.v1.builds_pb2_grpc import BuildServiceAsyncStub


class Client:
    """Its methods raise `AioRpcError`. The job's deadline bounds them."""

    def __init__(self, stub: "BuildServiceAsyncStub", secret: str, need: pb.Need) -> None:
        self._stub, self._metadata, self._need = stub, bearer(secret), need

    @classmethod
    @contextlib.asynccontextmanager
    async def connected(cls, identity: Identity, need: pb.Need) -> AsyncIterator["Client"]:
        # Not the link's channel, whose closing would cancel the job's task as if the job had been stopped.
        async with identity.dial() as channel:
            yield cls(BuildServiceStub(channel), identity.secret, need)

    async def claim(self) -> pb.ClaimResponse:
        request = pb.ClaimRequest(need=self._need)
        return await self._stub.Claim(request, metadata=self._metadata, wait_for_ready=True)

    async def download(self, target: Path, sha256: str, *, source: bool) -> bool:
        """Whether it came whole. If not, the cache has changed since the claim."""
        request = pb.DownloadRequest(need=self._need, source=source)
        try:
            with target.open("wb") as file:
                async for piece in self._stub.Download(request, metadata=self._metadata):
                    await asyncio.to_thread(file.write, piece.data)
        except grpc.aio.AioRpcError as error:
            if error.code() is not grpc.StatusCode.ABORTED:
                raise
            return False
        return await asyncio.to_thread(archives.checksum, target) == sha256

    async def deliver(self, result: Path, sha256: str) -> None:
        with result.open("rb") as file:

            async def messages() -> AsyncIterator[pb.DeliverRequest]:
                yield pb.DeliverRequest(need=self._need, sha256=sha256)
                while piece := await asyncio.to_thread(file.read, archives.PIECE_BYTES):
                    yield pb.DeliverRequest(data=piece)

            await self._stub.Deliver(messages(), metadata=self._metadata)

    async def report(self, failure: str) -> None:
        messages = iter([pb.DeliverRequest(need=self._need, failure=failure)])
        await self._stub.Deliver(messages, metadata=self._metadata)
