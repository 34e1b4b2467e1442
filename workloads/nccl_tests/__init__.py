"""Collective operations measured by the site's own build of nccl-tests or rccl-tests."""

from dataclasses import dataclass, replace

from workloads import parameters as p
from workloads.collective import ALGORITHM_BANDWIDTH, BUS_BANDWIDTH, LATENCY
from workloads.collective.bandwidth import OPERATIONS
from workloads.nccl_tests import arguments as a
from workloads.nccl_tests.slurm import cancel_command, in_allocation, is_slurm
from workloads.spec import Workload

PLACEMENTS = ("out_of_place", "in_place")


@dataclass(frozen=True)
class Parameters:
    op: tuple[str, ...] = p.parameter(
        ("all_reduce",), p.some_of(OPERATIONS), f"{', '.join(OPERATIONS)}; a list; or all", write=p.write_list
    )
    sizes: tuple[int, ...] = p.parameter(
        p.sizes("8B..1GiB"), p.sizes, "a size, a list or a doubling range", write=p.write_sizes
    )
    placement: tuple[str, ...] = p.parameter(
        PLACEMENTS, p.some_of(PLACEMENTS), "which halves of the table to keep", write=p.write_list
    )
    dtype: str = p.parameter("float32", p.dtype, "float32, float16 or bfloat16", significant=True)
    iterations: int = p.parameter(20, p.integer(1), "timed iterations at each size")
    warmup: int = p.parameter(5, p.integer(0), "untimed iterations before them")
    binaries: str = p.parameter("", p.absolute_path, "the folder of all_reduce_perf; by default the PATH")
    arguments: tuple[str, ...] = p.parameter(
        (), a.for_binary, "a list of further arguments for the binary", significant=True, write=p.write_list
    )
    launcher: str = p.parameter(
        "mpirun", a.program, "for several nodes: Open MPI's mpirun or Slurm's srun, by name or path"
    )
    launcher_arguments: tuple[str, ...] = p.parameter(
        (), a.listed, "a list of further arguments for the launcher", write=p.write_list
    )
    hosts: str = p.parameter(
        "address", p.one_of(["address", "name"]), "whether mpirun reaches a node by its address or its name"
    )
    launch_timeout: float = p.parameter(
        120.0, p.duration, "how long the launcher may take to start all ranks", write=p.write_duration
    )

    def release_command(self, job: str) -> list[str]:
        """What each agent runs when the job has ended. An srun that is killed leaves its nodes allocated."""
        return cancel_command(self.launcher, job) if is_slurm(self.launcher) else []


NCCL_TESTS = Workload(
    name="nccl-tests",
    summary="Collective operations by the site's nccl-tests or rccl-tests, through mpirun or srun",
    parameters=Parameters,
    metrics=(LATENCY, ALGORITHM_BANDWIDTH, replace(BUS_BANDWIDTH, description="what each link carried")),
    labels={"op": "op", "size": "sizes", "placement": "placement"},
    program="workloads.nccl_tests.driver:run",
    check="workloads.nccl_tests.check:check",
    log_reader="workloads.nccl_tests.logs:read",
    launches_remotely=True,
    in_allocation=in_allocation,
)
