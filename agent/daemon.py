"""Putting the agent's parts together, and taking them down in order."""

import asyncio
import contextlib
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from agent import identity
from agent.jobs.supervisor import Supervisor
from agent.link import Link
from agent.monitor import Monitor
from agent.node import Node
from agent.outgoing import Outgoing
from agent.probes import Probes
from agent.runtimes.pool import Runtimes, RuntimeSettings
from agent.spool import Spool
from agent.spool.room import DEFAULT_LIMIT, Room
from rackproof.join_token import JoinToken
from rackproof.service import Notifier
from rackproof.state import exclusive
from workloads.fabric import Fabric

_FAREWELL_SECONDS = 1.0


@dataclass(frozen=True)
class Settings:
    state: Path
    runtimes: RuntimeSettings
    name: str | None
    token: JoinToken | None
    collector: str | None
    ca: str
    labels: Mapping[str, str]
    interface: str | None
    gpus: int | None
    root: Path
    harmless: frozenset[str]
    fabric: Fabric
    spool_limit: int = DEFAULT_LIMIT


async def run(settings: Settings) -> None:
    """Until SIGTERM or SIGINT. Raises `StateError`, `Refused` or `Damaged`, the last maybe in a group."""
    state = settings.state.resolve()
    notifier = Notifier.take()
    with exclusive(state, "agent"), contextlib.closing(Spool(state / "spool.db")) as spool:
        token = settings.token or identity.left_token(state)
        me = identity.establish(state, settings.name, token, settings.collector, settings.ca)
        node = Node(
            me.name,
            settings.labels,
            state=state,
            collector=me.address,
            probes=Probes(settings.root),
            interface=settings.interface,
            gpus=settings.gpus,
            harmless=settings.harmless,
            fabric=settings.fabric,
        )
        outgoing, room = Outgoing(spool), Room(state, spool, settings.spool_limit)
        supervisor = Supervisor(state, node, Runtimes(state, settings.runtimes), spool, outgoing, room)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, supervisor.close)
        jobs = asyncio.create_task(supervisor.run())
        link = asyncio.create_task(Link(state, me, token, node, supervisor, spool, outgoing, notifier).run())
        monitor = asyncio.create_task(Monitor(node, room, outgoing).run())
        pings = asyncio.create_task(notifier.keep_alive())
        # Ready without the collector: a node must boot, and spool, while that is down.
        notifier.status(f"Dialling {me.address}")
        notifier.ready()
        await asyncio.wait([jobs, link], return_when=asyncio.FIRST_COMPLETED)
        notifier.stopping()
        pings.cancel()
        monitor.cancel()
        supervisor.close()
        await jobs
        if not spool.is_empty():
            # So that the collector hears now, not at the next start, why a job ended.
            await asyncio.wait([link], timeout=_FAREWELL_SECONDS)
        link.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await link
