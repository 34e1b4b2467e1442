"""The commands that list nodes and workloads, and look after tokens. The work is in `fleet` and `drift`."""

import enum
from typing import Annotated

import typer

from collector.cli.options import (
    Config,
    Json,
)

app = typer.Typer(rich_markup_mode=None)
token = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Make, list and revoke tokens and credentials."
)
app.add_typer(token, name="token")


class Role(enum.StrEnum):
    JOIN = enum.auto()
    VIEWER = enum.auto()
    OPERATOR = enum.auto()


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
