"""Sending the outbox to the collector: logs as they grow, artifacts once their job has ended."""

import asyncio
import logging
import re
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path

import grpc

from agent.jobs.outbox import file_sizes
from agent.spool import Spool, key_name
from rackproof.v1.agent_pb2 import JobKey, UploadRequest, UploadResponse

_JOB_FOLDER = re.compile(r".+-[0-9]{1,9}")
_PIECE_BYTES = 256 * 1024
_RETRY_SECONDS = 5
# A running job's logs are sent no more often than this.
_LIVE_SECONDS = 2

log = logging.getLogger(__name__)


class Uploader:
    def __init__(
        self, outbox: Path, spool: Spool, upload: Callable[[UploadRequest], Awaitable[UploadResponse]]
    ) -> None:
        self._outbox, self._spool, self._upload = outbox, spool, upload
        self._sizes: dict[Path, dict[str, int]] = {}
        """How much of each job's files the collector is known to have."""
        self._sent_at: dict[Path, float] = {}
        self._refused: dict[Path, set[str]] = {}

    async def run(self, changed: asyncio.Event) -> None:
        while True:
            changed.clear()
            try:
                await self.send_all()
            except grpc.aio.AioRpcError as error:
                log.warning("an upload failed, and will be tried again: %s", error.details())
                await asyncio.sleep(_RETRY_SECONDS)
            except OSError as error:  # Someone is clearing the outbox.
                log.warning("cannot read the outbox, and will try again: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                await changed.wait()

    async def send_all(self) -> None:
        """The latest job first. Raises `AioRpcError`."""
        folders = [
            path for path in self._outbox.glob("*") if _JOB_FOLDER.fullmatch(path.name) and path.is_dir()
        ]
        for folder in sorted(folders, key=lambda path: -path.stat().st_mtime):
            await self._send_job(folder)

    async def _send_job(self, folder: Path) -> None:
        ended = folder.name not in {key_name(job.request.job) for job in self._spool.open_jobs()}
        now = asyncio.get_running_loop().time()
        if not ended and now - self._sent_at.setdefault(folder, now) < _LIVE_SECONDS:
            return
        self._sent_at[folder] = now
        job_id, _, attempt = folder.name.rpartition("-")
        refused = self._refused.setdefault(folder, set())
        for name, size in file_sizes(folder).items():
            if name in refused:
                continue
            try:
                await self._send_file(JobKey(id=job_id, attempt=int(attempt)), folder, name, size)
            except grpc.aio.AioRpcError as error:
                if error.code() not in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.INVALID_ARGUMENT):
                    raise
                refused.add(name)
                log.warning("the collector will not take %s: %s", name, error.details())
            except (OSError, EOFError) as error:
                log.warning("cannot send %s: %s", name, error)
        if ended:
            shutil.rmtree(folder, ignore_errors=True)
            self._sizes.pop(folder, None)
            del self._sent_at[folder], self._refused[folder]

    async def _send_file(self, job: JobKey, folder: Path, name: str, size: int) -> None:
        stored = self._sizes.setdefault(folder, {})
        with (folder / name).open("rb") as file:
            while stored.get(name, -1) < size:
                offset = file.seek(stored.get(name, 0))
                data = file.read(_PIECE_BYTES)
                request = UploadRequest(job=job, name=name, offset=offset, data=data, size=size)
                if offset < size and not request.data:
                    raise EOFError("it has shrunk")
                stored[name] = (await self._upload(request)).size
