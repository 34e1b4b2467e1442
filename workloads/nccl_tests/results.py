"""From rank 0's output to measurements, row by row."""

from workloads.collective.bandwidth import bus_bandwidth
from workloads.nccl_tests import Parameters
from workloads.nccl_tests.invocations import Invocation, binary_name
from workloads.nccl_tests.output import Parser
from workloads.nccl_tests.sweep import Sweep
from workloads.nccl_tests.table import Row
from workloads.rank.context import Rank
from workloads.rank.errors import Incomplete, Unprepared, WorkloadError, WrongValues
from workloads.units import format_size

MPI_ADVICE = (
    "Build it with MPI=1 against the launcher's MPI. srun may need --mpi=pmix in `launcher_arguments`."
)
# Operations that divide a buffer round each rank's share down to a multiple of at most this.
_ALIGNMENT = 16
_HALF_THE_LAST_DIGIT = 0.005e9


class Results:
    def __init__(self, rank: Rank, parameters: Parameters, invocation: Invocation) -> None:
        self._rank, self._parameters, self._invocation = rank, parameters, invocation
        self._name = binary_name(invocation.op)
        self._parser = Parser()
        self._measured: set[tuple[int, str | None]] = set()
        self.past_mpi_init = False
        self.failure: WorkloadError | None = None
        """Once there is one, no row is taken."""

    @property
    def sweep(self) -> Sweep:
        return self._parser.sweeps[0] if self._parser.sweeps else Sweep()

    @property
    def sizes_done(self) -> int:
        return len({size for size, _ in self._measured})

    def feed(self, line: str) -> None:
        self.past_mpi_init |= "nThread" in line
        rows = self._parser.feed(line)
        if rows and not self.failure:
            self.failure = self._wrong_world() or self._wrong_values(rows)
        for row in rows if not self.failure else ():
            self._measure(row)

    def shortfall(self) -> WorkloadError | None:
        """What is amiss, although every rank exited with 0."""
        if not self.sweep.rows:
            said = self.sweep.failure or "See the log of rank 0's node."
            return Unprepared(f"{self._name} printed no table. {said}")
        measured = {size for size, _ in self._measured}
        may_be_empty = _ALIGNMENT * self._rank.world_size
        missing = [size for size in self._invocation.sizes if size not in measured and size >= may_be_empty]
        if missing:
            why = (
                self.sweep.rejected[0] if self.sweep.rejected else "it leaves out what GPU memory cannot hold"
            )
            return Incomplete(
                f"{self._name} gave no result for {', '.join(map(format_size, missing))}: {why}."
            )
        if not self.sweep.finished:
            return Incomplete(f"{self._name} did not say whether its values were right.")
        return None

    def _wrong_world(self) -> WorkloadError | None:
        listed, wanted = self.sweep.world_size, self._rank.world_size
        if listed == wanted:
            return None
        advice = MPI_ADVICE if len(self._rank.members) > 1 else "Check `arguments`."
        return Unprepared(f"{self._name} sees {listed or 'none'} of the job's {wanted} ranks. {advice}")

    def _wrong_values(self, rows: list[Row]) -> WorkloadError | None:
        if not any(row.wrong for row in rows):
            return None
        return WrongValues(f"{self._invocation.op} of {format_size(rows[0].size)} gave wrong values")

    def _measure(self, row: Row) -> None:
        # Labelled as requested, so that `expect` and other groups find a size that was rounded down.
        size = next((size for size in self._invocation.sizes if size >= row.size), 0)
        point = size, row.placement
        if not row.size or not 0 <= size - row.size < _ALIGNMENT * self._rank.world_size:
            return
        if point in self._measured or row.placement not in self._parameters.placement:
            return
        self._measured.add(point)
        op, algorithm, bus = self._invocation.op, row.algorithm_bandwidth, row.bus_bandwidth
        labels = {"op": op, "size": size, "placement": row.placement}
        if row.latency:
            self._rank.measure("latency", row.latency, labels)
            algorithm = _sharpened(algorithm, row.size / row.latency)
            bus = _sharpened(bus, bus_bandwidth(op, row.size / row.latency, self._rank.world_size))
        self._rank.measure("algorithm_bandwidth", algorithm, labels)
        self._rank.measure("bus_bandwidth", bus, labels)


def _sharpened(printed: float, from_time: float) -> float:
    """Two decimals of GB/s would make equal links seem 20% apart at 0.05. The time has more digits."""
    return from_time if abs(from_time - printed) <= _HALF_THE_LAST_DIGIT * 1.001 else printed
