"""The ranking transformer of ROCm's AORTA, on data that it can learn."""

import dataclasses
from dataclasses import dataclass

from workloads import parameters as p
from workloads.spec import EVERY_POINT, Better, Metric, Scope, Workload
from workloads.training.common import (
    FLOP_METRICS,
    LABELS,
    LOOP_METRICS,
    LoopParameters,
    fill_in,
    filled_in,
    too_few_steps,
)
from workloads.training.transformer.presets import PRESETS, Shape
from workloads.units import Unit, format_size, parse_size

BUCKET_SIZE = 32 * 2**20


def _betas(written: p.Written) -> tuple[float, ...]:
    betas = tuple(map(p.number(0, below=1), p.items(written)))
    if len(betas) != 2:
        raise ValueError("takes two numbers, such as 0.9,0.98")
    return betas


def _dimension(description: str) -> int | None:
    return p.parameter(None, p.integer(1), f"{description}, if not the preset's", significant=True)


def _switch(description: str) -> bool:
    return p.parameter(False, p.switch, description, significant=True, write=p.write_switch)


@dataclass(frozen=True)
class Parameters(LoopParameters):
    NUMERICS = ("dtype", "optimizer", "learning_rate", "betas", "epsilon", "weight_decay", "gradient_clip")

    preset: str = p.parameter(
        "default",
        p.one_of(PRESETS),
        "default (59 M parameters), gemm-overlap (376 M), or tiny for a laptop",
        significant=True,
    )
    parallelism: str = filled_in(
        p.one_of(["fsdp", "hybrid", "ddp"], {"fsdp2": "fsdp", "hsdp": "hybrid"}),
        "fsdp, hybrid (sharded within each node) or ddp",
        significant=True,
    )
    bucket_size: int | None = p.parameter(
        None,
        lambda written: parse_size(p.text(written)),
        f"of ddp's all-reduces, if not {format_size(BUCKET_SIZE)}",
        significant=True,
        write=lambda size: format_size(size) if size else "",
    )
    dtype: str = p.parameter(
        "bfloat16", p.dtype, "of compute and gathered weights: bfloat16, float16 or float32", significant=True
    )
    batch_size: int = filled_in(p.integer(1), "sequences per rank and forward pass", significant=True)
    accumulation: int = p.parameter(1, p.integer(1), "forward and backward passes per step", significant=True)
    checkpointing: bool = _switch("recompute each layer's activations instead of keeping them")
    compile: str = p.parameter(
        "off",
        p.one_of(["off", "on", "max-autotune"], p.SWITCH_WORDS),
        "torch.compile of each layer: off, on or max-autotune",
        significant=True,
    )
    replay: bool = _switch("every device trains alone on the same data, and their checksums are compared")

    optimizer: str = p.parameter(
        "adamw", p.one_of(["adamw", "shampoo"]), "adamw or shampoo", significant=True
    )
    learning_rate: float = filled_in(p.positive_number, "its peak")
    rise_steps: int = filled_in(p.integer(0), "over which the rate rises", "a tenth")
    schedule_steps: int = filled_in(p.integer(1), "after which the rate is zero", "all")
    betas: tuple[float, ...] = filled_in(_betas, "of the optimizer", write=p.write_list)
    epsilon: float = p.parameter(1e-8, p.positive_number, "of the optimizer")
    weight_decay: float = p.parameter(0.01, p.number(0), "decoupled from the gradient")
    gradient_clip: float = p.parameter(1.0, p.number(0), "the largest norm; 0 not to clip")

    sequence_length: int | None = _dimension("items in a sequence")
    dense_features: int | None = _dimension("per item")
    dense_width: int | None = _dimension("of a dense feature")
    categorical_features: int | None = _dimension("per item")
    vocabulary: int | None = _dimension("rows of the embedding")
    embedding_width: int | None = _dimension("of the embedding")
    width: int | None = _dimension("of the encoder")
    heads: int | None = _dimension("of attention")
    layers: int | None = _dimension("of the encoder")
    mlp_width: int | None = _dimension("of each layer's MLP")
    dropout: float | None = p.parameter(None, p.number(0, below=1), "by default none", significant=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        preset = PRESETS[self.preset]
        fill_in(self, {name: value for name, value in vars(preset).items() if name != "shape"})
        fill_in(self, {"schedule_steps": self.steps})
        fill_in(self, {"rise_steps": max(1, self.schedule_steps // 10)})
        # Only a difference from the preset makes a series of its own.
        for name, value in vars(preset.shape).items():
            if getattr(self, name) == value:
                object.__setattr__(self, name, None)
        if self.bucket_size == BUCKET_SIZE or self.parallelism != "ddp":
            object.__setattr__(self, "bucket_size", None)
        if self.shape.width % self.shape.heads:
            raise ValueError(
                f"a width of {self.shape.width} cannot be divided among {self.shape.heads} heads"
            )
        if self.shape.vocabulary < 2:
            raise ValueError("the vocabulary must have at least two rows")
        if self.replay and (self.compile != "off" or self.profile):
            raise ValueError("replay goes with neither profile nor compile, whose kernels may differ")

    @property
    def shape(self) -> Shape:
        usual = PRESETS[self.preset].shape
        changes = {name: getattr(self, name) for name in vars(usual) if getattr(self, name) is not None}
        return dataclasses.replace(usual, **changes)


TRANSFORMER = Workload(
    name="transformer",
    summary="Trains a ranking transformer under FSDP2, hybrid sharding or DDP, or replays it on each device",
    parameters=Parameters,
    metrics=(
        *LOOP_METRICS,
        *FLOP_METRICS,
        Metric(
            "matching_steps",
            Unit.NUMBER,
            Better.HIGHER,
            "replayed steps whose checksums were those of the other devices",
            Scope.DEVICE,
            EVERY_POINT,
            minimum_effect=None,
        ),
    ),
    labels=LABELS,
    not_compared=too_few_steps,
    program="workloads.training.transformer.program:run",
    check="workloads.training.transformer.program:check",
    config_reader="workloads.training.transformer.aorta:read",
    # The optimizer imports torch._dynamo at its first use, which takes a second.
    preload=("torch", "torch._dynamo", "workloads.training.transformer.program"),
)
