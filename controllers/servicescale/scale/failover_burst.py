"""Holds statuses back while the pods of a large failover are on their way, as they need the same API server."""

from collections.abc import Callable
from typing import NamedTuple

from servicescale.api.keys import Key
from servicescale.runtime.clock import Clock
from servicescale.workloads.priorities import MAX_STATUS_DELAY_SECONDS, compute_refresh_seconds

# The statuses of fewer services cost the pods no time worth saving.
_MIN_BURST_SERVICES = 20


class _Write(NamedTuple):
    time: float
    tier: int | None
    is_increase: bool


class FailoverBurst:
    """The counts that were lately written for a Failover. A restart forgets them, and holds nothing back."""

    def __init__(self, clock: Clock, release: Callable[[Key], None]) -> None:
        """`release` is called for each service once all have reached their counts."""
        self._clock = clock
        self._release = release
        # Oldest first.
        self._writes: dict[Key, _Write] = {}
        self._unfinished: set[Key] = set()
        self._first_shed_by_tier: dict[int | None, Key] = {}

    def record_write(self, key: Key, tier: int | None, *, is_increase: bool) -> None:
        if not self._writes:
            self._first_shed_by_tier.clear()
        self._writes.pop(key, None)
        self._writes[key] = _Write(self._clock.monotonic(), tier, is_increase)
        self._unfinished.add(key)

    def record_finish(self, key: Key) -> None:
        """Note that a workload has reached its count.

        People wait for an increase, and a Failover records when each tier was first shed, so those are not held.
        """
        if key not in self._unfinished:
            return
        write = self._writes[key]
        if not write.is_increase:
            self._first_shed_by_tier.setdefault(write.tier, key)
        self._stop_awaiting(key)

    def forget(self, key: Key) -> None:
        self._stop_awaiting(key)
        self._writes.pop(key, None)

    def compute_hold_seconds(self, key: Key) -> float:
        """Return how much longer a service's status should wait."""
        now = self._clock.monotonic()
        self._forget_writes_before(now - MAX_STATUS_DELAY_SECONDS)
        write = self._writes.get(key)
        if write is None or len(self._writes) < _MIN_BURST_SERVICES:
            return 0
        is_first_shed = self._first_shed_by_tier.get(write.tier) == key
        if key not in self._unfinished and (write.is_increase or is_first_shed):
            return 0
        return max(0, write.time + compute_refresh_seconds(len(self._writes)) - now)

    def _stop_awaiting(self, key: Key) -> None:
        if key not in self._unfinished:
            return
        self._unfinished.remove(key)
        if not self._unfinished:
            finished = self._writes
            self._writes = {}
            for service in finished:
                self._release(service)

    def _forget_writes_before(self, time: float) -> None:
        while self._writes:
            key, write = next(iter(self._writes.items()))
            if write.time >= time:
                return
            self.forget(key)
