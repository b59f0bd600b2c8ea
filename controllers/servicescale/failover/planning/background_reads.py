"""Runs reads of single workloads in the background, so that one that hangs holds up neither a plan nor other reads."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from servicescale.runtime.errors import ApiError
from servicescale.runtime.factory import InformerFactory
from servicescale.workloads.informers import UnsupportedKindError
from servicescale.workloads.refs import WorkloadRef

log = logging.getLogger(__name__)

Read = Callable[[], Awaitable[None]]

_NO_ANSWER = "the API server has not answered"


class _ReadLimits(NamedTuple):
    max_concurrent: int
    max_per_namespace: int
    max_seconds: float


# A read that hangs holds one of the 100 connections that the process's writes need too. So it is cut short, and made
# again among the slow reads, which take no place from the others.
_REGULAR_LIMITS = _ReadLimits(max_concurrent=16, max_per_namespace=12, max_seconds=1)
_SLOW_LIMITS = _ReadLimits(max_concurrent=8, max_per_namespace=4, max_seconds=10)


class _ReadPool:
    def __init__(self, limits: _ReadLimits) -> None:
        self._max_seconds = limits.max_seconds
        self._places = asyncio.Semaphore(limits.max_concurrent)
        self._namespace_places = defaultdict[str, asyncio.Semaphore](
            partial(asyncio.Semaphore, limits.max_per_namespace)
        )

    async def run(self, namespace: str, read: Read) -> None:
        """Raises TimeoutError. The wait for a place does not count."""
        async with self._namespace_places[namespace], self._places, asyncio.timeout(self._max_seconds):
            await read()


class _RunningRead(NamedTuple):
    task: "asyncio.Task[None]"
    started_at: float


class BackgroundReads:
    """Runs one read of each workload at a time. A read stores its own result."""

    def __init__(self, factory: InformerFactory) -> None:
        self._factory = factory
        self._regular_pool = _ReadPool(_REGULAR_LIMITS)
        self._slow_pool = _ReadPool(_SLOW_LIMITS)
        self._running: dict[WorkloadRef, _RunningRead] = {}
        self._errors: dict[WorkloadRef, str] = {}
        # The workloads whose last read had no answer even among the slow reads.
        self._hanging: set[WorkloadRef] = set()

    async def run(self, reads: Iterable[tuple[WorkloadRef, Read]], max_wait_seconds: float) -> None:
        """Start the reads that are not running yet, and wait for those that may end soon. The rest go on.

        The wait counts from the start of a read, so that no read is waited for again and again.
        """
        now = self._factory.clock.monotonic()
        awaited = []
        for workload, read in reads:
            if workload not in self._running:
                task = self._factory.start(f"read of {workload.key}", self._run_read(workload, read))
                self._running[workload] = _RunningRead(task, now)
            running = self._running[workload]
            if workload not in self._hanging and now < running.started_at + max_wait_seconds:
                awaited.append(running)
        if awaited:
            deadline = max(running.started_at for running in awaited) + max_wait_seconds
            await asyncio.wait([running.task for running in awaited], timeout=deadline - now)

    def explain_failure(self, workload: WorkloadRef) -> str:
        """Return why a read has stored no result."""
        return self._errors.get(workload, _NO_ANSWER)

    async def _run_read(self, workload: WorkloadRef, read: Read) -> None:
        try:
            await self._read_in_pools(workload, read)
        except TimeoutError:
            self._hanging.add(workload)
            self._errors[workload] = _NO_ANSWER
        except Exception as error:
            if not isinstance(error, ApiError | UnsupportedKindError):
                log.exception("cannot read a workload", extra={"object": str(workload.key)})
            self._hanging.discard(workload)
            self._errors[workload] = str(error)
        else:
            self._hanging.discard(workload)
            self._errors.pop(workload, None)
        finally:
            del self._running[workload]

    async def _read_in_pools(self, workload: WorkloadRef, read: Read) -> None:
        if workload not in self._hanging:
            with suppress(TimeoutError):
                await self._regular_pool.run(workload.key.namespace, read)
                return
        await self._slow_pool.run(workload.key.namespace, read)
