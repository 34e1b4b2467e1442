"""`collector backup` and `collector restore`. Both work on the collector's host, with its settings."""

import dataclasses
import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collector.cli.options import Failure, Json
from collector.cli.serve_command import Database, SettingsFile, State, database_server
from rackproof import settings
from rackproof.state import StateError, default_folder

if TYPE_CHECKING:
    from collector.store.backup import Manifest

app = typer.Typer(rich_markup_mode=None)


@app.command(context_settings=settings.variables("collector"))
def backup(
    context: typer.Context,
    out: Annotated[Path, typer.Argument(metavar="FILE|DIR", help="In a folder, it is named for the time.")],
    state: State = default_folder("collector"),  # noqa: B008
    database: Database = None,
    with_files: Annotated[bool, typer.Option("--files/--no-files", help="Logs and artifacts too.")] = True,
    settings_file: SettingsFile = None,
    as_json: Json = False,
) -> None:
    """Copy the database, the CA and the files into one archive. The collector may be running."""
    from collector.store.backup import back_up

    if out.is_dir():
        out /= time.strftime("rackproof-%Y%m%dT%H%M%SZ.tar.gz", time.gmtime())
    if out.exists():
        raise Failure(f"{out} exists. Choose another name, or give a folder.")
    if not out.parent.is_dir():
        raise Failure(f"there is no folder {out.parent}")
    if out.resolve().is_relative_to(state.resolve()):
        raise Failure(f"{out} would be lost together with {state}. Put it elsewhere.")
    try:
        manifest = back_up(state, database_server(context), out, with_files=with_files)
    except StateError as error:
        raise Failure(str(error)) from None
    said = f"Wrote {out}, with {_contents(manifest)}. It holds the CA's key: keep it private."
    print(_document(manifest, out) if as_json else said)


@app.command(context_settings=settings.variables("collector"))
def restore(
    context: typer.Context,
    source: Annotated[Path, typer.Argument(metavar="FILE", help="From `collector backup`.")],
    state: State = default_folder("collector"),  # noqa: B008
    database: Database = None,
    settings_file: SettingsFile = None,
    as_json: Json = False,
) -> None:
    """Unpack a backup into an empty state folder, on either database."""
    from collector.store import backup

    try:
        manifest = backup.restore(source, state, database_server(context))
    except StateError as error:
        raise Failure(str(error)) from None
    said = f"Restored {_contents(manifest)} to {state}. Now start the collector."
    print(_document(manifest, source) if as_json else said)


def _document(manifest: "Manifest", file: Path) -> str:
    return json.dumps({"file": str(file), **dataclasses.asdict(manifest)}, indent=2)


def _contents(manifest: "Manifest") -> str:
    from collector.cli.terminal import when
    from collector.wording import count

    return (
        f"{count(manifest.nodes, 'node')} and {count(manifest.runs, 'run')} as of {when(manifest.created_at)}"
    )
