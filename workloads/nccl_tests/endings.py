"""What the end of one rank says about its node, and which nodes' failures explain the others'."""

import re
import signal
from collections.abc import Iterable, Mapping
from typing import TypeVar

from workloads.nccl_tests.symptoms import Symptom, explain, find_cause
from workloads.rank.errors import (
    Degraded,
    Incomplete,
    LinkFailed,
    PeerLost,
    Unprepared,
    WorkloadError,
    WrongValues,
)

K = TypeVar("K")

# A failure of one tier brings about those of the later ones on other ranks.
_TIERS = ((Degraded, Unprepared, WrongValues, WorkloadError), (LinkFailed,), (Incomplete,), (PeerLost,))
_KINDS = {kind.cause: kind for tier in _TIERS for kind in tier}
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_OF_THE_GPU = re.compile(r"(CUDA|Cuda|HIP) failure|unhandled (cuda|hip) error|Memory access fault by GPU")


def read_ending(
    who: str, status: int | None, symptoms: Iterable[Symptom], *, outlived: bool
) -> WorkloadError | None:
    """`status` is None for a rank that has not ended, or whose shim was killed with it.

    `outlived`: whether the shim is still there, which shows that no launcher killed the rank.
    """
    if status == 0:
        return None
    if status is not None and (-status in _FAULTS or (status == -signal.SIGKILL and outlived)):
        return WorkloadError(f"{who} {_fate(status)}.")
    if cause := find_cause(symptoms):
        said = explain(cause)
        # An error of NCCL that we do not know may have come from any rank, or from the network.
        unknown = type(said) is WorkloadError and not _OF_THE_GPU.search(cause.text)
        return (LinkFailed if unknown else type(said))(f"{who} {_fate(status)}. {said}")
    if status is None or (status < 0 and not outlived):
        return None
    # MPI and UCX exit or abort when a peer goes away, so this convicts nobody.
    return Incomplete(f"{who} {_fate(status)} and gave no known reason. See the node's log.")


def _fate(status: int | None) -> str:
    if status is None:
        return "failed"
    if status >= 0:
        return f"exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    hint = " (by someone, or by the kernel for lack of memory)" if status == -signal.SIGKILL else ""
    return f"was killed by {name}{hint}"


def most_telling(failures: Mapping[K, WorkloadError | None]) -> dict[K, WorkloadError]:
    """Those of the first tier that has any."""
    for tier in _TIERS:
        if found := {key: error for key, error in failures.items() if error and type(error) in tier}:
            return found
    return {}


def packed(error: WorkloadError | None) -> list[str] | None:
    return [error.cause, str(error)] if error else None


def unpacked(fields: list[str] | None) -> WorkloadError | None:
    return _KINDS[fields[0]](fields[1]) if fields else None
