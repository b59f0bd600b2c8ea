"""Keeps a controller whose machine has the wrong time from acting on it.

A clock that is ahead would remove people's intents, end drills and fail rollouts early, and none of that can be taken
back. Stored times are also compared across machines. The API server's clock is the one that they all share, and each of
its replies tells it to the second. One of several API servers can be wrong too, so a reply does not overrule a local
clock that another has just confirmed.
"""

import logging
import math
from datetime import datetime, timedelta

from servicescale.runtime.clock import Clock

log = logging.getLogger(__name__)

# Up to this distance from the API server's clock, the local one is used, because it is the finer.
_MAX_SKEW = timedelta(seconds=5)
# A date is cut to the second.
_DATE_RESOLUTION = timedelta(seconds=1)
# An estimate that a reply contradicts by less than this is kept, so that the time does not jump with each reply.
_MIN_CORRECTION = timedelta(seconds=1)
# For this long after a reply agrees with the local clock, those that disagree are ignored, unless that clock steps.
_CONFIRMATION_SECONDS = 60
# Replies that repeat a `Date` within this time say nothing new, and a burst has hundreds of them.
_REPEAT_SECONDS = 1


class ServerCheckedClock(Clock):
    """The local clock, or the API server's while the two are more than a few seconds apart."""

    def __init__(self, local: Clock) -> None:
        self._local = local
        # The API server's time at which the monotonic clock read zero.
        self._server_origin: datetime | None = None
        self._confirmed_until = -math.inf
        self._is_skew_logged = False
        self._last_date: datetime | None = None
        self._last_date_until = -math.inf

    def now(self) -> datetime:
        local_time = self._local.now()
        if self._server_origin is None:
            return local_time
        server_time = self._server_origin + timedelta(seconds=self.monotonic())
        return local_time if abs(local_time - server_time) <= _MAX_SKEW else server_time

    def monotonic(self) -> float:
        return self._local.monotonic()

    async def sleep(self, seconds: float) -> None:
        await self._local.sleep(seconds)

    def record_reply(self, date: datetime, reply_seconds: float) -> None:
        """Take the `Date` of a reply that has just come, `reply_seconds` after its request was sent."""
        arrived_at = self.monotonic()
        if date == self._last_date and arrived_at < self._last_date_until:
            return
        self._last_date = date
        self._last_date_until = arrived_at + _REPEAT_SECONDS

        earliest = date - timedelta(seconds=arrived_at)
        latest = earliest + _DATE_RESOLUTION + timedelta(seconds=reply_seconds)
        origin = self._server_origin
        if origin is None or not earliest - _MIN_CORRECTION <= origin <= latest + _MIN_CORRECTION:
            origin = earliest + _DATE_RESOLUTION / 2
        skew = self._measure_skew(origin)
        if abs(skew) <= _MAX_SKEW:
            self._confirmed_until = arrived_at + _CONFIRMATION_SECONDS
        elif self._is_local_confirmed():
            return
        self._server_origin = origin
        self._log_skew(skew)

    def _measure_skew(self, server_origin: datetime) -> timedelta:
        return self._local.now() - server_origin - timedelta(seconds=self.monotonic())

    def _is_local_confirmed(self) -> bool:
        if self._server_origin is None or self.monotonic() > self._confirmed_until:
            return False
        return abs(self._measure_skew(self._server_origin)) <= _MAX_SKEW

    def _log_skew(self, skew: timedelta) -> None:
        is_skewed = abs(skew) > _MAX_SKEW
        if is_skewed and not self._is_skew_logged:
            log.warning(
                "this machine's clock is %+.0f s from the API server's; using the server's", skew.total_seconds()
            )
        self._is_skew_logged = is_skewed
