"""The options of the commands that reach hosts over SSH."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collector.cli.options import Failure

if TYPE_CHECKING:
    from collector.ssh.hosts import Host
    from collector.ssh.options import Options

PARALLEL = 64
CONNECT_TIMEOUT = "20s"

Hosts = Annotated[
    str,
    typer.Argument(metavar="HOSTS", help="A range such as gpu[001-128], a hostfile or a CVS cluster file."),
]
Jump = Annotated[
    str | None,
    typer.Option("--jump", metavar="[USER@]HOST[:PORT]", help="A jump host, or several with commas."),
]
User = Annotated[str | None, typer.Option("--user", metavar="NAME", help="Log in as this user.")]
Identity = Annotated[
    Path | None, typer.Option("--identity", metavar="FILE", help="Log in with this private key.")
]
Port = Annotated[
    int | None, typer.Option("--port", min=1, max=65535, metavar="N", help="The hosts' SSH port.")
]
SshConfig = Annotated[
    Path | None, typer.Option("--ssh-config", metavar="FILE", help="In place of ~/.ssh/config.")
]
KnownHosts = Annotated[
    Path | None, typer.Option("--known-hosts", metavar="FILE", help="In place of ~/.ssh/known_hosts.")
]
AcceptNewHostKeys = Annotated[
    bool,
    typer.Option(
        "--accept-new-host-keys", help="Trust and record the keys of unknown hosts, but never a changed key."
    ),
]
Parallel = Annotated[int, typer.Option("--parallel", min=1, metavar="N", help="How many hosts at a time.")]
ConnectTimeout = Annotated[
    str, typer.Option("--connect-timeout", metavar="TIME", help="For each attempt to log in.")
]
SudoPasswordFile = Annotated[
    Path | None,
    typer.Option("--sudo-password-file", metavar="FILE", help="Read sudo's password here instead of asking."),
]


def hosts(source: str) -> "list[Host]":
    from collector.ssh.hosts import read_hosts

    try:
        return read_hosts(source)
    except ValueError as error:
        raise Failure(str(error)) from None


def options(
    *,
    jump: str | None = None,
    user: str | None = None,
    identity: Path | None = None,
    port: int | None = None,
    ssh_config: Path | None = None,
    known_hosts: Path | None = None,
    accept_new_host_keys: bool = False,
    parallel: int = PARALLEL,
    connect_timeout: str = CONNECT_TIMEOUT,
    sudo_password_file: Path | None = None,
) -> "Options":
    from collector.cli import prompts
    from collector.ssh.errors import SshError
    from collector.ssh.hosts import Host, home_expanded, read_jumps
    from collector.ssh.options import Options
    from collector.ssh.routes import Router

    try:
        jumps = read_jumps(jump) if jump else ()
    except ValueError as error:
        raise Failure(f"--jump: {error}") from None
    try:
        Host("host", user=user)
    except ValueError as error:
        raise Failure(f"--user: {error}") from None
    if identity and b"PRIVATE KEY" not in (key := _read("--identity", identity)) and b"ssh-" not in key:
        raise Failure(f"--identity: {identity} is not an SSH key")
    if ssh_config:
        _read("--ssh-config", ssh_config)
    password = _password(sudo_password_file) if sudo_password_file else None
    chosen = Options(
        jump=jumps,
        user=user,
        port=port,
        identity=identity and home_expanded(identity),
        ssh_config=ssh_config and home_expanded(ssh_config),
        known_hosts=known_hosts and home_expanded(known_hosts),
        accept_new_host_keys=accept_new_host_keys,
        parallel=parallel,
        connect_timeout=seconds("--connect-timeout", connect_timeout),
        sudo_password=lambda: password or prompts.secret("Password for sudo on the hosts: "),
        ask=prompts.secret if prompts.has_terminal() else None,
    )
    try:
        Router(chosen).route(Host("host"))  # A mistake in the configuration is no host's fault.
    except SshError as error:
        raise Failure(str(error)) from None
    return chosen


def seconds(option: str, text: str) -> float:
    from workloads.units import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise Failure(f"{option}: {error}") from None


def _read(option: str, file: Path) -> bytes:
    from collector.ssh.hosts import home_expanded

    try:
        with home_expanded(file).open("rb") as stream:
            return stream.read(1 << 20)
    except OSError as error:
        raise Failure(f"{option}: cannot read {file}: {error.strerror}") from None


def _password(file: Path) -> str:
    from workloads.logs.decoding import decode

    lines = decode(_read("--sudo-password-file", file)).splitlines()
    if not lines or not lines[0]:
        raise Failure(f"--sudo-password-file: the first line of {file} is empty")
    return lines[0]
