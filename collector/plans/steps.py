"""Reading one step of a plan."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from collector import ranges
from collector.plans.builds import is_no_build
from collector.plans.configs import CONFIG, Configs, Translation
from collector.plans.document import Value, duration
from collector.plans.expectations import read_expectation
from collector.plans.model import DEFAULT_TIMEOUT, Runtime, Step
from collector.plans.runtimes import read_runtime
from collector.plans.variants import Variant
from workloads import parameters as p
from workloads.catalogue import catalogue
from workloads.spec import Workload

_STEP_KEYS = (
    "workload",
    "group",
    "ranks_per_node",
    "params",
    "config",
    "expect",
    "runtime",
    "timeout",
    "stall_timeout",
)
_GROUPS = {"all": None, "each": 1, "pairs": 2}
_MOST_RANKS_PER_NODE = 256


def step_keys(step: Value) -> dict[str, Value]:
    keys = step.entries(_STEP_KEYS)
    if "workload" not in keys:
        raise step.error(f"needs a `workload`: one of {', '.join(catalogue())}")
    return keys


def workload_of(value: Value) -> Workload:
    name = value.read(p.text)
    if name not in catalogue():
        raise value.error(p.unknown_name("workload", name, catalogue()))
    return catalogue()[name]


def own_config(keys: Mapping[str, Value]) -> Value | None:
    among_parameters = keys["params"].entries().get(CONFIG) if "params" in keys else None
    if among_parameters and CONFIG in keys:
        raise among_parameters.error(f"is repeated; it was set on line {keys[CONFIG].line}")
    return among_parameters or keys.get(CONFIG)


def settable(workload: Workload) -> list[str]:
    return [*p.declared(workload.parameters), *([CONFIG] if workload.config_reader else [])]


def read_step(
    keys: Mapping[str, Value],
    workload: Workload,
    settings: Mapping[str, Value],
    variant: Variant,
    runtime: Runtime,
    nodes: Sequence[str] | None,
    configs: Configs,
) -> Step:
    settings = {**variant.params, **settings}
    config = (settings.get(CONFIG) if workload.config_reader else None) or own_config(keys)
    translation = configs.translate(config, workload) if config and config.text() else Translation()
    parameters = _parameters(keys, workload, settings, translation)
    runtime = _runtime(keys.get("runtime"), variant, runtime)
    if variant.name and runtime.against:
        raise keys["workload"].error("an experiment is compared with its own baseline; leave out `against`")
    expect = keys["expect"].items() if "expect" in keys else []
    return Step(
        workload=workload.name,
        parameters=parameters,
        group_size=group_size(keys, workload, nodes),
        ranks_per_node=_ranks_per_node(keys.get("ranks_per_node"), workload),
        runtime=dataclasses.replace(runtime, environment={**translation.environment, **runtime.environment}),
        expect=tuple(read_expectation(value, workload, parameters) for value in expect),
        timeout=_timeout(keys.get("timeout"), parameters),
        stall_timeout=keys["stall_timeout"].read(duration) if "stall_timeout" in keys else None,
        notes=translation.notes,
        variant=variant.name,
    )


def _runtime(own: Value | None, variant: Variant, runtime: Runtime) -> Runtime:
    for override in (own, *variant.runtimes):
        runtime = read_runtime(override, runtime)
    # A variant that only changes the build, as by its `ref`, gives none to a step that goes without.
    build = runtime.build
    if own and is_no_build(own.entries().get("build")) and build and not (build.git or build.archive):
        return dataclasses.replace(runtime, build=None)
    return runtime


def _timeout(value: Value | None, parameters: Mapping[str, Any]) -> float:
    """A burn-in that is cut short has wasted its hours."""
    lasts = parameters["duration"] if isinstance(parameters.get("duration"), int | float) else 0
    if value is None:
        return DEFAULT_TIMEOUT + lasts
    if (timeout := value.read(duration)) <= lasts:
        raise value.error(f"must be longer than the step's duration of {lasts:g} s")
    return timeout


def _parameters(
    keys: Mapping[str, Value], workload: Workload, settings: Mapping[str, Value], config: Translation
) -> dict[str, Any]:
    declared = p.declared(workload.parameters)
    own = keys["params"].entries(settable(workload), "parameter") if "params" in keys else {}
    written = {**config.parameters, **own, **settings}
    values = {name: value.read(declared[name].read) for name, value in written.items() if name in declared}
    try:
        return dataclasses.asdict(workload.parameters(**values))
    except ValueError as error:  # From a __post_init__ that checks them together.
        raise keys.get("params", keys["workload"]).error(str(error)) from None


def _read_group(written: p.Written) -> int | None:
    text = p.text(written).lower()
    if text in _GROUPS:
        return _GROUPS[text]
    if text[0].isalpha():
        raise ValueError(p.unknown_name("group", text, _GROUPS))
    return p.integer(1)(text)


def group_size(keys: Mapping[str, Value], workload: Workload, nodes: Sequence[str] | None) -> int | None:
    size = keys["group"].read(_read_group) if "group" in keys else workload.group_size
    place = keys.get("group", keys["workload"])
    actual = size or (len(nodes) if nodes else workload.group_size)
    if actual == 1 and workload.also_alone:
        return 1
    if workload.group_size and actual != workload.group_size:
        groups = (
            "each node by itself" if workload.group_size == 1 else f"groups of {workload.group_size} nodes"
        )
        raise place.error(f"{workload.name} runs on {groups}; leave the group out")
    if nodes and size and size > len(nodes):
        raise place.error(f"needs groups of {size} nodes, and only {ranges.fold(nodes)} can take part")
    return size or workload.group_size


def _ranks_per_node(value: Value | None, workload: Workload) -> int | None:
    if value is None:
        return workload.ranks_per_node
    ranks = value.read(p.integer(1, _MOST_RANKS_PER_NODE))
    if workload.ranks_per_node not in (None, ranks):
        raise value.error(f"{workload.name} always runs {workload.ranks_per_node} per node; leave this out")
    return ranks
