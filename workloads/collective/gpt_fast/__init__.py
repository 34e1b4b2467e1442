"""All-reduces in the shapes that tensor-parallel inference gives them."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from workloads import parameters as p
from workloads.collective import RATES
from workloads.spec import Better, Metric, Workload
from workloads.units import Unit, format_size

_ITEM_BYTES = 2
_SHAPES = ("1", "2", "3", "4")
STATISTICS: Mapping[str, Callable[[Sequence[float]], float]] = {
    "mean": statistics.fmean,
    "median": statistics.median,
    "min": min,
    "max": max,
    "stdev": statistics.pstdev,
}


@dataclass(frozen=True)
class Point:
    shape: str
    sequence_length: int
    dim: int

    @property
    def dimensions(self) -> tuple[int, ...]:
        middle = (2,) if self.shape in ("2", "4") else ()
        return (self.sequence_length, *middle, self.dim)

    @property
    def size(self) -> int:
        return math.prod(self.dimensions) * _ITEM_BYTES

    @property
    def name(self) -> str:
        return f"all_reduce of shape {self.shape} {list(self.dimensions)}"

    @property
    def labels(self) -> dict[str, object]:
        return {"shape": self.shape, "sequence_length": self.sequence_length, "size": self.size}


def _lengths(written: p.Written) -> tuple[int, ...]:
    return tuple(sorted(set(map(p.integer(1), p.items(written)))))


@dataclass(frozen=True)
class Parameters:
    shapes: tuple[str, ...] = p.parameter(
        _SHAPES,
        p.some_of(_SHAPES),
        "1 is [s, dim], 2 is [s, 2, dim], 3 is [1, dim] and 4 is [1, 2, dim]; a list; or all",
        write=p.write_list,
    )
    sequence_lengths: tuple[int, ...] = p.parameter(
        (50, 64, 128, 256, 512, 1024, 2048, 4096), _lengths, "the values of s", write=p.write_list
    )
    dim: int = p.parameter(6144, p.integer(1), "the model's width")
    only_sizes: tuple[int, ...] = p.parameter(
        (), p.sizes, "leave out the tensors of any other size", write=p.write_sizes
    )
    iterations: int = p.parameter(
        0,
        p.integer(1),
        "timed iterations at each point; by default 1,000 on GPUs and 10 on the CPU",
        write=lambda value: str(value or ""),
    )
    warmup: int = p.parameter(5, p.integer(0), "untimed iterations before them")
    intra_node: bool = p.parameter(
        False,
        p.switch,
        "use torch's own kernels in place of NCCL, among one node's GPUs",
        significant=True,
        write=p.write_switch,
    )
    trace: bool = p.parameter(
        False, p.switch, "after the timing, keep a Perfetto trace per rank and point", write=p.write_switch
    )

    def __post_init__(self) -> None:
        if missing := sorted(set(self.only_sizes) - {point.size for point in self.points}):
            raise ValueError(f"only_sizes: no shape has the size {format_size(missing[0])}")

    @property
    def points(self) -> list[Point]:
        """Shapes 3 and 4 are those of decoding one token, so each is one point."""
        points = (
            Point(shape, length, self.dim)
            for shape in self.shapes
            for length in (self.sequence_lengths if shape in ("1", "2") else (1,))
        )
        return [point for point in points if not self.only_sizes or point.size in self.only_sizes]


GPT_FAST = Workload(
    name="gpt-fast",
    summary="All-reduces of bfloat16 in the shapes of tensor-parallel inference",
    parameters=Parameters,
    metrics=(
        *RATES,
        *(
            Metric(f"latency_{name}", Unit.SECONDS, Better.LOWER, f"{name} of the iterations' times")
            for name in STATISTICS
        ),
        Metric(
            "intra_node_share",
            Unit.RATIO,
            Better.HIGHER,
            "with intra_node, the calls that torch did not hand to NCCL",
        ),
    ),
    labels={"shape": "shapes", "sequence_length": "sequence_lengths", "size": "only_sizes"},
    program="workloads.collective.gpt_fast.program:run",
    check="workloads.collective.gpt_fast.program:check",
    preload=("torch", "workloads.collective.gpt_fast.program"),
)
