"""The kernel's log and settings."""

import contextlib

from agent.doctor.check import Result, Status, Subject, grouped
from agent.probes.bus import Bus
from agent.probes.kernel_log import Log
from agent.probes.source import Error, Severity, read

_RECENT_SECONDS = 24 * 3600
_ACCESS = (
    "Set AmbientCapabilities=CAP_SYSLOG in rackproof-agent.service, or `sysctl kernel.dmesg_restrict=0`. "
    "A container needs the host's /dev/kmsg."
)


def log(subject: Subject) -> Result:
    try:
        with contextlib.closing(Log(subject.root, Bus(subject.root), from_start=True)) as kernel:
            fatal = {error: at for error, at in kernel.errors() if error.severity is Severity.FATAL}
    except OSError as error:
        detail = f"cannot read /dev/kmsg ({error.strerror}), so Xids and drivers' errors go unseen"
        return Result(Status.UNCHECKED, detail, _ACCESS)
    uptime = read(subject.root / "proc/uptime").partition(" ")[0]
    ages = {error: float(uptime) - at if uptime and at is not None else None for error, at in fatal.items()}
    if recent := {error: age for error, age in ages.items() if age is None or age < _RECENT_SECONDS}:
        fix = "Drain and reboot the node. If the error returns, have the part replaced."
        return Result(Status.PROBLEM, _described(recent), fix)
    older = f"; before that, {_described(ages)}" if ages else ""
    return Result(Status.OK, f"no fatal GPU or NIC error in the last 24 hours of the log{older}")


def _described(ages: dict[Error, float | None]) -> str:
    texts: dict[str, list[str]] = {}
    for error, age in ages.items():
        texts.setdefault(error.device, []).append(error.meaning + _ago(age))
    return grouped({device: ", ".join(errors) for device, errors in texts.items()})


def _ago(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f" {seconds / 3600:.0f} h ago" if seconds > 7200 else f" {max(seconds, 0) / 60:.0f} min ago"


def numa_balancing(subject: Subject) -> Result | None:
    if not subject.gpus:
        return None
    if not (setting := read(subject.root / "proc/sys/kernel/numa_balancing")):
        return Result(Status.UNCHECKED, "kernel.numa_balancing cannot be read")
    if setting != "0":
        fix = "Run `sysctl kernel.numa_balancing=0`, and keep it in /etc/sysctl.d."
        return Result(Status.PROBLEM, "it is on, and moves pages that GPUs are using", fix)
    return Result(Status.OK, "off")
