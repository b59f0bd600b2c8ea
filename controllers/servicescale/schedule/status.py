"""What a ScaleSchedule reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from servicescale.api import times
from servicescale.api.conditions import Readiness, ReadinessState, build_conditions
from servicescale.api.keys import Key
from servicescale.api.schedule import OpenWindow, ScaleSchedule, ScheduleStatus
from servicescale.api.wording import join_names, pluralize
from servicescale.schedule.reasons import ScheduleReason
from servicescale.schedule.timetable import InvalidScheduleError, Timetable


@dataclass(slots=True)
class ServiceTally:
    """How the services stand with one schedule."""

    selected: int = 0
    lifted: int = 0
    # Those whose intents are not yet as the schedule wants them.
    pending: int = 0
    write_errors: dict[Key, str] = field(default_factory=dict)


def build_status(
    schedule: ScaleSchedule,
    timetable: Timetable | InvalidScheduleError,
    tally: ServiceTally,
    now: datetime,
    *,
    observe: bool,
) -> ScheduleStatus:
    generation = schedule.metadata.generation
    readiness = _compute_readiness(timetable, tally, observe=observe)
    conditions = build_conditions(readiness.to_conditions(), schedule.status.conditions, generation, now)
    if isinstance(timetable, InvalidScheduleError):
        return ScheduleStatus(observed_generation=generation, conditions=conditions, services=tally.selected)
    open_windows = tuple(
        OpenWindow(index=occurrence.window_index, opened_at=occurrence.opens_at, closes_at=occurrence.closes_at)
        for occurrence in timetable.open
    )
    return ScheduleStatus(
        observed_generation=generation,
        conditions=conditions,
        open=bool(open_windows),
        open_windows=open_windows,
        next_change=timetable.next_change,
        services=tally.selected,
        lifted_services=tally.lifted,
    )


def _compute_readiness(timetable: Timetable | InvalidScheduleError, tally: ServiceTally, *, observe: bool) -> Readiness:
    if isinstance(timetable, InvalidScheduleError):
        return Readiness.stalled(timetable.reason, f"{timetable}; no window opens until that is corrected")
    pending = pluralize(tally.pending, "service")
    if tally.pending and observe:
        message = f"the controller only observes; it would change the intents of {pending}"
        return Readiness.stalled(ScheduleReason.OBSERVING, message)
    if tally.write_errors:
        return Readiness.stalled(ScheduleReason.WRITE_FAILED, _describe_write_errors(tally.write_errors))
    if tally.pending:
        return Readiness.reconciling(ScheduleReason.WRITING_INTENTS, f"writing the intents of {pending}")
    services = pluralize(tally.selected, "service")
    if not timetable.open:
        message = f"the next window opens at {times.format_time(timetable.next_change)}, for {services}"
        return Readiness(ReadinessState.READY, ScheduleReason.WINDOWS_CLOSED, message)
    closes_at = times.format_time(max(occurrence.closes_at for occurrence in timetable.open))
    message = f"{pluralize(len(timetable.open), 'window is', 'windows are')} open until {closes_at}, for {services}"
    return Readiness(ReadinessState.READY, ScheduleReason.WINDOW_OPEN, message)


def _describe_write_errors(errors: Mapping[Key, str]) -> str:
    keys = sorted(errors)
    return f"cannot write the intents of {join_names([str(key) for key in keys])}: {errors[keys[0]]}"
