"""The caches and the memory that the two schedule controllers share."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from servicescale.api.keys import Key
from servicescale.api.meta import GenerationRef
from servicescale.api.scale import Intent, ServiceScale
from servicescale.api.schedule import ScaleSchedule
from servicescale.cluster.state.cluster import watch_namespace_labels
from servicescale.intents.resolution import Intents
from servicescale.intents.schedules import find_schedule_name
from servicescale.runtime.factory import InformerFactory
from servicescale.runtime.informer import Informer
from servicescale.runtime.resources import SCALE_SCHEDULES, SERVICE_SCALES
from servicescale.schedule import policy
from servicescale.schedule.timetable import InvalidScheduleError, Timetable, compute_timetable


class ServicePlan(NamedTuple):
    wanted: Intents
    edits: dict[str, Intent | None]
    # When the clock alone may change the answer.
    valid_until: datetime | None


class ScheduleState:
    def __init__(self, factory: InformerFactory) -> None:
        self.schedules = factory.informer(SCALE_SCHEDULES, ScaleSchedule.parse)
        self.scales = factory.informer(SERVICE_SCALES, ServiceScale.parse)
        self.namespaces = watch_namespace_labels(factory)
        self.informers: list[Informer[Any]] = [self.schedules, self.scales, self.namespaces]
        # The intents last computed for each service.
        self.remembered: dict[Key, Intents] = {}
        # Why the last write to each service failed.
        self.write_errors: dict[Key, str] = {}
        self.write_error_handlers: list[Callable[[], None]] = []
        self._timetables: dict[GenerationRef, Timetable | InvalidScheduleError] = {}
        self.schedules.subscribe(self._on_schedule)

    def get_timetable(self, schedule: ScaleSchedule, now: datetime) -> Timetable | InvalidScheduleError:
        stamp = schedule.metadata.stamp
        cached = self._timetables.get(stamp)
        is_outdated = isinstance(cached, Timetable) and not cached.computed_at <= now < cached.valid_until
        if cached is None or is_outdated:
            try:
                self._timetables[stamp] = compute_timetable(schedule.spec, now)
            except InvalidScheduleError as error:
                self._timetables[stamp] = error
        return self._timetables[stamp]

    def is_selected(self, schedule: ScaleSchedule, scale: ServiceScale) -> bool | None:
        return policy.is_selected(schedule, scale, self.namespaces.get(Key("", scale.metadata.namespace)))

    def list_missing_schedules(self, scale: ServiceScale) -> set[Key]:
        """Return the schedules that have an intent on the service, and are not in the cache."""
        names = {find_schedule_name(name, intent) for name, intent in scale.spec.intents.items()}
        return {Key("", name) for name in names if name and self.schedules.get(Key("", name)) is None}

    def plan_service(self, scale: ServiceScale, now: datetime) -> ServicePlan:
        timetables: dict[str, Timetable | None] = {key.name: None for key in self.schedules.unreadable}
        for schedule in self.schedules:
            is_selected = self.is_selected(schedule, scale)
            if is_selected is not False:
                timetable = self.get_timetable(schedule, now)
                timetables[schedule.metadata.name] = None
                if is_selected and isinstance(timetable, Timetable):
                    timetables[schedule.metadata.name] = timetable
        wanted = policy.compute_intents(scale, timetables, self.remembered.get(scale.metadata.key, {}), now)
        valid_until = min((timetable.valid_until for timetable in timetables.values() if timetable), default=None)
        return ServicePlan(wanted, policy.compute_edits(scale, wanted, now), valid_until)

    def set_write_error(self, key: Key, message: str | None) -> None:
        if self.write_errors.get(key) == message:
            return
        if message is None:
            del self.write_errors[key]
        else:
            self.write_errors[key] = message
        for handler in self.write_error_handlers:
            handler()

    def _on_schedule(self, _: Key, old: ScaleSchedule | None, new: ScaleSchedule | None) -> None:
        if old and (new is None or new.metadata.stamp != old.metadata.stamp):
            self._timetables.pop(old.metadata.stamp, None)
