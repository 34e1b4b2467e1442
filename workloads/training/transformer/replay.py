"""Finding a device that computes wrong values silently: all train alone on the same data, and compare."""

import functools
import hashlib
import math
import os
import platform
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
import torch.distributed as dist

from workloads.node.naming import device_name
from workloads.rank.context import Rank
from workloads.rank.device import claim
from workloads.rank.errors import Incomplete, Miscomputed, WorkloadError, WrongValues
from workloads.training import blame
from workloads.training.transformer import Parameters
from workloads.training.transformer.parallel import ALONE
from workloads.training.transformer.trainee import Ranker
from workloads.training.transformer.vote import Ballot, Result, count, needs_second_replay

_SLOWEST_PEER = 10
"""How many times as long another kind of device may take."""
_CHANGE_ROUNDING = ("CUBLAS", "CUDNN", "HIPBLAS", "ROCBLAS", "MKL_", "ONEDNN_", "DNNL_")
_MATH_LIBRARY = re.compile(
    r" (/.*/lib(?:m|cuda|cublas\w*|(?:hip|roc)blas\w*|torch_\w+)[.-][^/\n]*)$", re.MULTILINE
)


@dataclass
class Record:
    """A checksum for each place in each step, in the order of computing."""

    places: list[tuple[int, str]] = field(default_factory=list)
    checksums: list[int] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)

    @property
    def digest(self) -> int:
        return _digest(self.checksums)

    def first_difference(self, checksums: Sequence[int]) -> str:
        pairs = zip(self.places, self.checksums, checksums, strict=True)
        return next(f"at step {step}, in {place}" for (step, place), own, other in pairs if own != other)


def replay(rank: Rank, parameters: Parameters) -> None:
    """Inside a process group on the host."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats itself only with this.
    # Each device would keep the kernel that it timed as fastest.
    os.environ["PYTORCH_TUNABLEOP_ENABLED"] = "0"
    torch.use_deterministic_algorithms(True)
    rank.working("opening its device")
    device = claim(rank)
    started = time.monotonic()
    records = [_train(rank, parameters, device)]
    kind = _digest(_kind(device))  # Only now are all libraries loaded.
    patience = _SLOWEST_PEER * (time.monotonic() - started)
    ballots = _ballots(rank, kind, records, patience)
    if needs_second_replay(ballots):
        records.append(_train(rank, parameters, device))
        ballots = _ballots(rank, kind, records, patience)

    results = count(ballots)
    mine, name = results[rank.index], device_name(rank, device)
    references = {}
    for witness in sorted({result.witness for result in results if result.witness}):
        checksums = torch.tensor(records[witness[1]].checksums)
        dist.broadcast(checksums, witness[0])
        references[witness] = checksums.tolist()
    if mine.witness:
        reference = references[mine.witness]
        odd = next(record for record in records if record.checksums != reference)
        rank.report(_failure(f"{name} (rank {rank.index})", name, mine, odd.first_difference(reference)))
    elif bad := [step for step, loss in enumerate(records[0].losses, 1) if not math.isfinite(loss)]:
        rank.report(blame.not_finite(rank, parameters, f"the loss is NaN or Inf from step {bad[0]} on"))
    else:
        print(f"{name} gave the same {len(records[0].checksums)} checksums as {mine.others} other replays")
        rank.measure("matching_steps", parameters.steps, {"device": name}, devices={rank.member.node: name})


def _failure(who: str, device: str, result: Result, where: str) -> WorkloadError:
    if result.verdict == "outvoted":
        return Miscomputed(
            f"{who} computes wrong values: in {result.wrong} of its 2 replays it differed from "
            f"{result.others} replays that agree, first {where}",
            [device],
        )
    if result.verdict == "tied":
        return WrongValues(f"{who} and a peer each repeat themselves, but they differ, first {where}")
    return Incomplete(
        f"{who} gave two results for the same steps, first {where}, and too few others agree to tell "
        "a faulty device from kernels that do not repeat themselves"
    )


def _train(rank: Rank, parameters: Parameters, device: torch.device) -> Record:
    trainee, record = Ranker(rank, parameters, ALONE, device), Record()
    sums: list[tuple[str, torch.Tensor]] = []

    def note(place: str, tensors: Iterable[torch.Tensor | None]) -> None:
        rank.working(rank.activity.name)
        sums.append((place, torch.stack([_checksum(t) for t in tensors if t is not None]).sum()))

    def after_forward(name: str, _layer: object, _inputs: object, output: torch.Tensor) -> None:
        note(f"the output of {name}", [output])
        output.register_hook(lambda gradient: note(f"the gradient that reaches {name}", [gradient]))  # type: ignore[no-untyped-call]

    for name, layer in trainee.layers.items():
        layer.register_forward_hook(functools.partial(after_forward, name))
    for step in range(1, parameters.steps + 1):
        rank.working(f"replaying step {step} of {parameters.steps}")
        loss = trainee.find_gradients(trainee.batch(step))
        for name, layer in reversed(list(trainee.layers.items())):
            note(f"the gradient of {name}", (weights.grad for weights in layer.parameters()))
        trainee.update()
        for name, layer in trainee.layers.items():
            note(f"the weights of {name}", layer.parameters())
        record.places += [(step, place) for place, _ in sums]
        record.checksums += torch.stack([checksum for _, checksum in sums]).tolist()
        record.losses.append(loss.item())
        sums.clear()
        if rank.local_index == 0:
            rank.progress(step / parameters.steps)
    return record


def _checksum(tensor: torch.Tensor) -> torch.Tensor:
    """An exact sum of the bit patterns, which any one flipped bit changes."""
    bits = torch.int16 if tensor.element_size() == 2 else torch.int32
    return tensor.detach().view(bits).sum(dtype=torch.int64)


def _kind(device: torch.device) -> object:
    """Devices that differ in any of this may rightly round differently."""
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        hardware: object = gpu.name, gpu.multi_processor_count, torch.version.cuda, torch.version.hip
    else:
        processor = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        model = re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", processor, re.MULTILINE)
        hardware = platform.machine(), model, torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    variables = [
        item for item in os.environ.items() if item[0].startswith(_CHANGE_ROUNDING) or "TF32" in item[0]
    ]
    libraries = math_libraries(Path("/proc/self/maps").read_text(errors="replace"))
    return hardware, str(torch.__version__), sorted(variables), libraries


def math_libraries(maps: str) -> list[tuple[str, int]]:
    """The name and size of each that is mapped. One release of torch runs on many, and on many drivers."""
    paths = set(map(Path, _MATH_LIBRARY.findall(maps)))
    return sorted((path.name, path.stat().st_size if path.exists() else 0) for path in paths)


def _digest(value: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(value).encode()).digest()[:7], "big")


def _ballots(rank: Rank, kind: int, records: Sequence[Record], patience: float) -> list[Ballot]:
    mine = torch.tensor([kind, *(record.digest for record in records)])
    everyone = [torch.empty_like(mine) for _ in range(rank.world_size)]
    with rank.patiently("comparing checksums", patience):
        dist.all_gather(everyone, mine)
    return [Ballot(kind, tuple(digests)) for kind, *digests in torch.stack(everyone).tolist()]
