"""The service for finding and repairing what is wrong with the fleet."""

import json
from collections.abc import AsyncIterator, Callable, Iterable

from collector import paging, ranges, views
from collector.model import Note
from collector.plans.document import PlanError
from collector.plans.model import Plan
from collector.server import planning
from collector.server.auth import READERS, Context, authorise, confirm, refuse
from collector.server.core import Core
from collector.server.pages import paged
from collector.server.reading import read
from collector.store.credentials import Credential, Role
from collector.store.knowledge import BaselineStore
from collector.store.past import fingerprint_changes, past_runs
from collector.verdicts.baselines import Baseline
from rackproof.v1 import fleet_pb2 as pb
from rackproof.v1.fleet_pb2_grpc import FleetServiceServicer
from rackproof.v1.operator_pb2 import Run
from workloads.catalogue import catalogue
from workloads.parameters import unknown_name

_LONGEST_NOTE = 500


class FleetService(FleetServiceServicer):
    def __init__(self, core: Core) -> None:
        self._core = core

    async def Diagnose(self, request: pb.DiagnoseRequest, context: Context) -> pb.DiagnoseResponse:
        caller = await authorise(self._core.credentials, context, Role.OPERATOR)
        try:
            plan = await planning.for_diagnosis(self._core, request)
        except PlanError as error:
            await refuse(context, str(error))
        return pb.DiagnoseResponse(run=await self._submit(plan, caller, context))

    async def Verify(self, request: pb.VerifyRequest, context: Context) -> pb.VerifyResponse:
        caller = await authorise(self._core.credentials, context, Role.OPERATOR)
        try:
            plan = await planning.for_verification_in_slurm(self._core, request)
        except PlanError as error:
            await refuse(context, str(error))
        return pb.VerifyResponse(run=await self._submit(plan, caller, context))

    async def Explain(self, request: pb.ExplainRequest, context: Context) -> pb.ExplainResponse:
        await authorise(self._core.credentials, context, *READERS)
        name = request.node
        if name not in self._core.fleet:
            await refuse(context, unknown_name("node", name, self._core.fleet))
        baselines = await read(
            self._core, context, lambda connection: BaselineStore(connection).of_node(name)
        )
        runs = await read(self._core, context, lambda connection: past_runs(connection, name))
        changes = await read(self._core, context, lambda connection: fingerprint_changes(connection, name))
        return pb.ExplainResponse(
            node=views.node(self._core.fleet[name]),
            findings=[
                views.finding(found) for found in self._core.memory.open.values() if name in found.nodes
            ],
            baselines=_shown(baselines),
            runs=[views.past_run(run, name) for run in runs],
            changes=[
                pb.ExplainResponse.Change(at=at, run=str(run), changes=what) for at, run, what in changes
            ],
        )

    async def SetDrained(self, request: pb.SetDrainedRequest, context: Context) -> pb.SetDrainedResponse:
        caller = await authorise(self._core.credentials, context, Role.OPERATOR)
        names = await self._nodes(request.nodes, context)
        with self._core.change() as now:
            for name in names:
                self._core.set_drained(
                    name, _note(caller, request.user, request.reason, now) if request.drained else None
                )
        await self._core.committed()
        return pb.SetDrainedResponse(nodes=names)

    async def ListBaselines(
        self, request: pb.ListBaselinesRequest, context: Context
    ) -> pb.ListBaselinesResponse:
        await authorise(self._core.credentials, context, *READERS)
        return pb.ListBaselinesResponse(baselines=await self._baselines(request.filter, context))

    async def StreamBaselines(
        self, request: pb.StreamBaselinesRequest, context: Context
    ) -> AsyncIterator[pb.StreamBaselinesResponse]:
        caller = await authorise(self._core.credentials, context, *READERS)
        baselines = await self._baselines(request.filter, context)
        async for page in paged(caller, context, paging.grouped(baselines)):
            yield pb.StreamBaselinesResponse(baselines=page)

    async def _baselines(self, among: pb.BaselineFilter, context: Context) -> list[pb.Baseline]:
        wanted = await self._filter(among, context)
        workloads = [among.workload] if among.workload else None
        return await read(
            self._core,
            context,
            lambda connection: _shown(
                (series, subject, baseline)
                for series, subjects in BaselineStore(connection).load(workloads).items()
                for subject, baseline in subjects.items()
                if wanted(series, baseline)
            ),
        )

    async def AcceptBaselines(
        self, request: pb.AcceptBaselinesRequest, context: Context
    ) -> pb.AcceptBaselinesResponse:
        caller = await authorise(self._core.credentials, context, Role.OPERATOR)
        wanted = await self._filter(request.filter, context)
        with self._core.change() as now:
            accepted = self._core.memory.accept(wanted, _note(caller, request.user, request.reason, now))
        await self._core.committed()
        return pb.AcceptBaselinesResponse(baselines=_shown(accepted))

    async def _submit(self, plan: Plan, caller: Credential, context: Context) -> Run:
        await confirm(caller, context)
        with self._core.change() as now:
            run = self._core.scheduler.submit(plan, caller.name, now)
        await self._core.committed()
        return views.run(run)

    async def _nodes(self, pattern: str, context: Context) -> list[str]:
        try:
            return ranges.expand_known(pattern, self._core.fleet)
        except ValueError as error:
            await refuse(context, str(error))

    async def _filter(self, wanted: pb.BaselineFilter, context: Context) -> Callable[[str, Baseline], bool]:
        nodes = set(await self._nodes(wanted.nodes, context)) if wanted.HasField("nodes") else None
        if wanted.HasField("workload") and wanted.workload not in catalogue():
            await refuse(context, unknown_name("workload", wanted.workload, catalogue()))
        return lambda series, baseline: (
            (nodes is None or not nodes.isdisjoint(baseline.latest_fingerprints))
            and (not wanted.workload or json.loads(series)["workload"] == wanted.workload)
        )


def _note(caller: Credential, user: str, reason: str, now: float) -> Note:
    by = f"{user[:100]} as {caller.name}" if user and user != caller.name else caller.name
    return Note(now, by, " ".join(reason.split())[:_LONGEST_NOTE] or "no reason given")


def _shown(baselines: Iterable[tuple[str, str, Baseline]]) -> list[pb.Baseline]:
    ranked = sorted(baselines, key=lambda entry: (entry[0], ranges.natural(entry[1])))
    return [views.baseline(*entry) for entry in ranked]
