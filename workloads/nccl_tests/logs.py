"""Finds the sweeps in a kept log, for `collector import`."""

from collections.abc import Iterator

from workloads.logs.results import UNKNOWN, LoggedJob, Value
from workloads.nccl_tests.output import parse
from workloads.nccl_tests.sweep import Sweep
from workloads.nccl_tests.table import Row

# With fewer, two healthy nodes can print the very same figures.
_ROWS_THAT_IDENTIFY = 8


def read(text: str) -> Iterator[LoggedJob]:
    for sweep in parse(text):
        if sweep.recognised:
            yield _job(sweep)


def _job(sweep: Sweep) -> LoggedJob:
    failure = str(sweep.failure or "")
    if sweep.mixed:
        gap = (
            "several runs printed at once, and their rows cannot be told apart. Under mpirun or srun, "
            "that is what a build without MPI does; otherwise give each run a log of its own"
        )
        return LoggedJob(failure=failure, gaps=[gap])
    gaps = list(sweep.rejected)
    if not sweep.finished and not failure:
        warning = f'; the last warning was "{sweep.cause.text}"' if sweep.cause else ""
        gaps.append(f"the log ends before the test did{warning}")
    op = sweep.op or UNKNOWN
    is_distinct = len(sweep.rows) >= (1 if set(sweep.hosts) - {"localhost"} else _ROWS_THAT_IDENTIFY)
    return LoggedJob(
        [value for row in sweep.rows for value in _values(row, op, len(sweep.groups))],
        failure,
        gaps,
        list(_notes(sweep)),
        sweep.hosts,
        repr((sweep.hosts, sweep.rows)) if is_distinct else "",
    )


def _values(row: Row, op: str, groups: int) -> Iterator[Value]:
    labels = {"op": op, "size": str(row.size), "placement": row.placement or UNKNOWN}
    # These are given only where they are not the default, as a live run has no such labels.
    unusual = {
        "dtype": row.dtype != "float" and row.dtype,
        "redop": row.redop != "sum" and row.redop,
        "root": row.root,
        "groups": groups > 1 and groups,
    }
    labels |= {name: str(value) for name, value in unusual.items() if value}
    if row.latency is not None:
        yield Value("latency", row.latency, labels)
    yield Value("algorithm_bandwidth", row.algorithm_bandwidth, labels)
    yield Value("bus_bandwidth", row.bus_bandwidth, labels)


def _notes(sweep: Sweep) -> Iterator[str]:
    if sweep.world_size and len(sweep.ranks) < sweep.world_size:
        yield f"the log lists {len(sweep.ranks)} of at least {sweep.world_size} ranks, so it may lack nodes"
    if sweep.rows and sweep.world_size == 1:
        yield "there was one rank, so nothing crossed a link"
    if sweep.rows and not sweep.op:
        yield "the log does not show which collective ran"
    if sweep.rows and not sweep.header:
        yield "the table has no header, so the usual columns were assumed"
    if sweep.rows and all(row.wrong is None for row in sweep.rows):
        yield "the test did not check its values"
