"""Everything that the failover controllers keep in memory, and the notifications that pass between them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Generic, NamedTuple, ParamSpec

from servicescale.api.failover import FailbackProgress, Failover
from servicescale.api.keys import Key
from servicescale.api.meta import GenerationRef
from servicescale.api.scale import Intent, ServiceScale
from servicescale.failover import policy
from servicescale.failover.autoscaler_tracker import AutoscalerTracker
from servicescale.failover.caches import FailoverCaches
from servicescale.failover.deadlines import CREATION_DEADLINE_SECONDS, SHED_DEADLINE_SECONDS, OverdueTracker
from servicescale.failover.floors import BY_RULES, FloorOrder, FloorReversals
from servicescale.failover.policy import IntentMode
from servicescale.failover.promotion_cache import PromotionCache
from servicescale.failover.raise_steps import RaiseSteps, collect_rules
from servicescale.failover.reasons import IntentReason
from servicescale.failover.results import PlannerResult, StepProgress
from servicescale.failover.services import ServiceSnapshot, copy_namespace_labels
from servicescale.failover.steered_sheds import SteeredSheds
from servicescale.failover.tiers import apply_promotions
from servicescale.runtime.clock import Clock
from servicescale.workloads.refs import WorkloadRef

if TYPE_CHECKING:
    from servicescale.failover.planning.from_cluster import PlannerCaches

P = ParamSpec("P")


class Notification(Generic[P]):
    """Calls each subscriber at once, as an informer does."""

    def __init__(self) -> None:
        self._handlers: list[Callable[P, None]] = []

    def subscribe(self, handler: Callable[P, None]) -> None:
        self._handlers.append(handler)

    def send(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for handler in self._handlers:
            handler(*args, **kwargs)


class IntentInputs(NamedTuple):
    """Everything about a Failover that its intents depend on."""

    stamp: GenerationRef
    mode: IntentMode
    failback: FailbackProgress | None


def collect_intent_inputs(failover: Failover, now: datetime) -> IntentInputs:
    return IntentInputs(failover.metadata.stamp, policy.compute_mode(failover, now), failover.status.failback)


@dataclass(slots=True)
class FailoverMemory:
    """What is remembered about one Failover."""

    wiped_bases: dict[Key, int] = field(default_factory=dict)
    """The base of each service whose intent someone else removed in this activation."""
    wiped_in_hold: dict[Key, Intent] = field(default_factory=dict)
    """The intents that were removed while the failback was held, until they are back."""
    is_confirmed: bool = False
    """Whether this leader has read the Failover from the API server. A standby's cached copy may be old."""
    ordered_caps: dict[Key, int] = field(default_factory=dict)
    """The planner's caps for this generation of the spec."""
    ordered_floors: dict[Key, FloorOrder] = field(default_factory=dict)
    """The planner's floors for this generation of the spec."""
    floor_reversals: FloorReversals = field(default_factory=FloorReversals)
    steered_sheds: SteeredSheds = field(default_factory=SteeredSheds)
    raise_steps: RaiseSteps = field(default_factory=RaiseSteps)
    has_first_orders: bool = False
    """Whether the planner has answered for this generation of the spec, even if with no cap."""
    result: PlannerResult = field(default_factory=PlannerResult)
    unchanged_awaited: set[Key] = field(default_factory=set)
    """The services that the last status waited for, and that have not changed since."""
    last_run_number: int = 0
    """Of the latest FailoverRun. The next status that is written takes it along."""
    plan_seconds: float = 0
    """How long the last plan took."""
    sheds: OverdueTracker = field(default_factory=lambda: OverdueTracker(SHED_DEADLINE_SECONDS))
    raises: OverdueTracker = field(default_factory=lambda: OverdueTracker(CREATION_DEADLINE_SECONDS))
    creation_failures: Mapping[Key, str] = field(default_factory=dict)
    next_failure_read_at: float = 0
    """The monotonic time from which `creation_failures` may be read again."""
    next_verdict_at: float = 0
    """The monotonic time from which the verdict of an engaged Failover is due again."""
    last_short_at: float | None = None
    """The monotonic time when a raised pod last lacked a node, or else of the first plan while engaged."""
    is_waiting_for_pods: bool = False
    """Whether no more caps can be lowered, so that the failover only waits for pods."""

    def forget_floors(self, *, keeps_steps: bool) -> None:
        waiting = {key: order for key, order in self.ordered_floors.items() if order.reason is IntentReason.WAITING}
        self.ordered_floors = waiting if keeps_steps else {}
        if not keeps_steps:
            self.raise_steps.forget_plan()

    def forget_deadlines(self) -> None:
        self.sheds = OverdueTracker(SHED_DEADLINE_SECONDS)
        self.raises = OverdueTracker(CREATION_DEADLINE_SECONDS)
        self.creation_failures = {}
        self.raise_steps.forget_plan()
        self.floor_reversals = FloorReversals()
        self.steered_sheds.forget_lateness()


