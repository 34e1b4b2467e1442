"""`collector compare`. The work is in `compare`."""

from pathlib import Path
from typing import Annotated

import typer

from collector.cli.options import Config, Json

app = typer.Typer(rich_markup_mode=None)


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
