"""Writes each ScaleSchedule's status."""

from datetime import datetime

from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.api.schedule import ScaleSchedule
from servicescale.intents.resolution import select_overlays
from servicescale.intents.schedules import find_schedule_name, is_raised_by_failover
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.status import write_status
from servicescale.schedule.state import ScheduleState
from servicescale.schedule.status import ServiceTally, build_status
from servicescale.schedule.timetable import Timetable

# A status walks every service, so the changes of this long are taken together.
_BATCH_SECONDS = 1


class ScheduleController(Controller[Key]):
    name = "schedule"
    workers = 4

    def __init__(self, context: Context, state: ScheduleState) -> None:
        super().__init__(context)
        self._state = state
        self.required_caches = state.informers
        state.schedules.subscribe(self._on_schedule)
        state.scales.subscribe(self._on_scale)
        state.namespaces.subscribe(lambda *_: self._enqueue_all())
        state.write_error_handlers.append(self._enqueue_all)

    def on_started_leading(self) -> None:
        self._enqueue_all()

    async def reconcile(self, key: Key) -> Requeue | None:
        schedule = self._state.schedules.get(key)
        if schedule is None:
            return None
        now = self.clock.now()
        timetable = self._state.get_timetable(schedule, now)
        tally = self._tally_services(schedule, now)
        status = build_status(schedule, timetable, tally, now, observe=self.observe)
        await write_status(self.api, self.events, self._state.schedules, schedule.metadata, schedule.status, status)
        return Requeue.at(timetable.next_change) if isinstance(timetable, Timetable) else None

    def _tally_services(self, schedule: ScaleSchedule, now: datetime) -> ServiceTally:
        tally = ServiceTally()
        has_open_cap = self._has_open_cap(schedule, now)
        for scale in self._state.scales:
            if scale.metadata.deletion_timestamp:
                continue
            is_selected = self._state.is_selected(schedule, scale)
            if is_selected:
                tally.selected += 1
                if has_open_cap and is_raised_by_failover(scale.spec.intents):
                    tally.lifted += 1
            may_be_pending = is_selected or _has_intent_of(schedule, scale)
            if may_be_pending and self._is_pending(schedule, scale, now):
                tally.pending += 1
                if error := self._state.write_errors.get(scale.metadata.key):
                    tally.write_errors[scale.metadata.key] = error
        return tally

    def _has_open_cap(self, schedule: ScaleSchedule, now: datetime) -> bool:
        timetable = self._state.get_timetable(schedule, now)
        if not isinstance(timetable, Timetable):
            return False
        windows = [occurrence.window for occurrence in timetable.open]
        return any(window.max_percent is not None or window.max_replicas is not None for window in windows)

    def _is_pending(self, schedule: ScaleSchedule, scale: ServiceScale, now: datetime) -> bool:
        edits = self._state.plan_service(scale, now).edits
        writers = {find_schedule_name(name, intent or scale.spec.intents[name]) for name, intent in edits.items()}
        return schedule.metadata.name in writers

    def _enqueue_all(self) -> None:
        for schedule in self._state.schedules:
            self.enqueue(schedule.metadata.key, delay=_BATCH_SECONDS)

    def _on_schedule(self, key: Key, old: ScaleSchedule | None, new: ScaleSchedule | None) -> None:
        is_edited = old is None or new is None or old.metadata.stamp != new.metadata.stamp
        self.enqueue(key, delay=0 if is_edited else _BATCH_SECONDS)

    def _on_scale(self, _: Key, old: ServiceScale | None, new: ServiceScale | None) -> None:
        # An HPA's writes change no schedule's status, and never stop.
        if old is None or new is None or _collect_status_inputs(old) != _collect_status_inputs(new):
            self._enqueue_all()


def _has_intent_of(schedule: ScaleSchedule, scale: ServiceScale) -> bool:
    intents = scale.spec.intents.items()
    return any(find_schedule_name(name, intent) == schedule.metadata.name for name, intent in intents)


def _collect_status_inputs(scale: ServiceScale) -> tuple[object, ...]:
    return scale.metadata.labels, scale.metadata.deletion_timestamp, select_overlays(scale.spec.intents)
