"""The nodes that a bundle is for: their Python version, processor and C library."""

import dataclasses
import re

from packaging import tags

OLDEST_PYTHON = (3, 11)
GLIBC = "2.28"
"""That of RHEL 8, and older than Ubuntu 20.04's."""

_MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_OLDEST_GLIBC = 17
_OLD_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


class BundleError(ValueError):
    """A bundle cannot be made or used. Says why, and what to do."""


@dataclasses.dataclass(frozen=True)
class Target:
    python: str
    """Such as 3.12."""
    machine: str
    """As `uname -m` prints it."""
    glibc: str
    """The oldest that will do."""

    @classmethod
    def parse(cls, python: str, platform: str, glibc: str | None = None) -> "Target":
        """`platform` is a processor, or a tag such as manylinux_2_28_x86_64."""
        version = re.fullmatch(r"(?:python|cp)?(\d)\.?(\d{1,2})(?:\.\d+)?", python.strip())
        if not version:
            raise BundleError(f"{python!r} is not a Python version such as 3.12")
        if (int(version[1]), int(version[2])) < OLDEST_PYTHON:
            raise BundleError(
                f"the agent needs Python 3.11 or newer, not {version[1]}.{version[2]}. "
                "For nodes that have none, carry one with --interpreter."
            )
        tag = re.fullmatch(r"(?:manylinux_2_(\d+)_|linux[-_/])?(\w+)", platform.strip().lower())
        if not tag or tag[2] not in _MACHINES:
            raise BundleError(f"{platform!r} is not a platform. Use x86_64 or aarch64.")
        glibc = glibc or (f"2.{tag[1]}" if tag[1] else GLIBC)
        if not re.fullmatch(r"2\.\d\d", glibc) or int(glibc[2:]) < _OLDEST_GLIBC:
            raise BundleError(
                f"{glibc!r} is not a glibc version from 2.17 on. See `ldd --version` on a node."
            )
        return cls(f"{version[1]}.{version[2]}", _MACHINES[tag[2]], glibc)

    def __str__(self) -> str:
        return f"Python {self.python} on {self.machine} with glibc {self.glibc}"

    @property
    def platforms(self) -> list[str]:
        """Every platform tag of the wheels that run there, best first."""
        names = []
        for minor in range(int(self.glibc[2:]), 4, -1):
            names += [f"manylinux_2_{minor}", *filter(None, [_OLD_NAMES.get(minor)])]
        return [f"{name}_{self.machine}" for name in names]

    def runs(self, wheel_tags: frozenset[tags.Tag]) -> bool:
        version = tuple(map(int, self.python.split(".")))
        abi = f"cp{self.python.replace('.', '')}"
        compiled = tags.cpython_tags(version, [abi], self.platforms)
        return not wheel_tags.isdisjoint([*compiled, *tags.compatible_tags(version, abi, self.platforms)])

    @property
    def markers(self) -> dict[str, str]:
        """For the conditions on a package's requirements."""
        return {
            "python_version": self.python,
            "python_full_version": f"{self.python}.0",
            "platform_machine": self.machine,
            "platform_system": "Linux",
            "sys_platform": "linux",
            "extra": "",
        }
