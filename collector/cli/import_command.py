"""`collector import`. The work is in `imports`."""

from typing import Annotated

import typer

from collector.cli.options import Config, Json

app = typer.Typer(rich_markup_mode=None)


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
