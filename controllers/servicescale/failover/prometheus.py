"""Instant queries to the one Prometheus that `run --prometheus-url` names."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

import aiohttp
import orjson
from yarl import URL

from servicescale.api.errors import InputError

# A gate compares a few aggregates. A larger reply is a query that lacks its `sum`, and must not fill our memory.
MAX_REPLY_BYTES = 2**20
MAX_QUERY_SECONDS = 5


class PrometheusSeries(NamedTuple):
    labels: Mapping[str, str]
    value: float


class QueryResult(NamedTuple):
    series: Sequence[PrometheusSeries]
    warnings: Sequence[str] = ()
    """Why the result may lack series, as when one of several stores did not answer."""


class QueryError(Exception):
    """A query has no usable answer. The message never holds the URL, which may have a password."""


QueryFunction = Callable[[str], Awaitable[QueryResult]]


def parse_prometheus_url(text: str) -> URL:
    error = InputError("--prometheus-url must be an http or https address, such as http://prometheus.monitoring:9090")
    try:
        url = URL(text)
    except ValueError:
        raise error from None
    if url.scheme not in ("http", "https") or not url.host:
        raise error
    return url


async def query_prometheus(base_url: URL | None, query: str) -> QueryResult:
    if base_url is None:
        raise QueryError("the failover controller runs without --prometheus-url")
    url = (base_url / "api/v1/query").with_query(base_url.query)
    params = {"query": query, "timeout": f"{MAX_QUERY_SECONDS}s"}
    # Without compression, the limit on the reply is a limit on memory too.
    session = aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(total=MAX_QUERY_SECONDS),
        headers={"Accept-Encoding": "identity"},
        auto_decompress=False,
    )
    try:
        # A redirect would send the query to an address that the operator did not choose.
        async with session, session.get(url, params=params, allow_redirects=False) as response:
            return parse_reply(response.status, await _read_body(response))
    except TimeoutError:
        raise QueryError(f"Prometheus did not answer within {MAX_QUERY_SECONDS} s") from None
    except aiohttp.ClientConnectionError as error:
        raise QueryError(f"cannot reach Prometheus: {error}") from None
    except aiohttp.ClientError:
        raise QueryError("the reply from Prometheus is cut short, or is not HTTP") from None


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise QueryError("the reply is larger than 1 MiB; aggregate the query, as with max() or sum()")
    return bytes(body)


def parse_reply(status: int, body: bytes) -> QueryResult:
    try:
        reply = orjson.loads(body)
        if status != HTTPStatus.OK or reply["status"] != "success":
            raise QueryError(f"Prometheus refused the query: {reply['error']}")
        series = _parse_series(reply["data"]["resultType"], reply["data"]["result"])
        # Those that begin with "PromQL" are advice on the query, and say nothing of missing data.
        warnings = [warning for warning in reply.get("warnings") or () if not warning.startswith("PromQL")]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise QueryError(f"the reply (HTTP {status}) is not a query result; check --prometheus-url") from None
    return QueryResult(series, warnings)


def _parse_series(result_type: str, result: Any) -> list[PrometheusSeries]:
    if result_type == "scalar":
        return [PrometheusSeries({}, float(result[1]))]
    if result_type != "vector":
        raise QueryError(f"the query gives a {result_type}, and a gate needs a scalar or an instant vector")
    if any("histogram" in sample for sample in result):
        raise QueryError("the query gives a histogram; take a number from it, as with histogram_quantile()")
    return [PrometheusSeries(dict(sample["metric"]), float(sample["value"][1])) for sample in result]
