"""Reading a run's logs and artifacts back, including those that are still on their way."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping

from collector.model import Job, Run
from collector.server.core import Core
from rackproof.v1.operator_pb2 import ReadFilesResponse

_PIECE_BYTES = 2**20
_POLL_SECONDS = 0.05
# An upload that has not grown for this long is given as far as it has come.
_PATIENCE_SECONDS = 10


async def read_files(
    core: Core,
    run: Run,
    declared: Mapping[tuple[str, str], Mapping[str, int]],
    kind: str,
    nodes: Collection[str],
) -> AsyncIterator[ReadFilesResponse]:
    """`declared` has the sizes that each node gave, by job and node."""
    for job in run.jobs:
        for node in job.nodes:
            if node not in nodes:
                continue
            expected = _under(kind, declared.get((job.id, node), {}))
            sizes = await _await_uploads(core, job, node, kind, expected)
            for name in sorted(sizes.keys() | expected.keys(), key=lambda name: (len(name), name)):
                size = sizes.get(name, 0)
                for offset in range(0, size or 1, _PIECE_BYTES):
                    length = min(_PIECE_BYTES, size - offset)
                    yield ReadFilesResponse(
                        job=job.number,
                        step=job.order.step + 1,
                        workload=run.plan.steps[job.order.step].workload,
                        node=node,
                        name=name.removeprefix(kind),
                        offset=offset,
                        data=await asyncio.to_thread(
                            core.files.read, job.id, job.attempt, node, name, offset, length
                        ),
                        missing_bytes=max(0, expected.get(name, 0) - size),
                    )


def _under(kind: str, sizes: Mapping[str, int]) -> dict[str, int]:
    return {name: size for name, size in sizes.items() if name.startswith(kind)}


async def _await_uploads(
    core: Core, job: Job, node: str, kind: str, expected: Mapping[str, int]
) -> dict[str, int]:
    loop = asyncio.get_running_loop()
    arrived, grew_at = -1, loop.time()
    while True:
        sizes = await asyncio.to_thread(core.files.sizes, job.id, job.attempt, node)
        if sum(sizes.values()) > arrived:
            arrived, grew_at = sum(sizes.values()), loop.time()
        complete = all(sizes.get(name, -1) >= size for name, size in expected.items())
        if complete or not core.fleet[node].connected or loop.time() - grew_at > _PATIENCE_SECONDS:
            return _under(kind, sizes)
        await asyncio.sleep(_POLL_SECONDS)
