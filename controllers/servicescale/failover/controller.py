"""Records each phase and failback step in a Failover's status. The other two controllers follow that status."""

from dataclasses import replace

from servicescale.api.conditions import READY
from servicescale.api.failover import FINALIZER, Failover, FailoverStatus, Phase
from servicescale.api.keys import Json, Key
from servicescale.api.scale import ServiceScale
from servicescale.failover import gates, holds, phases
from servicescale.failover.caches import FailoverCaches
from servicescale.failover.gates import GateReadings
from servicescale.failover.metrics import export_failover_metrics
from servicescale.failover.reasons import FailoverReason
from servicescale.failover.state import ActivationState
from servicescale.runtime import tracing
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.events import Event
from servicescale.runtime.resources import FAILOVERS, SERVICE_SCALES
from servicescale.runtime.status import write_status

# A reconcile reads every service, so reconciles are spaced by the number of services.
_MIN_DELAY_SECONDS = 0.2
_DELAY_SECONDS_PER_SERVICE = 1e-4
# While the phase cannot change, a reconcile would only refresh the figures, and they are spaced so many times wider.
_PROGRESS_DELAY_FACTOR = 5


class FailoverController(Controller[Key]):
    name = "failover"
    workers = 4

    def __init__(
        self,
        context: Context,
        caches: FailoverCaches,
        state: ActivationState,
        readings: GateReadings,
        *,
        shed_steering: bool = False,
    ) -> None:
        super().__init__(context)
        self._failovers = caches.failovers
        self._scales = caches.scales
        self._state = state
        self._readings = readings
        self._shed_steering = shed_steering
        self.required_caches = caches.informers
        caches.failovers.subscribe(self._on_failover)
        caches.scales.subscribe(self._on_scale)
        state.write_failed.subscribe(self._enqueue_affected)
        state.autoscaler_changed.subscribe(lambda _: self._enqueue_affected())
        state.result_changed.subscribe(self.enqueue)
        readings.subscribe(self.enqueue)
        export_failover_metrics(caches.failovers, lambda: self.is_leading)

    def on_started_leading(self) -> None:
        self._state.reset()
        for failover in self._failovers:
            self.enqueue(failover.metadata.key)

    async def reconcile(self, key: Key) -> Requeue | None:
        failover = await self._get_confirmed(key)
        if failover is None:
            return None
        now = self.clock.now()
        services = self._state.snapshot_services(failover)
        result = self._state.get_result(failover)
        reading = self._readings.get(failover)
        if self.observe:
            status = phases.compute_observing_status(failover, services, result, now)
            await self._write_status(failover, gates.add_gates(failover, status, reading, now))
            return None
        decision = phases.decide_status(failover, services, result, now, reading)
        self._state.get(failover).unchanged_awaited = set(decision.awaited)
        if decision.status.phase is Phase.STANDBY:
            return await self._reconcile_standby(failover, decision.status)
        meta = failover.metadata
        if FINALIZER not in meta.finalizers and not meta.deletion_timestamp:
            await self._patch(failover, metadata={"finalizers": [*meta.finalizers, FINALIZER]}, spec={})
            return Requeue()
        if _is_switched_on(failover) and not failover.should_be_active(now):
            await self._patch(failover, metadata={}, spec={"active": False})
            self._record_event(failover, FailoverReason.ENDED, "incident.until has passed")
            return Requeue()
        if abort_reason := gates.find_abort_reason(failover, reading, now):
            await self._abort_drill(failover, abort_reason)
            return Requeue()
        await self._write_status(failover, decision.status)
        self._report_hold(failover, decision.status)
        return Requeue.at(decision.wake_at)

    async def _get_confirmed(self, key: Key) -> Failover | None:
        """Return a Failover, from the API server if this leader has not yet read it there."""
        cached = self._failovers.get(key)
        if cached is None or self.observe or self._state.get(cached).is_confirmed:
            return cached
        fresh = await self._failovers.refresh(key)
        if fresh:
            self._state.confirm(fresh)
        return fresh

    async def _reconcile_standby(self, failover: Failover, status: FailoverStatus) -> Requeue | None:
        meta = failover.metadata
        was_engaged = FINALIZER in meta.finalizers
        if was_engaged and await self._has_remaining_intents(failover):
            return Requeue(_MIN_DELAY_SECONDS)
        run = failover.status.run
        if run and status.run and run.abort_reason != status.run.abort_reason:
            # The incident is about to be cleared, and nothing else says yet that a gate ended the drill.
            aborted_run = replace(run, abort_reason=status.run.abort_reason)
            await self._write_status(failover, replace(failover.status, run=aborted_run))
            return Requeue()
        # A Failover that is switched on and yet in Standby had an `incident.until` that passed before it engaged.
        if was_engaged or _is_switched_on(failover):
            finalizers = [finalizer for finalizer in meta.finalizers if finalizer != FINALIZER]
            spec: Json = {}
            # A failback of intents that someone else wrote ends no activation, and leaves a staged incident alone.
            if failover.status.engaged_at or failover.spec.active:
                spec["incident"] = None
            if failover.spec.active:
                spec["active"] = False
            await self._patch(failover, metadata={"finalizers": finalizers}, spec=spec)
            return Requeue()
        if not meta.deletion_timestamp:
            await self._write_status(failover, status)
        return None

    async def _abort_drill(self, failover: Failover, reason: str) -> None:
        await self._patch(failover, metadata={}, spec={"active": False, "incident": {"abortReason": reason}})
        meta = failover.metadata
        self.events.record(FAILOVERS, meta.key, meta.uid, Event.warning(FailoverReason.DRILL_ABORTED, reason))

    def _report_hold(self, failover: Failover, status: FailoverStatus) -> None:
        hold = status.hold
        previous = failover.status.hold
        if hold and (previous is None or previous.since != hold.since):
            self._record_event(failover, holds.get_reason(hold), hold.message)

    async def _has_remaining_intents(self, failover: Failover) -> bool:
        """Ask the server, not the cache: an intent that outlived its Failover would hold its service for good."""
        found = self._state.has_write_in_flight(failover)
        async for page in self.api.list_pages(SERVICE_SCALES):
            for raw in page["items"]:
                has_intent = failover.intent_name in raw["spec"].get("intents", {})
                if has_intent and "deletionTimestamp" not in raw["metadata"]:
                    self._scales.observe(raw)
                    found = True
        return found

    async def _patch(self, failover: Failover, *, metadata: Json, spec: Json) -> None:
        key = failover.metadata.key
        patch = {"metadata": failover.metadata.build_precondition() | metadata, "spec": spec}
        await self._failovers.write(key, self.api.merge_patch(FAILOVERS, key, patch))
        # Removing the last finalizer deletes the object, and the response does not say so.
        if failover.metadata.deletion_timestamp:
            await self._failovers.refresh(key)

    async def _write_status(self, failover: Failover, status: FailoverStatus) -> None:
        """A change of phase also gets a span and an event. A new activation starts a new trace."""
        meta = failover.metadata
        previous = failover.status
        last_run_number = self._state.get_last_run_number(failover) or None
        status = replace(status, shed_steering=self._shed_steering or None, last_run_number=last_run_number)
        is_first_standby = previous.phase is None and status.phase is Phase.STANDBY
        if status.phase is previous.phase or is_first_standby:
            await write_status(self.api, self.events, self._failovers, meta, previous, status)
            return
        is_new_activation = status.activations != previous.activations
        parent_trace = None if is_new_activation else previous.trace
        with tracing.span(f"Failover {status.phase}", meta.key, parent_trace) as trace:
            if is_new_activation:
                status = replace(status, trace=trace)
            await write_status(self.api, self.events, self._failovers, meta, previous, status)
        ready = status.find_condition(READY)
        self._record_event(failover, status.phase or Phase.STANDBY, ready.message if ready else "")

    def _record_event(self, failover: Failover, reason: FailoverReason | Phase, message: str) -> None:
        meta = failover.metadata
        self.events.record(FAILOVERS, meta.key, meta.uid, Event.normal(reason.value, message))

    def _on_failover(self, key: Key, old: Failover | None, new: Failover | None) -> None:
        if old and new and _is_status_update(old, new):
            self.enqueue(key, delay=self._compute_delay(new))
        else:
            self.enqueue(key)

    def _on_scale(self, key: Key, old: ServiceScale | None, new: ServiceScale | None) -> None:
        for failover in self._failovers:
            self._state.get(failover).unchanged_awaited.discard(key)
        self._enqueue_affected(new)

    def _enqueue_affected(self, changed: ServiceScale | None = None) -> None:
        """Enqueue the Failovers whose status can depend on a service. In Standby only a stray intent matters."""
        for failover in self._failovers:
            follows_services = self.observe or failover.status.phase is not Phase.STANDBY
            if follows_services or (changed and failover.intent_name in changed.spec.intents):
                self.enqueue(failover.metadata.key, delay=self._compute_delay(failover))

    def _compute_delay(self, failover: Failover) -> float:
        delay = max(_MIN_DELAY_SECONDS, len(self._scales) * _DELAY_SECONDS_PER_SERVICE)
        return delay * _PROGRESS_DELAY_FACTOR if self._state.get(failover).unchanged_awaited else delay


def _is_switched_on(failover: Failover) -> bool:
    return bool(failover.spec.active) and not failover.metadata.deletion_timestamp


def _is_status_update(old: Failover, new: Failover) -> bool:
    """A change of the spec shows in the metadata too, as a new generation."""
    return replace(old.metadata, resource_version="") == replace(new.metadata, resource_version="")
