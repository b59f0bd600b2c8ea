"""Bounds the workers that slow and failing keys may hold, so that one namespace cannot delay the others."""

import heapq
from collections import Counter
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

from servicescale.api.keys import Key

K = TypeVar("K", bound=Hashable)

# The line for the share that all namespaces' retries have together. No namespace has this name.
_RETRIES = "*"


def get_tenant(key: Hashable) -> str:
    """Return the key's namespace. Keys without one are the administrator's, and no share limits them."""
    return key.namespace if isinstance(key, Key) else ""


class Turn(NamedTuple):
    """A deferred key's place in its line. The fewer its failures in a row, the sooner a key goes."""

    failures: int
    priority: int
    arrival: int


class WorkerShares(Generic[K]):
    """Says whether a key may start, and holds the keys that may not.

    - Retries together may hold half of the workers. A retry that has become slow holds none.
    - While a namespace has a slow reconcile, it may run as many reconciles as there are workers, and starts a retry
      only below half of that. Its healthy keys can therefore start beside its failing ones.
    """

    def __init__(self, workers: int, running_by_tenant: Counter[str]) -> None:
        """The queue keeps `running_by_tenant` current: how many keys of each are being worked on."""
        self._running_by_tenant = running_by_tenant
        self._max_running = workers
        self._max_retries = max(1, workers // 2)
        self._retrying: set[K] = set()
        self._slow: set[K] = set()
        self._slow_by_tenant = Counter[str]()
        self.deferred: dict[K, Turn] = {}
        # A heap for each tenant, and one for _RETRIES. An entry that is not in `deferred` is skipped.
        self._lines: dict[str, list[tuple[Turn, K]]] = {}

    @property
    def is_idle(self) -> bool:
        """While this holds, a key without failures needs no call here. That keeps a healthy burst cheap."""
        return not (self._slow or self._retrying or self._lines)

    def is_slow(self, key: K) -> bool:
        return key in self._slow

    def start_or_defer(self, key: K, turn: Turn) -> bool:
        """Return whether the key may start. If not, `pop_ready` returns it once it may."""
        tenant = get_tenant(key)
        if not tenant:
            return True
        for line in (tenant, _RETRIES):
            if not self._has_room(line, turn):
                self.deferred[key] = turn
                heapq.heappush(self._lines.setdefault(line, []), (turn, key))
                return False
        if turn.failures:
            self._retrying.add(key)
        return True

    def mark_slow(self, key: K) -> None:
        self._retrying.discard(key)
        self._slow.add(key)
        self._slow_by_tenant[get_tenant(key)] += 1

    def finish(self, key: K) -> None:
        self._retrying.discard(key)
        if key in self._slow:
            self._slow.remove(key)
            self._slow_by_tenant -= Counter([get_tenant(key)])

    def pop_ready(self, changed_key: K) -> list[tuple[Turn, K]]:
        """Return the next key of each line that `changed_key` belongs to, if that line has room.

        Call it whenever a key starts, is deferred, becomes slow or finishes, so that each key wakes the next.
        """
        ready = []
        for line in (get_tenant(changed_key), _RETRIES):
            heap = self._lines.get(line, [])
            while heap and self.deferred.get(heap[0][1]) is not heap[0][0]:
                heapq.heappop(heap)
            if heap and self._has_room(line, heap[0][0]):
                turn, key = heapq.heappop(heap)
                del self.deferred[key]
                ready.append((turn, key))
            if not heap:
                self._lines.pop(line, None)
        return ready

    def _has_room(self, line: str, turn: Turn) -> bool:
        if line == _RETRIES:
            return not turn.failures or len(self._retrying) < self._max_retries
        if line not in self._slow_by_tenant:
            return True
        return self._running_by_tenant[line] < (self._max_retries if turn.failures else self._max_running)
