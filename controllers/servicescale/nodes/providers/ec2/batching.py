"""Many callers' requests as few calls. EC2's rate limits are per account, and launches need their share."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, TypeVar

from servicescale.runtime.clock import Clock
from servicescale.runtime.tasks import cancel

T = TypeVar("T")

# EC2's limit on the filter values of one call.
MAX_BATCH_SIZE = 200
_MIN_INTERVAL_SECONDS = 1


class CallRateLimiter:
    """Lets one call through each second, in the order of arrival."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._next_call_at = clock.monotonic()
        self._lock = asyncio.Lock()

    async def wait(self) -> None:
        async with self._lock:
            await self._clock.sleep(max(0, self._next_call_at - self._clock.monotonic()))
            self._next_call_at = self._clock.monotonic() + _MIN_INTERVAL_SECONDS


class RequestBatcher(Generic[T]):
    """Sends in one call all the keys that are submitted while that call waits for the rate limiter."""

    def __init__(self, send: Callable[[list[str]], Awaitable[Mapping[str, T]]], limiter: CallRateLimiter) -> None:
        self._send = send
        self._limiter = limiter
        self._open_keys: set[str] = set()
        self._open_call: asyncio.Task[Mapping[str, T]] | None = None
        self._calls: set[asyncio.Task[Mapping[str, T]]] = set()

    async def submit(self, key: str) -> T | None:
        """Return the key's part of the reply to a call that starts after this moment, or raise that call's error."""
        if self._open_call is None or len(self._open_keys) >= MAX_BATCH_SIZE:
            self._open_keys = set()
            self._open_call = asyncio.create_task(self._wait_and_send(self._open_keys))
            self._calls.add(self._open_call)
            self._open_call.add_done_callback(self._calls.discard)
        self._open_keys.add(key)
        # One caller's cancellation must not end the call for the others.
        reply = await asyncio.shield(self._open_call)
        return reply.get(key)

    async def close(self) -> None:
        await cancel(self._calls)
        self._open_call = None

    async def _wait_and_send(self, keys: set[str]) -> Mapping[str, T]:
        await self._limiter.wait()
        if keys is self._open_keys:
            self._open_call = None
        return await self._send(sorted(keys))
