"""Where a host is and how to log in to it, from the options, the list of hosts and the SSH configuration."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import asyncssh

from collector.ssh.errors import SshError
from collector.ssh.host_keys import KnownHosts
from collector.ssh.hosts import Host, home_expanded, read_jumps
from collector.ssh.options import Options

_DEFAULT_KEYS = tuple(f"~/.ssh/id_{kind}" for kind in ("ed25519", "ecdsa", "rsa"))
_MOST_HOPS = 8


@dataclasses.dataclass(frozen=True)
class Route:
    """Equal routes share a connection."""

    name: str
    address: str
    port: int
    user: str
    via: "Route | None"
    proxied: bool = dataclasses.field(compare=False)
    """By a ProxyCommand."""
    key_name: str = dataclasses.field(compare=False)
    known_hosts: KnownHosts = dataclasses.field(compare=False)
    locked_keys: Sequence[Path] = dataclasses.field(compare=False)
    arguments: dict[str, Any] = dataclasses.field(compare=False)
    """For asyncssh.connect."""


@dataclasses.dataclass(frozen=True)
class _Identity:
    pairs: Sequence[asyncssh.SSHKeyPair]
    """Empty if the key has a passphrase, or if only its public half is here. An agent may hold it."""
    public: Sequence[bytes]


class Router:
    def __init__(self, options: Options) -> None:
        self._options = options
        config = options.ssh_config or home_expanded("~/.ssh/config")
        self._config = [config] if options.ssh_config or os.access(config, os.R_OK) else []
        # Checking an RSA key takes a tenth of a second, which a thousand hosts should not each pay.
        self._identity = functools.cache(_read_identity)
        self._known_hosts = functools.cache(KnownHosts)

    def route(self, host: Host) -> Route:
        options = self._options
        try:
            host = dataclasses.replace(
                host,
                user=options.user or host.user,
                port=options.port or host.port,
                key=options.identity or host.key,
            )
            return self._route(host, options.jump, host.key, 0)
        except OSError as error:
            raise SshError(f"cannot read {error.filename}: {error.strerror}") from None
        except ValueError as error:
            raise SshError(f"the SSH configuration cannot be used: {error}. See --ssh-config.") from None

    def _route(self, host: Host, jumps: Sequence[Host], key: Path | None, depth: int) -> Route:
        given: dict[str, Any] = {
            "host": host.address or host.name,
            "port": host.port or (),
            "username": host.user or (),
            "config": self._config,
        }
        found = asyncssh.SSHClientConnectionOptions(**given, client_keys=None)
        if found.config.has_match_final():
            found.update(reload=True, final=True)
        if not jumps and isinstance(found.tunnel, str):
            jumps = read_jumps(found.tunnel)
            # `Host *` with a ProxyJump also matches the jump host, which is then reached without itself.
            jumps = tuple(
                itertools.takewhile(lambda jump: jump.name != host.name or (jump.port and not depth), jumps)
            )
        if depth > _MOST_HOPS:
            raise ValueError("its jump hosts form a loop")
        via = self._route(jumps[-1], jumps[:-1], key, depth + 1) if jumps else None
        keys, locked = self._keys(found, host.key, key)
        return Route(
            name=host.name,
            address=found.host,
            port=found.port,
            user=found.username,
            via=via,
            proxied=bool(found.proxy_command) and not via,
            key_name=found.host_key_alias or found.host,
            known_hosts=self._known_hosts(self._known_hosts_files(found)),
            locked_keys=locked,
            arguments=given | keys,
        )

    def _keys(
        self, found: asyncssh.SSHClientConnectionOptions, own: Path | None, spare: Path | None
    ) -> tuple[dict[str, Any], list[Path]]:
        """A host's own key is the only one offered, since sshd hangs up after a few wrong ones."""
        if own and not own.is_file():
            raise SshError(f"the key {own} does not exist. Name another with --identity.")
        configured = _paths(found, "IdentityFile", _DEFAULT_KEYS)
        files = [own] if own else [*filter(None, [spare]), *configured]
        certificates = tuple(filter(Path.is_file, _paths(found, "CertificateFile", ())))
        identities = {file: self._identity(file, certificates) for file in files if file.is_file()}
        pairs = [pair for identity in identities.values() for pair in identity.pairs]
        locked = [file for file, identity in identities.items() if not identity.pairs]
        arguments: dict[str, Any] = {
            "client_keys": pairs or _NoKeys(),
            "client_certs": [],
            "agent_identities": None,
        }
        if own and pairs:
            arguments["agent_path"] = None
        elif own or found.config.get("IdentitiesOnly"):
            public = [data for identity in identities.values() for data in identity.public]
            arguments["agent_identities"] = public or None
        return arguments, locked

    def _known_hosts_files(self, found: asyncssh.SSHClientConnectionOptions) -> tuple[Path, ...]:
        chosen = self._options.known_hosts
        users = [chosen] if chosen else _paths(found, "UserKnownHostsFile", ["~/.ssh/known_hosts"])
        sites = _paths(found, "GlobalKnownHostsFile", ["/etc/ssh/ssh_known_hosts"])
        return *(users or [Path(os.devnull)]), *sites


class _NoKeys(list[asyncssh.SSHKeyPair]):
    """To asyncssh an empty list means its default keys, and None means no agent either."""

    def __bool__(self) -> bool:
        return True


def _paths(found: asyncssh.SSHClientConnectionOptions, setting: str, default: Sequence[str]) -> list[Path]:
    return [home_expanded(name) for name in cast(Sequence[str], found.config.get(setting, default))]


def _read_identity(file: Path, certificates: tuple[Path, ...]) -> _Identity:
    pairs: Sequence[asyncssh.SSHKeyPair] = ()
    with contextlib.suppress(asyncssh.KeyImportError, asyncssh.KeyEncryptionError):
        pairs = asyncssh.load_keypairs([file], certlist=list(certificates))
    public = [pair.public_data for pair in pairs]
    for beside in (file, Path(f"{file}.pub")):
        with contextlib.suppress(OSError, ValueError):
            public.append(asyncssh.read_public_key(beside).public_data)
    for certificate in (Path(f"{file}-cert.pub"), *certificates):
        with contextlib.suppress(OSError, ValueError):
            public.append(asyncssh.read_certificate(certificate).public_data)
    return _Identity(pairs, public)
