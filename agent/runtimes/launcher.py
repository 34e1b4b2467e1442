"""The agent's end of a launcher (`workloads.rank.launcher`), on the host or in a container."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agent.runtimes.engines.engine import complaint
from agent.runtimes.keeper import REMOVAL_SECONDS
from agent.runtimes.leftovers import MARK, sweep
from workloads.rank.errors import Unprepared
from workloads.rank.launcher import GREETING, is_suspended, send_signal

_LOOKS_AT_A_STOP = 3


class Process:
    """A check or a rank. It leads a process group."""

    def __init__(self, launcher: "Launcher") -> None:
        loop = asyncio.get_running_loop()
        self._launcher = launcher
        self.pid: int | None = None
        """As its launcher sees it."""
        self.exited: asyncio.Future[int | None] = loop.create_future()
        """The exit status, minus the signal's number, or None if the launcher died first."""
        self._doomed = False

    def started(self, pid: int) -> None:
        self.pid = pid
        if self._doomed:
            self.kill()

    def kill(self) -> None:
        self._doomed = True
        self._signal(signal.SIGKILL)

    def dump_stacks(self) -> None:
        self._signal(signal.SIGUSR1)

    def is_suspended(self) -> bool:
        return self.pid is not None and self._launcher.is_suspended(self.pid)

    def _signal(self, number: int) -> None:
        if self.pid and not self.exited.done():
            self._launcher.send_signal(self.pid, number)


class Launcher:
    _EXIT_SECONDS = 2

    def __init__(self, process: asyncio.subprocess.Process, mark: str, log: Path) -> None:
        assert process.stdin and process.stdout
        self._process, self._requests, self._mark, self._log = process, process.stdin, mark, log
        self._ids = itertools.count()
        self._preloads: dict[int, asyncio.Future[bool]] = {}
        self._starting: dict[int, Process] = {}
        self._running: dict[int, Process] = {}
        self._seen_stopped = 0
        self._reader = asyncio.create_task(self._read(process.stdout))

    @classmethod
    async def start(
        cls, python: str, environment: Mapping[str, str], mark: str, folder: Path, log: Path
    ) -> "Launcher":
        try:
            command = (python, "-u", "-m", "workloads.rank.launcher")
            process = await _start(command, log, cwd=folder, env={**environment, MARK: mark})
        except (OSError, ValueError) as error:
            raise Unprepared(
                f"cannot run the interpreter {python}: {getattr(error, 'strerror', error)}."
            ) from None
        return cls(process, mark, log)

    @property
    def alive(self) -> bool:
        return not self._reader.done() and self._process.returncode is None

    async def preload(self, modules: Sequence[str]) -> bool:
        """Whether the launcher is ready. If not, its runtime has changed and it must be replaced."""
        answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._preloads[self._send(preload=modules)] = answer
        either: list[asyncio.Future[Any]] = [answer, self._reader]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if answer.done():
            return answer.result()
        if self._process.returncode == -signal.SIGKILL:
            raise Unprepared("the ranks' launcher was killed as it loaded the workload.")
        raise Unprepared(self._why_it_ended(complaint(self._log.read_text(errors="replace"))))

    def spawn(
        self, task: Mapping[str, Any], folder: Path, log: Path, environment: Mapping[str, str]
    ) -> Process:
        process = Process(self)
        if self.alive:
            request = {"task": task, "folder": str(folder), "log": str(log), "environment": environment}
            self._starting[self._send(spawn=request)] = process
        else:
            process.exited.set_result(None)
        return process

    def send_signal(self, pid: int, number: int) -> None:
        send_signal(pid, number)

    def is_suspended(self, pid: int) -> bool:
        return is_suspended(pid)

    def is_stopped(self) -> bool:
        return self.alive and is_suspended(self._process.pid)

    def kill_if_stopped(self, *, at_once: bool) -> None:
        """Otherwise only if the last few calls all found it so."""
        self._seen_stopped = self._seen_stopped + 1 if self.is_stopped() else 0
        if self._seen_stopped >= (1 if at_once else _LOOKS_AT_A_STOP):
            self._kill()

    def _kill(self) -> None:
        # Not through asyncio, whose poll could reap it first and so lose its status.
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._process.pid, signal.SIGKILL)

    async def close(self) -> None:
        self._requests.close()
        await asyncio.wait([self._reader], timeout=self._EXIT_SECONDS)
        if self._process.returncode is None:  # Stuck in an import.
            self._kill()
            await asyncio.wait([self._reader], timeout=Launcher._EXIT_SECONDS)

    def _why_it_ended(self, last_words: str) -> str:
        return (
            f"the ranks' interpreter ended with status {self._process.returncode} as it started: "
            f"{last_words}. Ranks need Python 3.10 or newer."
        )

    def _send(self, **request: object) -> int:
        number = next(self._ids)
        self._requests.write(json.dumps({"id": number, **request}).encode() + b"\n")
        return number

    async def _read(self, replies: asyncio.StreamReader) -> None:
        async for line in replies:
            if line.endswith(GREETING):
                break
        async for line in replies:
            self._on_reply(json.loads(line))
        if await self._process.wait() != 0:
            await asyncio.to_thread(sweep, self._mark)
        for process in (*self._starting.values(), *self._running.values()):
            process.exited.set_result(None)

    def _on_reply(self, reply: Mapping[str, Any]) -> None:
        if "exited" in reply:
            self._running.pop(reply["exited"]).exited.set_result(reply["status"])
        elif "pid" in reply:
            process = self._running[reply["pid"]] = self._starting.pop(reply["id"])
            process.started(reply["pid"])
        else:
            self._preloads.pop(reply["id"]).set_result(not reply["stale"])


class ContainedLauncher(Launcher):
    """Its process ids mean nothing on the host, so whatever concerns them goes through its pipe."""

    _EXIT_SECONDS = REMOVAL_SECONDS + 10

    def __init__(self, process: asyncio.subprocess.Process, mark: str, log: Path, failure: str) -> None:
        super().__init__(process, mark, log)
        self._failure = failure
        self._suspended: list[int] = []
        self._asking = False

    @classmethod
    async def enter(
        cls, command: Sequence[str], failure: str, environment: Mapping[str, str], mark: str, log: Path
    ) -> "ContainedLauncher":
        """`command` runs `workloads.rank.entry` in the container, and `failure` says that it did not."""
        launcher = cls(await _start(command, log), mark, log, failure)
        launcher._requests.write(json.dumps({**environment, MARK: mark}).encode() + b"\n")
        return launcher

    def send_signal(self, pid: int, number: int) -> None:
        self._send(signal=number, pid=pid)

    def is_suspended(self, pid: int) -> bool:
        """As of the previous call, so that a frozen container cannot hold up the agent."""
        if not self._asking and self.alive:
            self._asking = True
            self._send(suspended=list(self._running))
        return pid in self._suspended

    def _why_it_ended(self, last_words: str) -> str:
        return f"{self._failure}: {last_words}."

    def _on_reply(self, reply: Mapping[str, Any]) -> None:
        if "suspended" in reply:
            self._suspended, self._asking = reply["suspended"], False
        else:
            super()._on_reply(reply)


async def _start(command: Sequence[str], log: Path, **options: Any) -> asyncio.subprocess.Process:
    with log.open("wb") as errors:
        return await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=errors,
            # Ctrl-C is for the agent, which then closes the pipe in good order.
            start_new_session=True,
            **options,
        )
