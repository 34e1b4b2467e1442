"""RDMA bandwidth and latency, rail by rail, measured with perftest: between two nodes, or within one."""

from dataclasses import dataclass

from workloads import parameters as p
from workloads.ib import readers
from workloads.spec import LARGEST_SIZE, SMALLEST_SIZE, Better, Metric, Scope, Workload
from workloads.units import Unit

TESTS = ("write_bw", "read_bw", "send_bw", "write_lat", "read_lat", "send_lat")
# Rails start moments apart, so only a timed run has them all busy at once.
_SECONDS_TOGETHER = 8


@dataclass(frozen=True)
class Parameters:
    test: tuple[str, ...] = p.parameter(
        ("write_bw",), p.some_of(TESTS), f"One or more of {', '.join(TESTS)}; or all", write=p.write_list
    )
    sizes: tuple[int, ...] = p.parameter(
        (8, 2**20), readers.message_sizes, "Message sizes", write=p.write_sizes
    )
    queue_pairs: tuple[int, ...] = p.parameter(
        (4,),
        readers.queue_pairs,
        "Connections per rail in bandwidth tests: one count, a list, or a doubling range",
        write=p.write_list,
    )
    # perftest does not warm up, so short runs read slower than long ones.
    iterations: int | None = p.parameter(
        None,
        readers.unless("auto", p.integer(5, 10**8)),
        "Messages per measurement, over all queue pairs; auto suits the size and the port's rate",
        significant=True,
        write=lambda count: str(count or "auto"),
    )
    duration: int | None = p.parameter(
        None,
        readers.unless("off", readers.whole_seconds),
        "How long each measurement runs, in place of iterations",
        significant=True,
        write=lambda seconds: f"{seconds}s" if seconds else "off",
    )
    bidirectional: bool = p.parameter(
        False,
        p.switch,
        "Send both ways at once in bandwidth tests, and report the sum",
        significant=True,
        write=p.write_switch,
    )
    rails: str = p.parameter(
        "one_at_a_time",
        p.one_of(["one_at_a_time", "together"]),
        "one_at_a_time, or together",
        significant=True,
    )
    rdma_cm: bool = p.parameter(
        False,
        p.switch,
        "Connect through the RDMA connection manager",
        significant=True,
        write=p.write_switch,
    )
    mtu: int | None = p.parameter(
        None,
        readers.unless("auto", readers.mtu),
        "The RDMA MTU, which every port must allow; auto is the ports' own",
        significant=True,
        write=lambda size: str(size or "auto"),
    )
    memory: str = p.parameter(
        "host",
        p.one_of(["host", "gpu", "cuda", "rocm"]),
        "Where the buffers are: host, cuda, rocm, or gpu for whichever the node has",
        significant=True,
    )
    dmabuf: str = p.parameter(
        "auto",
        p.one_of(["auto", "on", "off"], p.SWITCH_WORDS),
        "Register GPU memory through dmabuf: on, off, or auto wherever the node's perftest can",
        significant=True,
    )
    devices: tuple[str, ...] = p.parameter(
        (),
        p.names,
        "Ports, such as mlx5_0 or mlx4_0:2; by default the fabric's nics, or else every active port",
        write=p.write_list,
    )
    perftest: tuple[str, ...] = p.parameter(
        (), readers.folders, "Folders to find perftest in; by default the PATH", write=p.write_list
    )
    timeout: float = p.parameter(
        30.0,
        p.duration,
        "How long one measurement may take, beyond the time that its data needs on a very slow link",
        write=p.write_duration,
    )

    def __post_init__(self) -> None:
        if self.iterations and self.duration:
            raise ValueError("give `iterations` or `duration`, not both")
        if self.dmabuf == "on" and self.memory == "host":
            raise ValueError("dmabuf=on is for GPU memory: set memory=gpu, or leave dmabuf out")

    @property
    def seconds(self) -> int | None:
        """How long a measurement runs, unless it counts messages."""
        together = self.rails == "together" and not self.iterations
        return self.duration or (_SECONDS_TOGETHER if together else None)


IB = Workload(
    name="ib",
    summary="RDMA bandwidth and latency per rail, in host or GPU memory (perftest)",
    parameters=Parameters,
    metrics=(
        Metric(
            "bandwidth",
            Unit.BYTES_PER_SECOND,
            Better.HIGHER,
            "Average payload rate in one direction, or the sum of both if bidirectional",
            Scope.DEVICE,
            LARGEST_SIZE,
            floor=0.7,
        ),
        Metric(
            "latency",
            Unit.SECONDS,
            Better.LOWER,
            "Average time of half a round trip for write and send, and of a whole one for read",
            Scope.DEVICE,
            SMALLEST_SIZE,
            minimum_effect=0.25,
        ),
    ),
    program="workloads.ib.driver:run",
    check="workloads.ib.check:check",
    log_reader="workloads.ib.logs:read",
    labels={"test": "test", "size": "sizes", "queue_pairs": "queue_pairs", "device": "devices"},
    preload=("workloads.ib.check", "workloads.ib.driver"),
    group_size=2,
    also_alone=True,
    ranks_per_node=1,
)
