"""Collective operations through torch.distributed."""

from dataclasses import dataclass

from workloads import parameters as p
from workloads.collective.bandwidth import OPERATIONS
from workloads.spec import LARGEST_SIZE, SMALLEST_SIZE, Better, Metric, Workload
from workloads.units import Unit

PERCENTILES = (50, 95, 99)
# Latency differs with the number of switches on a path, which need not be known.
LATENCY = Metric(
    "latency",
    Unit.SECONDS,
    Better.LOWER,
    "time of one operation",
    headline=SMALLEST_SIZE,
    minimum_effect=0.25,
)
ALGORITHM_BANDWIDTH = Metric(
    "algorithm_bandwidth", Unit.BYTES_PER_SECOND, Better.HIGHER, "size divided by latency"
)
BUS_BANDWIDTH = Metric(
    "bus_bandwidth",
    Unit.BYTES_PER_SECOND,
    Better.HIGHER,
    "what each link carried, as nccl-tests defines it",
    headline=LARGEST_SIZE,
)
RATES = (LATENCY, ALGORITHM_BANDWIDTH, BUS_BANDWIDTH)


@dataclass(frozen=True)
class Parameters:
    op: tuple[str, ...] = p.parameter(
        ("all_reduce",), p.some_of(OPERATIONS), f"{', '.join(OPERATIONS)}; a list; or all", write=p.write_list
    )
    sizes: tuple[int, ...] = p.parameter(
        (),
        p.sizes,
        "a size, a list or a doubling range; by default 8B..1GiB on GPUs and 8B..16MiB on the CPU",
        write=p.write_sizes,
    )
    dtype: str = p.parameter("float32", p.dtype, "float32, float16 or bfloat16", significant=True)
    iterations: int = p.parameter(20, p.integer(1), "timed iterations at each size")
    warmup: int = p.parameter(5, p.integer(0), "untimed iterations before them")


COLLECTIVE = Workload(
    name="collective",
    summary="Latency and bandwidth of collective operations, with their values checked",
    parameters=Parameters,
    metrics=(
        *RATES,
        *(
            Metric(
                f"latency_p{percent}", Unit.SECONDS, Better.LOWER, f"{percent}th percentile of the iterations"
            )
            for percent in PERCENTILES
        ),
    ),
    labels={"op": "op", "size": "sizes"},
    program="workloads.collective.program:run",
    check="workloads.rank.device:check",
    preload=("torch", "workloads.collective.program"),
)
