"""The check and the program of `dlrm`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.distributed as dist

from workloads.rank import cpus, memory
from workloads.rank import device as devices
from workloads.rank.context import Rank
from workloads.rank.distributed import gather, load_oneccl, process_group
from workloads.rank.errors import Unprepared
from workloads.spec import Node, Readiness
from workloads.training.dlrm import SYNTHETIC, Parameters
from workloads.training.dlrm.criteo import cache, files
from workloads.training.dlrm.criteo.source import Criteo
from workloads.training.dlrm.mlperf_log import MlperfLog
from workloads.training.dlrm.model import Model
from workloads.training.dlrm.placement import Placement, place
from workloads.training.dlrm.presets import PRESETS
from workloads.training.dlrm.progress import together
from workloads.training.dlrm.samples import Source
from workloads.training.dlrm.synthetic import Synthetic
from workloads.training.dlrm.trainee import Dlrm
from workloads.training.loop import train

_LOG = Path("mlperf.log")


def check(node: Node, parameters: Parameters) -> Readiness:
    ready = devices.check(node, parameters)
    if parameters.data != SYNTHETIC:
        files.find(parameters.data)
    if ready.accelerator != "cpu":
        return ready
    version = _oneccl_version(parameters.cpu_backend)
    return dataclasses.replace(
        ready,
        ranks=node.ranks or len(cpus.sockets()),
        fingerprint={**ready.fingerprint, **({"oneccl": version} if version else {})},
        details={"oneccl": bool(version)},
    )


def run(rank: Rank, parameters: Parameters) -> None:
    if parameters.batch_size < rank.world_size:
        raise Unprepared(
            f"batch_size is the whole group's, and {parameters.batch_size} samples are too few for "
            f"{rank.world_size} ranks."
        )
    preset, oneccl = PRESETS[parameters.preset], all(m.details.get("oneccl") for m in rank.members)
    with process_group(rank, pinned=True, oneccl=oneccl) as device:
        if device.type == "cpu" and rank.local_index == 0:
            rank.record("cpu_backend", "oneccl" if oneccl else "gloo")
        source = _source(rank, parameters, device)
        placement = place(source.rows, rank.world_size)
        _require_memory(rank, parameters, placement, device)
        platform = f"{len(rank.members)} nodes, {rank.world_size} {rank.accelerator} ranks"
        log = MlperfLog(_LOG if rank.index == 0 else None, parameters, source, platform)
        if rank.index == 0:
            rank.artifact(_LOG)
        model = Model(preset, placement, rank.index, getattr(torch, parameters.dtype), device)
        together(rank, device, model.initialise(parameters.seed))
        trainee = Dlrm(rank, parameters, model, source, log, device)
        train(rank, trainee, parameters, device)
        if rank.index == 0:
            for metric, value in trainee.results.items():
                rank.measure(metric, value)
            if "time_to_target" not in trainee.results:
                print(f"the target AUC of {parameters.target_auc} was not reached")


def _oneccl_version(backend: str) -> str | None:
    if backend == "gloo":
        return None
    try:
        return load_oneccl()
    except (ImportError, OSError, RuntimeError) as error:
        # Bindings load only in the torch they were built for.
        if backend == "oneccl":
            raise Unprepared(
                f"oneCCL cannot be used: {error}. Install the oneccl_bind_pt that matches torch "
                f"{torch.__version__}, or set cpu_backend=gloo."
            ) from None
        return None


def _source(rank: Rank, parameters: Parameters, device: torch.device) -> Source:
    preset = PRESETS[parameters.preset]
    if parameters.data == SYNTHETIC:
        return Synthetic(preset, parameters.batch_size, parameters.steps, parameters.seed, device)
    paths = files.find(parameters.data)
    folder = (
        Path(parameters.cache).expanduser() if parameters.cache else paths[0].with_name("rackproof-cache")
    )
    days, ids = together(rank, device, cache.prepare(paths, folder, preset.most_rows))
    _require_same(rank, f"the number of files in {parameters.data}", [len(days)], device)
    for path, day in zip(paths, days, strict=True):
        _require_same(rank, f"the content of {path}", [day.samples, day.checksum], device)
    return Criteo(days, ids, preset.most_rows, parameters.batch_size, parameters.seed, device)


def _require_same(rank: Rank, what: str, values: Sequence[int], device: torch.device) -> None:
    by_rank = list(zip(*gather(values, device), strict=True))
    for index, theirs in enumerate(by_rank):
        if theirs != by_rank[0]:
            raise Unprepared(
                f"{what} differs between {rank.node_of(0)} and {rank.node_of(index)}. "
                "Give every node the same data."
            )


def _require_memory(rank: Rank, parameters: Parameters, placement: Placement, device: torch.device) -> None:
    sharing = cpus.rank_indices_on_host(rank) if device.type == "cpu" else [rank.index]
    size = sum(
        placement.memory(PRESETS[parameters.preset], index, parameters.batch_size) for index in sharing
    )
    ranks = f"{rank.world_size} ranks" if rank.world_size > 1 else "one rank"
    what = f"dlrm's preset {parameters.preset}, on {ranks},"
    memory.require(Readiness(1, rank.accelerator), [rank.local_index], what, size)
    # A neighbour that began to allocate would have its share counted twice.
    dist.barrier()
