"""A folder of files that we generate and the user may edit. It remembers what we wrote, to tell which."""

import enum
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from rackproof.state import write_private

_RECORD = ".rackproof.json"


class Fate(enum.StrEnum):
    CREATED = enum.auto()
    UPDATED = enum.auto()
    UNCHANGED = enum.auto()
    KEPT = enum.auto()
    """The user's, and we have nothing new for it."""
    OUTDATED = enum.auto()
    """The user's, and it lacks a change of ours. Unless it is a secret, ours is beside it as NAME.new."""
    REPLACED = enum.auto()
    """The user's is beside it, as NAME.old."""


class GeneratedFolder:
    """Its methods raise `OSError`."""

    def __init__(self, path: Path) -> None:
        """Raises `ValueError` if its record is damaged."""
        self.path = path
        self.settings: dict[str, str] = {}
        """Those of the last time."""
        self._digests: dict[str, str] = {}
        try:
            record = json.loads((path / _RECORD).read_bytes())
            self.settings = {name: str(text) for name, text in record["settings"].items()}
            self._digests = dict(record["digests"])
        except FileNotFoundError:
            pass
        except NotADirectoryError:
            raise ValueError(f"{path} is not a folder") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ValueError(f"{path / _RECORD} is damaged. Delete it, and give the options again.") from None

    def write(self, texts: Mapping[str, str], settings: Mapping[str, str], *, force: bool) -> dict[str, Fate]:
        contents = {name: text.encode() for name, text in texts.items()}
        # All are read first, so that one that cannot be stops us before any has changed.
        fates = {name: self._fate(name, content, force=force) for name, content in contents.items()}
        for name, fate in fates.items():
            path, offer = self.path / name, self.path / f"{name}.new"
            if fate is Fate.REPLACED:
                _set_aside(path)
                offer.unlink(missing_ok=True)
            if fate not in (Fate.UNCHANGED, Fate.KEPT):
                _publish(offer if fate is Fate.OUTDATED else path, contents[name])
        # A file that is left out this time is still ours when it comes back.
        self._digests |= {name: _digest(content) for name, content in contents.items()}
        record = {"settings": settings, "digests": self._digests}
        write_private(self.path / _RECORD, json.dumps(record, indent=2))
        return fates

    def add_secret(self, name: str, key: str, text: str) -> Fate:
        """Only its owner can read it, and it is never replaced. One that lacks `key` is outdated."""
        try:
            return Fate.UNCHANGED if key.encode() in (self.path / name).read_bytes() else Fate.OUTDATED
        except FileNotFoundError:
            write_private(self.path / name, text)
            return Fate.CREATED

    def _fate(self, name: str, content: bytes, *, force: bool) -> Fate:
        try:
            found = (self.path / name).read_bytes()
        except FileNotFoundError:
            return Fate.CREATED
        if found == content:
            return Fate.UNCHANGED
        written = self._digests.get(name)
        if _digest(found) == written:
            return Fate.UPDATED
        if force:
            return Fate.REPLACED
        is_merged = _digest(content) == written and not (self.path / f"{name}.new").exists()
        return Fate.KEPT if is_merged else Fate.OUTDATED


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _set_aside(path: Path) -> None:
    old = path.with_name(f"{path.name}.old")
    if old.exists():
        _set_aside(old)
    path.rename(old)


def _publish(path: Path, content: bytes) -> None:
    """Whatever the umask, since containers run as other users."""
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir()
            folder.chmod(0o755)
    draft = path.with_name(f".{path.name}.draft")
    draft.write_bytes(content)
    draft.chmod(0o644)
    draft.replace(path)
