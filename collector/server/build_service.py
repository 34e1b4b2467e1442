"""The service through which the nodes of a job come by its build."""

import asyncio
import hashlib
from collections.abc import AsyncIterator

import grpc

from collector.builds.cache import MOST_BYTES, checksum_of, read_pieces
from collector.builds.desk import Asker, Desk
from collector.builds.source import source_key
from collector.model import JobState
from collector.scheduling.attempt import Attempt
from collector.server.auth import Context, authorise, while_in_force
from collector.server.core import Core
from collector.store.credentials import Role
from rackproof import archives
from rackproof.v1 import builds_pb2 as pb
from rackproof.v1.builds_pb2_grpc import BuildServiceServicer

_LONGEST_FAILURE = 2000


class BuildService(BuildServiceServicer):
    def __init__(self, core: Core) -> None:
        self._core = core
        self._desk = Desk(core.state, core.scheduler.runs, lambda a: bool(self._preparing(a.node, a.need)))

    async def Claim(self, request: pb.ClaimRequest, context: Context) -> pb.ClaimResponse:
        return self._desk.claim(await self._asker(request.need, context))

    async def Download(
        self, request: pb.DownloadRequest, context: Context
    ) -> AsyncIterator[pb.DownloadResponse]:
        caller = await authorise(self._core.credentials, context, Role.AGENT)
        desk, asker = self._desk, await self._asker(request.need, context)
        path = desk.cache.find(source_key(desk.pinned(asker)) if request.source else desk.key(asker))
        if path is None:
            await context.abort(grpc.StatusCode.ABORTED, "it has left the cache")
        sent = hashlib.sha256()
        async for piece in while_in_force(caller, context, read_pieces(path)):
            await asyncio.to_thread(sent.update, piece)
            yield pb.DownloadResponse(data=piece)
        if sent.hexdigest() != checksum_of(path):
            path.unlink(missing_ok=True)
            await context.abort(grpc.StatusCode.ABORTED, "it was damaged in the cache")

    async def Deliver(
        self, request_iterator: AsyncIterator[pb.DeliverRequest], context: Context
    ) -> pb.DeliverResponse:
        caller = await authorise(self._core.credentials, context, Role.AGENT)
        messages = while_in_force(caller, context, request_iterator)
        first = await anext(messages, pb.DeliverRequest())
        asker = await self._asker(first.need, context)
        if not self._desk.is_building(asker):
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "it is not this node's turn to build")
        key = self._desk.key(asker)
        if first.failure:
            self._desk.fail(asker.run, key, first.failure[:_LONGEST_FAILURE])
            return pb.DeliverResponse()
        try:
            await self._store(key, first.sha256, messages, context)
        except OSError as error:
            await context.abort(
                grpc.StatusCode.RESOURCE_EXHAUSTED, f"the collector cannot write: {error.strerror}"
            )
        return pb.DeliverResponse()

    async def _store(
        self, key: str, sha256: str, messages: AsyncIterator[pb.DeliverRequest], context: Context
    ) -> None:
        async with self._desk.cache.scratch() as scratch:
            with (draft := scratch / "result").open("wb") as file:
                async for message in messages:
                    await asyncio.to_thread(file.write, message.data)
                    if file.tell() > MOST_BYTES:
                        await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "it is larger than the cache")
            if await asyncio.to_thread(archives.checksum, draft) != sha256:
                await context.abort(grpc.StatusCode.DATA_LOSS, "the result does not match its checksum")
            await asyncio.to_thread(self._desk.cache.add, key, draft, sha256)

    async def _asker(self, need: pb.Need, context: Context) -> Asker:
        node = (await authorise(self._core.credentials, context, Role.AGENT)).name
        attempt = self._preparing(node, need)
        build = attempt and attempt.run.plan.steps[attempt.job.order.step].runtime.build
        if not (attempt and build):
            await context.abort(grpc.StatusCode.NOT_FOUND, f"{node} is preparing no such job with a build")
        return Asker(node, attempt.run, build, need)

    def _preparing(self, node: str, need: pb.Need) -> Attempt | None:
        attempt = self._core.scheduler.attempt(need.job)
        if attempt and attempt.job.state is JobState.PREPARING:
            return attempt if node in attempt.job.nodes and node not in attempt.job.endings else None
        return None
