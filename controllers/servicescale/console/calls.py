"""The calls that a cluster's pod templates reveal, from which a plan warns of undeclared dependencies."""

import asyncio
import math
from typing import NamedTuple

from servicescale.operations.dependencies.calls import CallGraph
from servicescale.operations.failover import undeclared
from servicescale.operations.reporting import Reporter
from servicescale.runtime.client import Api
from servicescale.runtime.clock import Clock

# Services and workloads are listed, since a watch would keep every template in memory. Plans in between share a list.
MAX_CALLS_AGE_SECONDS = 60
_MAX_READ_SECONDS = 10


class FoundCalls(NamedTuple):
    # None if they could not be read.
    graph: CallGraph | None
    warnings: list[str]


class CallCache:
    def __init__(self, api: Api, clock: Clock) -> None:
        self._api = api
        self._clock = clock
        self._found = FoundCalls(None, [])
        self._expires_at = -math.inf

    async def read(self) -> FoundCalls:
        if self._clock.monotonic() >= self._expires_at:
            self._found = await self._list_calls()
            self._expires_at = self._clock.monotonic() + MAX_CALLS_AGE_SECONDS
        return self._found

    async def _list_calls(self) -> FoundCalls:
        warnings: list[str] = []
        try:
            async with asyncio.timeout(_MAX_READ_SECONDS):
                graph = await undeclared.read_calls(self._api, Reporter(info=lambda _: None, warn=warnings.append))
        except TimeoutError:
            return FoundCalls(None, [f"undeclared dependencies are not checked: no answer in {_MAX_READ_SECONDS} s"])
        return FoundCalls(graph, warnings)
