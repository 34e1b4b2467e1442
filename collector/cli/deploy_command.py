"""`collector deploy`."""

from pathlib import Path
from typing import Annotated

import typer

from collector.cli import ssh_options as ssh
from collector.cli.options import Config, Failure, Json

app = typer.Typer(rich_markup_mode=None)


@app.command()
def deploy(
    hosts: ssh.Hosts,
    bundle: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="From `collector bundle`; by default one is made. Repeatable."),
    ] = None,
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The interpreter that has your torch. By default, one is sought."),
    ] = None,
    image: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run ranks in this container image; `none` undoes it.")
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Such as rack=r12; KEY= removes one. Repeatable."),
    ] = None,
    packages: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="The distribution's packages to install, such as perftest."),
    ] = None,
    group: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another group for the agent's user, such as docker. Repeatable."),
    ] = None,
    collector: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Where these nodes reach the collector, if not as advertised."
        ),
    ] = None,
    use_hostnames: Annotated[
        bool, typer.Option("--use-hostnames", help="Name new nodes by their host names, and not as listed.")
    ] = False,
    rejoin: Annotated[
        bool, typer.Option("--rejoin", help="Admit nodes that were revoked, or belong to another collector.")
    ] = False,
    restart: Annotated[
        bool, typer.Option("--restart", help="Restart every agent, as after editing its settings.")
    ] = False,
    doctor: Annotated[bool, typer.Option("--doctor", help="Run doctor on unchanged nodes too.")] = False,
    canary: Annotated[
        str | None, typer.Option(metavar="RANGE", help="Prefer these hosts as an upgrade's canary.")
    ] = None,
    job_wait: Annotated[str, typer.Option(metavar="TIME", help="How long a node may stay busy.")] = "30m",
    start_wait: Annotated[
        str, typer.Option(metavar="TIME", help="How long an agent may take to connect.")
    ] = "2m",
    uninstall: Annotated[
        bool, typer.Option("--uninstall", help="Remove the agent and revoke its credential.")
    ] = False,
    revoke: Annotated[
        bool, typer.Option("--revoke", help="Revoke the nodes' credentials, whether or not they answer.")
    ] = False,
    no_collector: Annotated[
        bool, typer.Option("--no-collector", help="With --uninstall, when the collector is gone.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the hosts and say what would change.")
    ] = False,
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
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Install, upgrade or remove the agent over SSH. Exits with 1 if any host fails."""
    asked = [bundle, python, image, label, packages, group, collector, rejoin, restart, doctor, canary]
    if (uninstall or revoke) and any(asked):
        raise Failure("--uninstall and --revoke cannot go with the options that install an agent")
    if no_collector and (revoke or not uninstall):
        raise Failure("--no-collector is only for --uninstall, since everything else needs the collector")

    from collector.cli import deploy, deploy_input
    from collector.rollout.rollout import Pace

    listed = ssh.hosts(hosts)
    request = deploy.Request(
        hosts=listed,
        ssh=ssh.options(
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
        ),
        wish=deploy_input.wish(
            python=python,
            image=image,
            labels=label,
            packages=packages,
            groups=group,
            collector=collector,
            use_hostnames=use_hostnames,
            rejoin=rejoin,
            restart=restart,
            doctor=doctor,
        ),
        pace=Pace(
            at_once=parallel,
            job_wait=ssh.seconds("--job-wait", job_wait),
            start_wait=ssh.seconds("--start-wait", start_wait),
            canaries=deploy_input.canaries(canary, listed),
            dry_run=dry_run,
        ),
        bundles=deploy_input.bundles(bundle or []),
        uninstall=uninstall,
        revoke=revoke,
        has_collector=not no_collector,
    )
    raise typer.Exit(deploy.run(request, config, as_json=as_json))
