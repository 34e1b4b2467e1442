"""The commands that find a fault and see its repair through. The work is in `repair`."""

from typing import Annotated

import typer

from collector.cli.options import (
    Config,
    Failure,
    Json,
    Nodes,
    RanksPerNode,
    Settings,
    Slurm,
    SlurmName,
    SlurmTime,
    SlurmWait,
)

app = typer.Typer(rich_markup_mode=None)
baseline = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Show baselines, or accept a new normal."
)
app.add_typer(baseline, name="baseline")

Node = Annotated[str, typer.Argument(metavar="NODE")]
Range = Annotated[str | None, typer.Argument(metavar="[RANGE]", help="The same as --nodes.")]
Reason = Annotated[str, typer.Option("--reason", "--why", metavar="TEXT", help="Recorded with who and when.")]
Workload = Annotated[str | None, typer.Option(metavar="NAME", help="Only this workload's.")]


@app.command()
def diagnose(
    nodes: Nodes = None,
    workload: Annotated[
        str, typer.Option(metavar="NAME", help="Any that runs on pairs. By default, all-reduce.")
    ] = "",
    settings: Settings = None,
    ranks_per_node: RanksPerNode = None,
    topology: Annotated[str | None, typer.Option(metavar="FILE", help="A Slurm topology.conf.")] = None,
    switch_label: Annotated[
        str, typer.Option(metavar="KEY", help="The label that names a node's switch, if not `switch`.")
    ] = "",
    slurm: Slurm = False,
    slurm_partition: SlurmName = None,
    slurm_account: SlurmName = None,
    slurm_qos: SlurmName = None,
    slurm_reservation: SlurmName = None,
    slurm_wait: SlurmWait = None,
    slurm_time: SlurmTime = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Isolate slow, crashing and hanging nodes in rounds of pairs."""
    from collector.cli import repair, starting
    from collector.cli.slurm import slurm_options
    from rackproof.v1.fleet_pb2 import DiagnoseRequest
    from rackproof.v1.operator_pb2 import ScheduleRequest

    options = slurm_options(
        slurm, slurm_partition, slurm_account, slurm_qos, slurm_reservation, slurm_wait, slurm_time
    )
    request = DiagnoseRequest(
        schedule=ScheduleRequest(
            workload=workload, nodes=nodes, ranks_per_node=ranks_per_node, settings=settings, slurm=options
        ),
        topology=None if topology is None else starting.read_file(topology, "topology"),
        switch_label=switch_label,
    )
    starting.attach_configs(request.schedule)
    raise typer.Exit(repair.diagnose(config, request, as_json=as_json))


@app.command()
def explain(node: Node, config: Config = None, as_json: Json = False) -> None:
    """Print a node's findings and history, for a repair ticket."""
    from collector.cli import repair

    repair.explain(config, node, as_json=as_json)


@app.command()
def verify(
    node: Node,
    resume: Annotated[bool, typer.Option("--resume", help="Resume the node if it passes.")] = False,
    slurm: Slurm = False,
    slurm_partition: SlurmName = None,
    slurm_account: SlurmName = None,
    slurm_qos: SlurmName = None,
    slurm_reservation: SlurmName = None,
    slurm_wait: SlurmWait = None,
    slurm_time: SlurmTime = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Rerun the checks that a node failed, with good partners."""
    from collector.cli import repair
    from collector.cli.slurm import slurm_options

    options = slurm_options(
        slurm, slurm_partition, slurm_account, slurm_qos, slurm_reservation, slurm_wait, slurm_time
    )
    raise typer.Exit(repair.verify(config, node, resume=resume, slurm=options, as_json=as_json))


@app.command()
def drain(
    listed: Range = None,
    nodes: Nodes = None,
    reason: Reason = "",
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Keep nodes out of default selections."""
    from collector.cli import repair

    repair.set_drained(config, _either(listed, nodes) or "", reason, drained=True, as_json=as_json)


@app.command()
def resume(listed: Range = None, nodes: Nodes = None, config: Config = None, as_json: Json = False) -> None:
    """Put drained nodes back."""
    from collector.cli import repair

    repair.set_drained(config, _either(listed, nodes) or "", "", drained=False, as_json=as_json)


@baseline.command("show")
def show_baselines(
    listed: Range = None,
    nodes: Nodes = None,
    workload: Workload = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """List baselines beside the latest results."""
    from collector.cli import repair

    repair.show_baselines(config, _either(listed, nodes), workload, as_json=as_json)


@baseline.command("accept")
def accept_baselines(
    listed: Range = None,
    nodes: Nodes = None,
    workload: Workload = None,
    reason: Reason = "",
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Pin the latest results wherever they have moved."""
    from collector.cli import repair

    repair.accept_baselines(config, _either(listed, nodes), workload, reason, as_json=as_json)


def _either(listed: str | None, nodes: str | None) -> str | None:
    if listed is not None and nodes is not None:
        raise Failure("give the nodes once: as an argument or with --nodes")
    return nodes if listed is None else listed
