"""MLPerf's recommendation model, which loads memory and all-to-all where a transformer loads compute."""

from dataclasses import dataclass

from workloads import parameters as p
from workloads.spec import EVERY_POINT, Better, Metric, Workload
from workloads.training.common import LABELS, LOOP_METRICS, LoopParameters, fill_in, filled_in, too_few_steps
from workloads.training.dlrm.presets import PRESETS, TARGET_AUC
from workloads.units import Unit

SYNTHETIC = "synthetic"


def _path(written: p.Written) -> str:
    if not (path := p.text(written)).startswith(("/", "~/")):
        raise ValueError(f"{path!r} must be an absolute path on the nodes")
    return path


def _data(written: p.Written) -> str:
    return SYNTHETIC if p.text(written).lower() == SYNTHETIC else _path(written)


@dataclass(frozen=True)
class Parameters(LoopParameters):
    NUMERICS = ("data", "batch_size", "learning_rate")

    steps: int = filled_in(p.integer(1), "training steps")
    preset: str = p.parameter(
        "default",
        p.one_of(PRESETS),
        "default (fits one 80 GB GPU), mlperf (96 GB of tables), or tiny for a laptop",
        significant=True,
    )
    dtype: str = p.parameter(
        "bfloat16",
        p.one_of(["bfloat16", "float32"], {"bf16": "bfloat16", "fp32": "float32"}),
        "bfloat16, with split SGD, or float32",
        significant=True,
    )
    batch_size: int = filled_in(p.integer(1), "samples per step, of the whole group", significant=True)
    data: str = p.parameter(
        SYNTHETIC, _data, "synthetic, or a file or a folder of Criteo's days on the nodes", significant=True
    )
    cache: str | None = p.parameter(
        None, _path, "where the converted files are kept; by default rackproof-cache beside the data"
    )
    learning_rate: float = filled_in(p.positive_number, "its peak, which a smaller batch_size lowers")
    evaluate_every: int = filled_in(p.integer(1), "steps between evaluations, besides the one at the end")
    target_auc: float = p.parameter(TARGET_AUC, p.number(0.5, below=1), "what time_to_target waits for")
    stop_at_target: bool = filled_in(p.switch, "whether reaching it ends the training", write=p.write_switch)
    cpu_backend: str = p.parameter(
        "auto",
        p.one_of(["auto", "gloo", "oneccl"], {"ccl": "oneccl"}),
        "gloo, oneccl, or auto for oneCCL if every node has it",
    )

    def __post_init__(self) -> None:
        preset = PRESETS[self.preset]
        fill_in(self, vars(preset))
        rate = preset.synthetic_rate if self.data == SYNTHETIC else preset.criteo_rate
        fill_in(self, {"learning_rate": rate * min(self.batch_size / preset.batch_size, 1)})
        super().__post_init__()
        if self.cache and self.data == SYNTHETIC:
            raise ValueError("cache needs data, which names Criteo's files")


DLRM = Workload(
    name="dlrm",
    summary="Trains MLPerf's recommendation model, with its tables divided among the ranks",
    parameters=Parameters,
    metrics=(
        *LOOP_METRICS,
        Metric(
            "auc",
            Unit.NUMBER,
            Better.HIGHER,
            "area under the ROC curve, at the last evaluation",
            headline=EVERY_POINT,
            minimum_effect=None,
        ),
        Metric("best_possible_auc", Unit.NUMBER, Better.HIGHER, "that of the synthetic data's own generator"),
        Metric(
            "time_to_target",
            Unit.SECONDS,
            Better.LOWER,
            "from the first step to the first evaluation that reaches target_auc",
            headline=EVERY_POINT,
            minimum_effect=None,
        ),
    ),
    not_compared=too_few_steps,
    program="workloads.training.dlrm.program:run",
    check="workloads.training.dlrm.program:check",
    labels=LABELS,
    log_reader="workloads.training.dlrm.logs:read",
    # `backward` imports the second at its first use, which would count towards time_to_target.
    preload=("torch", "torch.fx.experimental.symbolic_shapes", "workloads.training.dlrm.program"),
)
