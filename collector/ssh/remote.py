"""Running commands on one host."""

import asyncio
import contextlib
import dataclasses
import io
import secrets
import signal
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import asyncssh

from collector.ssh import shell
from collector.ssh.errors import SshError
from collector.ssh.hosts import Host
from collector.ssh.session import Session
from collector.ssh.sudo import SudoPassword

Channel = asyncssh.SSHClientChannel[bytes]

_START_TIMEOUT = 90
_MOST_SESSIONS = 8  # sshd allows 10 on a connection.
_BLOCK = 256 << 10
_STOPPED_BY_TIMEOUT = (124, 128 + signal.SIGKILL)
_LOST = "the connection was lost during the command, which may still be running. Check that it is up."


@dataclasses.dataclass(frozen=True)
class Result:
    status: int
    """128 plus the number of the signal, if one ended the command."""
    stdout: str
    stderr: str
    dropped: int = 0
    """Bytes of output beyond the limit."""
    digest: str = ""
    """Of both outputs in full."""


class TimedOut(SshError):
    def __init__(self, seconds: float, result: Result) -> None:
        super().__init__(f"the command did not finish in {seconds:g} s.")
        self.result = result


class _NeedsTerminal(SshError):
    pass


class Remote:
    """A connection that has dropped is made again for the next command. No command is ever sent twice."""

    def __init__(
        self,
        host: Host,
        connection: Callable[[], Awaitable[asyncssh.SSHClientConnection]],
        password: SudoPassword,
    ) -> None:
        self.host = host
        self._connection, self._password = connection, password
        self._sessions = asyncio.Semaphore(_MOST_SESSIONS)
        self._sudo_needs_terminal = False

    async def run(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes | Path = b"",
        sudo: bool = False,
        timeout: float | None = None,
        limit: int = 16 << 20,
        interruptible: bool = False,
    ) -> Result:
        """Raises SshError if the command could not be run to its end. A status other than 0 is a result.

        `limit` bytes of each output are kept. If the caller is cancelled, an `interruptible` command is
        stopped, and any other is left to finish.
        """
        try:
            source = stdin.open("rb") if isinstance(stdin, Path) else io.BytesIO(stdin)
        except OSError as error:
            raise SshError(f"cannot read {stdin!s}: {error.strerror}") from None
        with source:
            async with self._sessions:
                channel, session = await self._start(argv, sudo, timeout, limit)
                try:
                    return await _finish(channel, session, source, timeout)
                except asyncio.CancelledError:
                    if interruptible and not session.closed:
                        await self._stop(session, sudo)
                    raise
                finally:
                    channel.abort()

    async def _start(
        self, argv: Sequence[str], sudo: bool, timeout: float | None, limit: int
    ) -> tuple[Channel, Session]:
        mark = f"rackproof-{secrets.token_hex(8)}"
        prompt = f"{mark}-password:"
        terminal = sudo and self._sudo_needs_terminal
        line = shell.command_line(
            argv, mark, timeout=timeout, sudo_prompt=prompt if sudo else None, terminal=terminal
        )
        session = Session(mark, limit)
        channel = await self._open(session)

        async def prompted(times: int) -> bool:
            async with asyncio.timeout(_START_TIMEOUT):
                await session.until(
                    lambda: session.started or session.stderr.preamble.count(prompt.encode()) >= times
                )
            return not (session.started or session.closed)

        async def attempt(password: str) -> bool:
            _write(channel, password.encode(errors="surrogateescape") + b"\n")
            if await prompted(2) or (session.closed and b"incorrect password" in session.stderr.preamble):
                return False
            if not session.started:
                raise self._why_not_started(channel, session, prompt)
            return True

        try:
            _write(channel, line)
            if await prompted(1):
                await self._password.offer(attempt)
            if session.started:
                return channel, session
            raise self._why_not_started(channel, session, prompt)
        except BaseException as error:
            channel.abort()
            if isinstance(error, TimeoutError):
                raise SshError(
                    f"the command did not start in {_START_TIMEOUT} s. "
                    "Look for a hung home folder, or an rc file that waits."
                ) from None
            if not isinstance(error, _NeedsTerminal) or terminal:
                raise
        self._sudo_needs_terminal = True
        return await self._start(argv, sudo, timeout, limit)

    async def _open(self, session: Session) -> Channel:
        connection = await self._connection()
        try:
            async with asyncio.timeout(_START_TIMEOUT):
                channel, _ = await connection.create_session(
                    lambda: session, shell.LOGIN_COMMAND, encoding=None, request_pty=False
                )
        except (OSError, asyncssh.Error):
            raise SshError("it would not open a session. Check sshd's log, and its MaxSessions.") from None
        return channel

    def _why_not_started(self, channel: Channel, session: Session, prompt: str) -> SshError:
        if channel.get_returncode() is None:
            return SshError("the connection was lost before the command began. Try again.")
        said = (session.stderr.preamble.strip() or session.stdout.preamble).decode(errors="replace")
        said = said.replace(prompt, "").strip()
        if "must have a tty" in said or "script: not found" in said:
            return _NeedsTerminal(
                "sudo needs a terminal. Install `script`, or remove requiretty from sudoers."
            )
        if "sudo: not found" in said:
            return SshError("sudo is not installed. Install it, or log in with --user root.")
        if any(words in said for words in ("not in the sudoers", "not allowed to", "may not run sudo")):
            return SshError("the user may not run commands with sudo. Allow it, or log in with --user root.")
        last = said.rpartition("\n")[2][:200].replace(self.host.name, "HOST").rstrip(".")
        return SshError(
            f"the command could not start: {last or 'the login shell ended'}. "
            "Check that the account has a working shell and no forced command."
        )

    async def _stop(self, session: Session, sudo: bool) -> None:
        """sshd's own signals do not reach what sudo started."""
        with contextlib.suppress(SshError, TimeoutError):
            async with asyncio.timeout(10):
                channel, killer = await self._start(["kill", str(session.stdout.pid)], sudo, None, 0)
                await _finish(channel, killer, io.BytesIO(), None)
                await session.until()


def _write(channel: Channel, data: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):  # How the command ended will say why.
        channel.write(data)


async def _finish(channel: Channel, session: Session, source: BinaryIO, timeout: float | None) -> Result:
    began = time.monotonic()
    _write(channel, shell.GO)
    try:
        # The host keeps the time limit itself. This is for a host that has hung.
        async with asyncio.timeout(timeout and timeout + shell.KILL_AFTER + 3):
            while not session.closed and (block := source.read(_BLOCK)):
                _write(channel, block)
                await asyncio.sleep(0)
                await session.until(lambda: session.writable)
            with contextlib.suppress(BrokenPipeError):
                channel.write_eof()
            await session.until()
    except TimeoutError:
        raise TimedOut(timeout or 0, _result(session, _STOPPED_BY_TIMEOUT[0])) from None
    status = channel.get_returncode()
    if status is None:
        raise SshError(_LOST)
    result = _result(session, status if status >= 0 else 128 - status)
    if timeout and result.status in _STOPPED_BY_TIMEOUT and time.monotonic() - began > 0.99 * timeout:
        raise TimedOut(timeout, result)
    return result


def _result(session: Session, status: int) -> Result:
    stdout, stderr = session.stdout, session.stderr
    return Result(
        status,
        stdout.kept.decode(errors="replace"),
        stderr.kept.decode(errors="replace"),
        stdout.dropped + stderr.dropped,
        stdout.digest.hexdigest() + stderr.digest.hexdigest(),
    )
