"""The HTTP server, on the collector's event loop. All that takes time is done on threads."""

import asyncio
import contextlib
import gzip
import ipaddress
import logging
import socket
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from http import HTTPStatus
from importlib.resources import files

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from sqlalchemy import Connection

from collector.exporter.exporter import Exporter
from collector.exporter.exposition import CONTENT_TYPE
from collector.server.core import Core
from collector.web import access
from collector.web.delivery import Deliveries, Reply, accepts_gzip
from collector.web.pages import findings, fleet, job, node, run, runs
from collector.web.rendering import render, root_of
from collector.web.visit import Redirect, Refusal, View, Visit
from rackproof.names import join_address
from rackproof.state import StateError

_PAGES: dict[str, Callable[[Visit], View]] = {
    "/": fleet.page,
    "/findings": findings.page,
    "/nodes": node.find,
    "/nodes/{node}": node.page,
    "/runs": runs.page,
    "/runs/{run}": run.page,
    "/runs/{run}/jobs/{job}": job.page,
}
_ASSETS = {
    "/static/page.css": ("collector.web", "static/page.css", "text/css"),
    "/static/charts.css": ("collector.reports", "templates/charts.css", "text/css"),
    "/static/refresh.js": ("collector.web", "static/refresh.js", "text/javascript"),
    "/static/icon.svg": ("collector.web", "static/icon.svg", "image/svg+xml"),
}
# They share their threads with uploads, and the interpreter with the event loop.
_PAGES_AT_ONCE = 2

log = logging.getLogger(__name__)
# A malformed request is answered with 400, and is no reason for a traceback in the collector's log.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


@dataclass(frozen=True)
class Listening:
    address: str
    needs_credential: bool


@contextlib.asynccontextmanager
async def serve_http(address: tuple[str, int], core: Core) -> AsyncIterator[Listening]:
    with _bind(address) as listener:
        bound, port = listener.getsockname()[:2]
        is_wide = not ipaddress.ip_address(bound).is_loopback
        runner = web.AppRunner(
            _Site(core, address[0], is_wide=is_wide).application(),
            access_log=None,
            logger=log,
            keepalive_timeout=75,
            shutdown_timeout=0.2,
        )
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield Listening(join_address(address[0], port), is_wide)
        finally:
            await runner.cleanup()


def _bind(address: tuple[str, int]) -> socket.socket:
    try:
        found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
        family, *_, resolved = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return socket.create_server(resolved, family=family, dualstack_ipv6=resolved[0] == "::")
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise StateError(
            f"cannot listen on {join_address(*address)}: {cause}. Choose another --http."
        ) from None


class _Site:
    def __init__(self, core: Core, host: str, *, is_wide: bool) -> None:
        self._core, self._host, self._is_wide = core, host, is_wide
        self._exporter, self._deliveries = Exporter(core), Deliveries()
        # A scrape has a queue of its own, so that it never waits for pages.
        self._scraping, self._rendering = asyncio.Semaphore(1), asyncio.Semaphore(_PAGES_AT_ONCE)

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._guard])
        application.router.add_get("/metrics", self._metrics)
        for path, (package, name, kind) in _ASSETS.items():
            body = files(package).joinpath(name).read_bytes()
            application.router.add_get(path, self._asset(Reply(body, f"{kind}; charset=utf-8")))
        for path, page in _PAGES.items():
            application.router.add_get(path, self._page(page))
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._admit(request)
            return await handler(request)
        except Redirect as redirect:
            location = root_of(request.rel_url.raw_path) + redirect.target
            reply = Reply(b"", "text/plain", HTTPStatus.FOUND, {"Location": location})
        except Refusal as refusal:
            reply = _refused(request, refusal)
        except StateError as error:
            log.warning("%s", error)
            why = "The collector cannot read its database. Its log says why."
            reply = _refused(request, Refusal(HTTPStatus.SERVICE_UNAVAILABLE, why))
        except web.HTTPNotFound:
            reply = _not_found(request)
        except web.HTTPMethodNotAllowed:
            why = "This page is read-only. Changes are made with the collector command."
            reply = _refused(request, Refusal(HTTPStatus.METHOD_NOT_ALLOWED, why, {"Allow": "GET, HEAD"}))
        return await self._deliveries.send(request, reply)

    def _admit(self, request: web.Request) -> None:
        host = request.headers.get("Host")
        is_proxied = access.is_proxied(host)
        if not (self._is_wide or is_proxied):
            access.check_host(host, self._host)
        elif request.path not in _ASSETS and (is_proxied or request.path != "/metrics"):
            access.check_credential(request.headers.get("Authorization"), self._core.credentials)

    async def _metrics(self, request: web.Request) -> web.StreamResponse:
        compress = accepts_gzip(request)
        async with _turn(self._scraping, request):
            body = await asyncio.to_thread(self._exporter.render, compress=compress)
        return await self._deliveries.send(
            request, Reply(body, CONTENT_TYPE, headers=_GZIP if compress else {})
        )

    def _asset(self, reply: Reply) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            return await self._deliveries.send(request, reply)

        return handle

    def _page(self, page: Callable[[Visit], View]) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            path, compress = request.rel_url.raw_path, accepts_gzip(request)
            parts, query = dict(request.match_info), dict(request.query)

            def build(connection: Connection) -> Reply:
                view = page(Visit(self._core, connection, parts, query, time.time()))
                return _reply(render(view, path), _HTML, compress)

            async with _turn(self._rendering, request):
                reply = await self._core.read(build)
            return await self._deliveries.send(request, reply)

        return handle


_HTML = "text/html; charset=utf-8"
_GZIP = {"Content-Encoding": "gzip"}


@contextlib.asynccontextmanager
async def _turn(queue: asyncio.Semaphore, request: web.Request) -> AsyncIterator[None]:
    async with queue:
        if request.transport is None:
            raise Refusal(HTTPStatus.REQUEST_TIMEOUT, "The client left while it waited.")
        yield


def _reply(body: bytes, kind: str, compress: bool) -> Reply:
    if compress:
        return Reply(gzip.compress(body, compresslevel=1), kind, headers=_GZIP)
    return Reply(body, kind)


def _not_found(request: web.Request) -> Reply:
    path = request.rel_url.raw_path
    if path.endswith("/") and (target := path.strip("/")):
        query = request.rel_url.raw_query_string
        location = root_of(path) + target + (f"?{query}" if query else "")
        return Reply(b"", "text/plain", HTTPStatus.FOUND, {"Location": location})
    return _refused(request, Refusal(HTTPStatus.NOT_FOUND, "There is no such page."))


def _refused(request: web.Request, refusal: Refusal) -> Reply:
    view = View("refusal.html", refusal.status.phrase, {"message": refusal.message})
    return Reply(render(view, request.rel_url.raw_path), _HTML, refusal.status, refusal.headers)
