"""Folders as tar archives, and a bounded place to keep them. Everything here blocks."""

import contextlib
import hashlib
import lzma
import os
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath

PIECE_BYTES = 2**20
MOST_BYTES, MOST_MEMBERS = 64 * 2**30, 1_000_000


class BadArchive(Exception):
    """Its message says what is wrong with the content."""


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def pack(root: Path, folders: Iterable[Path], target: Path, *, without: str = "") -> None:
    """Some of the folders under `root`, and whatever else in it their symbolic links lead to."""
    root = root.resolve()
    pending, packed = [root / folder for folder in folders], set()
    with tarfile.open(target, "w:gz", compresslevel=1) as archive:
        while pending:
            path = pending.pop()
            # A link on the way could lead anywhere, so it is packed rather than followed.
            path = next((p for p in reversed(path.parents) if p.is_symlink()), path)
            is_wanted = path.is_symlink() or path.is_file() or path.is_dir()
            if path in packed or path.name == without or not is_wanted:
                continue
            packed.add(path)
            member = archive.gettarinfo(path, str(path.relative_to(root)))
            if member.isdir():
                pending += path.iterdir()
            elif member.issym():
                step = Path(os.path.normpath(path.parent / member.linkname))
                if step.is_relative_to(root):
                    member.linkname = os.path.relpath(step, path.parent)  # The root differs by node.
                    pending.append(step)
            with path.open("rb") if member.isfile() else contextlib.nullcontext() as content:
                archive.addfile(member, content)


def unpack(path: Path, folder: Path, *, is_limited: bool = True) -> None:
    """Into a new folder, and nowhere else. Links, times and modes are kept; owners and set-id bits are not.

    Raises `BadArchive` or `OSError`.
    """
    folder.mkdir(parents=True)
    folder = folder.resolve()
    try:
        with tarfile.open(path) as archive:
            size = 0
            for count, member in enumerate(archive, start=1):
                size += max(0, member.size)
                if is_limited and (size > MOST_BYTES or count > MOST_MEMBERS):
                    raise BadArchive(
                        f"it unpacks to more than {MOST_BYTES >> 30} GiB or {MOST_MEMBERS:,} files"
                    )
                _extract(archive, member, folder)
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, ValueError, OverflowError):
        raise BadArchive("it is not a whole tar archive, plain or compressed by gzip, bzip2 or xz") from None


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    path = _inside(folder, member.name)
    if member.isdir():
        path.mkdir(parents=True, exist_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if member.issym():
        path.symlink_to(member.linkname)
    elif member.islnk():
        path.hardlink_to(_inside(folder, member.linkname))
    elif content := archive.extractfile(member):
        with path.open("wb") as file:
            shutil.copyfileobj(content, file, PIECE_BYTES)
        path.chmod(member.mode & 0o755 | 0o600)
        # Or make would take a release's generated files for stale.
        os.utime(path, (member.mtime, member.mtime))
    else:
        raise BadArchive(f"{member.name!r} in it is a device or a pipe")


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    if ".." in PurePosixPath(name).parts or not Path(os.path.realpath(path)).is_relative_to(folder):
        raise BadArchive(f"{name!r} in it leads out of its folder")
    return path


def evict(
    sizes: Mapping[Path, int], most_entries: int, most_bytes: int, remove: Callable[[Path], None]
) -> None:
    """Remove the entries that were touched longest ago. The latest always stays."""
    total = 0
    for count, path in enumerate(sorted(sizes, key=lambda path: -path.stat().st_mtime_ns), start=1):
        total += sizes[path]
        if count > 1 and (count > most_entries or total > most_bytes):
            remove(path)
