"""The `rackproof-agent` command."""

import asyncio
import logging
import os
import shutil
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from rackproof.names import check_node_name, join_address, split_address, split_assignment
from rackproof.runtimes import ENGINES, NO_IMAGE, Mount, check_image
from rackproof.state import StateError, default_folder

_TOKEN_VARIABLE = "RACKPROOF_JOIN_TOKEN"

Root = Annotated[
    Path,
    typer.Option(
        metavar="DIR", exists=True, file_okay=False, help="Where the host's /sys, /proc and /dev are mounted."
    ),
]
Python = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="The interpreter that has your torch. By default, the agent's."),
]

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


@app.callback()
def _() -> None:
    """Runs workloads on this node for a Rackproof collector."""


@app.command()
def run(
    state: Annotated[
        Path, typer.Option(metavar="DIR", help="Keeps the credential and results not yet delivered.")
    ] = default_folder("agent"),  # noqa: B008
    name: Annotated[
        str | None, typer.Option(help="The node's name. By default, the short host name.")
    ] = None,
    join: Annotated[
        str | None,
        typer.Option(
            metavar="TOKEN", envvar=_TOKEN_VARIABLE, help="From `collector token create`. Needed once."
        ),
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Such as rack=r12. Repeatable.")
    ] = None,
    python: Python = None,
    image: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Run ranks in this container image, unless a plan says where. --python is then in it.",
        ),
    ] = None,
    engine: Annotated[
        str | None, typer.Option(metavar="|".join(ENGINES), help="By default, one that has the image.")
    ] = None,
    mount: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH[:TARGET][:ro]", help="Show this to every container. Repeatable."),
    ] = None,
    secrets: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            resolve_path=True,
            help="Has a file for each secret that plans name. By default, `secrets` in --state.",
        ),
    ] = None,
    interface: Annotated[
        str | None,
        typer.Option(help="The interface for rendezvous and Gloo. By default, one shared with the peers."),
    ] = None,
    gpus: Annotated[
        int | None,
        typer.Option(
            min=0, help="How many GPUs the node must have; 0 runs on the CPU. By default, the most seen."
        ),
    ] = None,
    collector: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Where the collector is, if not where the token says."),
    ] = None,
    share_with: Annotated[
        list[str] | None,
        typer.Option(metavar="PROGRAM", help="Run jobs although this program is on the GPUs. Repeatable."),
    ] = None,
    fabric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="Overrides the collector's --fabric on this node. Repeatable."
        ),
    ] = None,
    root: Root = Path("/"),
) -> None:
    """Join the collector and run its jobs until stopped."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # The agent starts processes by exec alone, and gRPC's fork handlers can hang or crash on the way.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.pop(_TOKEN_VARIABLE, None)  # Ranks inherit the environment.
    from agent import daemon
    from agent.link import Refused
    from agent.runtimes.pool import RuntimeSettings
    from rackproof.join_token import JoinToken
    from rackproof.v1.common_pb2 import Runtime
    from workloads.fabric import Fabric

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        if engine and engine not in ENGINES:
            raise ValueError(f"--engine: {engine} is none of {', '.join(ENGINES)}")
        default = Runtime(engine=engine or "", mounts=[str(Mount.read(text)) for text in mount or []])
        if image and image != NO_IMAGE:
            default.image, default.python, python = check_image(image), python or "", None
        settings = daemon.Settings(
            state=state,
            runtimes=RuntimeSettings(_interpreter(python), default, secrets, root),
            name=None if name is None else check_node_name(name),
            token=JoinToken.decode(join) if join else None,
            collector=join_address(*split_address(collector)) if collector else None,
            ca="",
            labels=dict(map(split_assignment, label or [])),
            interface=interface,
            gpus=gpus,
            root=root,
            harmless=frozenset(share_with or ()),
            fabric=Fabric.read(map(split_assignment, fabric or [])),
        )
    except ValueError as error:
        _fail(error, 2)
    try:
        asyncio.run(daemon.run(settings))
    except StateError as error:
        _fail(error, 2)
    except Refused as error:
        _fail(error, 4)


@app.command()
def doctor(
    python: Python = None,
    gpus: Annotated[int | None, typer.Option(min=1, help="How many GPUs the node must have.")] = None,
    root: Root = Path("/"),
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Say what this node has and lacks, with the fix for each. Exits 1 if anything is wrong."""
    from agent.doctor import examine, report

    logging.disable()  # The report says it all.
    try:
        interpreter = _interpreter(python)
    except ValueError as error:
        _fail(error, 2)
    checks = examine(root, interpreter, python_given=python is not None, expected_gpus=gpus)
    typer.echo(report.as_json(checks) if as_json else report.as_text(checks))
    raise typer.Exit(int(bool(report.problems(checks))))


def _interpreter(python: str | None) -> str:
    found = shutil.which(python) if python else sys.executable
    if not found:
        raise ValueError(f"--python: {python} is not a program")
    return str(Path(found).absolute())  # Not resolved: a virtual environment's python is a link.


def _fail(error: Exception, status: int) -> NoReturn:
    typer.echo(f"rackproof-agent: {error}", err=True)
    raise typer.Exit(status)


def main() -> None:
    app(prog_name="rackproof-agent")
