"""Keeps the schedule intents of each ServiceScale as the ScaleSchedules want them.

Each service is its own key in the work queue, so one that cannot be written holds up no other.
"""

from collections.abc import Iterable, Mapping

from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.api.schedule import ScaleSchedule
from servicescale.intents.writer import Edits, write_intents
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.errors import ApiError, retry_on_conflict
from servicescale.schedule.state import ScheduleState

# After this many failures in a row, even a transient error is reported.
_MAX_UNREPORTED_FAILURES = 6


class ScheduledIntentController(Controller[Key]):
    name = "schedule-services"

    def __init__(self, context: Context, state: ScheduleState) -> None:
        super().__init__(context)
        self._state = state
        self._scales_by_namespace = state.scales.index(lambda scale: [scale.metadata.namespace])
        # The schedules that the API server itself has said do not exist.
        self._confirmed_absent: set[Key] = set()
        self.required_caches = state.informers
        state.schedules.subscribe(self._on_schedule)
        state.scales.subscribe(self._on_scale)
        state.namespaces.subscribe(self._on_namespace)

    def on_started_leading(self) -> None:
        self._confirmed_absent.clear()
        self._state.remembered.clear()
        self._state.write_errors.clear()
        self._enqueue_services(self._state.scales)

    @retry_on_conflict
    async def reconcile(self, key: Key) -> Requeue | None:
        await self._confirm_missing_schedules(key)
        scale = self._state.scales.get(key)
        if scale is None or scale.metadata.deletion_timestamp:
            self._state.remembered.pop(key, None)
            self._state.set_write_error(key, None)
            return None
        plan = self._state.plan_service(scale, self.clock.now())
        self._state.remembered[key] = plan.wanted
        if plan.edits and not self.observe:
            await self._write(scale, plan.edits)
        self._state.set_write_error(key, None)
        return Requeue.at(plan.valid_until, _get_priority(scale))

    async def _confirm_missing_schedules(self, key: Key) -> None:
        """A new leader's cache may lack a schedule that its predecessor has acted on."""
        if scale := self._state.scales.get(key):
            for schedule_key in self._state.list_missing_schedules(scale) - self._confirmed_absent:
                if await self._state.schedules.refresh(schedule_key) is None:
                    self._confirmed_absent.add(schedule_key)

    async def _write(self, scale: ServiceScale, edits: Edits) -> None:
        key = scale.metadata.key
        try:
            await self._state.scales.write(key, write_intents(self.api, scale.metadata, edits))
        except ApiError as error:
            if self.should_report_error(key, error, _MAX_UNREPORTED_FAILURES):
                self._state.set_write_error(key, error.message)
            raise

    def _enqueue_services(self, scales: Iterable[ServiceScale]) -> None:
        for scale in scales:
            self.enqueue(scale.metadata.key, _get_priority(scale))

    def _on_schedule(self, key: Key, old: ScaleSchedule | None, new: ScaleSchedule | None) -> None:
        self._confirmed_absent.discard(key)
        if old is None or new is None or old.metadata.stamp != new.metadata.stamp:
            self._enqueue_services(self._state.scales)

    def _on_scale(self, key: Key, _: ServiceScale | None, new: ServiceScale | None) -> None:
        self.enqueue(key, _get_priority(new) if new else 0)

    def _on_namespace(self, key: Key, old: Mapping[str, str] | None, new: Mapping[str, str] | None) -> None:
        if old != new:
            self._enqueue_services(self._scales_by_namespace.get(key.name))


def _get_priority(scale: ServiceScale) -> int:
    """The most critical tier is written first."""
    return scale.rank[0]
