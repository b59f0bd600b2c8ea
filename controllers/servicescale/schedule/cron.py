"""When a cron line fires in a time zone.

A wall-clock time that a change of the clocks skips fires at the change. One that is repeated fires the first time
only, unless the line fires every hour. cronsim only ever gets times with no zone: with a zone, it maps a skipped start
and a skipped end to one instant, and their order is lost.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_FIELD_COUNT = 5
_HOURS_IN_DAY = 24
# No zone moves its clocks by more than two hours.
_MAX_CLOCK_CHANGE = timedelta(hours=2, minutes=1)
_MINUTE = timedelta(minutes=1)
# Any day will do for checking a line.
_SAMPLE_DAY = datetime(2001, 1, 1, tzinfo=UTC).replace(tzinfo=None)


class Firing(NamedTuple):
    """Firings sort by instant. Those that a change of the clocks has moved to one instant keep their order."""

    instant: datetime
    # As the line names it, with no zone.
    wall_time: datetime


class CronLine:
    def __init__(self, text: str, zone: ZoneInfo) -> None:
        """Raises ValueError, with the cause, for a line that is malformed or never fires."""
        if len(text.split()) != _FIELD_COUNT:
            raise ValueError("it needs five fields: minute, hour, day of month, month and day of week")
        try:
            simulation = CronSim(text, _SAMPLE_DAY)
        except CronSimError as error:
            raise ValueError(str(error).lower()) from None
        if next(simulation, None) is None:
            raise ValueError("it names no day that exists")
        self._text = text
        self._zone = zone
        self._is_hourly = len(simulation.hours) == _HOURS_IN_DAY

    def find_last(self, now: datetime) -> Firing:
        """Return the latest firing at or before `now`."""
        latest = None
        for wall_time in CronSim(self._text, self._to_wall_time(now) + _MAX_CLOCK_CHANGE, reverse=True):
            if latest and wall_time < latest.wall_time - _MAX_CLOCK_CHANGE:
                break
            for firing in self._list_firings(wall_time):
                if firing.instant <= now and (latest is None or firing > latest):
                    latest = firing
        if latest is None:
            raise ValueError("it has not fired in 50 years")
        return latest

    def find_next(self, after: Firing, *, inclusive: bool) -> Firing:
        earliest = None
        for wall_time in CronSim(self._text, after.wall_time - _MAX_CLOCK_CHANGE):
            if earliest and wall_time > earliest.wall_time + _MAX_CLOCK_CHANGE:
                break
            for firing in self._list_firings(wall_time):
                is_later = firing > after or (inclusive and firing == after)
                if is_later and (earliest is None or firing < earliest):
                    earliest = firing
        if earliest is None:
            raise ValueError("it will not fire in 50 years")
        return earliest

    def _list_firings(self, wall_time: datetime) -> Iterator[Firing]:
        first = wall_time.replace(tzinfo=self._zone, fold=0).astimezone(UTC)
        second = wall_time.replace(tzinfo=self._zone, fold=1).astimezone(UTC)
        # For a skipped time, zoneinfo returns an instant after the change with fold 0, and one before it with fold 1.
        if second < first:
            change = second
            while self._to_wall_time(change) < wall_time:
                change += _MINUTE
            yield Firing(change, wall_time)
            return
        yield Firing(first, wall_time)
        if second > first and self._is_hourly:
            yield Firing(second, wall_time)

    def _to_wall_time(self, instant: datetime) -> datetime:
        return instant.astimezone(self._zone).replace(tzinfo=None, fold=0)
