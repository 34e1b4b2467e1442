"""The service that the command line calls."""

import asyncio
import copy
import math
import time
from collections.abc import AsyncIterator, Iterator
from typing import Literal

import grpc

from collector import paging, ranges, views
from collector.model import Run
from collector.plans.document import PlanError
from collector.server import planning
from collector.server.agent_service import AgentService
from collector.server.auth import READERS, Context, authorise, confirm, refuse, while_in_force
from collector.server.core import Core
from collector.server.downloads import read_files
from collector.server.pages import paged
from collector.server.reading import read
from collector.store.credentials import Credential, Role, new_secret
from collector.store.listing import newest_first
from collector.store.runs import RunStore
from rackproof.v1 import operator_pb2 as pb
from rackproof.v1.operator_pb2_grpc import OperatorServiceServicer
from workloads.catalogue import catalogue
from workloads.parameters import unknown_name

_JOIN_TTL = 3600.0
_CANCEL_SECONDS = 5.0
_WATCH_SECONDS = 0.2
_GRANTABLE = {pb.ROLE_JOIN: Role.JOIN, pb.ROLE_VIEWER: Role.VIEWER, pb.ROLE_OPERATOR: Role.OPERATOR}


class OperatorService(OperatorServiceServicer):
    def __init__(self, core: Core, agents: AgentService, address: str, ca_certificate: str) -> None:
        self._core, self._agents, self._address, self._ca_certificate = core, agents, address, ca_certificate

    async def CreateToken(self, request: pb.CreateTokenRequest, context: Context) -> pb.CreateTokenResponse:
        await authorise(self._core.credentials, context, Role.OPERATOR)
        role = _GRANTABLE.get(request.role)
        if role is None:
            await refuse(context, "the role must be join, viewer or operator")
        default_ttl = _JOIN_TTL if role is Role.JOIN else None
        ttl = request.ttl_seconds if request.HasField("ttl_seconds") else default_ttl
        if ttl is not None and not 0 < ttl < math.inf:
            await refuse(context, "the time to live must be positive")
        if not request.name.isprintable() or len(request.name) > 100:
            await refuse(context, "the name must be one line of at most 100 characters")
        secret = new_secret()
        with self._core.change() as now:
            credential = self._core.credentials.add(role, request.name or role, secret, now, ttl)
        await self._core.committed()
        return pb.CreateTokenResponse(
            token=_token(credential),
            secret=secret,
            address=self._address,
            ca_certificate=self._ca_certificate,
        )

    async def ListTokens(self, request: pb.ListTokensRequest, context: Context) -> pb.ListTokensResponse:
        await authorise(self._core.credentials, context, Role.OPERATOR)
        return pb.ListTokensResponse(tokens=map(_token, self._core.credentials.tokens(time.time())))

    async def RevokeToken(self, request: pb.RevokeTokenRequest, context: Context) -> pb.RevokeTokenResponse:
        credentials = self._core.credentials
        await authorise(credentials, context, Role.OPERATOR)
        if request.HasField("node"):
            credential = credentials.of_node(request.node)
            missing = f"{request.node} has no credential" if request.node in self._core.fleet else ""
            missing = missing or unknown_name("node", request.node, self._core.fleet)
        else:
            credential = next(
                (token for token in credentials.tokens(time.time()) if token.id == request.id), None
            )
            missing = f"no token {request.id!r} is in force; see `collector token list`"
        if credential is None:
            await context.abort(grpc.StatusCode.NOT_FOUND, missing)
        with self._core.change() as now:
            credentials.revoke(credential, now)
        if credential.role is Role.AGENT:
            self._agents.disconnect(
                credential.name, grpc.StatusCode.UNAUTHENTICATED, "the credential was revoked."
            )
        await self._core.committed()
        return pb.RevokeTokenResponse()

    async def ListNodes(self, request: pb.ListNodesRequest, context: Context) -> pb.ListNodesResponse:
        await authorise(self._core.credentials, context, *READERS)
        return pb.ListNodesResponse(nodes=self._nodes())

    async def StreamNodes(
        self, request: pb.StreamNodesRequest, context: Context
    ) -> AsyncIterator[pb.StreamNodesResponse]:
        caller = await authorise(self._core.credentials, context, *READERS)
        # On the loop, which changes them. It has a turn after each page.
        for nodes in paging.grouped(self._nodes(brief=request.brief)):
            yield pb.StreamNodesResponse(nodes=nodes)
            await confirm(caller, context)

    async def ListWorkloads(
        self, request: pb.ListWorkloadsRequest, context: Context
    ) -> pb.ListWorkloadsResponse:
        await authorise(self._core.credentials, context, *READERS)
        return pb.ListWorkloadsResponse(workloads=map(views.workload, catalogue().values()))

    async def ListFeatures(
        self, request: pb.ListFeaturesRequest, context: Context
    ) -> pb.ListFeaturesResponse:
        await authorise(self._core.credentials, context, *READERS)
        return pb.ListFeaturesResponse(features=["slurm"])

    async def Schedule(self, request: pb.ScheduleRequest, context: Context) -> pb.ScheduleResponse:
        caller = await authorise(self._core.credentials, context, Role.OPERATOR)
        try:
            plan = await planning.for_schedule(self._core, request)
        except PlanError as error:
            await refuse(context, str(error))
        await confirm(caller, context)
        if request.dry_run:
            shown = await asyncio.to_thread(lambda: views.run(planning.rehearsal(plan, caller.name)))
            return pb.ScheduleResponse(run=shown)
        with self._core.change() as now:
            run = self._core.scheduler.submit(plan, caller.name, now)
        await self._core.committed()
        return pb.ScheduleResponse(run=views.run(run))

    async def ListRuns(self, request: pb.ListRunsRequest, context: Context) -> pb.ListRunsResponse:
        await authorise(self._core.credentials, context, *READERS)
        return pb.ListRunsResponse(runs=await self._headers(request.limit, context))

    async def StreamRuns(
        self, request: pb.StreamRunsRequest, context: Context
    ) -> AsyncIterator[pb.StreamRunsResponse]:
        caller = await authorise(self._core.credentials, context, *READERS)
        headers = await self._headers(request.limit, context)
        async for page in paged(caller, context, paging.continued(headers, "id")):
            yield pb.StreamRunsResponse(runs=page)

    async def GetRun(self, request: pb.GetRunRequest, context: Context) -> pb.GetRunResponse:
        await authorise(self._core.credentials, context, *READERS)
        run = await self._snapshot(request, context)
        return pb.GetRunResponse(
            run=await asyncio.to_thread(views.run, run, with_fingerprints=request.fingerprints)
        )

    async def StreamRun(
        self, request: pb.StreamRunRequest, context: Context
    ) -> AsyncIterator[pb.StreamRunResponse]:
        caller = await authorise(self._core.credentials, context, *READERS)
        run = await self._snapshot(request.request, context)
        pages = views.run_pages(run, with_fingerprints=request.request.fingerprints)
        async for page in paged(caller, context, pages):
            yield pb.StreamRunResponse(run=page)

    async def WatchRun(
        self, request: pb.WatchRunRequest, context: Context
    ) -> AsyncIterator[pb.WatchRunResponse]:
        caller = await authorise(self._core.credentials, context, *READERS)
        run = await self._current(request.id, context)
        sent: dict[str, int] = {}
        waiting = ""
        while True:
            await self._core.committed()
            has_ended = run.outcome is not None
            changed = [job for job in run.jobs if sent.get(job.id) != job.revision]
            if changed or (request.waits and run.waiting != waiting):
                sent |= {job.id: job.revision for job in changed}
                waiting = run.waiting
                shown = [views.job(run, job, with_recorded=not request.without_recorded) for job in changed]
                for jobs in list(paging.grouped(shown)) or [[]]:
                    yield pb.WatchRunResponse(jobs=jobs, waiting=waiting)
            if has_ended:
                await self._core.released(run)
                return
            await self._core.until(lambda: run.outcome is not None, _WATCH_SECONDS)
            await confirm(caller, context)

    async def CancelRun(self, request: pb.CancelRunRequest, context: Context) -> pb.CancelRunResponse:
        caller = await authorise(self._core.credentials, context, Role.OPERATOR)
        run = await self._current(request.id, context)
        if run.outcome is None:
            with self._core.change() as now:
                self._core.scheduler.cancel(run, caller.name, now)
        ids = {job.id for job in run.jobs}
        nodes = [self._core.fleet[name] for name in run.plan.nodes if name in self._core.fleet]

        def unconfirmed() -> list[str]:
            return [node.name for node in nodes if node.holding and node.holding.id in ids]

        await self._core.until(lambda: not unconfirmed(), _CANCEL_SECONDS)
        if not unconfirmed():
            await self._core.released(run)
        return pb.CancelRunResponse(
            state=views.run_header(run).state,
            unconfirmed_nodes=unconfirmed(),
            unreleased_jobs=self._core.scheduler.leases.unreleased(run.id),
        )

    async def ReadFiles(
        self, request: pb.ReadFilesRequest, context: Context
    ) -> AsyncIterator[pb.ReadFilesResponse]:
        caller = await authorise(self._core.credentials, context, *READERS)
        run = await self._stored(request.id, context, "none")
        try:
            nodes = set(ranges.expand(request.nodes) if request.HasField("nodes") else run.plan.nodes)
        except ValueError as error:
            await refuse(context, f"--nodes: {error}")
        if strangers := nodes.difference(run.plan.nodes):
            await refuse(
                context, f"run {run.id} is on {ranges.fold(run.plan.nodes)}, not {ranges.fold(strangers)}"
            )
        if pruned := await read(
            self._core, context, lambda connection: RunStore(connection).pruning.of_files(run.id)
        ):
            await context.abort(grpc.StatusCode.NOT_FOUND, pruned)
        kind = "artifacts/" if request.kind == pb.ReadFilesRequest.KIND_ARTIFACTS else "logs/"
        declared = await read(self._core, context, lambda connection: RunStore(connection).files(run.id))
        async for piece in while_in_force(
            caller, context, read_files(self._core, run, declared, kind, nodes)
        ):
            yield piece

    def _nodes(self, *, brief: bool = False) -> Iterator[pb.Node]:
        return (views.node(self._core.fleet[name], brief=brief) for name in self._core.enrolled())

    async def _headers(self, limit: int, context: Context) -> list[pb.Run]:
        return await read(
            self._core,
            context,
            lambda connection: [views.run_header(run) for run in newest_first(connection, limit or None)],
        )

    async def _snapshot(self, request: pb.GetRunRequest, context: Context) -> Run:
        """The run as it is stored, with the progress that is not. Nothing changes it afterwards."""
        run = await self._stored(request.id, context, "headlines" if request.headlines_only else "all")
        if live := self._core.scheduler.runs.get(run.id):
            run.waiting, run.allocations = live.waiting, copy.deepcopy(live.allocations)
            for job, current in zip(run.jobs, live.jobs, strict=False):
                job.activity, job.samples = current.activity, dict(current.samples)
        return run

    async def _current(self, run_id: str, context: Context) -> Run:
        """The scheduler's own object while the run lasts, so that its changes can be seen."""
        live = self._core.scheduler.runs.get(_number(run_id))
        return live or await self._stored(run_id, context, "none")

    async def _stored(
        self, run_id: str, context: Context, measured: Literal["all", "headlines", "none"]
    ) -> Run:
        run = await read(
            self._core, context, lambda connection: RunStore(connection).get(_number(run_id), measured)
        )
        if run is None:
            pruned = await read(
                self._core, context, lambda connection: RunStore(connection).pruning.of_run(_number(run_id))
            )
            await context.abort(
                grpc.StatusCode.NOT_FOUND, pruned or f"there is no run {run_id[:50]!r}; see `collector runs`"
            )
        return run


def _number(run_id: str) -> int:
    return int(run_id) if run_id.isdecimal() and len(run_id) < 18 else 0


def _token(credential: Credential) -> pb.Token:
    return pb.Token(
        id=credential.id,
        role=pb.Role.Value(f"ROLE_{credential.role.name}"),
        name=credential.name,
        created_at=credential.created_at,
        expires_at=credential.expires_at,
    )
