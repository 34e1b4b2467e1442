"""Logs and artifacts, as plain files under the state folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_JOB_FOLDER = re.compile(r"([0-9a-f]{16})-[0-9]+")


def check_name(name: str) -> str:
    """Names come from nodes and go into paths, here and on the operator's machine."""
    parts = name.split("/")
    if (
        len(parts) < 2
        or parts[0] not in ("logs", "artifacts")
        or not name.isprintable()
        or len(name) > 1000
        or any(part in ("", ".", "..") or len(part.encode()) > 255 for part in parts)
    ):
        raise ValueError(f"{name!r} is not a relative path under logs/ or artifacts/")
    return name


class FileStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def folder(self, job_id: str, attempt: int, node: str) -> Path:
        return self._root / job_id[:2] / f"{job_id}-{attempt}" / node

    def job_folders(self) -> Iterator[tuple[str, Path]]:
        """Each attempt's folder, with its job's id. Not what someone else has put among them."""
        for path in self._root.glob("??/*"):
            if name := _JOB_FOLDER.fullmatch(path.name):
                yield name[1], path

    def sizes(self, job_id: str, attempt: int, node: str) -> dict[str, int]:
        folder = self.folder(job_id, attempt, node)
        return {
            str(path.relative_to(folder)): path.stat().st_size for path in folder.rglob("*") if path.is_file()
        }

    def write(self, job_id: str, attempt: int, node: str, name: str, offset: int, data: bytes) -> int:
        """Store a piece, unless that would leave a gap, and return the file's size."""
        path = self.folder(job_id, attempt, node) / check_name(name)
        self._root.mkdir(mode=0o700, exist_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            if offset <= file.seek(0, os.SEEK_END):
                file.seek(offset)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())  # The agent deletes its copy on our word.
            return file.seek(0, os.SEEK_END)

    def read(self, job_id: str, attempt: int, node: str, name: str, offset: int, length: int) -> bytes:
        if not length:
            return b""
        with (self.folder(job_id, attempt, node) / name).open("rb") as file:
            file.seek(offset)
            return file.read(length)
