"""The options of `collector serve`. The work is in `serve`."""

from pathlib import Path
from typing import Annotated

import typer

from rackproof.state import default_folder

app = typer.Typer(rich_markup_mode=None)


@app.command()
def serve(
    state: Annotated[
        Path, typer.Option(metavar="DIR", help="Keeps the database, the CA and operator.yaml.")
    ] = default_folder("collector"),  # noqa: B008
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For agents and operators.")
    ] = "0.0.0.0:7443",
    http: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For /metrics and the fleet page.")
    ] = "127.0.0.1:7480",
    advertise: Annotated[
        str | None,
        typer.Option(metavar="HOST", help="The address put in tokens. By default, this host's name."),
    ] = None,
    fabric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="The back-end network: nics, gid_index, traffic_class, service_level or plugin. Repeatable.",
        ),
    ] = None,
) -> None:
    """Run the collector until stopped."""
    from collector.cli.serve import serve

    serve(state, listen, http, advertise, fabric or [])
