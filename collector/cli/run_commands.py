"""The commands that start, stop and look at runs. The work is in `starting`, `runs` and `files`."""

from pathlib import Path
from typing import Annotated

import typer

from collector.cli.options import (
    Config,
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

app = typer.Typer(rich_markup_mode=None)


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
    from collector.cli import starting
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
    starting.read_source(request, source)
    if cron is None:
        keep = starting.Keeping(out, publish, branch, with_traces)
        raise typer.Exit(starting.schedule(config, request, wait=wait, as_json=as_json, keep=keep))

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
