"""Checking the options of `collector deploy`, before any host is touched."""

import re
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import TypeVar

from collector import ranges
from collector.cli.options import Failure
from collector.rollout.bundle import Bundle
from collector.rollout.plan import Wish
from collector.ssh.hosts import Host, home_expanded
from rackproof.names import join_address, split_address, split_assignment
from rackproof.runtimes import NO_IMAGE, check_image

Given = TypeVar("Given")
Read = TypeVar("Read")


def wish(
    *,
    python: str | None,
    image: str | None,
    labels: Sequence[str] | None,
    packages: Sequence[str] | None,
    groups: Sequence[str] | None,
    collector: str | None,
    **switches: bool,
) -> Wish:
    if python and not (python.isprintable() and (python.startswith("/") or image not in (None, NO_IMAGE))):
        raise Failure(f"--python: {python!r} is not an absolute path on the nodes")
    if not all(label.isprintable() for label in labels or ()):
        raise Failure("--label: a label is one line of text")
    return Wish(
        unit=files("deploy").joinpath("systemd/rackproof-agent.service").read_bytes(),
        python=python or "",
        image=_checked("--image", check_image, image) if image else "",
        collector=join_address(*_checked("--collector", split_address, collector)) if collector else "",
        labels=dict(_checked("--label", split_assignment, label) for label in labels or ()),
        groups=_checked("--group", _names, groups or ()),
        packages=_checked("--packages", _names, packages or ()),
        **switches,
    )


def bundles(paths: Iterable[Path]) -> list[Bundle]:
    return [_checked("--bundle", Bundle.read, home_expanded(path)) for path in paths]


def canaries(pattern: str | None, hosts: Iterable[Host]) -> frozenset[str]:
    names = frozenset(_checked("--canary", ranges.expand, pattern) if pattern else ())
    if strangers := names.difference(host.name for host in hosts):
        raise Failure(f"--canary: {ranges.fold(strangers)} is not among the hosts")
    return names


def _names(lists: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(name for text in lists for name in text.replace(",", " ").split()))
    for name in names:
        # To apt, a dash at the end means removal.
        if not re.fullmatch(r"\w[\w.+-]*(?<!-)", name, re.ASCII):
            raise ValueError(f"{name!r} is not a name: use letters, digits and . _ + -")
    return names


def _checked(option: str, reader: Callable[[Given], Read], given: Given) -> Read:
    try:
        return reader(given)
    except ValueError as error:
        raise Failure(f"{option}: {error}") from None
