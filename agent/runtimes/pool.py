"""The node's runtimes: a launcher for each interpreter, kept warm between jobs, and its containers."""

import asyncio
import contextlib
import logging
import os
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agent.runtimes import rank_path
from agent.runtimes.containers import Containers, Ready
from agent.runtimes.environment import settings
from agent.runtimes.launcher import Launcher
from agent.runtimes.leftovers import sweep
from agent.runtimes.secrets import Secrets
from rackproof.runtimes import NO_IMAGE
from rackproof.state import StateError
from rackproof.v1.common_pb2 import Runtime
from workloads.catalogue import catalogue
from workloads.rank.errors import Unprepared
from workloads.rank.linkage import search_paths

IDLE_SECONDS = 15 * 60
# Each holds a framework in memory.
_MOST_LAUNCHERS = 3

_Key = tuple[str, tuple[tuple[str, str], ...]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RuntimeSettings:
    """The node's own."""

    python: str
    """The interpreter on the host."""
    default: Runtime = field(default_factory=Runtime)
    """The image for plans that name neither one nor an interpreter. Its engine and mounts serve any image."""
    secrets: Path | None = None
    root: Path = Path("/")


class Runtimes:
    def __init__(self, state: Path, own: RuntimeSettings) -> None:
        self.state, self.host_python, self._own = state, own.python, own
        self._mark = f"{state}:"
        if left := sweep(self._mark):
            log.warning("killed %d processes that an earlier agent left behind", left)
        try:
            self._rank_path = rank_path.install(state / "code", catalogue().values())
        except OSError as error:
            raise StateError(f"cannot copy the workloads to {state}: {error.strerror}") from None
        self.secrets = Secrets(own.secrets or state / "secrets")
        self.containers = Containers(state, self._rank_path, own.root, [state, *self.secrets.folders])
        self._launchers: dict[_Key, Launcher] = {}
        """The least recently used first."""
        self._last_used: dict[_Key, float] = {}

    def with_defaults(self, asked: Runtime) -> Runtime:
        """Its image is empty if it runs on the host."""
        default, runtime = self._own.default, Runtime()
        runtime.CopyFrom(asked)
        if not asked.image and not asked.python:
            runtime.image = default.image
        if runtime.image == default.image:
            runtime.python = asked.python or default.python
        if runtime.image == NO_IMAGE:
            runtime.image = ""
        runtime.engine = asked.engine or default.engine
        runtime.mounts[:] = [*default.mounts, *asked.mounts]
        return runtime

    async def launcher_at(self, runtime: Runtime, ready: Ready | None, preload: Sequence[str]) -> Launcher:
        """In the container if there is one, and otherwise on the host."""
        return await (self.contained_launcher(ready, preload) if ready else self.launcher(runtime, preload))

    async def contained_launcher(self, ready: Ready, preload: Sequence[str]) -> Launcher:
        """For one job, after which `containers` must be released."""
        launcher = await self.containers.start(ready, settings(ready.runtime), self._new_mark())
        return await _preloaded(launcher, preload, ready.runtime.image)

    async def launcher(self, runtime: Runtime, preload: Sequence[str]) -> Launcher:
        """A launcher on the host that has imported `preload` from the runtime as it is on disk now."""
        key = (runtime.python or self.host_python, tuple(sorted(settings(runtime).items())))
        self._last_used[key] = time.monotonic()
        if key in self._launchers:
            launcher = self._launchers[key] = self._launchers.pop(key)
            with contextlib.suppress(Unprepared):  # It has died since, and a new one may do better.
                if launcher.alive and await launcher.preload(preload):
                    return launcher
            await self._close(key)
        if len(self._launchers) >= _MOST_LAUNCHERS:
            await self._close(next(iter(self._launchers)))
        environment = {**os.environ, **settings(runtime)}
        environment |= search_paths(environment)
        path = [str(self._rank_path), environment.get("PYTHONPATH", "")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        launcher = await Launcher.start(
            key[0], environment, self._new_mark(), self._rank_path, self.state / "launcher.log"
        )
        self._launchers[key] = launcher
        return await _preloaded(launcher, preload, key[0])

    async def close(self, idle_for: float = 0) -> None:
        """Close launchers that have not been asked for in that time. No job may be using one."""
        idle = [key for key in self._launchers if time.monotonic() - self._last_used[key] >= idle_for]
        await asyncio.gather(*(self._launchers.pop(key).close() for key in idle))

    def kill_stopped_launchers(self, *, at_once: bool = False) -> None:
        """One that a signal has stopped would hold its job until the deadline, and reap no rank."""
        for launcher in self._launchers.values():
            launcher.kill_if_stopped(at_once=at_once)

    async def _close(self, key: _Key) -> None:
        await self._launchers.pop(key).close()

    def _new_mark(self) -> str:
        return self._mark + secrets.token_hex(8)


async def _preloaded(launcher: Launcher, preload: Sequence[str], what: str) -> Launcher:
    if not await launcher.preload(preload):
        raise Unprepared(f"the files of {what} are changing. Try again when its install has finished.")
    return launcher
