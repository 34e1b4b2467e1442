"""How hosts are reached."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from collector.ssh.hosts import Host


@dataclasses.dataclass(frozen=True)
class Options:
    """These override the list of hosts, which overrides the SSH configuration."""

    jump: tuple[Host, ...] = ()
    """Jump hosts, nearest first. `user` and `port` are not for them."""
    user: str | None = None
    port: int | None = None
    identity: Path | None = None
    ssh_config: Path | None = None
    """In place of ~/.ssh/config."""
    known_hosts: Path | None = None
    accept_new_host_keys: bool = False
    parallel: int = 64
    connect_timeout: float = 20
    retries: int = 5
    """Of a busy sshd. A host that seems down is tried again once."""
    sudo_password: Callable[[], str | None] | None = None
    """Called once at most, in a thread, when a host's sudo first asks."""
    ask: Callable[[str], str | None] | None = None
    """Answers a jump host that wants a password or a one-time code. Called in a thread."""
