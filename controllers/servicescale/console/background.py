"""Answers that take too long to compute for each request, such as a plan."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Generic, TypeVar

from servicescale.api.errors import UserError
from servicescale.runtime.clock import Clock
from servicescale.runtime.errors import ApiError
from servicescale.runtime.tasks import Tasks

T = TypeVar("T")

log = logging.getLogger(__name__)

# An answer is computed again after this long even if no object has changed, since intents expire and deadlines pass.
MAX_AGE_SECONDS = 10
# An answer that no page has asked for in this long is dropped, since it would mislead while the next is computed.
_MAX_IDLE_SECONDS = 20
# After each computation comes a pause of so many times its length, which leaves most of the CPU to watches and pages.
PAUSE_FACTOR = 2
# How long a request waits for a computation, before it shows the previous answer or says that there is none yet.
_MAX_WAIT_SECONDS = 0.4


class BackgroundAnswer(Generic[T]):
    """The latest result of `compute`. It is computed only while pages ask for it, and never twice at once.

    `compute` returns None while its input is incomplete, and is then tried again at the next request.
    """

    def __init__(
        self, compute: Callable[[], Awaitable[T]], get_version: Callable[[], object], tasks: Tasks, clock: Clock
    ) -> None:
        """`get_version` returns a value that changes whenever the input of `compute` does."""
        self.value: T | None = None
        self.error = ""
        # When the input of `value` was read.
        self.computed_at: datetime | None = None
        self._compute = compute
        self._get_version = get_version
        self._tasks = tasks
        self._clock = clock
        self._task: asyncio.Task[None] | None = None
        self._version: object = None
        self._paused_until = -math.inf
        self._expires_at = -math.inf
        self._asked_at = -math.inf

    @property
    def is_computing(self) -> bool:
        return self._task is not None and not self._task.done()

    def record_request(self) -> None:
        now = self._clock.monotonic()
        if now > self._asked_at + _MAX_IDLE_SECONDS:
            self.value = None
            self.error = ""
        self._asked_at = now

    async def refresh(self) -> None:
        """Start a computation if one is due, and give it a moment to finish."""
        self.record_request()
        if self.is_computing or not self._is_due():
            return
        self._task = self._tasks.start("computation of an answer", self._run())
        await asyncio.wait([self._task], timeout=_MAX_WAIT_SECONDS)

    def _is_due(self) -> bool:
        now = self._clock.monotonic()
        if now < self._paused_until:
            return False
        if self.value is None and not self.error:
            return True
        return self._version != self._get_version() or now >= self._expires_at

    async def _run(self) -> None:
        self._version = self._get_version()
        started = self._clock.monotonic()
        read_at = self._clock.now()
        try:
            self.value = await self._compute()
            self.error = ""
        except Exception as error:
            # The rest of the page must not fail with this part.
            if not isinstance(error, UserError | ApiError):
                log.exception("cannot compute an answer")
            self.value = None
            self.error = str(error) or type(error).__name__
        self.computed_at = read_at
        finished = self._clock.monotonic()
        self._paused_until = finished + PAUSE_FACTOR * (finished - started)
        self._expires_at = finished + MAX_AGE_SECONDS
