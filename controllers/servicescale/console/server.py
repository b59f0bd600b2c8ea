"""The HTTP server: it listens on loopback, and answers only GET."""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path

from aiohttp import web

from servicescale.api.errors import UserError
from servicescale.console.access import HOST, TOKEN_PARAMETER, ConsoleAccess, add_security_headers
from servicescale.console.links import Links
from servicescale.console.pages import failover, federation, overview, service, services, what_if
from servicescale.console.pages.request import PageContent, PageNotFoundError, PageRequest
from servicescale.console.rendering import render_template
from servicescale.console.watches import WatchedCluster
from servicescale.runtime.client import connect
from servicescale.runtime.clock import SYSTEM_CLOCK, Clock
from servicescale.runtime.credentials import find_kubeconfigs
from servicescale.runtime.tasks import Tasks

BuildPage = Callable[[PageRequest], Awaitable[PageContent]]

_PAGES: dict[str, BuildPage] = {
    "": overview.build_page,
    "failover": failover.build_page,
    "services": services.build_page,
    "service": service.build_page,
    "what-if": what_if.build_page,
    "federation": federation.build_page,
}
_USER_AGENT = "servicescale-ui"
_STATIC_DIRECTORY = Path(__file__).parent / "static"


class PageRenderer:
    def __init__(self, clusters: Sequence[WatchedCluster], links: Links, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clusters = clusters
        self._links = links
        self._clock = clock

    async def render(self, path: str, query: dict[str, str]) -> tuple[HTTPStatus, str]:
        request = PageRequest(self._clusters, query, self._clock.now())
        status = HTTPStatus.OK
        try:
            if path not in _PAGES:
                raise PageNotFoundError("There is no such page.")
            content = await _PAGES[path](request)
        except PageNotFoundError as error:
            status = HTTPStatus.NOT_FOUND
            content = PageContent("not_found.html", {"message": str(error)})
        shared_values = {
            "request": request,
            "now": request.now,
            "own_url": self._links.build_url(path, **{**query, **(content.subject or {})}),
            "has_federation": any(cluster.caches.has_federation for cluster in self._clusters if cluster.caches),
        }
        return status, render_template(content.template, {**content.values, **shared_values}, self._links)


@dataclass(frozen=True, slots=True)
class RunningConsole:
    port: int
    access: ConsoleAccess

    @property
    def url(self) -> str:
        return self._build_url(self.access.token)

    def create_single_use_url(self) -> str:
        return self._build_url(self.access.create_single_use_token())

    def _build_url(self, token: str) -> str:
        return f"http://{HOST}:{self.port}/?{TOKEN_PARAMETER}={token}"


@asynccontextmanager
async def run_console(kubeconfig: str | None, contexts: Sequence[str], port: int) -> AsyncIterator[RunningConsole]:
    """Watch the clusters and serve their pages until the block ends. With port 0, the system picks a free one."""
    read_config_version = partial(_read_modification_times, find_kubeconfigs(kubeconfig))
    clusters = [
        WatchedCluster(name, partial(connect, kubeconfig, name, _USER_AGENT), read_config_version) for name in contexts
    ]
    tasks = Tasks()
    async with serve(clusters, kubeconfig, port) as console:
        try:
            for cluster in clusters:
                tasks.start(f"connection to {cluster.name}", cluster.run())
            yield console
        finally:
            await tasks.close()


def _read_modification_times(files: Sequence[Path]) -> list[int | None]:
    times: list[int | None] = []
    for file in files:
        try:
            times.append(file.stat().st_mtime_ns)
        except OSError:
            times.append(None)
    return times


@asynccontextmanager
async def serve(clusters: Sequence[WatchedCluster], kubeconfig: str | None, port: int) -> AsyncIterator[RunningConsole]:
    access = ConsoleAccess()
    renderer = PageRenderer(clusters, Links(access.prefix, kubeconfig))
    app = web.Application(middlewares=[access.guard])
    app.on_response_prepare.append(add_security_headers)
    app.router.add_static(f"{access.prefix}static", _STATIC_DIRECTORY)
    app.router.add_get(access.prefix + "{page:[^/]*}", partial(_handle_page, renderer))
    app.router.add_get("/", partial(_handle_page, renderer))
    # An access log would hold the token.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, HOST, port).start()
        except OSError as error:
            raise UserError(f"cannot listen on {HOST}:{port}: {error.strerror}; choose another --port") from error
        yield RunningConsole(runner.addresses[0][1], access)
    finally:
        await runner.cleanup()


async def _handle_page(renderer: PageRenderer, request: web.Request) -> web.Response:
    query = {name: value for name, value in request.query.items() if name != TOKEN_PARAMETER}
    status, html = await renderer.render(request.match_info.get("page", ""), query)
    # A context's name comes from the command line, and so may hold a lone surrogate.
    body = html.encode(errors="replace")
    headers = {"ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return web.Response(status=HTTPStatus.NOT_MODIFIED, headers=headers)
    return web.Response(status=status, body=body, content_type="text/html", charset="utf-8", headers=headers)
