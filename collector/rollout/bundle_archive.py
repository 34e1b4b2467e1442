"""A bundle's files, their digest, and the tar.gz that is the same whenever they are."""

import dataclasses
import gzip
import hashlib
import io
import posixpath
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

# Any fixed time would do, except that tar warns of 1970.
_TIME = 1_577_836_800
_COMPRESSION = 6


@dataclasses.dataclass(frozen=True)
class File:
    content: bytes | Path
    executable: bool = False

    def read(self) -> bytes:
        return self.content.read_bytes() if isinstance(self.content, Path) else self.content


@dataclasses.dataclass(frozen=True)
class Link:
    target: str


Files = dict[str, File | Link]


def tree(root: Path, prefix: str) -> Files:
    """The files of a Python package or module."""
    paths = root.rglob("*") if root.is_dir() else [root]
    found = {path.relative_to(root.parent): path for path in paths if path.is_file()}
    return {
        f"{prefix}/{name}": File(path, executable=bool(path.stat().st_mode & 0o100))
        for name, path in found.items()
        if not any(part == "__pycache__" or part.startswith(".") or part.endswith("~") for part in name.parts)
    }


def fingerprint(entry: File | Link) -> str:
    if isinstance(entry, Link):
        return f"link {entry.target}"
    return _file_fingerprint(io.BytesIO(entry.read()), entry.executable)


def _file_fingerprint(stream: IO[bytes], executable: bool) -> str:
    digest = hashlib.sha256()
    while block := stream.read(1 << 20):
        digest.update(block)
    return f"{'program' if executable else 'file'} {digest.hexdigest()}"


def write(files: Mapping[str, File | Link], stream: IO[bytes]) -> None:
    folders = {str(parent) for name in files for parent in Path(name).parents} - {"."}
    with (
        gzip.GzipFile("", "wb", compresslevel=_COMPRESSION, fileobj=stream, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive,
    ):
        for name in sorted({*folders, *files}):
            member, entry, content = tarfile.TarInfo(name), files.get(name), b""
            member.mtime, member.mode = _TIME, 0o755
            if entry is None:
                member.type = tarfile.DIRTYPE
            elif isinstance(entry, Link):
                member.type, member.linkname = tarfile.SYMTYPE, entry.target
            else:
                content = entry.read()
                member.size, member.mode = len(content), 0o755 if entry.executable else 0o644
            archive.addfile(member, io.BytesIO(content))


def scan(path: Path, wanted: str) -> tuple[dict[str, str], bytes | None]:
    """Every file's fingerprint, and the content of one. Raises ValueError for what `write` never writes."""
    fingerprints, content = {}, None
    with gzip.open(path) as unpacked:
        for name, member, stream in _members(unpacked):
            if name in fingerprints:
                raise ValueError(f"it holds {name!r} twice")
            if stream is None:
                fingerprints[name] = fingerprint(Link(member.linkname))
            elif name == wanted:
                content = stream.read(1 << 20)
            else:
                fingerprints[name] = _file_fingerprint(stream, bool(member.mode & 0o100))
        while unpacked.read(1 << 20):  # gzip's checksum is at the very end.
            pass
    return fingerprints, content


def stays_inside(name: str) -> bool:
    return not posixpath.isabs(name) and posixpath.normpath(name).partition("/")[0] != ".."


def _members(unpacked: gzip.GzipFile) -> Iterator[tuple[str, tarfile.TarInfo, IO[bytes] | None]]:
    with tarfile.open(fileobj=unpacked, mode="r:") as archive:
        for member in archive:
            name = posixpath.normpath(member.name)
            leads_to = posixpath.join(posixpath.dirname(name), member.linkname)
            plain = member.issym() or ((member.isfile() or member.isdir()) and not member.mode & 0o6000)
            if not (plain and stays_inside(name) and stays_inside(leads_to)):
                raise ValueError(f"{member.name!r} is not a plain file inside it")
            if not member.isdir():
                yield name, member, archive.extractfile(member) if member.isfile() else None
