"""`collector demo`."""

from typing import Annotated

import typer

from collector.cli.options import Json

app = typer.Typer(rich_markup_mode=None)


@app.command()
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the collector and the agents up.")] = False,
    as_json: Json = False,
) -> None:
    """Start a small cluster here, plant a slow node and find it."""
    from collector.cli.demo import demo

    raise typer.Exit(demo(keep=keep, as_json=as_json))
