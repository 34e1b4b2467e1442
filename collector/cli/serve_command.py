"""The options of `collector serve`. The work is in `serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rackproof import settings
from rackproof.state import default_folder

if TYPE_CHECKING:
    from collector.store.postgres import Postgres

app = typer.Typer(rich_markup_mode=None)

State = Annotated[Path, typer.Option(metavar="DIR", help="Keeps the database, the CA and operator.yaml.")]
Database = Annotated[
    str | None,
    typer.Option(metavar="URL", help="postgresql://USER@HOST/NAME. By default, SQLite in --state."),
]
SettingsFile = Annotated[Path | None, settings.file_option("collector", keys_of="serve")]
_SlurmName = Annotated[str, typer.Option(metavar="NAME", help="The default for allocations.")]


def database_server(context: typer.Context) -> "Postgres | None":
    """What the `Database` option names. None for SQLite."""
    from collector.store.postgres import Postgres

    return settings.checked(context, "database", Postgres) if context.params["database"] else None


@app.command(context_settings=settings.variables("collector"))
def serve(
    context: typer.Context,
    state: State = default_folder("collector"),  # noqa: B008
    database: Database = None,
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
    keep_runs: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Prune runs after this, such as 180d. By default, never."),
    ] = None,
    keep_files: Annotated[
        str | None, typer.Option(metavar="TIME", help="Prune their logs and artifacts sooner.")
    ] = None,
    tls_certificate: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The site's own certificate and chain. Read again when it changes."
        ),
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its key, unless that is in the same file.")
    ] = None,
    tls_ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its root CA, unless this host trusts that already.")
    ] = None,
    slurm_required: Annotated[
        bool, typer.Option("--slurm-required/--no-slurm-required", help="Give every run an allocation.")
    ] = False,
    slurm_partition: _SlurmName = "",
    slurm_account: _SlurmName = "",
    slurm_qos: _SlurmName = "",
    slurm_reservation: _SlurmName = "",
    slurm_wait: Annotated[
        str | None, typer.Option(metavar="TIME", help="The default longest wait for an allocation.")
    ] = None,
    slurm_drain: Annotated[
        str, typer.Option(metavar="P%", help="Drain confirmed bad nodes, up to this share of the fleet.")
    ] = "0%",
    settings_file: SettingsFile = None,
) -> None:
    """Run the collector until stopped."""
    from collector.cli.serve import serve

    serve(context)
