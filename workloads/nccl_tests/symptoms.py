"""What nccl-tests, NCCL and their launchers print when something fails, and which line is the cause."""

import enum
import re
from collections.abc import Iterable
from dataclasses import dataclass

from workloads.rank.errors import Incomplete, LinkFailed, PeerLost, Unprepared, WorkloadError


class Voice(enum.Enum):
    WARNING = enum.auto()
    """NCCL warns in runs that pass, too."""
    TEST = enum.auto()
    SYSTEM = enum.auto()
    """A launcher or a shell, which would say the same of any program."""


@dataclass(frozen=True)
class Symptom:
    voice: Voice
    text: str
    host: str | None = None


_WARNING = re.compile(r"(?:(?<![\w.-])([\w.-]+):\d+:\d+ \[-?\d+\] \S+ )?([NR]CCL WARN .*)")
_HARMLESS = re.compile(
    r"iommu=pt|NUMA auto balancing|HSA_FORCE_FINE_GRAIN|MSCCL|(NET|TUNER|PROFILER)/Plugin|is deprecated"
    r"|LL cutoff|[Ff]alling back|Failed to open libibverbs|NET/OFI (Only EFA|.*initialization failed)"
)
_TEST = re.compile(
    r"(?:(?<![\w.-])([A-Za-z0-9][\w.-]*)(?: pid \d+)?: )?"
    r"(Test (?:[A-Z]+ failure|failure \S+:\d+|timeout \().*|(?:NCCL|Cuda|CUDA|HIP) failure \S+\.c\w+:\d+.*"
    r"|Invalid number of GPUs: .*|USAGE: \w+_perf.*)"
)
# Looking for these first is many times faster.
_TEST_WORDS = ("failure", "timeout", "Invalid", "USAGE")
_SYSTEM = re.compile(
    r"(?:mpirun|mpiexec|prterun) (?:noticed that|detected that|has exited due|was unable to).*"
    r"|(?:srun|slurmstepd\S*): error: .*(?:tasks? [\d,-]+: |CANCELLED|Unable to|oom.kill|execve).*"
    r"|error while loading shared libraries.*|Segmentation fault.*|Bus error.*|Memory access fault by GPU.*"
    r"|An error occurred in MPI_\w+|(?:ORTE|PRTE) (?:was unable|has lost).*|There are not enough slots.*"
    r"|BAD TERMINATION OF ONE.*|(?<!\w)\w+_perf\w*: (?:command not found|No such file).*"
)
_FABRIC = "Check cables, switch ports, routes, MTU and the GID index."
_KINDS: list[tuple[str, type[WorkloadError], str]] = [
    ("USAGE:", Unprepared, "This build does not know one of the options."),
    ("ibv_(reg_mr|reg_dmabuf_mr|create_cq|create_qp)", Unprepared, "Check the memlock limit and GPUDirect."),
    ("shared memory|/dev/shm", Unprepared, "Give /dev/shm more space."),
    ("out of memory|Failed to CUDA (c|m)alloc|oom.kill", Unprepared, "Free the memory, or lower the sizes."),
    (
        "Failed to open lib|shared libraries|not found|No such file|execve",
        Unprepared,
        "Install what it lacks.",
    ),
    (
        "driver version is insufficient|no kernel image|invalid device function|not yet initialized"
        "|no (CUDA|ROCm)-capable device|[Dd]river/library version mismatch",
        Unprepared,
        "Check that the driver, the fabric manager and the build suit the GPUs.",
    ),
    (
        "Invalid number of GPUs|invalid device ordinal|Duplicate GPU|invalid usage|enough slots",
        Unprepared,
        "Check the number of ranks and GPUs on each node.",
    ),
    (
        "was unable|Unable to|no socket interface",
        Unprepared,
        "Check the launcher's and the network's settings.",
    ),
    ("Got completion|async (fatal )?event|ibv_modify_qp|No route to host|timed out", LinkFailed, _FABRIC),
    ("Test timeout", LinkFailed, "A collective hung."),
    (
        "(closed|reset) by|Connection refused|remote process exited",
        PeerLost,
        "Another rank's log has the cause.",
    ),
    ("CANCELLED", Incomplete, "The job was stopped."),
]


def read_symptom(line: str) -> Symptom | None:
    if "CCL WARN" in line and (found := _WARNING.search(line)):
        return None if _HARMLESS.search(line) else Symptom(Voice.WARNING, found[2], found[1])
    if any(word in line for word in _TEST_WORDS) and (found := _TEST.search(line)):
        return Symptom(Voice.TEST, found[2], found[1] if found[1] and not found[1].isdecimal() else None)
    if found := _SYSTEM.search(line):
        return Symptom(Voice.SYSTEM, found[0])
    return None


def explain(symptom: Symptom) -> WorkloadError:
    kind, advice = next(
        ((kind, advice) for pattern, kind, advice in _KINDS if re.search(pattern, symptom.text)),
        (WorkloadError, ""),
    )
    where = f" of {symptom.host}" if symptom.host else ""
    return kind(f'The log{where} says "{" ".join(symptom.text.split())[:400].rstrip(".")}". {advice}'.strip())


def find_cause(symptoms: Iterable[Symptom]) -> Symptom | None:
    """The first of the most telling: a rank that lost its peer, or the path of an error, tells least."""

    def vagueness(symptom: Symptom) -> tuple[bool, bool, int]:
        traceback = symptom.text.startswith("Test failure")
        return traceback, isinstance(explain(symptom), PeerLost), symptom.voice.value

    return min(symptoms, key=vagueness, default=None)
