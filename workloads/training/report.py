"""What every training workload reports."""

import csv
import math
import resource
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from workloads.node import naming
from workloads.rank.context import Rank
from workloads.rank.distributed import gather
from workloads.rank.summary import percentile, typical
from workloads.training.common import PERCENTILES, LoopParameters
from workloads.training.peaks import peak_flops
from workloads.training.trainee import Trainee
from workloads.training.watch import Seen

_MOST_STARVED = 0.25


@dataclass
class History:
    """One entry for each step."""

    losses: list[float] = field(default_factory=list)
    """Means over the ranks."""
    step_times: list[float] = field(default_factory=list)
    """Of the slowest rank."""
    seen: list[Seen] = field(default_factory=list)
    """On this rank."""

    def add(self, loss: float, step_time: float, seen: Seen) -> None:
        self.losses.append(loss)
        self.step_times.append(step_time)
        self.seen.append(seen)


def report(
    rank: Rank, trainee: Trainee[Any], parameters: LoopParameters, history: History, device: torch.device
) -> None:
    """Every rank must call it."""
    timed = parameters.timed(range(1, len(history.losses) + 1))
    compute_time = typical([history.seen[step - 1].compute_time for step in timed])
    is_starved = (
        typical([history.seen[step - 1].starved_time for step in timed]) > _MOST_STARVED * compute_time
    )
    compute_times, memories, starved = gather([compute_time, _peak_memory(device), is_starved], device)
    # Only the slowest host's GPU starves. The others queue work while they wait for it, and then run that
    # without a gap, so a host that is 2% slower could read twice as slow.
    metric = "rough_compute_time" if any(starved) else "compute_time"
    name = naming.device_name(rank, device)
    rank.measure(metric, compute_time, {"device": name}, devices={rank.member.node: name})
    if rank.index != 0:
        return
    if any(starved):
        print("compute times are not compared, since GPUs waited for their hosts: raise batch_size")
    times = [history.step_times[step - 1] for step in timed]
    step_time = typical(times)
    rank.measure("step_time", step_time)
    for percent in PERCENTILES:
        rank.measure(f"step_time_p{percent}", percentile(times, percent))
    rank.measure("samples_per_second", trainee.samples_per_step / step_time)
    if trainee.flops_per_step:
        rank.measure("flops", flops := trainee.flops_per_step / step_time)
        peak = peak_flops(torch.cuda.get_device_name(device)) if device.type == "cuda" else None
        if peak and trainee.in_16_bits:
            rank.measure("mfu", flops / peak)
    rank.measure("peak_memory", max(memories))
    rank.measure("loss", statistics.fmean(history.losses[-math.ceil(len(history.losses) / 5) :]))
    rank.measure("initial_loss", history.losses[0])

    steps = zip(range(1, len(history.losses) + 1), history.losses, history.step_times, strict=True)
    save_table(rank, "steps.csv", ["step", "loss", "step_time_seconds"], steps)
    ranks = zip(range(rank.world_size), compute_times, map(int, memories), strict=True)
    save_table(rank, "ranks.csv", ["rank", "compute_time_seconds", "peak_memory_bytes"], ranks)
    if rank.world_size > 1:
        print(_slowest(rank, compute_times))


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _slowest(rank: Rank, times: Sequence[float]) -> str:
    index = times.index(max(times))
    others = statistics.median([*times[:index], *times[index + 1 :]])
    return (
        f"slowest to compute: rank {index} ({rank.node_of(index)}), {times[index] * 1000:.2f} ms a step; "
        f"the others' median is {others * 1000:.2f} ms"
    )


def save_table(rank: Rank, name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    rank.artifact(Path(name))
