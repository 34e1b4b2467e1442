"""From a plan file or a workload's name, and the flags beside it, to a checked plan."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from collector import ranges
from collector.plans import bounds, built_in, variants
from collector.plans.builds import check_builds
from collector.plans.configs import CONFIG, Configs, path_of
from collector.plans.document import PlanError, Value, assigned, name_in, parse
from collector.plans.inputs import read_inputs, substitute
from collector.plans.limit import Limit
from collector.plans.model import Plan, Runtime
from collector.plans.runtimes import read_runtime
from collector.plans.slurm import read_terms
from collector.plans.steps import group_size, own_config, read_step, settable, step_keys, workload_of
from rackproof.v1.operator_pb2 import ScheduleRequest
from workloads import parameters as p
from workloads.catalogue import catalogue
from workloads.spec import Workload

_PLAN_KEYS = ("name", "nodes", "runtime", "steps", "inputs", *variants.KEYS)


@dataclass(frozen=True)
class KnownNodes:
    enrolled: Collection[str]
    default: Collection[str] | None
    """None leaves a plan that names no nodes without any, for them to be chosen later."""


def load(request: ScheduleRequest, known: KnownNodes | None) -> Plan:
    """Raises `PlanError`. Without `known`, everything but the nodes is checked."""
    file = request.plan if request.HasField("plan") else _built_in(request.workload)
    if file:
        keys, steps = _outline(file, request.inputs)
        name = name_in(keys) or PurePath(file.name).stem
    else:
        keys, name = {}, request.workload
        read_inputs(None, request.inputs)
        steps = [{"workload": Value.from_flag("", request.workload)}]

    flags = {
        key: Value.from_flag(f"--{key.replace('_', '-')}", getattr(request, key))
        for key in ("nodes", "group", "ranks_per_node")
        if request.HasField(key)
    }
    nodes = _nodes(flags.pop("nodes", keys.get("nodes")), known)
    if file and not request.HasField("plan") and nodes and len(nodes) == 1:
        steps = [step for step in steps if group_size(step, workload_of(step["workload"]), None) in (None, 1)]
    workloads = [workload_of(step["workload"]) for step in steps]
    experiment, each = variants.read_experiment(keys)
    settings = _settings(request.settings, workloads, each)
    runtime = read_runtime(keys.get("runtime"), Runtime())
    configs = Configs({config.name: config.content for config in request.configs})
    source = file.name if file else name
    bounds.check_counts(source, len(steps), len(each), len(nodes or (known.enrolled if known else ())))
    read = (
        read_step(step | flags, workload, settings, variant, runtime, nodes, configs)
        for variant in each
        for step, workload in zip(steps, workloads, strict=True)
    )
    plan = Plan(
        name, nodes or (), bounds.taken(source, read), experiment=experiment, slurm=read_terms(request)
    )
    check_builds(plan)
    return plan


def configs_named(request: ScheduleRequest) -> list[str]:
    """The files that the client must send along. A mistake is left for `load` to explain."""
    overrides = [
        text for key, _, text in (s.partition("=") for s in request.settings) if key.strip() == CONFIG
    ]
    try:
        named = [Value.from_flag("", text) for text in overrides]
        if request.HasField("plan") and not overrides:
            keys, steps = _outline(request.plan, request.inputs)
            of_variants = (variant.params.get(CONFIG) for variant in variants.read_experiment(keys)[1])
            named = list(filter(None, [*map(own_config, steps), *of_variants]))
        return list(dict.fromkeys(path_of(value) for value in named if value.text()))
    except PlanError:
        return []


def _outline(
    file: ScheduleRequest.PlanFile, inputs: Sequence[str]
) -> tuple[dict[str, Value], list[dict[str, Value]]]:
    """The keys of the plan, and those of each step."""
    document = parse(file.name, file.content)
    keys = {"steps": document} if document.is_list else document.entries(_PLAN_KEYS)
    if values := read_inputs(keys.pop("inputs", None), inputs):
        keys = {key: substitute(value, values) for key, value in keys.items()}
    steps = [step_keys(step) for step in keys["steps"].items()] if "steps" in keys else []
    if not steps:
        raise document.error("the plan needs `steps`, with at least one step")
    return keys, steps


def _built_in(name: str) -> ScheduleRequest.PlanFile | None:
    if name in catalogue():
        return None
    if name not in built_in.names():
        raise PlanError(p.unknown_name("workload", name, [*catalogue(), *built_in.names()]))
    return ScheduleRequest.PlanFile(name=name, content=built_in.content(name))


def read_limit(request: ScheduleRequest) -> Limit | None:
    """Raises `PlanError`."""
    try:
        return Limit.parse(request.max_nodes) if request.HasField("max_nodes") else None
    except ValueError as error:
        raise PlanError(f"--max-nodes: {error}") from None


def _nodes(value: Value | None, known: KnownNodes | None) -> tuple[str, ...] | None:
    if value is None:
        if known is None or known.default is None:
            return None
        if not known.default:
            raise PlanError(
                "no node is ready. See `collector nodes`; an agent joins with `collector token create`."
            )
        return tuple(ranges.in_order(known.default))

    def read(written: p.Written) -> list[str]:
        pattern = written if isinstance(written, str) else ",".join(written)
        return ranges.expand_known(pattern, known.enrolled) if known else ranges.expand(pattern)

    names = value.read(read)
    return tuple(names) if known else None


def _settings(
    assignments: Sequence[str], workloads: Sequence[Workload], each: Sequence[variants.Variant]
) -> dict[str, Value]:
    valid = {name: None for workload in workloads for name in settable(workload)}
    varied = {name: value for variant in each for name, value in variant.params.items()}
    for name, value in varied.items():
        if name not in valid:
            raise value.error(p.unknown_name("parameter", name, valid))
    settings: dict[str, Value] = {}
    for assignment in assignments:
        key, value = assigned("--set", assignment)
        if key not in valid:
            raise value.error(p.unknown_name("parameter", key, valid))
        if key in varied:
            raise value.error("would override what the variants vary")
        if settings.setdefault(key, value) is not value:
            raise value.error("is given twice")
    return settings
