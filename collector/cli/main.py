"""The program. Each `*_command` module declares options, and imports on use the module that does the work."""

import io
import os
import signal
import sys
from typing import Annotated

import typer

from collector.cli import (
    backup_commands,
    bundle_command,
    compare_command,
    demo_command,
    deploy_command,
    exec_command,
    fleet_commands,
    import_command,
    monitoring_command,
    repair_commands,
    report_commands,
    run_commands,
    schedule_commands,
    serve_command,
    trace_commands,
)
from collector.cli.contents import Contents
from collector.cli.options import Config, Exit, Failure

app = typer.Typer(
    cls=Contents,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(backup_commands.app)
app.add_typer(bundle_command.app)
app.add_typer(compare_command.app)
app.add_typer(demo_command.app)
app.add_typer(deploy_command.app)
app.add_typer(exec_command.app)
app.add_typer(fleet_commands.app)
app.add_typer(import_command.app)
app.add_typer(monitoring_command.app)
app.add_typer(repair_commands.app)
app.add_typer(report_commands.app)
app.add_typer(run_commands.app)
app.add_typer(serve_command.app)
app.add_typer(schedule_commands.app, name="schedules")
app.add_typer(trace_commands.app, name="trace")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"rackproof {version('rackproof')}")
        raise typer.Exit


@app.callback()
def _(
    config: Config = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Rackproof finds the node, NIC or software change that made a GPU cluster slow.

    Exit codes: 0 done or pass, 1 fail, 2 bad input, 3 inconclusive or skipped, 4 collector unreachable.
    """
    if config:  # So that it works before the command as well as after it.
        os.environ["RACKPROOF_CONFIG"] = str(config)


def main() -> None:
    # gRPC's own log lines repeat our messages less clearly, and its fork handlers are not needed for exec.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # A shell starts a background command with Ctrl-C ignored, and `kill -INT` should still detach it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A locale that lacks µ should not cost the whole report.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="collector")
    except Failure as failure:
        from collector.cli.terminal import note

        note(f"collector: {failure}")
        sys.exit(failure.status)
    except UnicodeEncodeError as error:
        print(f"collector: {ascii(error.object)[:80]} is not valid {error.encoding}", file=sys.stderr)
        sys.exit(Exit.USAGE)