class ActivationState:
    """The memory that the three controllers share, by Failover.

    The phase, the failback step, each base and each written cap are in the API, so a restart moves no count. It loses:

    - bounds that were ordered and not yet written, and the planner's last result. The next plan gives them again, and
      until then the status keeps the previous result and the bounds stay as they are.
    - how long the raised tiers have had their nodes, so restoring a shed tier waits its few seconds again.
    - since when pods have been expected to go or come, so their deadlines start again.
    - which floors went up and down again, so each may do that once more.
    - the steps of a raise, so the floors that were waiting for theirs go up. That is the one count that moves.
    - what each HPA lately asked for. A floor past an HPA's maximum stays for one more stabilization window.
    - the pods that were chosen for a shed. Those that were marked stay so until that shed ends.
    - why a write failed, until the write fails again.
    - the base of an intent that was wiped and not yet written again. `status.observedIntents` of the ServiceScale
      has it for a while longer; after that, the base is taken from the base intents anew.
    - an intent that was wiped during a hold and not yet written again. Its service is then back at its normal count.

    A new term of leadership loses the same, except for the wiped bases, which standbys record too.
    """

    def __init__(self, caches: FailoverCaches, clock: Clock) -> None:
        self._caches = caches
        self._clock = clock
        self._by_uid: dict[str, FailoverMemory] = {}
        # One request writes the intents of all Failovers on a service, so errors go by service.
        self._write_errors: dict[Key, str] = {}
        self._writes_by_intent = Counter[str]()
        # None until the capacity controller has seen a Failover and opened them.
        self.planner_caches: PlannerCaches | None = None

        # For the intent controller: any intent of a Failover may have to change, or those on some services.
        self.all_intents_due: Notification[[Failover]] = Notification()
        self.caps_ordered: Notification[[Failover, Collection[Key]]] = Notification()
        self.pods_marked: Notification[[Failover, Collection[Key]]] = Notification()
        self.tiers_changed: Notification[[Failover, Collection[Key]]] = Notification()
        self.autoscaler_changed: Notification[[Key]] = Notification()
        # For the failover controller: the status may have to change.
        self.result_changed: Notification[[Key]] = Notification()
        self.write_failed: Notification[[]] = Notification()

        self.promotions = PromotionCache(caches.failovers, caches.scales, self.tiers_changed.send)
        self.autoscalers = AutoscalerTracker(caches.autoscalers, caches.scales, clock, self.autoscaler_changed.send)

        caches.failovers.subscribe(self._on_failover)
        caches.scales.subscribe(self._on_scale)

    def reset(self) -> None:
        """Forget what an earlier term of leadership knew, since another leader may have acted meanwhile."""
        self._by_uid = {uid: FailoverMemory(memory.wiped_bases) for uid, memory in self._by_uid.items()}
        self._write_errors.clear()
        self.autoscalers.reset()

    def get(self, failover: Failover) -> FailoverMemory:
        uid = failover.metadata.uid
        if memory := self._by_uid.get(uid):
            return memory
        memory = FailoverMemory()
        # A plan can end after its Failover is gone, and must leave no entry behind.
        cached = self._caches.failovers.get(failover.metadata.key)
        if cached and cached.metadata.uid == uid:
            self._by_uid[uid] = memory
        return memory

    def snapshot_services(self, failover: Failover) -> ServiceSnapshot:
        own = self.get(failover)
        other_caps: dict[Key, int] = {}
        for memory in self._by_uid.values():
            if memory is not own:
                for key, cap in memory.ordered_caps.items():
                    other_caps[key] = min(cap, other_caps.get(key, cap))
        promotions = self.promotions.get(failover)
        return ServiceSnapshot(
            scales=apply_promotions(self._caches.scales, promotions),
            promotions=promotions,
            autoscalers=self.autoscalers.copy_view(is_plan=not failover.is_in_progress(self._clock.now())),
            namespaces=copy_namespace_labels(self._caches.namespaces),
            wiped_bases=dict(own.wiped_bases),
            write_errors=dict(self._write_errors),
            ordered_caps=dict(own.ordered_caps),
            ordered_floors=dict(own.ordered_floors),
            reversed_floors=own.floor_reversals.list_recent(self._clock.monotonic()),
            raise_steps=own.raise_steps.get_steps(failover),
            other_caps=other_caps,
            overdue_sheds=own.sheds.overdue,
            overdue_raises=own.raises.overdue,
            creation_failures=own.creation_failures,
        )

    def list_scales(self, failover: Failover) -> list[ServiceScale]:
        """Return the ServiceScales, each with the tier that it counts as."""
        return apply_promotions(self._caches.scales, self.promotions.get(failover))

    def list_steered_pods(self) -> set[Key]:
        """Return the pods that are about to be marked for any Failover, so that no other chooses them too."""
        now = self._clock.monotonic()
        return {pod for memory in self._by_uid.values() for pod in memory.steered_sheds.list_due_pods(now)}

    def get_last_run_number(self, failover: Failover) -> int:
        return max(failover.status.last_run_number or 0, self.get(failover).last_run_number)

    def confirm(self, failover: Failover) -> None:
        """Record that the Failover was read from the API server, which allows its intents to be written."""
        self.get(failover).is_confirmed = True
        self.all_intents_due.send(failover)

    def order_caps(
        self,
        failover: Failover,
        caps: Mapping[Key, int],
        floors: Mapping[Key, FloorOrder] | None = None,
        victims: Mapping[WorkloadRef, Collection[Key]] | None = None,
        steps: StepProgress | None = None,
    ) -> None:
        """Have these caps and floors written, unless the Failover has changed since they were computed."""
        now = self._clock.now()
        current = self._caches.failovers.get(failover.metadata.key)
        if current is None or collect_intent_inputs(current, now) != collect_intent_inputs(failover, now):
            return
        memory = self.get(failover)
        memory.ordered_caps.update(caps)
        for key, order in (floors or {}).items():
            memory.floor_reversals.record(key, memory.ordered_floors.get(key), order, self._clock.monotonic())
            memory.ordered_floors[key] = order
        memory.steered_sheds.update(victims or {}, self._clock.monotonic())
        memory.raise_steps.record_plan(steps or StepProgress(), self._clock.monotonic())
        self.caps_ordered.send(failover, [*caps, *(floors or ())])
        if not memory.has_first_orders:
            memory.has_first_orders = True
            self.all_intents_due.send(failover)

    def release_floor_when_due(self, failover: Failover, service: Key) -> float:
        """Order a floor up if it has waited too long for its step. Return the seconds that it may still wait."""
        memory = self.get(failover)
        if memory.ordered_floors.get(service, BY_RULES).reason is not IntentReason.WAITING:
            return 0
        seconds = memory.raise_steps.compute_step_wait(self._clock.monotonic())
        if not seconds:
            memory.ordered_floors[service] = BY_RULES
        return seconds

    def publish_result(self, failover: Failover, result: PlannerResult) -> None:
        memory = self.get(failover)
        result = replace(result, stamp=failover.metadata.stamp)
        if memory.result != result:
            memory.result = result
            self.result_changed.send(failover.metadata.key)

    def get_result(self, failover: Failover) -> PlannerResult:
        is_readable = self.planner_caches is not None and not self.planner_caches.list_unhealthy()
        return replace(self.get(failover).result, is_readable=is_readable)

    @contextmanager
    def track_write(self, intent_names: Collection[str]) -> Iterator[None]:
        self._writes_by_intent.update(intent_names)
        try:
            yield
        finally:
            self._writes_by_intent.subtract(intent_names)

    def has_write_in_flight(self, failover: Failover) -> bool:
        return self._writes_by_intent[failover.intent_name] > 0

    def record_write_error(self, service: Key, message: str) -> None:
        self._write_errors[service] = message
        self.write_failed.send()

    def clear_write_error(self, service: Key) -> None:
        self._write_errors.pop(service, None)

    def _on_failover(self, _: Key, old: Failover | None, new: Failover | None) -> None:
        if old is None:
            return
        if new is None or new.metadata.uid != old.metadata.uid:
            self._by_uid.pop(old.metadata.uid, None)
            return
        memory = self.get(new)
        if new.status.activations != old.status.activations:
            memory.wiped_bases.clear()
        if new.status.phase is not old.status.phase and not new.status.failback:
            memory.wiped_in_hold.clear()
        if new.metadata.stamp != old.metadata.stamp or new.status.failback:
            memory.ordered_caps.clear()
            memory.forget_floors(keeps_steps=not new.status.failback and collect_rules(new) == collect_rules(old))
            memory.steered_sheds.forget_plan()
            memory.has_first_orders = False
        if new.status.phase not in policy.ENGAGED_PHASES:
            memory.forget_deadlines()

    def _on_scale(self, key: Key, old: ServiceScale | None, new: ServiceScale | None) -> None:
        """Remember an intent that someone removes from an engaged or held Failover, to put it back as it was."""
        if old is None:
            return
        for failover in self._caches.failovers:
            intent = old.spec.intents.get(failover.intent_name)
            is_wiped = new is None or failover.intent_name not in new.spec.intents
            if not is_wiped:
                self.get(failover).wiped_in_hold.pop(key, None)
            if intent is None or intent.base is None or not is_wiped:
                continue
            if policy.compute_mode(failover, self._clock.now()) is IntentMode.ENGAGED:
                memory = self.get(failover)
                memory.wiped_bases[key] = intent.base
                if intent.max_replicas is not None and not policy.sheds_all(failover):
                    memory.ordered_caps.setdefault(key, intent.max_replicas)
            elif failover.status.hold:
                self.get(failover).wiped_in_hold[key] = intent
