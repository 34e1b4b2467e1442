"""The commands and their options. The work is done in modules that are imported on use."""

import enum
import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from collector.cli import (
    backup_commands,
    bundle_command,
    deploy_command,
    exec_command,
    monitoring,
    repair_commands,
    report_commands,
    schedule_commands,
    serve_command,
    traces,
)
from collector.cli.options import (
    Config,
    Exit,
    Failure,
    Json,
    Nodes,
    RanksPerNode,
    RunId,
    Settings,
    Slurm,
    SlurmName,
    SlurmTime,
    SlurmWait,
    Wait,
)

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
token = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Make, list and revoke tokens and credentials."
)
app.add_typer(token, name="token")


class Role(enum.StrEnum):
    JOIN = enum.auto()
    VIEWER = enum.auto()
    OPERATOR = enum.auto()


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"rackproof {version('rackproof')}")
        raise typer.Exit


@app.callback()
def _(
    config: Config = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Rackproof finds the node, NIC or software change that made a GPU cluster slow.

    Exit codes: 0 done or pass, 1 fail, 2 bad input, 3 inconclusive or skipped, 4 collector unreachable.
    """
    if config:  # So that it works before the command as well as after it.
        os.environ["RACKPROOF_CONFIG"] = str(config)


@app.command()
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the collector and the agents up.")] = False,
    as_json: Json = False,
) -> None:
    """Start a small cluster here, plant a slow node and find it."""
    from collector.cli.demo import demo

    raise typer.Exit(demo(keep=keep, as_json=as_json))


@app.command()
def nodes(
    drifted: Annotated[
        bool, typer.Option("--drift", help="List only how nodes differ from the others of their class.")
    ] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """List the nodes, with their state and hardware."""
    from collector.cli import drift, fleet

    (drift.report if drifted else fleet.nodes)(config, as_json=as_json)


@app.command()
def workloads(config: Config = None, as_json: Json = False) -> None:
    """List the workloads, with their parameters and metrics."""
    from collector.cli import fleet

    fleet.workloads(config, as_json=as_json)


@app.command()
def schedule(
    source: Annotated[
        str, typer.Argument(metavar="PLAN.yaml|WORKLOAD", help="A plan file, or a workload's name.")
    ],
    nodes: Nodes = None,
    group: Annotated[str | None, typer.Option(metavar="G", help="all, each, pairs or a group size.")] = None,
    ranks_per_node: RanksPerNode = None,
    settings: Settings = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="KEY=VALUE", help="Set a plan's input. Repeatable.")
    ] = None,
    max_nodes: Annotated[
        str | None,
        typer.Option(metavar="N|P%", help="Take only this many nodes, the least recently tested first."),
    ] = None,
    cron: Annotated[
        str | None,
        typer.Option(metavar="EXPR", help="Run at these times instead of now: '0 2 * * *', or @daily."),
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="For --cron, such as Europe/Berlin. By default, UTC.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The schedule's. By default, the plan's.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the schedule of that name.")] = False,
    slurm: Slurm = False,
    slurm_partition: SlurmName = None,
    slurm_account: SlurmName = None,
    slurm_qos: SlurmName = None,
    slurm_reservation: SlurmName = None,
    slurm_wait: SlurmWait = None,
    slurm_time: SlurmTime = None,
    wait: Wait = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="With --wait, write reports here.")] = None,
    publish: Annotated[
        str | None, typer.Option(metavar="DEST", help="With --wait, file them in a folder or git repository.")
    ] = None,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="For --publish to a repository.")] = None,
    with_traces: Annotated[bool, typer.Option("--traces", help="Publish the traces too.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the plan and print its jobs.")] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Queue a run, or with --cron make it recur. Options override the plan."""
    from collector.cli import runs
    from collector.cli.slurm import slurm_options
    from rackproof.v1.operator_pb2 import ScheduleRequest

    if cron is None and (timezone is not None or name is not None or replace):
        raise Failure("--timezone, --name and --replace are for a recurring run, and need --cron")
    if cron is not None and wait:
        raise Failure("--wait cannot go with --cron, which starts no run now. Leave out one of them.")
    if (out or publish) and not wait:
        raise Failure("--out and --publish need --wait. Later, `collector report RUN` does the same.")
    if (branch or with_traces) and not publish:
        raise Failure("--branch and --traces need --publish")
    request = ScheduleRequest(
        nodes=nodes,
        group=group,
        ranks_per_node=ranks_per_node,
        settings=settings,
        inputs=inputs,
        max_nodes=max_nodes,
        dry_run=dry_run,
        slurm=slurm_options(
            slurm, slurm_partition, slurm_account, slurm_qos, slurm_reservation, slurm_wait, slurm_time
        ),
    )
    runs.read_source(request, source)
    if cron is None:
        keep = runs.Keeping(out, publish, branch, with_traces)
        raise typer.Exit(runs.schedule(config, request, wait=wait, as_json=as_json, keep=keep))

    from collector.cli import schedules
    from rackproof.v1.schedule_pb2 import CreateScheduleRequest

    recurring = CreateScheduleRequest(run=request, cron=cron, timezone=timezone, name=name, replace=replace)
    schedules.create(config, recurring, as_json=as_json)


@app.command()
def runs(
    limit: Annotated[int, typer.Option(min=0, max=10**9, metavar="N", help="How many; 0 for all.")] = 50,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """List runs, newest first."""
    from collector.cli import runs

    runs.list_runs(config, limit, as_json=as_json)


@app.command()
def show(
    run: RunId,
    wait: Wait = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Print every measurement, not just headlines.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every measurement as CSV.")] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Print a run's results and verdicts."""
    from collector.cli import runs

    if as_csv and as_json:
        raise Failure("--csv cannot go with --json. Leave out one of them.")
    if as_csv:
        raise typer.Exit(runs.export_run(config, run, wait=wait))
    raise typer.Exit(runs.show_run(config, run, wait=wait, everything=everything, as_json=as_json))


@app.command("import")
def import_logs(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Logs; - for standard input.")],
    nodes: Annotated[
        str | None,
        typer.Option(metavar="RANGE", help="Where they ran. By default, the hosts that they name."),
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="When, such as 2025-06-12T16:57Z. By default, each file's time."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the run without storing it. Needs no collector.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Print every measurement, not just headlines.")
    ] = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Turn logs of other tools, such as nccl-tests and perftest, into a run."""
    from collector.cli import imports, runs

    jobs = imports.read(files, nodes, at)
    run = imports.rehearse(jobs) if dry_run else imports.store(config, jobs)
    raise typer.Exit(runs.report(run, as_json=as_json, everything=everything))


@app.command()
def compare(
    sides: Annotated[
        list[str],
        typer.Argument(
            metavar="BASE [TEST]...",
            help="An experiment alone; or runs (12, 3-7), variants (12:tree) or folders of traces.",
        ),
    ],
    metrics: Annotated[
        list[str] | None, typer.Option("--metric", metavar="NAME", help="Only this metric. Repeatable.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every point, not just headlines.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write reports here.")] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Tell a change from noise. Exits with 1 if anything is worse."""
    from collector.cli.compare import compare

    raise typer.Exit(
        compare(config, sides, metrics=metrics or [], every_point=everything, out=out, as_json=as_json)
    )


@app.command()
def logs(run: RunId, nodes: Nodes = None, config: Config = None, as_json: Json = False) -> None:
    """Print what a run's ranks printed."""
    from collector.cli import client, files

    with client.connect(config) as stub:
        files.logs(stub, run, nodes, as_json=as_json)


@app.command()
def artifacts(
    run: RunId,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to save them.")],
    nodes: Nodes = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Download the files that a run produced."""
    from collector.cli import client, files

    with client.connect(config) as stub:
        files.artifacts(stub, run, nodes, out, as_json=as_json)


@app.command()
def cancel(run: RunId, config: Config = None, as_json: Json = False) -> None:
    """Stop a run and free its nodes."""
    from collector.cli import runs

    runs.cancel(config, run, as_json=as_json)


@token.command("create")
def create_token(
    ttl: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="By default 1h for a join token, and for ever otherwise."),
    ] = None,
    role: Annotated[Role, typer.Option(help="An operator can run code on every node.")] = Role.JOIN,
    name: Annotated[str, typer.Option(help="Whom it is for; recorded with their runs.")] = "",
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Print a join token for any number of nodes, or a credential for a person."""
    from collector.cli import fleet

    fleet.create_token(config, role, ttl, name, as_json=as_json)


@token.command("list")
def list_tokens(config: Config = None, as_json: Json = False) -> None:
    """List the tokens and credentials that are in force."""
    from collector.cli import fleet

    fleet.list_tokens(config, as_json=as_json)


@token.command("revoke")
def revoke_token(
    token_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="From `collector token list`.")
    ] = None,
    node: Annotated[str | None, typer.Option(metavar="NAME", help="Revoke this node's credential.")] = None,
    config: Config = None,
) -> None:
    """Revoke a token, a person's credential or a node's, at once."""
    from collector.cli import fleet

    fleet.revoke(config, token_id, node)


app.add_typer(schedule_commands.app, name="schedules")
app.add_typer(traces.app, name="trace")
app.add_typer(report_commands.app)
app.add_typer(repair_commands.app)
app.add_typer(monitoring.app)
app.add_typer(serve_command.app)
app.add_typer(backup_commands.app)
app.add_typer(bundle_command.app)
app.add_typer(deploy_command.app)
app.add_typer(exec_command.app)


def main() -> None:
    # gRPC's own log lines repeat our messages less clearly, and its fork handlers are not needed for exec.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # A shell starts a background command with Ctrl-C ignored, and `kill -INT` should still detach it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A locale that lacks µ should not cost the whole report.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="collector")
    except Failure as failure:
        from collector.cli.terminal import note

        note(f"collector: {failure}")
        sys.exit(failure.status)
    except UnicodeEncodeError as error:
        print(f"collector: {ascii(error.object)[:80]} is not valid {error.encoding}", file=sys.stderr)
        sys.exit(Exit.USAGE)
