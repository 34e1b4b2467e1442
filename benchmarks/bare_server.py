"""The least that grpc.aio can do for agents: welcome them, parse each message and drop it.

`python -m benchmarks.bare_server FOLDER` prints a join token, and serves until it is killed.
"""

import asyncio
import datetime
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import grpc

from collector.server.authority import Authority
from rackproof.channel import SERVER_OPTIONS
from rackproof.join_token import JoinToken
from rackproof.v1 import agent_pb2 as pb
from rackproof.v1 import agent_pb2_grpc


class _Bare(agent_pb2_grpc.AgentServiceServicer):
    async def Enrol(self, request: pb.EnrolRequest, context: object) -> pb.EnrolResponse:
        return pb.EnrolResponse()

    async def Connect(
        self, request_iterator: AsyncIterator[pb.ConnectRequest], context: object
    ) -> AsyncIterator[pb.ConnectResponse]:
        yield pb.ConnectResponse(welcome=pb.Welcome())
        async for _ in request_iterator:
            pass

    async def Upload(self, request: pb.UploadRequest, context: object) -> pb.UploadResponse:
        return pb.UploadResponse(size=request.offset + len(request.data))


async def _serve(folder: Path) -> None:
    now = datetime.datetime.now(datetime.UTC)
    certificate = Authority(folder, now).issue(now)
    server = grpc.aio.server(options=SERVER_OPTIONS)
    agent_pb2_grpc.add_AgentServiceServicer_to_server(_Bare(), server)
    credentials = grpc.ssl_server_credentials([(certificate.key.encode(), certificate.chain.encode())])
    port = server.add_secure_port("127.0.0.1:0", credentials)
    await server.start()
    print("token:", JoinToken(f"127.0.0.1:{port}", certificate.ca, "unchecked").encode(), flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(_serve(Path(sys.argv[1])))
