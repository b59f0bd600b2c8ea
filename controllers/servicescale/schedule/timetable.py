"""Which of a ScaleSchedule's windows are open at one moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from servicescale.api.schedule import ScheduleSpec, ScheduleWindow
from servicescale.schedule.cron import CronLine
from servicescale.schedule.reasons import ScheduleReason

# How long before it opens a window counts as upcoming: enough to write to thousands of services.
LEAD_TIME = timedelta(minutes=1)


class InvalidScheduleError(Exception):
    def __init__(self, reason: ScheduleReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Occurrence(NamedTuple):
    """One opening of a window."""

    window_index: int
    window: ScheduleWindow
    opens_at: datetime
    closes_at: datetime


@dataclass(frozen=True, slots=True)
class Timetable:
    open: Sequence[Occurrence]
    # Those that open within LEAD_TIME.
    upcoming: Sequence[Occurrence]
    # When a window next opens or closes.
    next_change: datetime
    # The timetable holds from `computed_at`, and until just before `valid_until`.
    computed_at: datetime
    valid_until: datetime


def compute_timetable(spec: ScheduleSpec, now: datetime) -> Timetable:
    """Raises InvalidScheduleError."""
    zone = _load_zone(spec.time_zone)
    current = []
    future = []
    for index, window in enumerate(spec.windows):
        start = _parse_line(f"spec.windows[{index}].start", window.start, zone)
        end = _parse_line(f"spec.windows[{index}].end", window.end, zone)
        occurrence = Occurrence(index, window, *_find_span(start, end, now))
        if occurrence.opens_at <= now:
            current.append(occurrence)
            occurrence = Occurrence(index, window, *_find_span(start, end, occurrence.closes_at))
        future.append(occurrence)
    changes = [occurrence.closes_at for occurrence in current] + [occurrence.opens_at for occurrence in future]
    upcoming = [occurrence for occurrence in future if occurrence.opens_at - LEAD_TIME <= now]
    lead_times = [occurrence.opens_at - LEAD_TIME for occurrence in future if occurrence not in upcoming]
    return Timetable(current, upcoming, min(changes), now, min(changes + lead_times))


def _find_span(start: CronLine, end: CronLine, now: datetime) -> tuple[datetime, datetime]:
    """Return when the window opens and closes: the present occurrence, or else the next.

    A start while the window is open changes nothing. A start at the very time of an end opens the window anew.
    """
    opening = start.find_next(end.find_last(now), inclusive=True)
    closing = end.find_next(opening, inclusive=False)
    return opening.instant, closing.instant


def _load_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        message = f"spec.timeZone {name!r} is no IANA time zone; write it like Europe/Amsterdam"
        raise InvalidScheduleError(ScheduleReason.INVALID_TIME_ZONE, message) from None


def _parse_line(path: str, text: str, zone: ZoneInfo) -> CronLine:
    try:
        return CronLine(text, zone)
    except ValueError as error:
        raise InvalidScheduleError(ScheduleReason.INVALID_CRON, f"{path} {text!r} is invalid: {error}") from None
