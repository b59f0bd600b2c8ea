"""The work queue: each key at most once, most urgent first, and never with two workers at a time."""

import asyncio
import heapq
import itertools
import random
from collections import Counter, deque
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

from servicescale.runtime.shares import Turn, WorkerShares, get_tenant

K = TypeVar("K", bound=Hashable)

_MIN_BACKOFF_SECONDS = 0.05
# Far below client-go's 1000 s: after an outage, a failover cannot wait for backoffs to run out.
_MAX_BACKOFF_SECONDS = 15.0
# Enough to pass the maximum, and few enough never to overflow.
_MAX_DOUBLINGS = 20


class _WakeUp(NamedTuple):
    due: float
    priority: int
    handle: asyncio.TimerHandle


class WorkQueue(Generic[K]):
    """A lower priority number is served first; equals are served in order of arrival.

    Slow and failing keys get only their share of the `workers`, whatever their priority.

    Delays are timers of the running event loop, whose time is the clock's monotonic time.
    """

    def __init__(self, workers: int = 1) -> None:
        # Entries are (priority, arrival number, key).
        self._heap: list[tuple[int, int, K]] = []
        # The live heap entry of each waiting key. The key's other entries are skipped when they are popped.
        self._waiting: dict[K, tuple[int, int, K]] = {}
        # Keys with a worker, and their priority if they have been added again since.
        self._working: dict[K, int | None] = {}
        self._wake_ups: dict[K, _WakeUp] = {}
        self._failures: dict[K, int] = {}
        # The failures that held a worker for long. Only these limit a key to the retries' share.
        self._costly_failures: dict[K, int] = {}
        self._getters: deque[asyncio.Future[None]] = deque()
        self._arrivals = itertools.count()
        self._working_by_tenant = Counter[str]()
        self._shares = WorkerShares[K](workers, self._working_by_tenant)

    def __len__(self) -> int:
        """The number of keys that are waiting for a worker."""
        return len(self._waiting) + len(self._shares.deferred)

    @property
    def scheduled(self) -> int:
        """The number of keys with a timed wake-up."""
        return len(self._wake_ups)

    def add(self, key: K, priority: int = 0, delay: float = 0) -> None:
        """Ask for `key` to be worked on, now or after `delay` seconds. The earliest and most urgent request wins."""
        if delay > 0:
            self._add_later(key, priority, delay)
        elif key in self._working:
            earlier = self._working[key]
            self._working[key] = priority if earlier is None else min(earlier, priority)
        elif turn := self._shares.deferred.get(key):
            if priority < turn.priority:
                del self._shares.deferred[key]
                self._push(key, priority, next(self._arrivals))
        elif key not in self._waiting or priority < self._waiting[key][0]:
            self._push(key, priority, next(self._arrivals))

    async def get(self) -> tuple[K, int]:
        """Wait for a key and its priority. Call `done` afterwards.

        This drops the key's timed wake-up, since the work is about to show whether one is still needed.
        """
        while True:
            while not self._waiting:
                await self._wait_for_key()
            entry = heapq.heappop(self._heap)
            priority, arrival, key = entry
            if self._waiting.get(key) is not entry:
                continue
            del self._waiting[key]
            if self._start_or_defer(key, priority, arrival):
                break
        self._working[key] = None
        self._working_by_tenant[get_tenant(key)] += 1
        if wake_up := self._wake_ups.pop(key, None):
            wake_up.handle.cancel()
        return key, priority

    def mark_slow(self, key: K) -> None:
        """Count a key that is being worked on against its namespace's share, until `done`."""
        self._shares.mark_slow(key)
        self._resume_deferred(key)

    def is_slow(self, key: K) -> bool:
        return self._shares.is_slow(key)

    def done(self, key: K) -> None:
        priority = self._working.pop(key)
        tenant = get_tenant(key)
        self._working_by_tenant[tenant] -= 1
        if not self._working_by_tenant[tenant]:
            del self._working_by_tenant[tenant]
        if not self._shares.is_idle:
            self._shares.finish(key)
            self._resume_deferred(key)
        if priority is not None:
            self.add(key, priority)

    def retry(self, key: K, priority: int = 0, at_least: float = 0, *, is_costly: bool = False) -> None:
        """Add `key` again after a delay that doubles with each failure in a row."""
        earlier_failures = self.count_failures(key)
        self._failures[key] = earlier_failures + 1
        if is_costly:
            self._costly_failures[key] = self._costly_failures.get(key, 0) + 1
        doublings = min(earlier_failures, _MAX_DOUBLINGS)
        backoff = min(_MAX_BACKOFF_SECONDS, _MIN_BACKOFF_SECONDS * 2**doublings)
        jittered = backoff * random.uniform(0.8, 1)
        self.add(key, priority, max(at_least, jittered))

    def count_failures(self, key: K) -> int:
        return self._failures.get(key, 0)

    def forget(self, key: K) -> None:
        """Reset the key's backoff."""
        self._failures.pop(key, None)
        self._costly_failures.pop(key, None)

    def _push(self, key: K, priority: int, arrival: int) -> None:
        entry = (priority, arrival, key)
        self._waiting[key] = entry
        heapq.heappush(self._heap, entry)
        self._wake_getter()

    async def _wait_for_key(self) -> None:
        getter = asyncio.get_running_loop().create_future()
        self._getters.append(getter)
        try:
            await getter
        except asyncio.CancelledError:
            # This getter may have been woken for a key, which another getter must then take.
            self._wake_getter()
            raise

    def _start_or_defer(self, key: K, priority: int, arrival: int) -> bool:
        failures = self._costly_failures.get(key, 0)
        if not failures and self._shares.is_idle:
            return True
        may_start = self._shares.start_or_defer(key, Turn(failures, priority, arrival))
        self._resume_deferred(key)
        return may_start

    def _resume_deferred(self, changed_key: K) -> None:
        for turn, key in self._shares.pop_ready(changed_key):
            self._push(key, turn.priority, turn.arrival)

    def _add_later(self, key: K, priority: int, delay: float) -> None:
        loop = asyncio.get_running_loop()
        due = loop.time() + delay
        if existing := self._wake_ups.get(key):
            if existing.due <= due and existing.priority <= priority:
                return
            existing.handle.cancel()
            due = min(due, existing.due)
            priority = min(priority, existing.priority)
        self._wake_ups[key] = _WakeUp(due, priority, loop.call_at(due, self._on_timer, key))

    def _on_timer(self, key: K) -> None:
        self.add(key, self._wake_ups.pop(key).priority)

    def _wake_getter(self) -> None:
        while self._getters:
            getter = self._getters.popleft()
            if not getter.done():
                getter.set_result(None)
                return
