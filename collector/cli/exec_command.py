"""`collector exec`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from collector.cli import ssh_options as ssh
from collector.cli.options import Failure, Json

app = typer.Typer(rich_markup_mode=None)


@app.command("exec")
def execute(
    hosts: ssh.Hosts,
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="A program and its arguments, as they are.")
    ],
    shell: Annotated[
        bool, typer.Option("--shell", help="Have /bin/sh read the command, for pipes, globs and variables.")
    ] = False,
    sudo: Annotated[bool, typer.Option("--sudo", help="Run it as root.")] = False,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop it after this long on a host.")
    ] = None,
    stdin: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Give every host this as its input; - for ours.")
    ] = None,
    max_output: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Keep this much of each output. By default 64MiB, shared out."),
    ] = None,
    jump: ssh.Jump = None,
    user: ssh.User = None,
    identity: ssh.Identity = None,
    port: ssh.Port = None,
    ssh_config: ssh.SshConfig = None,
    known_hosts: ssh.KnownHosts = None,
    accept_new_host_keys: ssh.AcceptNewHostKeys = False,
    parallel: ssh.Parallel = ssh.PARALLEL,
    connect_timeout: ssh.ConnectTimeout = ssh.CONNECT_TIMEOUT,
    sudo_password_file: ssh.SudoPasswordFile = None,
    as_json: Json = False,
) -> None:
    """Run a command on hosts over SSH, and fold identical output.

    Exits with 1 if it failed anywhere, else 3 if some hosts gave no result, or 4 if none gave one.
    """
    from collector.cli import everywhere

    if sys.argv[-len(command) :] != command:  # As in `systemctl --user start x`, whose --user is not ours.
        raise Failure("put this command's options first, then --, then the command for the hosts")
    if not command[0].strip():
        raise Failure("the command is empty")
    if hosts == "-" and stdin == Path("-"):
        raise Failure("the hosts and --stdin cannot both come from standard input")
    targets = ssh.hosts(hosts)
    options = ssh.options(
        jump=jump,
        user=user,
        identity=identity,
        port=port,
        ssh_config=ssh_config,
        known_hosts=known_hosts,
        accept_new_host_keys=accept_new_host_keys,
        parallel=parallel,
        connect_timeout=connect_timeout,
        sudo_password_file=sudo_password_file,
    )
    order = everywhere.Command(
        argv=["/bin/sh", "-c", " ".join(command)] if shell else command,
        sudo=sudo,
        timeout=None if timeout is None else ssh.seconds("--timeout", timeout),
        stdin=everywhere.read_input(stdin),
        limit=everywhere.output_limit(max_output, len(targets)),
    )
    raise typer.Exit(everywhere.execute(targets, options, order, as_json=as_json))
