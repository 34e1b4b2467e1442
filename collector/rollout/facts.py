"""What scripts/survey.sh found on a host."""

import base64
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from collector.rollout.settings import Settings

ACCOUNT = "rackproof"
"""The agent's user."""

Report = Mapping[str, Sequence[str]]
"""What a script said under each key."""


class Problem(Exception):
    """Stops one host. The message does not name it, so that hosts can be grouped by cause."""


@dataclass(frozen=True)
class Python:
    path: str
    version: tuple[int, int]
    is_standard: bool = True
    """CPython with the GIL, which is what a bundle's wheels are for."""
    torch: str = ""
    torch_for: str = ""
    """amd, nvidia or cpu."""

    @property
    def dotted(self) -> str:
        return "{}.{}".format(*self.version)


@dataclass(frozen=True)
class Credential:
    name: str
    address: str
    ca_certificate: str


@dataclass(frozen=True)
class Facts:
    boot: str
    systemd: int = 0
    hostname: str = ""
    machine: str = ""
    glibc: tuple[int, ...] = ()
    free_bytes: int = 0
    lacks: Sequence[str] = ()
    engines: Sequence[str] = ()
    gpus: Sequence[str] = ()
    pythons: Sequence[Python] = ()
    barred: Sequence[str] = ()
    """Interpreters that are there, but that the agent's user cannot run."""
    gone: Sequence[str] = ()
    """Those that were named, here or in its settings, and are not there."""
    groups: Sequence[str] = ()
    """Those that exist, of the ones that were asked about."""
    member_of: Sequence[str] = ()
    """Empty if the agent's user does not exist."""
    lacks_subids: bool = False
    """Whether the agent's user has no subordinate ids, and deploy may give it some."""
    manager: str = ""
    missing_packages: Sequence[str] = ()
    unreachable: str = ""
    """Why it cannot reach the collector."""
    current: str = ""
    releases: Sequence[str] = ()
    interpreter: str = ""
    """What the current release's `python` leads to, if that works."""
    is_unfinished: bool = False
    command_link: str = ""
    unit: bytes = b""
    unit_state: str = ""
    is_connected: bool = False
    has_state: bool = False
    settings: Settings = field(default_factory=Settings)
    credential: Credential | None = None
    """Only one that a collector has accepted."""

    def python_at(self, path: str) -> Python | None:
        return next((python for python in self.pythons if python.path == path), None)


def last(report: Report, key: str) -> str:
    return report[key][-1] if key in report else ""


def read(report: Report) -> Facts:
    if "working" in report:
        raise Problem("another deploy is at work on it. Run this again later.")
    try:
        settings = Settings.read(base64.b64decode(last(report, "settings")))
    except ValueError as error:
        raise Problem(str(error)) from None
    return Facts(
        boot=last(report, "boot"),
        systemd=next(iter(_numbers(last(report, "systemd"))), 0),
        hostname=last(report, "hostname"),
        machine=last(report, "machine"),
        glibc=_numbers(last(report, "libc"))[:2],
        free_bytes=math.prod(_numbers(last(report, "free"))),
        lacks=report.get("lacks", ()),
        engines=report.get("engine", ()),
        gpus=report.get("gpu", ()),
        pythons=list(filter(None, map(_python, report.get("python", ())))),
        barred=report.get("barred", ()),
        gone=report.get("gone", ()),
        groups=report.get("group", ()),
        member_of=last(report, "member").split(),
        lacks_subids="unmapped" in report,
        manager=last(report, "manager"),
        missing_packages=report.get("missing", ()),
        unreachable=(last(report, "unreachable") or "no answer") if "unreachable" in report else "",
        current=last(report, "current").rpartition("/")[2],
        releases=report.get("release", ()),
        interpreter=last(report, "interpreter"),
        is_unfinished="unfinished" in report,
        command_link=last(report, "link"),
        unit=base64.b64decode(last(report, "unit")),
        unit_state=last(report, "enabled"),
        is_connected="connected" in report,
        has_state="state" in report,
        settings=settings,
        credential=_credential(report.get("credential", ())),
    )


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _python(line: str) -> Python | None:
    found = re.fullmatch(r"(\d+)\.(\d+)([tx]?) (\S+) (\S+) (/.*)", line)
    if not found:
        return None
    torch, torch_for = ("", "") if found[4] == "-" else (found[4], found[5])
    return Python(found[6], (int(found[1]), int(found[2])), not found[3], torch, torch_for)


def _credential(lines: Sequence[str]) -> Credential | None:
    try:
        saved = json.loads("{" + ",".join(lines) + "}")
        found = Credential(saved["name"], saved["address"], saved["ca_certificate"])
    except (ValueError, KeyError):
        return None
    return found if saved.get("enrolled_with") else None
