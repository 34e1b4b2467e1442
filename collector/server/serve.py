"""Starting and stopping the collector."""

import asyncio
import contextlib
import logging
import signal
import socket
from collections.abc import Coroutine
from dataclasses import dataclass
from pathlib import Path

import grpc

from collector.client_config import FILE_NAME, ClientConfig, ConfigError
from collector.server import tls
from collector.server.agent_service import AgentService
from collector.server.authority import Authority
from collector.server.core import Core
from collector.server.garbage import sweep_when_due
from collector.server.retention import Retention, prune_regularly
from collector.server.services import add_services
from collector.server.site_certificate import SiteFiles
from collector.slurm.site import Site
from collector.store import location
from collector.store.credentials import Role, new_secret
from collector.store.database import explained
from collector.store.postgres import Postgres
from collector.web.server import serve_http
from rackproof.channel import SERVER_OPTIONS
from rackproof.names import join_address, split_address
from rackproof.service import Notifier
from rackproof.state import StateError, exclusive, write_state
from workloads.fabric import Fabric

_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}

log = logging.getLogger(__name__)


class Stopped(Exception):
    """The collector could not store a change, and stopped rather than lose it."""


@dataclass(frozen=True)
class Settings:
    state: Path
    listen: tuple[str, int]
    http: tuple[str, int]
    advertise: str | None
    fabric: Fabric
    tls: SiteFiles | None = None
    slurm: Site | None = None
    database: Postgres | None = None
    retention: Retention = Retention()  # noqa: RUF009 - It is frozen.


async def serve(settings: Settings) -> None:
    """Until SIGTERM or SIGINT. Raises `StateError` if it cannot start, and `Stopped`."""
    state = settings.state
    notifier = Notifier.take()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(exclusive(state, "collector"))
        notifier.status("Opening the database")
        with explained("cannot load the database"):
            core = Core(location.open_for(state, settings.database), state, settings.slurm)
        stack.enter_context(contextlib.closing(core))
        certificates = _certificates(settings)
        server = grpc.aio.server(options=SERVER_OPTIONS)
        host, port = settings.listen[0], _listen(server, settings.listen, certificates)
        http = await stack.enter_async_context(serve_http(settings.http, core))
        advertised = _advertised(settings.advertise, host, port)

        agents = AgentService(core, settings.fabric)
        checks = await add_services(server, core, agents, advertised, certificates.served.ca)
        await server.start()

        async def announce() -> None:
            by_name = settings.advertise or settings.tls
            local = advertised if by_name else join_address(_WILDCARDS.get(host, host), port)
            await _write_operator_config(core, state / FILE_NAME, local, certificates.served.ca)
            log.info("listening on %s; agents dial %s", join_address(host, port), advertised)
            log.info("metrics at http://%s/metrics", http.address)
            access = " (plain HTTP; it asks for a viewer's secret)" if http.needs_credential else ""
            log.info("the fleet page is at http://%s/%s", http.address, access)
            log.info("the operator's credential is in %s", state / FILE_NAME)
            notifier.status(f"Listening on {join_address(host, port)}")
            notifier.ready()

        await _until_stopped(
            core,
            stop,
            announce(),
            core.keep_time(),
            core.drainer.run(),
            prune_regularly(core, settings.retention),
            agents.drop_silent_streams(),
            certificates.keep_fresh(core.series),
            sweep_when_due(),
            notifier.keep_alive(),
        )
        notifier.stopping()
        await checks.enter_graceful_shutdown()
        agents.disconnect_all()
        await server.stop(grace=0.2)
        if core.failure.done():
            if not isinstance(core.failure.result(), StateError):
                log.error("stopping", exc_info=core.failure.result())
            cause = getattr(core.failure.result(), "orig", core.failure.result())
            raise Stopped(f"cannot go on: {cause}. Agents keep their results until the collector is back.")


async def _until_stopped(core: Core, stop: asyncio.Event, *chores: Coroutine[None, None, None]) -> None:
    """A collector that has lost a chore would look well, so that ends it as a failed commit does."""

    def note_crash(task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if isinstance(error, Exception) and not core.failure.done():
            core.failure.set_result(error)

    tasks = [asyncio.create_task(chore) for chore in chores]
    for task in tasks:
        task.add_done_callback(note_crash)
    core.failure.add_done_callback(lambda _: stop.set())
    await stop.wait()
    for task in tasks:
        task.cancel()


def _certificates(settings: Settings) -> tls.Certificates:
    try:
        host, _ = split_address(_advertised(settings.advertise, *settings.listen))
        return tls.Certificates(Authority(settings.state, tls.now()), settings.tls, host)
    except ValueError as error:
        raise StateError(str(error)) from None


def _listen(server: grpc.aio.Server, address: tuple[str, int], certificates: tls.Certificates) -> int:
    try:
        return server.add_secure_port(join_address(*address), certificates.credentials())
    except RuntimeError:
        raise StateError(
            f"cannot listen on {join_address(*address)}: it is in use, or not an address of this host. "
            "Choose another --listen."
        ) from None


def _advertised(advertise: str | None, host: str, port: int) -> str:
    if advertise is None:
        return join_address(socket.gethostname() if host in _WILDCARDS else host, port)
    try:
        return join_address(*split_address(advertise))  # With a port of its own, as behind NAT.
    except ValueError:
        return join_address(advertise.strip("[]"), port)


async def _write_operator_config(core: Core, path: Path, address: str, ca_certificate: str) -> None:
    """Keeps the secret while it is in force, so that copies of the file go on working."""
    saved = None
    with contextlib.suppress(ConfigError):
        saved = ClientConfig.read(path)
    secret = saved.secret if saved else ""
    with core.change() as now:
        credential = core.credentials.find(secret)
        if credential is None or credential.refusal(now):
            secret = new_secret()
            core.credentials.add(Role.OPERATOR, "operator", secret, now)
    await core.committed()
    if (config := ClientConfig(address, secret, ca_certificate)) != saved:
        write_state(path, config.to_yaml())
