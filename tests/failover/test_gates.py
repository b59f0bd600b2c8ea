"""What each answer from Prometheus means for a gate."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from servicescale.api.errors import InputError
from servicescale.api.failover import Gate
from servicescale.failover import gates, prometheus
from servicescale.failover.prometheus import QueryError

GATE = Gate(name="errors", query="errors", min=0, max=1)


def vector(*values, **more):
    result = [{"metric": {"pod": f"p{index}"}, "value": [0, value]} for index, value in enumerate(values)]
    return {"status": "success", "data": {"resultType": "vector", "result": result}} | more


@pytest.mark.parametrize(
    ("reply", "state", "value", "message"),
    [
        (vector("0", "1"), "Passing", 0, ""),
        (vector("0.5", "0.9"), "Passing", 0.9, ""),
        (vector("0.5", "2"), "Failing", 2, '2 for {pod="p1"} is above the maximum of 1'),
        (vector("-3", "2"), "Failing", -3, "below the minimum of 0, and 1 more series is out of bounds"),
        (vector("+Inf"), "Failing", None, "inf for"),
        (vector("NaN", "2"), "Failing", 2, "above the maximum"),
        (vector("0.5", "NaN"), "Unknown", None, 'the result for {pod="p1"} is NaN'),
        (vector(), "Unknown", None, "the query has no result"),
        (vector("0.5", warnings=["store b is down"]), "Unknown", None, "may be partial: store b is down"),
        (vector("0.5", warnings=["PromQL info: not a counter"]), "Passing", 0.5, ""),
    ],
)
def test_the_state_of_a_gate(reply, state, value, message):
    status = gates.evaluate_gate(GATE, prometheus.parse_reply(200, json.dumps(reply).encode()))
    assert (status.state, status.value) == (state, value)
    assert message in status.message


@pytest.mark.parametrize("reply", ["<html>", "[]", "null", '{"status": "success"}', json.dumps(vector("many"))])
def test_a_reply_that_is_no_query_result_is_named(reply):
    with pytest.raises(QueryError, match="is not a query result"):
        prometheus.parse_reply(200, reply.encode())


@pytest.mark.parametrize("text", ["prometheus:9090", "ftp://prometheus", "http://", "http://a:port"])
def test_a_bad_address_is_refused(text):
    with pytest.raises(InputError, match="--prometheus-url"):
        prometheus.parse_prometheus_url(text)


async def hang(_):
    await asyncio.Event().wait()


async def send_without_end(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b" " * 2**16)
        await asyncio.sleep(0)


async def redirect(request):
    return (
        web.json_response(vector("0"))
        if request.path == "/moved"
        else web.Response(status=302, headers={"Location": "/moved"})
    )


@asynccontextmanager
async def serve(handler):
    async with RawTestServer(handler, host="127.0.0.1") as server:
        yield server.make_url("/").with_user("ana").with_password("secret")


@pytest.mark.parametrize(
    ("handler", "seconds", "message"),
    [(hang, 0.05, "did not answer within"), (send_without_end, 60, "larger than 1 MiB"), (redirect, 60, "HTTP 302")],
)
def test_a_server_that_misbehaves_gives_no_answer(monkeypatch, handler, seconds, message):
    async def ask():
        async with serve(handler) as url:
            await prometheus.query_prometheus(url, "up")

    monkeypatch.setattr(prometheus, "MAX_QUERY_SECONDS", seconds)
    with pytest.raises(QueryError, match=message) as error:
        asyncio.run(ask())
    assert "secret" not in str(error.value)
