"""The real server on loopback, with no cluster."""

import asyncio
from urllib.parse import urlsplit

import aiohttp
import psutil
import pytest

from servicescale.api.errors import UserError
from servicescale.console.server import serve


def run_with_console(check):
    async def run():
        async with serve([], None, 0) as console, aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:

            async def send(url, method="GET", **headers):
                absolute = url if url.startswith("http") else f"http://127.0.0.1:{console.port}{url}"
                async with session.request(method, absolute, headers=headers, allow_redirects=False) as response:
                    response.body = await response.text()
                    return response

            await check(console, send)

    asyncio.run(run())


def test_nothing_is_served_without_the_token():
    async def check(console, send):
        prefix = console.access.prefix
        for path in ("/", "/?token=", "/?token=wrong", "/?token=%C3%A9", prefix, f"{prefix}static/console.js", "/x"):
            response = await send(path, Cookie="servicescale-console=wrong")
            assert response.status == 403, path
            assert prefix not in response.body
            assert not response.cookies

    run_with_console(check)


def test_the_token_moves_to_a_cookie_that_other_ports_do_not_get():
    async def check(console, send):
        assert urlsplit(console.url).hostname == "127.0.0.1"
        response = await send(console.url)
        assert response.status == 200
        assert console.access.token not in response.body
        [cookie] = response.cookies.values()
        assert (cookie["path"], cookie["httponly"], cookie["samesite"]) == (console.access.prefix, True, "Lax")
        assert len(cookie["path"]) > 16

        header = f"{cookie.key}={cookie.value}"
        for page in ("", "static/console.js", "static/console.css", "static/icon.svg"):
            response = await send(console.access.prefix + page, Cookie=header)
            assert response.status == 200, page
            assert response.headers["Referrer-Policy"] == "no-referrer"
            assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
            assert "unsafe" not in response.headers["Content-Security-Policy"]
        assert (await send(f"{console.access.prefix}absent", Cookie=header)).status == 404
        assert (await send(console.access.prefix, "POST", Cookie=header)).status == 405

    run_with_console(check)


def test_it_listens_on_loopback_only():
    async def check(console, _send):
        listeners = [entry for entry in psutil.Process().net_connections() if entry.status == psutil.CONN_LISTEN]
        assert [entry.laddr.ip for entry in listeners if entry.laddr.port == console.port] == ["127.0.0.1"]

    run_with_console(check)


def test_only_loopback_names_are_answered():
    expected = {
        "localhost:9000": 200,
        "127.0.0.1": 200,
        "console.example": 403,
        "localhost.example:80": 403,
        "127.0.0.1:80@console.example": 403,
    }

    async def check(console, send):
        assert {host: (await send(console.url, Host=host)).status for host in expected} == expected

    run_with_console(check)


def test_the_url_for_a_browser_works_once():
    async def check(console, send):
        url = console.create_single_use_url()
        assert console.access.token not in url
        assert [(await send(url)).status for _ in range(2)] == [200, 403]

    run_with_console(check)


def test_an_unchanged_page_is_not_sent_again():
    async def check(console, send):
        etag = (await send(console.url)).headers["ETag"]
        assert (await send(console.url, **{"If-None-Match": etag})).status == 304

    run_with_console(check)


def test_a_port_in_use_is_named():
    async def check(console, _send):
        with pytest.raises(UserError, match=f"cannot listen on 127.0.0.1:{console.port}"):
            async with serve([], None, console.port):
                pass

    run_with_console(check)
