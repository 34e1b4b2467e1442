"""Making plans for the fleet as it is now."""

import asyncio
import dataclasses
import json
import time

from collector import ranges
from collector.builds.pinning import pinned
from collector.model import Job, Run
from collector.plans import loader
from collector.plans.document import PlanError
from collector.plans.limit import Limit
from collector.plans.model import Aim, Plan, Step
from collector.plans.slurm import read_terms
from collector.plans.topology import read_switches
from collector.scheduling.selection import SWITCH_LABEL, placed
from collector.scheduling.stages import first_orders
from collector.server.core import Core
from collector.slurm.admission import Admission
from collector.slurm.terms import on_site
from collector.verdicts.finding import About
from rackproof.v1.fleet_pb2 import DiagnoseRequest, VerifyRequest
from rackproof.v1.operator_pb2 import ScheduleRequest
from workloads.catalogue import DEFAULT_CHECK, catalogue
from workloads.parameters import unknown_name

# With three groups beside its own, a verified node has peers as well as partners.
_GROUPS_TO_VERIFY = 4


async def for_schedule(core: Core, request: ScheduleRequest, switch_label: str = SWITCH_LABEL) -> Plan:
    """Like the others here, it raises `PlanError`."""
    slurm = await admission(core, request)
    if request.HasField("max_nodes"):
        plan, limit = await without_choosing_nodes(core, request)
        plan = await pinned(plan, core.state)
        hindered = slurm.hindered(plan.nodes or core.enrolled()) if slurm else {}
        plan = _placed(core, core.selector.choose(plan, limit, hindered).plan, switch_label)
        return await slurm.admit(plan, hindered) if slurm else plan
    enrolled, hindered = core.enrolled(), {}
    # A busy node is only waited for, or the second of two runs would leave it out by chance.
    default = [name for name in enrolled if core.fleet[name].connected and not core.fleet[name].drained]
    if slurm and not (await without_choosing_nodes(core, request))[0].nodes:
        hindered = slurm.hindered(default)
        default = [name for name in default if name not in hindered]
    plan = await asyncio.to_thread(loader.load, request, loader.KnownNodes(dict.fromkeys(enrolled), default))
    plan = _placed(core, await pinned(plan, core.state), switch_label)
    return await slurm.admit(plan, hindered) if slurm else plan


async def admission(core: Core, request: ScheduleRequest | VerifyRequest) -> Admission | None:
    """None if the run is to hold no allocation."""
    terms = on_site(read_terms(request), core.slurm)
    return await Admission.on(terms) if terms else None


async def without_choosing_nodes(core: Core, request: ScheduleRequest) -> tuple[Plan, Limit | None]:
    limit = loader.read_limit(request)
    known = loader.KnownNodes(dict.fromkeys(core.enrolled()), default=None)
    plan = await asyncio.to_thread(loader.load, request, known)
    # As the store would return it, with lists for tuples, so that it can be compared with stored ones.
    return Plan.from_json(json.loads(json.dumps(plan.to_json()))), limit


def rehearsal(plan: Plan, by: str) -> Run:
    """The run that the plan would be, with each step's first jobs and no id."""
    orders = [order for index in range(len(plan.steps)) for order in first_orders(plan, index)]
    jobs = [Job("", number, order) for number, order in enumerate(orders, start=1)]
    return Run(0, plan, time.time(), by, jobs=jobs)


async def for_diagnosis(core: Core, request: DiagnoseRequest) -> Plan:
    schedule = request.schedule
    schedule.workload = schedule.workload or DEFAULT_CHECK
    if schedule.workload not in catalogue():
        raise PlanError(unknown_name("workload", schedule.workload, catalogue()))
    schedule.group = "pairs"
    try:
        plan = await for_schedule(core, schedule, request.switch_label or SWITCH_LABEL)
    except PlanError as error:
        raise PlanError(str(error).replace("--group:", "a diagnosis")) from None
    if request.HasField("topology"):
        known = await asyncio.to_thread(read_switches, request.topology.name, request.topology.content)
        if missing := [node for node in plan.nodes if node not in known]:
            raise PlanError(f"{request.topology.name} puts {ranges.fold(missing)} on no switch")
        plan = dataclasses.replace(plan, switches={node: known[node] for node in plan.nodes})
    elif request.switch_label and not plan.switches:
        raise PlanError(f"--switch-label: no node has the label {request.switch_label!r}")
    return dataclasses.replace(plan, name=f"diagnose {schedule.workload}", aim=Aim.DIAGNOSE)


async def for_verification_in_slurm(core: Core, request: VerifyRequest) -> Plan:
    slurm = await admission(core, request)
    plan = for_verification(core, request.node, resume=request.resume, slurm=slurm)
    return await slurm.admit(plan, {}) if slurm else plan


def for_verification(core: Core, name: str, *, resume: bool, slurm: Admission | None = None) -> Plan:
    enrolled = core.enrolled()
    if name not in enrolled:
        raise PlanError(unknown_name("node", name, enrolled))
    node = core.fleet[name]
    blamed = {finding.nodes[0] for finding in core.memory.open.values() if finding.about is About.NODE}
    good = [
        other
        for other in map(core.fleet.__getitem__, enrolled)
        if other is not node and other.connected and not other.drained and other.name not in blamed
    ]
    good = [other for other in good if not (slurm and slurm.is_hindered(other.name))]
    # Peers must be of its class. Without any, the others can at least be its partners.
    good = [other for other in good if other.hardware_class == node.hardware_class] or good
    position = {other: index for index, other in enumerate(enrolled)}
    good.sort(
        key=lambda other: (
            slurm and not slurm.is_idle(other.name),
            other.labels.get(SWITCH_LABEL) != node.labels.get(SWITCH_LABEL),
            not other.free,
            abs(position[other.name] - position[name]),
        )
    )
    steps = _failed_steps(core, name) or [_default_step(2 if good else 1)]
    size = max(step.group_size or 1 for step in steps)
    if len(good) < size - 1:
        raise PlanError(f"{name} needs {size - 1} of the other nodes as partners, ready and without findings")
    if slurm:  # Partners are worth a wait, and peers are not.
        good = good[: max(size - 1, sum(slurm.is_idle(other.name) for other in good))]
    nodes = ranges.in_order([name, *(other.name for other in good[: _GROUPS_TO_VERIFY * size - 1])])
    plan = Plan(f"verify {name}", tuple(nodes), tuple(steps), Aim.VERIFY, target=name, resume=resume)
    return _placed(core, plan, SWITCH_LABEL)


def _failed_steps(core: Core, name: str) -> list[Step]:
    steps = (finding.step for finding in core.memory.against(name))
    return list({json.dumps(dataclasses.asdict(step), sort_keys=True): step for step in steps}.values())


def _default_step(group_size: int) -> Step:
    [step] = loader.load(ScheduleRequest(workload=DEFAULT_CHECK), None).steps
    return dataclasses.replace(step, group_size=group_size)


def _placed(core: Core, plan: Plan, switch_label: str) -> Plan:
    return placed(plan, map(core.fleet.__getitem__, plan.nodes), switch_label)
