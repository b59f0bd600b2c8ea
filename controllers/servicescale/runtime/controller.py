"""The runner that every reconciler shares: workers, backoff, timed wake-ups and draining."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, Self, TypeVar

from servicescale.runtime import metrics
from servicescale.runtime.client import Api
from servicescale.runtime.clock import Clock
from servicescale.runtime.errors import ApiError, NotLeaderError
from servicescale.runtime.events import Recorder
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.informer import Informer
from servicescale.runtime.queue import WorkQueue
from servicescale.runtime.shares import get_tenant
from servicescale.runtime.tasks import cancel

K = TypeVar("K", bound=Hashable)

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 5
# A reconcile that takes longer than this is slow, and another worker is started in its place. A write takes
# milliseconds, and an admission webhook that hangs takes 10 s by default.
_SLOW_SECONDS = 1
# The limit on those extra workers, for each regular one. A request that hangs also holds a seat in the API server.
_MAX_EXTRA_WORKERS_PER_WORKER = 4
# Slow reconciles that succeed in more namespaces than this, within the window, mean that the API server itself is
# slow. Extra workers would only add to its load.
_MAX_SLOW_NAMESPACES = 4
_SLOW_SERVER_WINDOW_SECONDS = 30
# A failure that took less holds up no other key, so its retry keeps its priority.
_MIN_COSTLY_FAILURE_SECONDS = 0.25
# Timers run on the monotonic clock and deadlines on the wall clock, so a long wait is taken in parts.
_MAX_WAIT_SECONDS = 600
# A timer can fire just before its deadline. This keeps the reconciler from spinning until then.
_MIN_WAIT_SECONDS = 0.002


@dataclass(frozen=True, slots=True)
class Context:
    """What one group of controllers is given."""

    # Its writes stop when the group's lease does.
    api: Api
    caches: InformerFactory
    events: Recorder
    # Write status, and nothing else.
    observe: bool = False

    @property
    def clock(self) -> Clock:
        return self.caches.clock


@dataclass(frozen=True, slots=True)
class Requeue:
    """A reconciler's request to be called for the same key once more."""

    after: float = 0
    priority: int = 0
    # A time to wait for, in place of `after`.
    until: datetime | None = None

    @classmethod
    def at(cls, when: datetime | None, priority: int = 0) -> Self | None:
        if when is None:
            return None
        return cls(priority=priority, until=when)

    def compute_delay(self, now: datetime) -> float:
        if self.until is None:
            return self.after
        remaining = (self.until - now).total_seconds()
        return min(_MAX_WAIT_SECONDS, max(_MIN_WAIT_SECONDS, remaining))


