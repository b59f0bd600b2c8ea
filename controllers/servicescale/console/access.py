"""Who may see the console, and what a browser may do with its pages."""

import secrets
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

HOST = "127.0.0.1"
TOKEN_PARAMETER = "token"

# Any other name that resolves to loopback is DNS rebinding.
_HOST_NAMES = (HOST, "localhost")
_COOKIE = "servicescale-console"
_TOKEN_BYTES = 32
_PREFIX_BYTES = 8

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_SECURITY_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class ConsoleAccess:
    """The token comes once in the URL, and from then on in a cookie, so that it stays out of links and off the screen.

    A browser sends a host's cookies to all of its ports. The cookie is therefore limited to a random path, under which
    all pages are served: a server on another port cannot guess that path, and another console has a path of its own.
    """

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(_TOKEN_BYTES)
        self.prefix = f"/{secrets.token_hex(_PREFIX_BYTES)}/"
        self._single_use_token: str | None = None

    def create_single_use_token(self) -> str:
        """Return a token for a browser's command line, which the machine's other users can read."""
        self._single_use_token = secrets.token_urlsafe(_TOKEN_BYTES)
        return self._single_use_token

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not _is_loopback_host(request.headers.get("Host", "")):
            return _refuse(f"The console answers only as {' or '.join(_HOST_NAMES)}.")
        if self._redeem(request.query.get(TOKEN_PARAMETER, "")):
            response = await handler(request)
            # With Strict, a link to a page would be refused when it is followed from a chat or a ticket.
            response.set_cookie(_COOKIE, self.token, path=self.prefix, httponly=True, samesite="Lax")
            return response
        if _is_equal(request.cookies.get(_COOKIE, ""), self.token):
            return await handler(request)
        return _refuse("The console needs its token. Open the URL that `servicescale ui` printed when it last started.")

    def _redeem(self, token: str) -> bool:
        if self._single_use_token and _is_equal(token, self._single_use_token):
            self._single_use_token = None
            return True
        return _is_equal(token, self.token)


async def add_security_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SECURITY_HEADERS)


def _is_loopback_host(header: str) -> bool:
    """Any port will do, so that the console works through `ssh -L`."""
    name, colon, port = header.lower().partition(":")
    return name in _HOST_NAMES and (port.isdecimal() or not colon)


def _is_equal(given: str, secret: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, secret)


def _refuse(message: str) -> web.Response:
    return web.Response(status=HTTPStatus.FORBIDDEN, text=f"{message}\n")
