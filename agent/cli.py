"""The `rackproof-agent` command."""

import asyncio
import functools
import logging
import os
import shutil
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from rackproof import settings
from rackproof.names import check_node_name, join_address, split_address, split_assignment
from rackproof.runtimes import ENGINES, NO_IMAGE, Mount, check_image
from rackproof.state import StateError, default_folder

_TOKEN_VARIABLES = ("RACKPROOF_JOIN_TOKEN", "RACKPROOF_AGENT_JOIN")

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
Image = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Run ranks in this container image, unless a plan says where. --python is then in it.",
    ),
]
Engine = Annotated[
    str | None, typer.Option(metavar="|".join(ENGINES), help="By default, one that has the image.")
]
SettingsFile = Annotated[Path | None, settings.file_option("agent", keys_of="run")]

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


@app.callback()
def _() -> None:
    """Runs workloads on this node for a Rackproof collector."""


@app.command(context_settings=settings.variables("agent"))
def run(
    context: typer.Context,
    state: Annotated[
        Path, typer.Option(metavar="DIR", help="Keeps the credential and results not yet delivered.")
    ] = default_folder("agent"),  # noqa: B008
    name: Annotated[
        str | None, typer.Option(help="The node's name. By default, the short host name.")
    ] = None,
    join: Annotated[
        str | None,
        typer.Option(
            metavar="TOKEN", envvar=_TOKEN_VARIABLES[0], help="From `collector token create`. Needed once."
        ),
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Such as rack=r12. Repeatable.")
    ] = None,
    python: Python = None,
    image: Image = None,
    engine: Engine = None,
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
    ca: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Trust these certificates instead of the token's CA."),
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
    spool_limit: Annotated[
        str, typer.Option(metavar="SIZE", help="Refuse new jobs while this much waits for the collector.")
    ] = "10GiB",
    root: Root = Path("/"),
    settings_file: SettingsFile = None,
) -> None:
    """Join the collector and run its jobs until stopped."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # The agent starts processes by exec alone, and gRPC's fork handlers can hang or crash on the way.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    from agent import daemon
    from agent.link import Refused
    from agent.runtimes.pool import RuntimeSettings
    from agent.spool import Damaged
    from rackproof.certificates import read_certificates
    from rackproof.join_token import JoinToken
    from rackproof.service import start_logging
    from rackproof.v1.common_pb2 import Runtime
    from workloads.fabric import Fabric

    start_logging()
    checked = functools.partial(settings.checked, context)
    default = Runtime(
        image=checked("image", _image),
        engine=checked("engine", _engine),
        mounts=checked("mount", lambda texts: [str(Mount.read(text)) for text in texts or ()]),
    )
    if default.image:
        default.python = python or ""
    interpreter = sys.executable if default.image else checked("python", _interpreter)
    chosen = daemon.Settings(
        state=state,
        runtimes=RuntimeSettings(interpreter, default, secrets, root),
        name=None if name is None else checked("name", check_node_name),
        token=checked("join", JoinToken.decode) if join else None,
        collector=join_address(*checked("collector", split_address)) if collector else None,
        ca="".join(checked("ca", read_certificates)) if ca else "",
        labels=checked("label", lambda texts: dict(map(split_assignment, texts or ()))),
        interface=interface,
        gpus=gpus,
        root=root,
        harmless=frozenset(share_with or ()),
        fabric=checked("fabric", lambda texts: Fabric.read(map(split_assignment, texts or ()))),
        spool_limit=checked("spool_limit", _spool_limit),
    )
    for variable in _TOKEN_VARIABLES:
        os.environ.pop(variable, None)  # Ranks inherit the environment.
    try:
        asyncio.run(daemon.run(chosen))
    except StateError as error:
        _fail(error, 2)
    except Refused as error:
        _fail(error, 4)
    except (Damaged, ExceptionGroup) as error:
        damage = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        if not isinstance(damage, Damaged):
            raise
        _fail(f"{damage}. The next start saves what can be read.", 1)


@app.command(context_settings=settings.variables("agent"))
def doctor(
    context: typer.Context,
    python: Python = None,
    image: Image = None,
    engine: Engine = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="How many GPUs the node must have.")] = None,
    root: Root = Path("/"),
    settings_file: SettingsFile = None,
    as_json: Annotated[
        bool, typer.Option("--json", allow_from_autoenv=False, help="Print one JSON document.")
    ] = False,
) -> None:
    """Say what this node has and lacks, with the fix for each. Exits 1 if anything is wrong."""
    from agent.doctor import examine, report

    logging.disable()  # The report says it all.
    checked = functools.partial(settings.checked, context)
    image, engine = checked("image", _image), checked("engine", _engine)
    interpreter = sys.executable if image else checked("python", _interpreter)
    checks = examine(
        root,
        interpreter,
        python_given=python is not None,
        expected_gpus=gpus or None,
        image=image,
        engine=engine,
    )
    typer.echo(report.as_json(checks) if as_json else report.as_text(checks))
    raise typer.Exit(int(bool(report.problems(checks))))


def _interpreter(python: str | None) -> str:
    found = shutil.which(python) if python else sys.executable
    if not found:
        raise ValueError(f"{python} is not a program")
    return str(Path(found).absolute())  # Not resolved: a virtual environment's python is a link.


def _spool_limit(text: str) -> int:
    from workloads.units import parse_size

    if (size := parse_size(text)) < 2**20:
        raise ValueError(f"{text} is under 1MiB. Give a size such as 10GiB")
    return size


def _image(image: str | None) -> str:
    return check_image(image) if image and image != NO_IMAGE else ""


def _engine(engine: str | None) -> str:
    if engine and engine not in ENGINES:
        raise ValueError(f"{engine} is none of {', '.join(ENGINES)}")
    return engine or ""


def _fail(error: Exception | str, status: int) -> NoReturn:
    typer.echo(f"rackproof-agent: {error}", err=True)
    raise typer.Exit(status)


def main() -> None:
    app(prog_name="rackproof-agent")
