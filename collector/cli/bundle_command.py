"""`collector bundle`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from collector.cli.options import Failure, Json

if TYPE_CHECKING:
    from collector.rollout.bundle import Bundle

app = typer.Typer(rich_markup_mode=None)


@app.command()
def bundle(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE|DIR", help="Where to write it. By default, this folder.")
    ] = None,
    python: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="The nodes' Python, such as 3.12. By default, the collector's."),
    ] = None,
    platform: Annotated[
        str | None, typer.Option(metavar="CPU", help="x86_64 or aarch64. By default, the collector's.")
    ] = None,
    glibc: Annotated[
        str | None, typer.Option(metavar="VERSION", help="The oldest on any node. By default, 2.28.")
    ] = None,
    interpreter: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Carry this Python, a folder or archive, for nodes without 3.11."),
    ] = None,
    plugins: Annotated[
        list[Path] | None,
        typer.Option("--plugin", metavar="WHEEL", help="Add a plug-in, or a library of one. Repeatable."),
    ] = None,
    wheels: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Take the libraries from here, and ask no index.")
    ] = None,
    check: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check and describe a bundle instead of making one.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Pack the agent into one file for nodes with no pip and no internet."""
    from collector.rollout.bundle import Bundle, BundleError, build

    if check and any([out, python, platform, glibc, interpreter, plugins, wheels]):
        raise Failure("--check makes nothing, and goes only with --json")
    try:
        if check:
            made = Bundle.read(check)
        else:
            made = build(
                out or Path(),
                python=python,
                platform=platform,
                glibc=glibc,
                interpreter=interpreter,
                plugins=plugins or (),
                wheels=wheels,
            )
    except BundleError as error:
        raise Failure(str(error)) from None
    _describe(made, as_json=as_json)


def _describe(made: "Bundle", *, as_json: bool) -> None:
    from collector.cli.terminal import show

    size = made.path.stat().st_size
    if as_json:
        facts = {**vars(made), "path": str(made.path), "agent_version": made.agent_version, "bytes": size}
        print(json.dumps(facts, indent=2))
        return
    show(
        f"{made.path} ({size / 1e6:.1f} MB)",
        f"  Agent     {made.agent_version}",
        f"  Python    {made.python}, {'carried' if made.carries_interpreter else 'from each node'}",
        f"  Platform  {made.machine}, glibc {made.glibc} or newer",
        f"  Plug-ins  {', '.join(made.plugins) or 'none'}",
    )
