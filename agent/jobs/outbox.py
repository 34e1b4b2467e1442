"""Moving a job's logs and artifacts to where the uploader finds them."""

import contextlib
import ctypes
import mmap
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from rackproof.redaction import redact

LOG_HEAD_BYTES = 8 * 2**20
LOG_TAIL_BYTES = 2**20
LONGEST_LINE = 64 * 1024
LARGEST_ARTIFACT = 4 * 2**30
_LONG_LINE = re.compile(rb"^(.{%d})(.+)" % LONGEST_LINE, re.MULTILINE)
_MOST_LOGS = 500
_PIECE_BYTES = 2**20
# At each end of a log. Drivers read their tools' logs as they grow, and may be some way behind.
_ON_DISK_BYTES = 64 * 2**20
_PUNCH_HOLE_AND_KEEP_SIZE = 0x03


class Outbox:
    """Files here only grow, and a second copy of a log equals the first, so uploads can resume."""

    def __init__(self, job_folder: Path, folder: Path, secrets: Sequence[str]) -> None:
        self._job_folder, self._folder, self.secrets = job_folder, folder, secrets
        self._copied: dict[Path, tuple[int, int]] = {}
        """How far each log has been read, and its copy written."""

    def copy_logs(self, *, final: bool) -> None:
        """Raises `OSError`, and may then be called again."""
        for log in sorted((self._job_folder / "logs").glob("*.log"))[:_MOST_LOGS]:
            # A container could have the agent fetch what it cannot see itself.
            if log.resolve().is_relative_to(self._job_folder) and log.is_file():
                self._copy_log(log, final=final)

    def _copy_log(self, log: Path, *, final: bool) -> None:
        offset, written = self._copied.get(log, (0, 0))
        with log.open("rb") as file:
            file.seek(offset)
            data = file.read(LOG_HEAD_BYTES - offset)
            size = file.seek(0, os.SEEK_END)
            rest = size - offset - len(data)
            if rest > 0 or not final:
                # Whole lines only, or a secret could be cut in two and slip through.
                data = data[: data.rfind(b"\n") + 1]
            offset += len(data)
            if rest > 0 and final:
                start = file.seek(max(offset, size - LOG_TAIL_BYTES))
                tail = file.read(LOG_TAIL_BYTES)
                if start > offset:
                    cut, _, tail = tail.partition(b"\n")
                    data += b"[%d bytes left out]\n" % (min(size, start + len(cut) + 1) - offset)
                data += tail
        if size > 2 * _ON_DISK_BYTES:
            _free(log, _ON_DISK_BYTES, size - 2 * _ON_DISK_BYTES)
        if data:
            target = self._folder / "logs" / log.name
            target.parent.mkdir(parents=True, exist_ok=True)
            # In place, so that what a full disk cut short is written over.
            with os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as copy:
                copy.seek(written)
                written += copy.write(_LONG_LINE.sub(_shortened, self._redacted(data)))
                copy.truncate()
            self._copied[log] = offset, written

    def add_artifact(self, path: Path) -> None:
        """Raises ValueError if it cannot be one."""
        real = path.resolve()
        if not real.is_relative_to(self._job_folder) or not real.is_file():
            raise ValueError(f"the artifact {path.name!r} is not a file in the job's folder")
        name = real.relative_to(self._job_folder)
        if not str(name).isprintable():
            raise ValueError(f"the artifact {path.name!r} has an unprintable name")
        if real.stat().st_size > LARGEST_ARTIFACT:
            raise ValueError(
                f"the artifact {path.name!r} is over {LARGEST_ARTIFACT // 2**30} GiB, and was not kept"
            )
        target = self._folder / "artifacts" / name
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            if self._is_text_with_a_secret(real):
                draft = self._folder / "draft"  # Or a copy that was cut short would pass for whole.
                with real.open("rb") as original, draft.open("wb") as copy:
                    self._copy_redacted(original, copy)
                draft.rename(target)
            else:
                target.hardlink_to(real)

    def _copy_redacted(self, original: BinaryIO, copy: BinaryIO) -> None:
        longest, held = max(len(os.fsencode(secret)) for secret in self.secrets), b""
        while piece := original.readline(_PIECE_BYTES):
            held += piece
            if not held.endswith(b"\n"):  # The start of a secret may be in its last bytes.
                held = self._redacted(held)
                copy.write(held[:-longest])
                held = held[-longest:]
            else:
                copy.write(self._redacted(held))
                held = b""
        copy.write(held)

    def sizes(self) -> dict[str, int]:
        return file_sizes(self._folder)

    def _redacted(self, data: bytes) -> bytes:
        return redact(data.decode(errors="surrogateescape"), self.secrets).encode(errors="surrogateescape")

    def _is_text_with_a_secret(self, path: Path) -> bool:
        if not self.secrets or not path.stat().st_size:
            return False
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return b"\0" not in content[:8192] and any(
                content.find(os.fsencode(s)) >= 0 for s in self.secrets
            )


def _shortened(line: re.Match[bytes]) -> bytes:
    return line[1] + b" [%d bytes left out]" % len(line[2])


def _free(path: Path, start: int, length: int) -> None:
    """Give the disk a part of a file back, where the file system can. No offset moves."""
    with contextlib.suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY | os.O_NOFOLLOW), "wb") as file:
        extent = map(ctypes.c_int64, (start, length))
        ctypes.CDLL(None).fallocate(file.fileno(), _PUNCH_HOLE_AND_KEEP_SIZE, *extent)


def file_sizes(folder: Path) -> dict[str, int]:
    """Logs come first, because someone is more likely to be waiting for them."""
    logs, artifacts = (
        sorted(path for path in (folder / kind).rglob("*") if path.is_file())
        for kind in ("logs", "artifacts")
    )
    return {str(path.relative_to(folder)): path.stat().st_size for path in logs + artifacts}
