"""The reason codes of a ScaleSchedule's conditions."""

from enum import StrEnum


class ScheduleReason(StrEnum):
    # Ready.
    WINDOW_OPEN = "WindowOpen"
    WINDOWS_CLOSED = "WindowsClosed"
    # Reconciling.
    WRITING_INTENTS = "WritingIntents"
    # Stalled.
    INVALID_CRON = "InvalidCron"
    INVALID_TIME_ZONE = "InvalidTimeZone"
    OBSERVING = "Observing"
    WRITE_FAILED = "WriteFailed"
