"""Whether a node can give perftest its buffers, and where each port's will be."""

import re
import resource
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from workloads.ib import Parameters, gpus, pcie
from workloads.ib.devices import Port
from workloads.ib.gpus import Gpu
from workloads.ib.offer import Route
from workloads.ib.perftest import Program
from workloads.ib.sysfs import allowed_among
from workloads.rank.errors import NotApplicable, Unprepared
from workloads.spec import Node
from workloads.units import format_size

_CAP_IPC_LOCK = 14
_ROOM_FOR_QUEUES = 2 * 2**20
_NAMES = {"cuda": "CUDA", "rocm": "ROCm", "gpu": "CUDA or ROCm"}


def choose_gpus(node: Node, memory: str, root: Path) -> list[Gpu]:
    """All of one kind. None for host memory."""
    if memory == "host":
        return []
    if node.expected_gpus == 0:
        raise NotApplicable(f"memory={memory} needs a GPU, and the agent was started with --gpus 0")
    present = gpus.read_gpus(root)
    if len(present) < (node.expected_gpus or 0):
        raise Unprepared(
            f"this node should have {node.expected_gpus} GPUs, and its PCI bus shows {len(present)}. "
            f"If that is intended, start the agent with --gpus {len(present)}."
        )
    kinds = [gpu.kind for gpu in present]
    kind = max(kinds, key=kinds.count, default="") if memory == "gpu" else memory
    if not (chosen := [gpu for gpu in present if gpu.kind == kind]):
        raise NotApplicable(f"no {_NAMES[memory]} GPU")
    return chosen


def find_routes(
    ports: Sequence[Port], with_gpus: Sequence[Gpu], wanted: Collection[str], sysfs: Path
) -> dict[str, tuple[Route, ...]]:
    """By port. With GPUs, a port that is nearest to none has no route, unless it is `wanted`."""
    places = {port.name: pcie.Place.of(sysfs / "class/infiniband" / port.device / "device") for port in ports}
    if not with_gpus:
        return {
            port.name: (
                Route(
                    None, tuple(places[port.name].links()), not port.cpus or bool(allowed_among(port.cpus))
                ),
            )
            for port in ports
        }
    places |= {gpu.name: pcie.Place.of(sysfs / "bus/pci/devices" / gpu.address) for gpu in with_gpus}

    def route(port: str, gpu: Gpu) -> Route:
        ends = places[port], places[gpu.name]
        return Route(gpu, tuple(pcie.links_between(*ends)), ends[0].shares_a_switch(ends[1]))

    served = gpus.match(with_gpus, ports, places, wanted)
    return {port: tuple(route(port, gpu) for gpu in own) for port, own in served.items()}


def check_gpu_support(used: Sequence[Gpu], programs: Mapping[str, Program], dmabuf: str) -> bool:
    """Returns whether to use dmabuf."""
    kind = used[0].kind
    if unseen := [gpu.name for gpu in used if gpu.number is None]:
        raise Unprepared(
            f"ROCm cannot open {', '.join(unseen)}. Check the amdgpu driver, and that the agent's user "
            "is in the group render."
        )
    for test, program in programs.items():
        if not program.first_of(f"--use_{kind}"):
            raise Unprepared(
                f"{program.path} was built without {_NAMES[kind]}: it has no --use_{kind}. "
                "Set `perftest` to the folder of a build that has."
            )
        if (kind, test) == ("cuda", "write_lat") and not program.first_of("--write_with_imm"):
            raise Unprepared(
                f"write_lat in CUDA memory needs --write_with_imm, which {program.path} lacks. "
                "Use read_lat or send_lat, or a newer perftest."
            )
    option = f"--use_{kind}_dmabuf"
    lacking = [program.path for program in programs.values() if not program.first_of(option)]
    if lacking and dmabuf == "on":
        raise Unprepared(
            f"dmabuf=on, and {lacking[0]} has no {option}. Build perftest with dmabuf, or set dmabuf=auto."
        )
    return not lacking and dmabuf != "off"


def check_memlock(parameters: Parameters, proc: Path) -> None:
    # The driver raises its soft limit to the hard one. Each queue pair pins a buffer for either direction.
    _, limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    several = any(test.endswith("_bw") for test in parameters.test)
    buffers = max(parameters.sizes) * (max(parameters.queue_pairs) if several else 1)
    needed = 2 * max(buffers, 2**20) + _ROOM_FOR_QUEUES
    if limit == resource.RLIM_INFINITY or limit >= needed or _may_lock_any_amount(proc):
        return
    raise Unprepared(
        f"the memlock limit is {format_size(limit)} and RDMA needs {format_size(needed)} for these sizes "
        "and queue pairs. Set LimitMEMLOCK=infinity in rackproof-agent.service."
    )


def _may_lock_any_amount(proc: Path) -> bool:
    status = (proc / "self" / "status").read_text(errors="replace")
    capabilities = re.search(r"^CapEff:\s*(\w+)", status, re.M)
    return capabilities is not None and bool(int(capabilities[1], 16) >> _CAP_IPC_LOCK & 1)
