"""The bundle for each kind of node: one that the operator gave, or one that is made once and cached."""

import asyncio
import hashlib
import importlib.metadata
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from collector.rollout import bundle, bundle_archive, bundle_launcher, bundle_plugins, bundle_wheels
from collector.rollout.bundle import Bundle, BundleError
from collector.rollout.bundle_target import GLIBC, Target
from collector.rollout.facts import Facts, Problem
from collector.rollout.pythons import agent_python


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rackproof" / "bundles"


class Releases:
    def __init__(self, given: Sequence[Bundle], cache: Path, tell: Callable[[str], None]) -> None:
        self._given, self._cache, self._tell = given, cache, tell
        self._made: dict[Target, Bundle | BundleError] = {}

    async def for_node(self, facts: Facts) -> Bundle:
        """Raises `Problem`."""
        if self._given:
            return first_that_fits(self._given, facts)
        glibc = ".".join(map(str, min(facts.glibc, _numbered(GLIBC))))
        try:
            target = Target.parse(agent_python(facts).dotted, facts.machine, glibc)
        except BundleError as error:
            raise Problem(str(error)) from None
        if target not in self._made:
            self._made[target] = await asyncio.to_thread(self._obtain, target)
        if isinstance(made := self._made[target], BundleError):
            raise Problem(f"{made} `collector bundle` makes one for --bundle.")
        return made

    def _obtain(self, target: Target) -> Bundle | BundleError:
        try:
            path = self._cache / f"py{target.python}-{target.machine}-{_recipe(target)}.tar.gz"
            try:
                return Bundle.read(path)
            except BundleError:
                self._tell(f"Making a bundle for {target}.")
                self._cache.mkdir(parents=True, exist_ok=True)
                return bundle.build(path, python=target.python, platform=target.machine, glibc=target.glibc)
        except OSError as error:
            return BundleError(f"cannot keep bundles in {self._cache}: {error.strerror}.")
        except BundleError as error:
            return error


def first_that_fits(bundles: Sequence[Bundle], facts: Facts) -> Bundle:
    problem = Problem(f"no --bundle is for {facts.machine} with glibc {'.'.join(map(str, facts.glibc))}.")
    for candidate in bundles:
        if candidate.machine == facts.machine and _numbered(candidate.glibc) <= facts.glibc:
            try:
                if not candidate.carries_interpreter:
                    agent_python(facts, candidate.python)
                return candidate
            except Problem as unfit:
                problem = unfit
    raise problem


def _recipe(target: Target) -> str:
    """A digest of all that goes into a bundle, found without asking a package index."""
    parts = [
        bundle_launcher.files(target),
        *(bundle_plugins.package(name, "lib") for name in bundle.PACKAGES),
        *bundle_plugins.gather((), target, "lib").values(),
    ]
    files = {name: bundle_archive.fingerprint(entry) for part in parts for name, entry in part.items()}
    versions = {
        "rackproof": importlib.metadata.version("rackproof"),
        **bundle_wheels.installed_versions(target),
    }
    ingredients = json.dumps([str(target), versions, files], sort_keys=True)
    return hashlib.sha256(ingredients.encode()).hexdigest()[:16]


def _numbered(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
