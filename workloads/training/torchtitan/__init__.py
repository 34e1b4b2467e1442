"""Language models, trained by the site's own TorchTitan."""

import threading
from dataclasses import dataclass, replace

from workloads import parameters as p
from workloads.spec import EVERY_POINT, Better, Metric, Workload
from workloads.training.common import FLOP_METRICS, LOOP_METRICS, LoopParameters, fill_in, too_few_steps
from workloads.training.torchtitan.presets import PRESETS, Preset
from workloads.units import Unit

_SPELLINGS = {
    **{preset.name: name for name, preset in PRESETS.items()},
    "llama3.1-8b": "llama3-8b",
    "llama3.1-70b": "llama3-70b",
}


def _setting(read: p.Reader[p.T], description: str) -> p.T | None:
    return p.parameter(None, read, f"{description}; by default the preset's", significant=True)


def _converters(written: p.Written) -> tuple[str, ...]:
    word = p.SWITCH_WORDS.get(written.lower(), written.lower()) if isinstance(written, str) else ""
    if word in ("on", "off"):
        return ("linear",) if word == "on" else ()
    return tuple(sorted(p.some_of(["experts", "linear"])(written)))


@dataclass(frozen=True)
class Parameters(LoopParameters):
    """A setting that is still None after `__post_init__` is left to TorchTitan."""

    NUMERICS = ("learning_rate", "learning_rate_warmup", "float8")

    preset: str = p.parameter(
        "llama3-8b", p.one_of(PRESETS, _SPELLINGS), ", ".join(PRESETS), significant=True
    )
    upstream: bool = p.parameter(
        False,
        p.switch,
        "take every setting that is not given from the installed TorchTitan's own preset",
        significant=True,
        write=p.write_switch,
    )
    root: str = p.parameter(
        "", p.absolute_path, "a checkout of TorchTitan; by default the one in the runtime"
    )
    assets: str = p.parameter(
        "", p.absolute_path, "the tokenizer's folder; by default it is found or downloaded"
    )
    dataset: str | None = _setting(p.text, "a dataset that TorchTitan knows, such as c4 or c4_test")
    dataset_path: str = p.parameter("", p.absolute_path, "a local copy of the dataset", significant=True)
    batch_size: int | None = _setting(p.integer(1), "sequences for each data-parallel rank")
    global_batch_size: int | None = p.parameter(
        None, p.integer(1), "sequences in a step, by gradient accumulation; by default none", significant=True
    )
    sequence_length: int | None = _setting(p.integer(1), "tokens in a sequence")
    learning_rate: float | None = _setting(p.positive_number, "the highest learning rate")
    learning_rate_warmup: int | None = _setting(p.integer(0), "steps in which the learning rate rises")
    shard: int | None = p.parameter(
        None, p.integer(1), "FSDP degree; by default all ranks that the other degrees leave", significant=True
    )
    replicate: int | None = _setting(p.integer(1), "copies of the sharded model")
    tensor: int | None = _setting(p.integer(1), "tensor-parallel degree")
    pipeline: int | None = _setting(p.integer(1), "pipeline-parallel degree")
    context: int | None = _setting(p.integer(1), "context-parallel degree")
    expert: int | None = _setting(p.integer(1), "expert-parallel degree")
    activation_checkpointing: str | None = _setting(
        p.one_of(["none", "selective", "full"], {"off": "none"}), "none, selective or full"
    )
    compile: bool | None = p.parameter(
        None,
        p.switch,
        "compile the model and the loss; by default as the installed TorchTitan has it",
        significant=True,
        write=lambda value: "" if value is None else p.write_switch(value),
    )
    float8: tuple[str, ...] = p.parameter(
        (),
        _converters,
        "what is converted to float8: linear, experts, both as a list, or off",
        significant=True,
        write=lambda value: p.write_list(value) or "off",
    )
    async_tensor_parallel: bool = p.parameter(
        False,
        p.switch,
        "overlap tensor parallelism's collectives with its products",
        significant=True,
        write=p.write_switch,
    )
    first_step_timeout: float = p.parameter(
        1200.0,
        lambda written: min(p.duration(written), threading.TIMEOUT_MAX),
        "how long downloading, starting, compiling and the first step may take",
        write=p.write_duration,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.upstream:
            fill_in(self, self.model.settings)
        if self.async_tensor_parallel:
            fill_in(self, {"compile": True})
            if self.tensor == 1 or not self.compile:
                raise ValueError("async_tensor_parallel needs compile, and a tensor degree above 1")
        if not self.model.experts and ((self.expert or 1) > 1 or "experts" in self.float8):
            raise ValueError(f"{self.preset} has no experts, to divide or to convert to float8")
        if self.model.experts % (self.expert or 1):
            raise ValueError(f"an expert degree of {self.expert} cannot divide {self.model.experts} experts")
        if self.batch_size and self.batch_size < (self.pipeline or 1):
            raise ValueError(
                f"a pipeline of {self.pipeline} stages needs a batch_size of at least {self.pipeline}, "
                f"not {self.batch_size}"
            )

    @property
    def model(self) -> Preset:
        return PRESETS[self.preset]


_SHARED = {metric.name: metric for metric in (*LOOP_METRICS, *FLOP_METRICS)}

TORCHTITAN = Workload(
    name="torchtitan",
    summary="Llama, Qwen and DeepSeek, trained by the site's own TorchTitan",
    parameters=Parameters,
    metrics=(
        Metric(
            "tokens_per_second",
            Unit.TOKENS_PER_SECOND,
            Better.HIGHER,
            "tokens trained on by each device",
            headline=EVERY_POINT,
            minimum_effect=_SHARED["step_time"].minimum_effect,
        ),
        # Judged as well, it would report each slowdown twice.
        replace(_SHARED["step_time"], minimum_effect=None),
        *(metric for name, metric in _SHARED.items() if name.startswith("step_time_p")),
        replace(_SHARED["loss"], description="loss of the last step"),
        *(_SHARED[name] for name in ("initial_loss", "flops", "mfu", "peak_memory")),
    ),
    not_compared=too_few_steps,
    program="workloads.training.torchtitan.program:run",
    check="workloads.training.torchtitan.check:check",
    log_reader="workloads.training.torchtitan.logs:read",
    preload=("workloads.training.torchtitan.program",),
)
