"""Options and exit codes that the commands share."""

import enum
from pathlib import Path
from typing import Annotated

import typer


class Exit(enum.IntEnum):
    OK = 0
    FAIL = 1
    USAGE = 2
    INCONCLUSIVE = 3
    UNREACHABLE = 4
    INTERRUPTED = 130


class Failure(Exception):
    """Ends the command with a message on stderr."""

    def __init__(self, message: str, status: Exit = Exit.USAGE) -> None:
        super().__init__(message)
        self.status = status


Config = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="A credential. By default $RACKPROOF_CONFIG, then operator.yaml in the state folder.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, from `collector runs`.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the run to its end, and exit with its verdict.")]
Nodes = Annotated[str | None, typer.Option(metavar="RANGE", help="Such as gpu[001-128].")]
Slurm = Annotated[
    bool, typer.Option("--slurm", help="Hold the nodes in a Slurm allocation. Each --slurm-... implies it.")
]
SlurmName = Annotated[str | None, typer.Option(metavar="NAME", help="By default, the site's.")]
SlurmWait = Annotated[
    str | None, typer.Option(metavar="TIME", help="The longest wait for nodes. By default the site's, or 1h.")
]
SlurmTime = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="The allocation's limit. By default, from the steps' timeouts."),
]
RanksPerNode = Annotated[str | None, typer.Option(metavar="N", help="By default, one per GPU.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set a parameter. Repeatable.")
]
