"""The parameters and metrics of every workload that runs the shared loop."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from workloads import parameters as p
from workloads.spec import EVERY_POINT, Better, Metric, Scope
from workloads.units import Unit

PERCENTILES = (10, 50, 90, 99)
LABELS = {"device": ""}
_FEWEST_COMPARED = 3


def numbers(minimum: int, *, empty: str) -> p.Reader[tuple[int, ...]]:
    """One number, a list, or a range such as 10..12. The word `empty` gives none."""
    read_one = p.integer(minimum)

    def read(written: p.Written) -> tuple[int, ...]:
        if isinstance(written, str) and written.strip().lower() == empty:
            return ()
        found: set[int] = set()
        for item in p.items(written):
            first, dots, last = item.replace("-", "..").partition("..")
            span = range(read_one(first or item), read_one(last if dots else first) + 1)
            if not 0 < len(span) <= p.MOST_LISTED:
                raise ValueError(f"the range {item!r} must run upwards, over at most {p.MOST_LISTED:,}")
            found.update(span)
            if len(found) > p.MOST_LISTED:
                raise ValueError(f"has more than {p.MOST_LISTED:,} numbers")
        return tuple(sorted(found))

    return read


def spans(values: Sequence[int]) -> list[range]:
    """Ascending numbers, as runs of consecutive ones."""
    found: list[range] = []
    for value in values:
        start = found.pop().start if found and found[-1].stop == value else value
        found.append(range(start, value + 1))
    return found


def write_numbers(values: Sequence[int]) -> str:
    return ",".join(f"{span[0]}..{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans(values))


def filled_in(read: p.Reader[Any], description: str, default: str = "the preset's", **options: Any) -> Any:
    """Declare a parameter that gets its default from `fill_in`."""
    return p.parameter(None, read, f"{description}; by default {default}", **options)


def fill_in(parameters: Any, preset: Mapping[str, Any]) -> None:
    """For a `__post_init__`: what is None gets the preset's value, so that equal jobs are compared."""
    for field in dataclasses.fields(parameters):
        if getattr(parameters, field.name) is None and field.name in preset:
            object.__setattr__(parameters, field.name, preset[field.name])


@dataclass(frozen=True)
class LoopParameters:
    """A workload's own parameters extend these, and may declare one anew to change its default."""

    NUMERICS: ClassVar[tuple[str, ...]] = ()
    """The parameters by which a plan can make the training diverge."""

    steps: int = p.parameter(50, p.integer(1), "training steps")
    warmup: int | None = p.parameter(
        None, p.integer(0), "first steps that are not timed; by default a fifth of them, and at most 100"
    )
    seed: int = p.parameter(0, p.integer(0), "for the weights and the data")
    profile: tuple[int, ...] = p.parameter(
        (),
        numbers(1, empty="none"),
        "steps to capture a PyTorch trace of, such as 10..12",
        write=lambda steps: write_numbers(steps) or "none",
    )
    profile_ranks: tuple[int, ...] = p.parameter(
        (),
        numbers(0, empty="all"),
        "the ranks whose traces are kept",
        write=lambda ranks: write_numbers(ranks) or "all",
    )

    def __post_init__(self) -> None:
        fill_in(self, {"warmup": min(math.ceil(self.steps / 5), 100, self.steps - 1)})
        if self.untimed >= self.steps:
            raise ValueError(f"a warmup of {self.warmup} leaves none of the {self.steps} steps to time")
        if self.profile and self.profile[-1] > self.steps:
            raise ValueError(f"profile names step {self.profile[-1]}, and there are {self.steps} steps")
        if self.profile_ranks and not self.profile:
            raise ValueError("profile_ranks needs profile, which names the steps")

    @property
    def untimed(self) -> int:
        return self.warmup or 0

    def timed(self, done: Sequence[int]) -> Sequence[int]:
        """The first steps allocate memory and choose kernels, and a profiler slows those that it traces."""
        warm, traced = [step for step in done if step > max(self.untimed, 1)], set(self.profile)
        return [step for step in warm if step not in traced] or warm or done[-1:]


def too_few_steps(parameters: Mapping[str, Any]) -> str:
    """A workload's `not_compared`."""
    cold = max(parameters["warmup"], 1)
    clean = parameters["steps"] - cold - sum(step > cold for step in parameters["profile"])
    return "it has too few warm, untraced steps" if clean < _FEWEST_COMPARED else ""


def _for_information(name: str, unit: Unit, better: Better, description: str) -> Metric:
    return Metric(name, unit, better, description, headline=EVERY_POINT, minimum_effect=None)


LOOP_METRICS = (
    # Healthy GPUs differ more than healthy links do.
    Metric(
        "step_time",
        Unit.SECONDS,
        Better.LOWER,
        "time of one training step",
        headline=EVERY_POINT,
        minimum_effect=0.07,
    ),
    *(
        Metric(f"step_time_p{percent}", Unit.SECONDS, Better.LOWER, f"{percent}% of steps take at most this")
        for percent in PERCENTILES
    ),
    _for_information(
        "samples_per_second", Unit.SAMPLES_PER_SECOND, Better.HIGHER, "samples trained on by the whole group"
    ),
    Metric(
        "compute_time",
        Unit.SECONDS,
        Better.LOWER,
        "the part of a step in which a device computes and waits for no peer",
        Scope.DEVICE,
        EVERY_POINT,
        minimum_effect=0.10,
        minimum_effect_on_cpu=0.30,  # A core shares its caches with whatever else runs on the host.
    ),
    Metric(
        "rough_compute_time",
        Unit.SECONDS,
        Better.LOWER,
        "in place of compute_time where GPUs waited for their hosts",
        Scope.DEVICE,
    ),
    _for_information("peak_memory", Unit.BYTES, Better.LOWER, "the most that any rank held on its device"),
    _for_information("loss", Unit.NUMBER, Better.LOWER, "mean over the last fifth of the steps"),
    Metric("initial_loss", Unit.NUMBER, Better.LOWER, "loss of the first step"),
)

FLOP_METRICS = (
    _for_information("flops", Unit.FLOPS, Better.HIGHER, "the model's operations per second and device"),
    _for_information("mfu", Unit.RATIO, Better.HIGHER, "flops as a share of the GPU's dense 16-bit peak"),
)
"""For a trainee that counts its operations."""
