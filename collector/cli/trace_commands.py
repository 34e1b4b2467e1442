"""The commands that read profiler traces. They need no collector."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from collector.cli.options import Failure, Json

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)

Paths = Annotated[
    list[Path],
    typer.Argument(metavar="PATH...", help="PyTorch profiler traces, plain or gzipped, or folders of them."),
]


@app.callback()
def _() -> None:
    """Summarise and merge profiler traces."""
    # Importing NumPy would start a spinning thread per core, for routines that are never called.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@app.command()
def summary(paths: Paths, as_json: Json = False) -> None:
    """Break down each rank's time, list kernels and collectives, and name the straggler."""
    from collector.traces.analysis import summarise
    from collector.traces.summary import TraceError

    try:
        found = summarise(paths)
    except TraceError as error:
        raise Failure(str(error)) from None
    if as_json:
        print(json.dumps(found.document(), indent=2))
    else:
        from collector.cli import trace_tables

        trace_tables.show_summary(found)


@app.command()
def merge(
    paths: Paths,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="Gzipped if it ends in .gz.")],
    align: Annotated[
        bool, typer.Option("--align", help="Correct the ranks' clocks, so that collectives end together.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write the ranks' traces as one file for Perfetto."""
    from collector.traces import merge as merging
    from collector.traces.summary import TraceError

    try:
        parts = merging.merge(paths, out, align=align)
    except TraceError as error:
        raise Failure(str(error)) from None
    if as_json:
        ranks = [
            {
                "file": str(part.trace.path),
                "rank": part.trace.rank,
                "clock_offset": None if part.offset is None else part.offset / 1e9,
            }
            for part in parts
        ]
        print(json.dumps({"file": str(out), "ranks": ranks}, indent=2))
    else:
        from collector.cli import trace_tables

        trace_tables.show_merge(parts, out, aligned=align)
