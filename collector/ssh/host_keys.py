"""Which key a host must have, by OpenSSH's known_hosts files."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import asyncssh

from collector.ssh.errors import SshError

UNKNOWN = "its host key is not known. Add it to known_hosts, or pass --accept-new-host-keys."
CHANGED = (
    "its host key has changed, so it may be another machine. "
    "If it was reinstalled, remove the old key with `ssh-keygen -R HOST`."
)
REVOKED = "its host key is revoked in known_hosts. Give the host a new key."

Keys = list[asyncssh.SSHKey]


class KnownHosts:
    """Reads each file once, however many hosts there are. New keys go to the first."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._file = files[0]
        self._entries = asyncssh.import_known_hosts("")
        for file in files:
            with contextlib.suppress(OSError):
                for line in file.read_text("utf-8-sig", errors="replace").splitlines():
                    with contextlib.suppress(ValueError):  # As ssh does, skip a line that makes no sense.
                        self._entries.load(line)

    def expected(self, name: str, port: int) -> tuple[Keys, Keys, Keys]:
        """The host's keys, the authorities that may vouch for it, and the revoked keys."""
        keys, authorities, revoked = self._match(_label(name, port))
        if port != 22:
            _, more_authorities, more_revoked = self._match(name)
            authorities, revoked = authorities + more_authorities, revoked + more_revoked
        return keys, authorities, revoked

    def admit(self, name: str, port: int, key: asyncssh.SSHKey, *, accept_new: bool) -> None:
        """Raises SshError unless this is the host's key, or its first and new ones are welcome."""
        keys = self._match(_label(name, port))[0]
        # ssh also trusts, on any port, the key that it knows for port 22.
        if key in (keys or self._match(name)[0]):
            return
        if keys:
            raise SshError(CHANGED)
        if not accept_new:
            raise SshError(UNKNOWN)
        line = " ".join([_label(name, port), *key.export_public_key().decode().split()[:2]])
        self._append(line)
        self._entries.load(line)

    def _match(self, label: str) -> tuple[Keys, Keys, Keys]:
        keys, authorities, revoked, *_ = self._entries.match(label, "", None)
        return list(keys), list(authorities), list(revoked)

    def _append(self, line: str) -> None:
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._file.open("a+b") as file:
                size = file.tell()
                unfinished = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
                file.write(b"\n" * unfinished + line.encode() + b"\n")
        except OSError as error:
            raise SshError(
                f"its host key cannot be recorded in {self._file}: {error.strerror}. "
                "Name another file with --known-hosts."
            ) from None


def _label(name: str, port: int) -> str:
    return name.lower() if port == 22 else f"[{name.lower()}]:{port}"
