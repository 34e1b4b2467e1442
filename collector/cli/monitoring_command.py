"""`collector monitoring`. The work is in `monitoring`."""

from pathlib import Path
from typing import Annotated

import typer

from collector.cli.options import Json

app = typer.Typer(rich_markup_mode=None)


@app.command()
def monitoring(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write them.")],
    target: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="The collector's --http address. At first, 127.0.0.1:7480."),
    ] = None,
    webhook: Annotated[str | None, typer.Option(metavar="URL", help="Where to send alerts.")] = None,
    runbook_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where you serve runbook.html, if Prometheus does not.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace files that you have edited, keeping them as NAME.old.")
    ] = False,
    as_json: Json = False,
    domain: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Have nginx serve Grafana and the fleet page at https://NAME/."),
    ] = None,
    nginx: Annotated[
        str | None,
        typer.Option(metavar="compose|host", help="Whether nginx runs in Compose (at first) or on the host."),
    ] = None,
) -> None:
    """Write the files that set up Prometheus, Alertmanager, Grafana and, with --domain, nginx.

    Run it again after an upgrade: it remembers its options, and keeps the files that you have edited.
    """
    from collector.cli import monitoring

    options = {
        "target": target,
        "webhook": webhook,
        "runbook_url": runbook_url,
        "domain": domain,
        "nginx": nginx,
    }
    monitoring.write(out, options, force=force, as_json=as_json)
