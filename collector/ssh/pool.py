"""One lasting connection to each host, and one to each jump host for all that lie behind it."""

import asyncio
import collections
import concurrent.futures
import contextlib
import functools
import random
import resource
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Self, TypeVar

import asyncssh

from collector.ssh.errors import Busy, SshError, Transient
from collector.ssh.hosts import Host
from collector.ssh.login import log_in
from collector.ssh.options import Options
from collector.ssh.remote import Remote, Result, TimedOut
from collector.ssh.routes import Route, Router
from collector.ssh.sudo import SudoPassword

__all__ = ["Options", "Pool", "Remote", "Result", "SshError", "TimedOut"]

T = TypeVar("T")
Connection = asyncssh.SSHClientConnection

_MOST_LOGINS = 6  # To one sshd, which starts to drop them at 10, other people's included.
_MOST_KEPT = 768  # Each costs a jump host's sshd one of its files, of which it usually has 1,024.
_JUMP_HOST_REST = 30
"""Seconds for which a jump host that could not be reached is not tried again."""


class Pool:
    def __init__(self, options: Options | None = None) -> None:
        self.options = options = options or Options()
        self._router = Router(options)
        self._remotes: dict[Host, Remote] = {}
        self._routes: dict[Host, Route] = {}
        self._users: dict[Route, set[Host | None]] = collections.defaultdict(set)
        """Two names may lead to one connection. None stands for the hosts behind a jump host."""
        self._connections: dict[Route, asyncio.Task[Connection]] = {}
        self._failed_at: dict[Route, float] = {}
        self._logins: dict[object, asyncio.Semaphore] = collections.defaultdict(
            lambda: asyncio.Semaphore(_MOST_LOGINS)
        )
        self._terminal = asyncio.Lock()
        self._password = SudoPassword(lambda: self._ask(options.sudo_password or (lambda: None)))

    async def __aenter__(self) -> Self:
        # The usual limit of 1,024 files is fewer than a large fleet's connections.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 17)), hard))
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = list(self._connections.values())
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        connections = {
            route: outcome
            for route, outcome in zip(self._connections, outcomes, strict=True)
            if isinstance(outcome, Connection)
        }
        self._connections.clear()
        while connections:  # Each host before the jump host that carries it.
            carriers = {route.via for route in connections}
            ends = [connections.pop(route) for route in list(connections) if route not in carriers]
            for connection in ends:
                connection.close()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(5):
                    await asyncio.gather(*(connection.wait_closed() for connection in ends))

    async def connect(self, host: Host) -> Remote:
        """The same Remote each time, until it is hung up on. Raises SshError."""
        if host not in self._remotes:
            route = self._routes[host] = self._router.route(host)
            self._users[route].add(host)
            connection = functools.partial(self._connection, route)
            await connection()
            self._remotes.setdefault(host, Remote(host, connection, self._password))
        return self._remotes[host]

    async def each(
        self,
        hosts: Iterable[Host],
        function: Callable[[Remote], Awaitable[T]],
        *,
        on_error: Callable[[Host, SshError], None] | None = None,
        hang_up: bool = False,
    ) -> dict[Host, T | SshError]:
        """What `function` returned for each host, or the SshError that stopped it, in the order given.

        Any other exception is a bug. It is raised once every other host has finished. `hang_up` is for a
        last visit: each open connection costs a jump host one of its limited files.
        """
        slots = asyncio.Semaphore(self.options.parallel)

        async def visit(host: Host) -> T | SshError:
            async with slots:
                try:
                    return await function(await self.connect(host))
                except SshError as error:
                    if on_error:
                        on_error(host, error)
                    return error.with_traceback(None)  # Whose frames hold the command's output.
                finally:
                    if hang_up:
                        self._hang_up(host)

        visits = {host: asyncio.create_task(visit(host)) for host in dict.fromkeys(hosts)}
        await asyncio.gather(*visits.values(), return_exceptions=True)
        return {host: task.result() for host, task in visits.items()}

    def rest(self, host: Host) -> None:
        """For between two commands. The connection stays, unless a jump host is carrying too many."""
        route = self._routes.get(host)
        if route and (route.via or route.proxied) and len(self._connections) > _MOST_KEPT:
            self._hang_up(host)

    def _hang_up(self, host: Host) -> None:
        if self._remotes.pop(host, None):
            route = self._routes.pop(host)
            self._users[route].remove(host)
            task = self._connections[route]
            if not self._users[route] and task.done() and not task.exception():
                self._connections.pop(route).result().close()

    async def _connection(self, route: Route, *, jump: bool = False) -> Connection:
        task = self._connections.get(route)
        if task is None or (task.done() and self._is_spent(route, task, jump)):
            task = self._connections[route] = asyncio.create_task(self._dial(route, jump))
        return await asyncio.shield(task)  # Others may be waiting for it too.

    def _is_spent(self, route: Route, task: asyncio.Task[Connection], jump: bool) -> bool:
        error = task.exception()
        if error is None:
            return task.result().is_closed()
        rested = time.monotonic() - self._failed_at.get(route, 0) > _JUMP_HOST_REST
        return not jump or (isinstance(error, Transient) and rested)

    async def _dial(self, route: Route, jump: bool) -> Connection:
        ask = self._answer if jump and self.options.ask else None
        # ProxyCommands most likely all lead to one jump host.
        server = "ProxyCommand" if route.proxied else (route.via, route.address, route.port)
        attempt = 0
        while True:
            tunnel = await self._tunnel(route.via) if route.via else None
            try:
                async with self._logins[server]:
                    return await log_in(route, tunnel, self.options, ask)
            except Transient as error:
                if attempt >= (self.options.retries if isinstance(error, Busy) else 1):
                    self._failed_at[route] = time.monotonic()
                    raise
            await asyncio.sleep(2**attempt * random.uniform(0.25, 0.75))
            attempt += 1

    async def _tunnel(self, route: Route) -> Connection:
        self._users[route].add(None)
        try:
            return await self._connection(route, jump=True)
        except SshError as error:
            raise type(error)(f"jump host {route.name}: {error}") from None

    async def _answer(self, prompt: str) -> str | None:
        ask = self.options.ask
        return await self._ask(functools.partial(ask, prompt)) if ask else None

    async def _ask(self, question: Callable[[], str | None]) -> str | None:
        """In a daemon thread, so that connections stay alive meanwhile and Ctrl-C need not wait for it."""
        answer: concurrent.futures.Future[str | None] = concurrent.futures.Future()

        def wait() -> None:
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(question())
                except Exception as error:  # noqa: BLE001 - raised again in the task that asked
                    answer.set_exception(error)

        async with self._terminal:
            threading.Thread(target=wait, daemon=True).start()
            return await asyncio.wrap_future(answer)
