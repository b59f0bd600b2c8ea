"""Keeps the failover intents of each ServiceScale as the Failovers want them.

Each service is its own key in the work queue, so one that cannot be written holds up no other.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING

from servicescale.api.failover import Failover
from servicescale.api.keys import Key
from servicescale.api.scale import Intent, ServiceScale
from servicescale.failover import autoscaling, policy
from servicescale.failover.caches import FailoverCaches
from servicescale.failover.floors import apply_floor_order
from servicescale.failover.policy import IntentMode, Labels
from servicescale.failover.state import ActivationState, collect_intent_inputs
from servicescale.failover.tiers import apply_promotion
from servicescale.intents.writer import Edits, write_intents
from servicescale.runtime import tracing
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.errors import ApiError

if TYPE_CHECKING:
    from servicescale.failover.steering import PodMarker

# After this many failures in a row, even a transient error is reported.
_MAX_UNREPORTED_FAILURES = 6
# How long a raise waits for the planner to say what must be shed for it.
_MAX_PLANNER_WAIT_SECONDS = 0.3


class IntentController(Controller[Key]):
    name = "failover-services"

    def __init__(
        self, context: Context, caches: FailoverCaches, state: ActivationState, marker: "PodMarker | None" = None
    ) -> None:
        super().__init__(context)
        self._caches = caches
        self._state = state
        self._marker = marker
        self._scales_by_namespace = caches.scales.index(lambda scale: [scale.metadata.namespace])
        self.required_caches = caches.informers
        caches.failovers.subscribe(self._on_failover)
        caches.scales.subscribe(self._on_scale)
        caches.namespaces.subscribe(self._on_namespace)
        state.all_intents_due.subscribe(self._enqueue_all)
        state.caps_ordered.subscribe(self._enqueue_services)
        state.pods_marked.subscribe(self._enqueue_services)
        state.tiers_changed.subscribe(self._enqueue_services)
        state.autoscaler_changed.subscribe(self._on_autoscaler)

    def on_started_leading(self) -> None:
        """Enqueue nothing: a Failover's services are enqueued once the failover controller has confirmed it."""

    async def reconcile(self, key: Key) -> Requeue | None:
        if self._marker and (seconds := self._marker.compute_wait_seconds(key)):
            return Requeue(seconds)
        scale = self._caches.scales.get(key)
        delays = []
        if scale and not scale.metadata.deletion_timestamp:
            delays.append(self._follow_autoscaler(scale))
            edits: dict[str, Intent | None] = {}
            parent_trace = None
            for failover in self._caches.failovers:
                delays.append(self._state.release_floor_when_due(failover, key) or None)
                wanted = self._compute_intent(failover, self._apply_promotion(failover, scale))
                if seconds := self._compute_first_plan_wait(failover, scale, wanted):
                    delays.append(seconds)
                elif wanted != scale.spec.intents.get(failover.intent_name):
                    edits[failover.intent_name] = wanted
                    parent_trace = failover.status.trace
            if edits:
                await self._write(scale, edits, parent_trace)
        self._state.clear_write_error(key)
        delay = min((seconds for seconds in delays if seconds is not None), default=None)
        return None if delay is None else Requeue(delay)

    def _compute_first_plan_wait(self, failover: Failover, scale: ServiceScale, wanted: Intent | None) -> float:
        """A new floor waits for a plan that may give it a later step, unless the planner cannot read the cluster."""
        if not policy.is_floor(wanted) or failover.intent_name in scale.spec.intents:
            return 0
        planner_caches = self._state.planner_caches
        if planner_caches and any(informer.error for informer in planner_caches.list_unhealthy()):
            return 0
        return self._state.get(failover).raise_steps.compute_first_plan_wait(failover, self.clock.now())

    def _apply_promotion(self, failover: Failover, scale: ServiceScale) -> ServiceScale:
        return apply_promotion(scale, self._state.promotions.get(failover))

    def _list_following_failovers(self, scale: ServiceScale) -> list[Failover]:
        """Return the Failovers whose floor on this service follows its HPA."""
        now = self.clock.now()
        following = []
        for failover in self._caches.failovers:
            has_percent = autoscaling.find_max_percent(failover, self._apply_promotion(failover, scale)) is not None
            if has_percent and failover.should_be_active(now):
                following.append(failover)
        return following

    def _follow_autoscaler(self, scale: ServiceScale) -> float | None:
        """Return in how many seconds the floor may change without any event."""
        failovers = self._list_following_failovers(scale)
        if not failovers:
            self._state.autoscalers.stop_following(scale.metadata.key)
            return None
        stored_floor = max(autoscaling.estimate_previous_floor(failover, scale) for failover in failovers)
        return self._state.autoscalers.follow(scale, stored_floor)

    def _compute_intent(self, failover: Failover, scale: ServiceScale) -> Intent | None:
        stored = scale.spec.intents.get(failover.intent_name)
        memory = self._state.get(failover)
        if not memory.is_confirmed:
            return stored
        mode = policy.compute_mode(failover, self.clock.now())
        key = scale.metadata.key
        namespace_labels = self._caches.namespaces.get(Key("", key.namespace))
        if mode is IntentMode.ENGAGED:
            wiped_base = memory.wiped_bases.get(key)
            autoscaler_floor = self._state.autoscalers.view.find_floor(failover, scale)
            full = policy.compute_full_intent(failover, scale, namespace_labels, wiped_base, autoscaler_floor)
            intent = policy.compute_effective_intent(failover, scale, full, memory.ordered_caps.get(key))
            return apply_floor_order(failover, scale, intent, memory.ordered_floors.get(key))
        if mode is IntentMode.FAILING_BACK and failover.status.failback:
            intent = stored or memory.wiped_in_hold.get(key)
            return policy.compute_failback_intent(intent, failover.status.failback, policy.get_tier(scale))
        return None if policy.is_stray(failover, scale, namespace_labels) else stored

    async def _write(self, scale: ServiceScale, edits: Edits, parent_trace: str | None) -> None:
        key = scale.metadata.key
        try:
            with (
                self._state.track_write(edits.keys()),
                tracing.span("Failover write intent", key, parent_trace) as trace,
            ):
                await self._caches.scales.write(key, write_intents(self.api, scale.metadata, edits, trace=trace))
        except ApiError as error:
            # A recorded error makes the failover give the service up, which one slow, transient error must not do.
            is_first_transient = error.is_transient and self.queue.count_failures(key) == 0
            if not is_first_transient and self.should_report_error(key, error, _MAX_UNREPORTED_FAILURES):
                self._state.record_write_error(key, error.message)
            raise

    def _enqueue_all(self, failover: Failover) -> None:
        mode = policy.compute_mode(failover, self.clock.now())
        for scale in self._caches.scales:
            if self._may_write(failover, mode, scale):
                self._enqueue_service(failover, scale)

    def _enqueue_service(self, failover: Failover, scale: ServiceScale) -> None:
        order = policy.compute_write_order(failover, self._apply_promotion(failover, scale).spec.tier or 0)
        must_wait = order.waits_for_planner and not self._state.get(failover).has_first_orders
        self.enqueue(scale.metadata.key, order.priority, _MAX_PLANNER_WAIT_SECONDS if must_wait else 0)

    def _enqueue_services(self, failover: Failover, services: Collection[Key]) -> None:
        for key in services:
            if scale := self._caches.scales.get(key):
                self._enqueue_service(failover, scale)

    def _on_failover(self, _: Key, old: Failover | None, new: Failover | None) -> None:
        if new is None or not self.is_leading:
            return
        now = self.clock.now()
        if old is None or collect_intent_inputs(old, now) != collect_intent_inputs(new, now):
            self._enqueue_all(new)

    def _on_scale(self, _: Key, old: ServiceScale | None, new: ServiceScale | None) -> None:
        if new is None:
            return
        now = self.clock.now()
        for failover in self._caches.failovers:
            if self._may_write(failover, policy.compute_mode(failover, now), new):
                self._enqueue_service(failover, new)

    def _on_autoscaler(self, service: Key) -> None:
        if scale := self._caches.scales.get(service):
            for failover in self._list_following_failovers(scale):
                self._enqueue_service(failover, scale)

    def _on_namespace(self, key: Key, old: Labels | None, new: Labels | None) -> None:
        if old == new:
            return
        for failover in self._caches.failovers:
            if failover.spec.namespace_selector:
                for scale in self._scales_by_namespace.get(key.name):
                    self._enqueue_service(failover, scale)

    def _may_write(self, failover: Failover, mode: IntentMode, scale: ServiceScale) -> bool:
        if mode is IntentMode.ENGAGED or failover.intent_name in scale.spec.intents:
            return True
        return scale.metadata.key in self._state.get(failover).wiped_in_hold