class Controller(ABC, Generic[K]):
    """Reconciles keys, never events. It is built on standbys too, where its caches fill and nothing is queued."""

    name: str
    workers = 32
    # The caches that must be complete before the first reconcile.
    required_caches: Sequence[Informer[Any]] = ()

    def __init__(self, context: Context) -> None:
        self.api = context.api
        self.events = context.events
        self.clock = context.clock
        self.observe = context.observe
        self.queue: WorkQueue[K] = WorkQueue(self.workers)
        self.is_leading = False
        self._is_draining = False
        self._worker_tasks: set[asyncio.Task[None]] = set()
        # The keys being reconciled whose worker has been replaced by an extra one.
        self._replaced: set[K] = set()
        # By namespace, when a slow reconcile last succeeded.
        self._slow_successes: dict[str, float] = {}
        self._busy_workers: set[asyncio.Task[Any] | None] = set()
        metrics.watch_queue(self.name, lambda: len(self.queue))

    @abstractmethod
    async def reconcile(self, key: K) -> Requeue | None:
        """Move one object towards its spec. Raising backs the key off and holds up no other key."""

    @abstractmethod
    def on_started_leading(self) -> None:
        """Forget what an earlier term of leadership remembered, and enqueue every key."""

    def enqueue(self, key: K, priority: int = 0, delay: float = 0) -> None:
        if self.is_leading:
            self.queue.add(key, priority, delay)

    def should_report_error(self, key: K, error: ApiError, max_unreported_failures: int) -> bool:
        """Whether a failed write belongs in a status: never a conflict, and a transient error if it repeats.

        A slow failure counts at once, since its repeats would take minutes.
        """
        if error.is_stale:
            return False
        if self.queue.is_slow(key):
            return True
        return not error.is_transient or self.queue.count_failures(key) >= max_unreported_failures

    async def lead(self, stop: asyncio.Event) -> None:
        """Work until `stop`, then finish what is in flight. Cancelling stops at once."""
        self.queue = WorkQueue(self.workers)
        self.is_leading = True
        self._is_draining = False
        for _ in range(self.workers):
            self._start_worker()
        try:
            self.on_started_leading()
            await stop.wait()
            self._is_draining = True
            workers = list(self._worker_tasks)
            await cancel(worker for worker in workers if worker not in self._busy_workers)
            await asyncio.wait(workers, timeout=_DRAIN_SECONDS)
        finally:
            self.is_leading = False
            self.queue = WorkQueue(self.workers)
            await cancel(self._worker_tasks)

    def _start_worker(self) -> None:
        task = asyncio.create_task(self._run_worker())
        self._worker_tasks.add(task)
        task.add_done_callback(self._worker_tasks.discard)

    def _on_slow_reconcile(self, queue: WorkQueue[K], key: K) -> None:
        queue.mark_slow(key)
        if not self.is_leading or self._is_draining or self._is_server_slow():
            return
        if len(self._replaced) < self.workers * _MAX_EXTRA_WORKERS_PER_WORKER:
            self._replaced.add(key)
            self._start_worker()

    def _is_server_slow(self) -> bool:
        since = self.clock.monotonic() - _SLOW_SERVER_WINDOW_SECONDS
        self._slow_successes = {tenant: at for tenant, at in self._slow_successes.items() if at > since}
        return len(self._slow_successes) > _MAX_SLOW_NAMESPACES

    async def _run_worker(self) -> None:
        # A worker that is being cancelled must not touch the queue of the next term.
        queue = self.queue
        task = asyncio.current_task()
        loop = asyncio.get_running_loop()
        is_replaced = False
        while not self._is_draining and not is_replaced:
            key, priority = await queue.get()
            self._busy_workers.add(task)
            started = self.clock.monotonic()
            slow_timer = None
            # A controller with one worker relies on its reconciles never overlapping.
            if self.workers > 1 and get_tenant(key):
                slow_timer = loop.call_later(_SLOW_SECONDS, self._on_slow_reconcile, queue, key)
            try:
                result = await self._reconcile_once(queue, key, priority, started)
            finally:
                if slow_timer:
                    slow_timer.cancel()
                is_replaced = key in self._replaced
                self._replaced.discard(key)
                self._busy_workers.discard(task)
                queue.done(key)
            elapsed = self.clock.monotonic() - started
            metrics.reconcile_duration.record(elapsed, {"controller": self.name, "result": result})
            # A reconcile that writes nothing never yields, and thousands in a row would starve watches and the lease.
            await asyncio.sleep(0)

    def _has_taken_long(self, started: float) -> bool:
        return self.clock.monotonic() - started >= _MIN_COSTLY_FAILURE_SECONDS

    async def _reconcile_once(self, queue: WorkQueue[K], key: K, priority: int, started: float) -> str:
        """Reconcile a key, schedule its next turn, and return the `result` label of the duration metric."""
        fields = {"controller": self.name, "object": str(key)}
        try:
            requeue = await self.reconcile(key)
        except NotLeaderError:
            queue.retry(key, priority)
            return "fenced"
        except ApiError as error:
            level = logging.DEBUG if error.is_stale else logging.WARNING
            log.log(level, "will retry: %s", error, extra=fields)
            # A conflict or a 429 says nothing about the key.
            is_costly = not error.is_stale and error.status != 429 and self._has_taken_long(started)
            queue.retry(key, priority, at_least=error.retry_after, is_costly=is_costly)
            return "conflict" if error.is_stale else "error"
        except Exception:
            log.exception("reconcile failed", extra=fields)
            queue.retry(key, priority, is_costly=self._has_taken_long(started))
            return "error"
        queue.forget(key)
        if queue.is_slow(key):
            self._slow_successes[get_tenant(key)] = self.clock.monotonic()
        if requeue:
            delay = requeue.compute_delay(self.clock.now()) if requeue.until else requeue.after
            queue.add(key, requeue.priority, delay)
        return "done"
