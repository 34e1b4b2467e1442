"""The service that stores imported logs. They reach neither the scheduler, its memory nor the exporter."""

import asyncio
import time
from collections.abc import AsyncIterator

from collector import ranges, views
from collector.imports import checks, run
from collector.server.auth import Context, authorise, confirm, refuse, while_in_force
from collector.server.core import Core
from collector.store.credentials import Credential, Role
from collector.store.imports import slices
from rackproof.v1 import imports_pb2 as pb
from rackproof.v1.imports_pb2_grpc import ImportServiceServicer
from workloads.catalogue import catalogue
from workloads.parameters import unknown_name


class ImportService(ImportServiceServicer):
    def __init__(self, core: Core) -> None:
        self._core = core
        self._turn = asyncio.Lock()

    async def Import(
        self, request_iterator: AsyncIterator[pb.ImportRequest], context: Context
    ) -> pb.ImportResponse:
        core = self._core
        caller = await authorise(core.credentials, context, Role.OPERATOR)
        try:
            jobs = run.distinct(await _receive(while_in_force(caller, context, request_iterator)))
            await asyncio.to_thread(checks.check, jobs, time.time())
        except ValueError as error:
            await refuse(context, str(error))
        if unknown := {job.workload for job in jobs}.difference(catalogue()):
            await refuse(context, f"on the collector: {unknown_name('workload', min(unknown), catalogue())}")

        async with self._turn:  # Or two imports of one log could both find it new.
            known = core.imports.find([job.identity for job in jobs])
            new = [job for job in jobs if job.identity not in known]
            run_id = await self._store(new, caller, context) if new else known[jobs[0].identity].run_id
        await core.committed()
        return pb.ImportResponse(
            run=str(run_id),
            repeats=[
                pb.ImportResponse.Repeat(
                    source=job.source, run=str(stored.run_id), verdict=views.verdict(stored.verdict)
                )
                for job in jobs
                if (stored := known.get(job.identity))
            ],
            unknown_nodes=ranges.in_order({node for job in new for node in job.nodes}.difference(core.fleet)),
        )

    async def _store(self, jobs: list[pb.LoggedJob], caller: Credential, context: Context) -> int:
        """A slice in each turn of the loop, so that agents are answered meanwhile."""
        core = self._core
        built = await asyncio.to_thread(run.build, jobs, caller.name)
        with core.change() as now:
            core.imports.begin()
        for rows in slices(built, now):
            await core.committed()
            with core.change():
                core.imports.stage(rows)
        await confirm(caller, context)
        with core.change():
            core.imports.add(built, [job.identity for job in jobs])
        return built.id


async def _receive(requests: AsyncIterator[pb.ImportRequest]) -> list[pb.LoggedJob]:
    jobs: list[pb.LoggedJob] = []
    size = 0
    async for request in requests:
        size += request.ByteSize()
        if size > checks.MOST_BYTES:
            raise ValueError("the import is too large. Import it in parts.")
        if request.complete:
            return jobs
        if request.HasField("job"):
            jobs.append(request.job)
        elif jobs:
            jobs[-1].measurements.extend(request.more.measurements)
    raise ValueError("the import was broken off")
