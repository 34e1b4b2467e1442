"""A state folder: private to its owner, and used by one process at a time."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


class StateError(Exception):
    """A state folder cannot be used. The message says why."""


@contextlib.contextmanager
def exclusive(folder: Path, program: str) -> Iterator[None]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / f"{program}.lock").open("w")
    except OSError as error:
        raise StateError(
            f"cannot use {folder} for state: {error.strerror}. Choose another --state."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StateError(f"another {program} is using {folder}. Each needs its own --state.") from None
        yield


def write_private(path: Path, content: str) -> None:
    """Write a file that only its owner can read: all of it or, after a crash, none."""
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_state(path: Path, content: str) -> None:
    """As `write_private`, for a file without which the program cannot start."""
    try:
        write_private(path, content)
    except OSError as error:
        raise StateError(f"cannot write {path}: {error.strerror}") from None


def default_folder(program: str) -> Path:
    """The system's for root and for the service's own user, and otherwise the user's."""
    system = Path("/var/lib/rackproof") / program
    with contextlib.suppress(OSError):
        if os.geteuid() == 0 or system.stat().st_uid == os.geteuid():
            return system
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "rackproof" / program
