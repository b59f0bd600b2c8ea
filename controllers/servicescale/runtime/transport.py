"""How a request reaches the API server. Tests put an in-memory server in place of HTTP."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import NamedTuple, Protocol

import aiohttp
from yarl import URL

from servicescale.runtime.credentials import Credentials
from servicescale.runtime.errors import ApiError

_CONNECT_SECONDS = 5

# Is given the `Date` of a successful reply, and the seconds since its request was sent.
DateHandler = Callable[[datetime, float], None]


class ApiRequest(NamedTuple):
    method: str
    # Already escaped.
    path: str
    params: Mapping[str, str]
    user_agent: str
    body: bytes | None = None
    content_type: str = ""
    # The limit on the whole exchange, for every request but a watch.
    total_seconds: float | None = None
    # The limit on the silence between two chunks, for a watch.
    idle_seconds: float | None = None
    on_date: DateHandler | None = None


class ResponseBody(Protocol):
    async def read(self) -> bytes: ...

    def iter_any(self) -> AsyncIterator[bytes]: ...


# Yields the body of a successful response. Raises ApiError for any other response, and OSError or
# aiohttp.ClientError if there is none.
Transport = Callable[[Credentials, ApiRequest], AbstractAsyncContextManager[ResponseBody]]


@asynccontextmanager
async def send_over_http(credentials: Credentials, request: ApiRequest) -> AsyncIterator[ResponseBody]:
    # Compression costs the API server more than it saves inside a cluster.
    headers = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": request.user_agent}
    if request.content_type:
        headers["Content-Type"] = request.content_type
    timeout = aiohttp.ClientTimeout(
        total=request.total_seconds, sock_connect=_CONNECT_SECONDS, sock_read=request.idle_seconds
    )
    # A 401 means that nothing was done, so any request may be repeated once with fresh credentials.
    for may_refresh in (True, False):
        if token := await credentials.get_auth_header():
            headers["Authorization"] = token
        url = URL(credentials.server + request.path, encoded=True).with_query(request.params)
        sent_at = time.monotonic()
        async with credentials.session.request(
            request.method,
            url,
            data=request.body,
            headers=[*headers.items(), *credentials.impersonation],
            timeout=timeout,
            allow_redirects=False,
            **credentials.route,
        ) as response:
            if response.status == 401 and may_refresh:
                credentials.reject(sent_at)
                continue
            if response.status >= 300:
                retry_after = response.headers.get("Retry-After", "")
                raise ApiError.from_response(response.status, await response.read(), retry_after)
            if request.on_date and (date := _parse_date(response.headers.get("Date", ""))):
                request.on_date(date, time.monotonic() - sent_at)
            yield response.content
            return


@lru_cache(maxsize=1)
def _parse_date(header: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(header)
    except ValueError:
        return None
    return date if date.tzinfo else None
