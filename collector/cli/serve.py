"""`collector serve`."""

import asyncio
import contextlib
import functools
import logging
import os
import resource
from pathlib import Path

import typer

from collector.cli.options import Exit, Failure
from collector.cli.serve_command import database_server
from collector.server import serve as server
from collector.server.retention import Retention
from collector.server.site_certificate import SiteFiles
from collector.slurm.site import Site
from rackproof import settings
from rackproof.names import split_address, split_assignment
from rackproof.service import start_logging
from rackproof.state import StateError
from workloads.fabric import Fabric
from workloads.units import Unit, parse_duration, parse_quantity

_DAY = 86_400


def serve(context: typer.Context) -> None:
    checked = functools.partial(settings.checked, context)
    chosen = server.Settings(
        state=checked("state", Path).absolute(),
        listen=checked("listen", split_address),
        http=checked("http", split_address),
        advertise=context.params["advertise"],
        fabric=checked("fabric", lambda texts: Fabric.read(map(split_assignment, texts or ()))),
        tls=_site_files(context),
        slurm=_slurm(context),
        retention=Retention(checked("keep_runs", _age), checked("keep_files", _age)),
        database=database_server(context),
    )
    os.environ.pop("RACKPROOF_COLLECTOR_DATABASE", None)  # git and sbatch inherit the environment.
    start_logging()
    logging.getLogger("alembic").setLevel(logging.WARNING)
    # gRPC logs a traceback whenever a client hangs up while it is being answered.
    logging.getLogger("grpc._cython.cygrpc").addFilter(
        lambda line: "ExecuteBatchError raised" not in str(line.msg)
    )
    # Every agent takes a descriptor, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        asyncio.run(server.serve(chosen))
    except StateError as error:
        raise Failure(str(error)) from None
    except server.Stopped as error:
        raise Failure(str(error), Exit.FAIL) from None


def _site_files(context: typer.Context) -> SiteFiles | None:
    certificate, key, ca = (context.params[f"tls_{name}"] for name in ("certificate", "key", "ca"))
    if certificate:
        return SiteFiles(Path(certificate), Path(key or certificate), ca and Path(ca))
    if key or ca:
        raise Failure("--tls-key and --tls-ca need --tls-certificate")
    return None


def _slurm(context: typer.Context) -> Site:
    checked = functools.partial(settings.checked, context)
    return Site(
        required=context.params["slurm_required"],
        partition=checked("slurm_partition", str.strip),
        account=checked("slurm_account", str.strip),
        qos=checked("slurm_qos", str.strip),
        reservation=checked("slurm_reservation", str.strip),
        wait=checked("slurm_wait", lambda text: parse_duration(text) if text else None),
        drain=checked("slurm_drain", _share),
    )


def _age(text: str | None) -> float | None:
    """A slip here deletes data, so `30` and `6m` are not read as seconds and minutes."""
    if not text or text.strip().lower() in ("off", "never", "forever"):
        return None
    if (seconds := parse_duration(text)) < _DAY:
        raise ValueError(f"{text!r} is less than a day. Write days, such as 180d.")
    return seconds


def _share(text: str) -> float:
    """A bare 1 could be one node or the whole fleet, so it is refused."""
    if text.strip().lower() in ("off", "no", "false"):
        return 0.0
    share = parse_quantity(text, Unit.RATIO)
    if not 0 <= share <= 1 or (share == 1 and "%" not in text):
        raise ValueError(f"{text!r} is not a share of the fleet, such as 5%")
    return share
