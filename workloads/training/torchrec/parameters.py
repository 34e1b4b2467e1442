"""What an operator can set, and the tables that follow from it."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass

from workloads import parameters as p
from workloads.training.common import LoopParameters, fill_in, filled_in
from workloads.training.torchrec.tables import (
    BYTES,
    DTYPE_ALIASES,
    KERNELS,
    SHARDINGS,
    Table,
    read_rows,
    read_tables,
    read_width,
)

PIPELINES = {
    "base": "TrainPipelineBase",
    "sparse": "TrainPipelineSparseDist",
    "sparse_lite": "TrainPipelineSparseDistLite",
    "fused": "TrainPipelineFusedSparseDist",
    "semi": "TrainPipelineSemiSync",
    "prefetch": "PrefetchTrainPipelineSparseDist",
}
OPTIMIZERS = ("sgd", "adagrad", "adam", "adamw")
SPARSE_OPTIMIZERS = ("sgd", "adagrad", "rowwise_adagrad")

# The defaults of TorchRec 1.8's benchmark. The reader of its YAML relies on that.
_DEFAULT = {
    "batch_size": 16_384,
    "tables": 100,
    "weighted_tables": 100,
    "rows": 100_000,
    "width": 128,
    "pooling": 10,
    "top_layers": 5,
    "sparse_optimizer": "sgd",
    "sparse_learning_rate": 0.01,
}
PRESETS = {
    "default": _DEFAULT,
    "tiny": {
        "batch_size": 256,
        "tables": 4,
        "weighted_tables": 2,
        "rows": 100,
        "width": 16,
        "pooling": 3,
        "top_layers": 1,
        "sparse_optimizer": "adagrad",
        "sparse_learning_rate": 0.1,
    },
}
_MOST_TABLES = 10_000
_NO_PART_OF_THE_SHAPE = {"preset", "shape", "batches", "learning_rate", "sparse_learning_rate"}


def _widths(written: p.Written) -> tuple[int, ...]:
    return tuple(map(p.integer(1), p.items(written)))


def _derived(_written: p.Written) -> str:
    raise ValueError("follows from the other parameters, and cannot be set")


@dataclass(frozen=True)
class Parameters(LoopParameters):
    NUMERICS = ("optimizer", "learning_rate", "sparse_optimizer", "sparse_learning_rate", "table_dtype")

    preset: str = p.parameter(
        "default", p.one_of(PRESETS), "default (200 tables, 10 GB in all), or tiny for a laptop"
    )
    pipeline: str = p.parameter("sparse", p.one_of(PIPELINES), ", ".join(PIPELINES), significant=True)
    sharding: str = p.parameter("table_wise", p.one_of(SHARDINGS), ", ".join(SHARDINGS), significant=True)
    kernel: str = p.parameter("fused", p.one_of(KERNELS), ", ".join(KERNELS))
    batch_size: int = filled_in(p.integer(1), "samples per rank and step", significant=True)
    batches: int = p.parameter(10, p.integer(1), "batches that each rank makes beforehand, and repeats")
    pin_memory: bool = p.parameter(
        True, p.switch, "keep the batches for a GPU in pinned memory", write=p.write_switch
    )
    tables: int = filled_in(p.integer(0, _MOST_TABLES), "tables whose ids have no weights")
    weighted_tables: int = filled_in(p.integer(0, _MOST_TABLES), "tables whose ids have weights")
    rows: int = filled_in(read_rows, "rows of each table")
    width: int = filled_in(read_width, "width of each table")
    table_dtype: str = p.parameter("float32", p.one_of(BYTES, DTYPE_ALIASES), "float32 or float16")
    extra_tables: tuple[str, ...] = p.parameter(
        (),
        read_tables,
        "further tables, such as 1000000x256:weighted:column_wise",
        write=lambda written: ",".join(written) or "none",
    )
    pooling: int = filled_in(p.integer(1), "ids per feature and sample, on average")
    float_features: int = p.parameter(10, p.integer(1), "dense inputs")
    bottom_widths: tuple[int, ...] = p.parameter(
        (8,), _widths, "of the layers over the dense inputs", write=p.write_list
    )
    top_width: int = p.parameter(16, p.integer(2), "of the layers over all features")
    top_layers: int = filled_in(p.integer(0, 1000), "hidden layers after the first of those")
    optimizer: str = p.parameter("sgd", p.one_of(OPTIMIZERS), f"for the layers: {', '.join(OPTIMIZERS)}")
    learning_rate: float = p.parameter(0.1, p.positive_number, "for the layers")
    sparse_optimizer: str = filled_in(
        p.one_of(SPARSE_OPTIMIZERS, {f"exact_{name}": name for name in SPARSE_OPTIMIZERS}),
        f"for the tables: {', '.join(SPARSE_OPTIMIZERS)}",
    )
    sparse_learning_rate: float = filled_in(p.positive_number, "for the tables")
    shape: str = p.parameter(
        "", _derived, "not to be set: one label for all else that changes the work", significant=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        fill_in(self, PRESETS[self.preset])
        if not (tables := self.all_tables().values()):
            raise ValueError("there must be at least one table")
        # Their updates would be made in float16 too, where a NaN would pass for a faulty device.
        if any("data_parallel" in table.shardings and table.dtype == "float16" for table in tables):
            raise ValueError("a data_parallel table must be float32")
        left_out = _NO_PART_OF_THE_SHAPE | set(p.declared(LoopParameters))
        work = {
            name: getattr(self, name)
            for name, parameter in p.declared(self).items()
            if name not in left_out and not parameter.significant
        }
        digest = hashlib.sha256(json.dumps(work, sort_keys=True).encode()).hexdigest()
        object.__setattr__(self, "shape", f"{len(tables)}x{self.width}-{digest[:6]}")

    def all_tables(self) -> dict[str, Table]:
        """By name, with nothing left empty. As in TorchRec's benchmark, those past the 100th grow by 1%."""
        found = {
            f"{prefix}_{index}": Table(self.rows * max(index + 1, 100) // 100, self.width, weighted)
            for prefix, count, weighted in [
                ("table", self.tables, False),
                ("weighted_table", self.weighted_tables, True),
            ]
            for index in range(count)
        }
        found |= {f"extra_table_{index}": Table.read(text) for index, text in enumerate(self.extra_tables)}
        return {
            name: dataclasses.replace(
                table,
                dtype=table.dtype or self.table_dtype,
                shardings=table.shardings or (self.sharding,),
                kernels=table.kernels or (self.kernel,),
            )
            for name, table in found.items()
        }
