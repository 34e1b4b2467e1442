"""One command's channel: what it printed, kept within a limit, and whether it can take more input."""

import asyncio
import hashlib
import re
from collections.abc import Callable

import asyncssh

_PREAMBLE = 8192


class Output:
    """One stream, split at the mark into a preamble and the command's own output."""

    def __init__(self, mark: str, limit: int) -> None:
        self._mark, self._limit = re.compile(mark.encode() + rb" (\d+)\n"), limit
        self.pid: int | None = None
        self.preamble = b""
        self.kept = bytearray()
        self.dropped = 0
        self.digest = hashlib.sha256()

    def add(self, data: bytes) -> None:
        if self.pid is None:
            data = self.preamble + data
            mark = self._mark.search(data)
            self.preamble = data[: mark.start() if mark else None][-_PREAMBLE:]
            if not mark:
                return
            self.pid, data = int(mark[1]), data[mark.end() :]
        room = self._limit - len(self.kept)
        self.kept += data[:room]
        self.dropped += max(0, len(data) - room)
        self.digest.update(data)


class Session(asyncssh.SSHClientSession[bytes]):
    def __init__(self, mark: str, limit: int) -> None:
        self.stdout, self.stderr = Output(mark, limit), Output(mark, limit)
        self.closed = False
        self.writable = True
        self._changed = asyncio.Event()

    @property
    def started(self) -> bool:
        return self.stdout.pid is not None

    async def until(self, condition: Callable[[], bool] = lambda: False) -> None:
        """Also returns when the channel closes."""
        while not (self.closed or condition()):
            self._changed.clear()
            await self._changed.wait()

    def data_received(self, data: bytes, datatype: int | None) -> None:
        (self.stderr if datatype == asyncssh.EXTENDED_DATA_STDERR else self.stdout).add(data)
        self._changed.set()

    def eof_received(self) -> bool:
        return True  # A command that has closed its outputs may still be reading.

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = True
        self._changed.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed = True
        self._changed.set()
