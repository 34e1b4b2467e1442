"""Checks of single devices. Each node is a job of its own, with one rank per device."""

from dataclasses import dataclass

from workloads import parameters as p
from workloads.spec import EVERY_POINT, LARGEST_SIZE, Better, Headline, Metric, Scope, Workload
from workloads.units import Unit

GEMM_DTYPES = ("bfloat16", "float16", "float32", "tf32")
WITHIN, TO_DEVICE, TO_HOST, TO_PEER = PATHS = ("device", "host_to_device", "device_to_host", "peer_to_peer")

# Healthy GPUs of one model hold different clocks at the same power.
_COMPUTE_EFFECT = 0.10
_SMALLEST_DIMENSION = 16


def _duration(written: p.Written) -> float:
    return 0.0 if p.text(written) in ("0", "0s") else p.duration(written)


def _dimensions(written: p.Written) -> tuple[int, ...]:
    for item in p.items(written):
        if not all(end.strip().isdecimal() and int(end) >= _SMALLEST_DIMENSION for end in item.split("..")):
            raise ValueError(
                f"{item!r} is not a number of rows from {_SMALLEST_DIMENSION} up, such as 8192, "
                "or a doubling range, such as 1024..8192"
            )
    return p.sizes(written)


@dataclass(frozen=True)
class Common:
    devices: tuple[str, ...] = p.parameter(
        (), p.names, "such as gpu0,gpu3; by default all", write=p.write_list
    )
    iterations: int = p.parameter(
        0,
        p.integer(1),
        "timed calls at each point; by default enough for a steady reading",
        write=lambda value: str(value or ""),
    )
    duration: float = p.parameter(
        0.0,
        _duration,
        "of a burn-in at the largest size, such as 10m; it must fit in the step's timeout",
        significant=True,
        write=p.write_duration,
    )


@dataclass(frozen=True)
class GemmParameters(Common):
    sizes: tuple[int, ...] = p.parameter(
        (),
        _dimensions,
        "rows of the square matrices: a number, a list or a doubling range; "
        "by default 8192 on GPUs and 1024 on the CPU",
        write=p.write_list,
    )
    dtype: tuple[str, ...] = p.parameter(
        (),
        p.some_of(GEMM_DTYPES, p.DTYPE_WORDS),
        f"{', '.join(GEMM_DTYPES)}; a list; or all; by default bfloat16 on GPUs and float32 on the CPU",
        write=p.write_list,
    )


@dataclass(frozen=True)
class CopyParameters(Common):
    sizes: tuple[int, ...] = p.parameter(
        (),
        p.sizes,
        "a size, a list or a doubling range; by default 1GiB on GPUs and 128MiB on the CPU",
        write=p.write_sizes,
    )
    paths: tuple[str, ...] = p.parameter(
        PATHS, p.some_of(PATHS), f"{', '.join(PATHS)}; a list; or all", write=p.write_list
    )
    dtype: str = p.parameter("float32", p.dtype, "float32, float16 or bfloat16")

    def __post_init__(self) -> None:
        if self.duration and self.paths == (TO_PEER,):
            raise ValueError(f"a burn-in runs on each device by itself, so it needs a path besides {TO_PEER}")


def _burn_in_metrics(name: str, unit: Unit) -> tuple[Metric, ...]:
    return (
        Metric(
            f"sustained_{name}",
            unit,
            Better.HIGHER,
            f"{name} at the end of the burn-in",
            Scope.DEVICE,
            EVERY_POINT,
            _COMPUTE_EFFECT,
        ),
        Metric(
            "sustained_ratio",
            Unit.RATIO,
            Better.HIGHER,
            "the rate at the end of the burn-in, as a share of that at its start",
            Scope.DEVICE,
            EVERY_POINT,
            _COMPUTE_EFFECT,
            floor=0.7,
        ),
    )


GEMM = Workload(
    name="gemm",
    summary="Matrix multiplication on each device, with its values checked and an optional burn-in",
    parameters=GemmParameters,
    metrics=(
        Metric(
            "flops",
            Unit.FLOPS,
            Better.HIGHER,
            "floating-point operations per second",
            Scope.DEVICE,
            Headline("dimension", max),
            _COMPUTE_EFFECT,
        ),
        *_burn_in_metrics("flops", Unit.FLOPS),
    ),
    labels={"device": "devices", "dtype": "dtype", "dimension": "sizes"},
    program="workloads.node.gemm:run",
    check="workloads.node.gemm:check",
    preload=("torch", "workloads.node.gemm"),
    group_size=1,
)

MEMORY_COPY = Workload(
    name="memory-copy",
    summary="Copies within each device, to and from the host and between GPUs, with their values checked",
    parameters=CopyParameters,
    metrics=(
        Metric(
            "bandwidth",
            Unit.BYTES_PER_SECOND,
            Better.HIGHER,
            "bytes copied per second; peer to peer, the median over the device's peers",
            Scope.DEVICE,
            LARGEST_SIZE,
        ),
        # No headline: one slow GPU makes a pair slow for each of the healthy ones.
        Metric(
            "pair_bandwidth", Unit.BYTES_PER_SECOND, Better.HIGHER, "from a GPU to one peer", Scope.DEVICE
        ),
        Metric(
            "slowest_pair_bandwidth",
            Unit.BYTES_PER_SECOND,
            Better.HIGHER,
            "the lowest pair_bandwidth in the node, which shows a single bad link",
            Scope.NODE,
            LARGEST_SIZE,
            minimum_effect=0.10,
        ),
        *_burn_in_metrics("bandwidth", Unit.BYTES_PER_SECOND),
    ),
    labels={"device": "devices", "peer": "devices", "path": "paths", "size": "sizes"},
    program="workloads.node.memory_copy:run",
    check="workloads.node.memory_copy:check",
    preload=("torch", "workloads.node.memory_copy"),
    group_size=1,
)
