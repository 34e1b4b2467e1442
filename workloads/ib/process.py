"""One perftest process: started near its device, logged, and never left behind."""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from workloads.ib.sysfs import allowed_among
from workloads.logs.decoding import decode

_LISTEN = "0A"
_SECONDS_TO_DIE = 5.0


class Process:
    def __init__(self, command: Sequence[str], cpus: str, environment: Mapping[str, str]) -> None:
        self._command = shlex.join(command)
        # Otherwise a process that has to be killed takes its buffered output with it.
        self._unbuffered = ["stdbuf", "-oL"] if shutil.which("stdbuf") else []
        self._log = tempfile.TemporaryFile(dir=Path.cwd())  # noqa: SIM115 - closed by finish
        with _running_on(cpus):
            self._process = subprocess.Popen(
                [*self._unbuffered, *command],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                env=environment,
            )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def may_have_said(self, text: bytes) -> bool:
        """True as well if its output is buffered, so that there is no telling."""
        return not self._unbuffered or text in os.pread(self._log.fileno(), 65536, 0)

    def _wait(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def finish(self) -> tuple[int | None, str]:
        """End the process. Return its exit status, or None if it had to be killed, and its output."""
        status = self._process.poll()
        if status is None:
            self._process.kill()
            # A process stuck in a sick driver cannot die, and must not hold up the other devices.
            self._wait(_SECONDS_TO_DIE)
            if self._process.returncode != -signal.SIGKILL:
                status = self._process.returncode
        with self._log:
            self._log.seek(0)
            output = decode(self._log.read())
        ending = "(stopped)" if status is None else f"(exit {status})"
        # In one piece, since several may be running.
        print(f"$ {self._command}", output.rstrip(), ending, sep="\n", flush=True)
        return status, output


def listening(port: int) -> bool:
    """Ask the kernel: a perftest server accepts one connection, so a probe would use it up."""
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(FileNotFoundError), Path("/proc/net", table).open() as sockets:
            next(sockets, None)
            for line in sockets:
                _, local, _, state, *_ = line.split()
                # Listeners come first, and a busy node has a great many other sockets.
                if state != _LISTEN:
                    break
                if local.endswith(f":{port:04X}"):
                    return True
    return False


@contextlib.contextmanager
def held_port() -> Iterator[int]:
    """A TCP port that a server can listen on, and that the kernel gives to nobody else meanwhile."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        yield holder.getsockname()[1]


@contextlib.contextmanager
def _running_on(cpus: str) -> Iterator[None]:
    """Children inherit the affinity, and memory follows it. On the far socket a healthy device reads slow."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, allowed_among(cpus) or allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
