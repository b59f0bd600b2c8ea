"""Runs the planner for each Failover, and orders the sheds and restores that depend on room.

Nothing else waits for this controller, and it writes nothing to the API. The planner needs numpy and a cache of every
pod, so it is imported, and its caches are opened, only once there is a Failover.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from servicescale.api.failover import VIABLE, Failover, Phase, Verdict
from servicescale.api.keys import Key
from servicescale.api.scale import ServiceScale
from servicescale.failover import policy
from servicescale.failover.autoscaling import follows_autoscalers
from servicescale.failover.caches import FailoverCaches
from servicescale.failover.metrics import plan_duration
from servicescale.failover.policy import IntentMode
from servicescale.failover.reasons import FailoverReason
from servicescale.failover.results import PlannerResult, StepNeed, Viability
from servicescale.failover.services import ServiceSnapshot
from servicescale.failover.state import ActivationState
from servicescale.runtime.controller import Context, Controller, Requeue
from servicescale.runtime.errors import ApiError
from servicescale.runtime.informer import Informer

if TYPE_CHECKING:
    from servicescale.failover.planning.from_cluster import PlannerCaches
    from servicescale.failover.planning.planner import ShedDecision
    from servicescale.failover.planning.snapshot import CapacitySnapshot

T = TypeVar("T")
PlanFunction = Callable[[Failover, ServiceSnapshot, "CapacitySnapshot", datetime], T]


class ReplanDelay(NamedTuple):
    """How long the next plan waits after a change in the cluster."""

    min_seconds: float
    # A multiple of the last plan's duration, which bounds the planner's share of the CPU.
    duration_factor: int


_ENGAGED_DELAY = ReplanDelay(min_seconds=0.1, duration_factor=2)
# While pods come and go as ordered, Kubernetes needs the CPU more than the planner does.
_WAITING_FOR_PODS_DELAY = ReplanDelay(min_seconds=1.0, duration_factor=10)
_STANDBY_DELAY = ReplanDelay(min_seconds=1.0, duration_factor=10)
# An engaged Failover's verdict takes many simulations and orders nothing, so it gets the smallest share.
_VERDICT_DELAY = ReplanDelay(min_seconds=2.0, duration_factor=20)

# How long after its activation a failover that goes as planned keeps the verdict that it had in Standby.
_MAX_STANDBY_VERDICT_AGE = timedelta(seconds=10)

# Resyncs catch the changes that no watch reports: a template, a deadline, a capacity shortage that ends.
_ENGAGED_RESYNC_SECONDS = 5
_STANDBY_RESYNC_SECONDS = 30
_UNREAD_TEMPLATE_RESYNC_SECONDS = 5
_MIN_RESYNC_SECONDS = 0.5
_NOT_READY_RETRY_SECONDS = 0.25
# How soon a Karpenter that is installed later is noticed.
_REDISCOVER_SECONDS = 5
# How long all raised pods must have had a node before a shed tier is restored. A rollout leaves brief gaps, which
# must not be taken for room to give back.
_MIN_STABLE_SECONDS = 3
# How long a cache may be broken before the verdict is withdrawn. An API server's restart takes less.
_MAX_BROKEN_SECONDS = 10

# How often the workloads that create no pods are asked why.
_FAILURE_READ_SECONDS = 10
# How long a reconcile waits for reads of workloads, which the next shed waits for in turn. An engaged one reads in
# three steps at most, and any other in one.
_MAX_ENGAGED_READ_WAIT_SECONDS = 1
_MAX_READ_WAIT_SECONDS = 3

_ENGAGED_PRIORITY = 0
_STANDBY_PRIORITY = 1

_PLANNING_FAILED = "planning failed; see the log"


class CapacityController(Controller[Key]):
    name = "failover-capacity"
    # The plan of a Failover in Standby must not hold up one that is engaged.
    workers = 4

    def __init__(self, context: Context, caches: FailoverCaches, state: ActivationState) -> None:
        super().__init__(context)
        self._factory = context.caches
        self._failovers = caches.failovers
        self._scales = caches.scales
        self._autoscalers = caches.autoscalers
        self._state = state
        self._planner_task: asyncio.Task[None] | None = None
        # Held from snapshot to order, so that two Failovers do not both shed for the same pods.
        self._ordering = asyncio.Lock()
        self.required_caches = caches.informers
        caches.failovers.subscribe(self._on_failover)
        caches.scales.subscribe(self._on_cluster_change)

    def on_started_leading(self) -> None:
        self._enqueue_all()

    async def reconcile(self, key: Key) -> Requeue | None:
        failover = self._failovers.get(key)
        cluster = self._state.planner_caches
        if failover is None or cluster is None:
            return None
        now = self.clock.now()
        only_plans = self.observe or not failover.is_in_progress(now)
        unhealthy = cluster.list_unhealthy(include_advisory=only_plans)
        unhealthy += [informer for informer in self.required_caches if not informer.is_healthy]
        if only_plans and follows_autoscalers(failover) and not self._autoscalers.is_healthy:
            unhealthy.append(self._autoscalers)
        if unhealthy:
            if message := _describe_broken_cache(unhealthy):
                self._withdraw_result(failover, message)
            return Requeue(_NOT_READY_RETRY_SECONDS)
        if only_plans:
            return await self._reconcile_standby(failover, cluster)
        mode = policy.compute_mode(failover, now)
        if mode is IntentMode.ENGAGED and self._state.get(failover).is_confirmed:
            return await self._reconcile_engaged(failover, cluster)
        if mode is IntentMode.FAILING_BACK:
            return await self._reconcile_failback(failover, cluster)
        return Requeue(_NOT_READY_RETRY_SECONDS)

    async def _reconcile_standby(self, failover: Failover, cluster: "PlannerCaches") -> Requeue:
        from servicescale.failover.planning.peaks import list_planned_scales
        from servicescale.failover.planning.planner import plan_standby

        scales = list_planned_scales(failover, self._state.list_scales(failover))
        await cluster.read_templates(scales, _MAX_READ_WAIT_SECONDS)
        resync = _UNREAD_TEMPLATE_RESYNC_SECONDS if cluster.has_unread_template(scales) else _STANDBY_RESYNC_SECONDS
        result = await self._run_planner(plan_standby, failover, cluster)
        self._state.publish_result(failover, result)
        self._state.get(failover).raise_steps.record_standby_plan(failover, result.step_need)
        return Requeue(max(resync, self._compute_delay(failover)), _STANDBY_PRIORITY)

    async def _reconcile_engaged(self, failover: Failover, cluster: "PlannerCaches") -> Requeue:
        from servicescale.failover.planning.planner import plan_active

        memory = self._state.get(failover)
        if memory.last_short_at is None:
            memory.last_short_at = self.clock.monotonic()
        stable_seconds = self.clock.monotonic() - memory.last_short_at
        may_restore = failover.status.phase is Phase.ACTIVE and stable_seconds >= _MIN_STABLE_SECONDS
        if may_restore:
            await cluster.read_templates(self._list_capped_scales(failover), _MAX_ENGAGED_READ_WAIT_SECONDS)
        elif memory.raise_steps.get_steps(failover) is None:
            # The steps are chosen only once, so that plan needs the templates that the verdict had.
            await self._read_raised_templates(failover, cluster)
        async with self._ordering:
            decision = await self._run_planner(partial(plan_active, may_restore=may_restore), failover, cluster)
            # A cache that broke during the plan may have been stale at its start.
            if not cluster.list_unhealthy():
                victims = cluster.choose_victims(decision.pods_to_mark, self._state.list_steered_pods())
                self._state.order_caps(failover, decision.caps, decision.floors, victims, decision.steps)
        is_short = bool(decision.capacity.needed)
        memory.is_waiting_for_pods = is_short and not decision.has_orders and not decision.steps.by_service
        if is_short:
            memory.last_short_at = self.clock.monotonic()
        viability = self._get_live_verdict(failover)
        result = PlannerResult(capacity=decision.capacity, viability=viability, wait_causes=decision.wait_causes)
        self._state.publish_result(failover, result)
        self._check_deadlines(failover, decision)
        if not decision.has_orders:
            await self._refresh_creation_failures(failover, cluster)
            if not self._can_verdict_wait(failover, decision):
                await self._refresh_live_verdict(failover, cluster)
        if may_restore:
            return Requeue(_ENGAGED_RESYNC_SECONDS)
        if decision.steps.uncreated:
            return Requeue(_MIN_RESYNC_SECONDS)
        until_stable = _MIN_STABLE_SECONDS - stable_seconds
        return Requeue(max(_MIN_RESYNC_SECONDS, until_stable, self._compute_delay(failover)))

    def _can_verdict_wait(self, failover: Failover, decision: "ShedDecision") -> bool:
        """The simulations would take CPU from the first pods, only to repeat what the status says."""
        activated_at = failover.status.activated_at
        is_recent = activated_at is not None and self.clock.now() - activated_at < _MAX_STANDBY_VERDICT_AGE
        is_as_planned = decision.has_room and failover.status.is_true(VIABLE) and not failover.incident.percent
        return is_recent and is_as_planned and bool(decision.capacity.needed)

    def _check_deadlines(self, failover: Failover, decision: "ShedDecision") -> None:
        memory = self._state.get(failover)
        outstanding = decision.outstanding
        now = self.clock.monotonic()
        # While no raised pod waits for room, nothing is gained by giving up on a shed. That also keeps every tier
        # from being shed in turn while kube-controller-manager is down.
        memory.sheds.update(outstanding.to_remove, now, may_expire=outstanding.is_raise_waiting)
        memory.sheds.restart([*decision.caps, *decision.floors])
        memory.raises.update(outstanding.to_create, now)

    async def _refresh_creation_failures(self, failover: Failover, cluster: "PlannerCaches") -> None:
        memory = self._state.get(failover)
        now = self.clock.monotonic()
        if not memory.raises.overdue:
            memory.creation_failures = {}
        elif now >= memory.next_failure_read_at:
            memory.next_failure_read_at = now + _FAILURE_READ_SECONDS
            scales = [scale for key in memory.raises.overdue if (scale := self._scales.get(key))]
            since = failover.status.activated_at or self.clock.now()
            memory.creation_failures = await cluster.read_creation_failures(
                scales, since, _MAX_ENGAGED_READ_WAIT_SECONDS
            )

    def _get_live_verdict(self, failover: Failover) -> Viability | None:
        result = self._state.get(failover).result
        return result.viability if result.stamp == failover.metadata.stamp else None

    async def _refresh_live_verdict(self, failover: Failover, cluster: "PlannerCaches") -> None:
        from servicescale.failover.planning.planner import assess_active

        memory = self._state.get(failover)
        started = self.clock.monotonic()
        if started < memory.next_verdict_at:
            return
        if unhealthy := cluster.list_unhealthy(include_advisory=True):
            if message := _describe_broken_cache(unhealthy):
                self._publish_live_verdict(failover, _build_unknown_verdict(message), started)
            return
        await self._read_raised_templates(failover, cluster)
        # The wait for reads takes no CPU, and must not lengthen the pause before the next verdict.
        started = self.clock.monotonic()
        try:
            viability = await self._call_planner(assess_active, failover, cluster)
        except Exception:
            self._publish_live_verdict(failover, _build_unknown_verdict(_PLANNING_FAILED), started)
            raise
        self._publish_live_verdict(failover, viability, started)

    def _publish_live_verdict(self, failover: Failover, viability: Viability, started: float) -> None:
        """Replace the verdict alone, because the node provisioner needs the capacity whatever the verdict is."""
        memory = self._state.get(failover)
        finished = self.clock.monotonic()
        pause = max(_VERDICT_DELAY.min_seconds, _VERDICT_DELAY.duration_factor * (finished - started))
        memory.next_verdict_at = finished + pause
        self._state.publish_result(failover, replace(memory.result, viability=viability))

    async def _reconcile_failback(self, failover: Failover, cluster: "PlannerCaches") -> Requeue:
        from servicescale.failover.planning.planner import plan_failback

        await cluster.read_templates(self._list_capped_scales(failover), _MAX_READ_WAIT_SECONDS)
        result = await self._run_planner(plan_failback, failover, cluster)
        self._state.publish_result(failover, result)
        return Requeue(_ENGAGED_RESYNC_SECONDS)

    async def _run_planner(self, plan: PlanFunction[T], failover: Failover, cluster: "PlannerCaches") -> T:
        """Run a plan whose duration sets the pace of the next."""
        started = self.clock.monotonic()
        try:
            result = await self._call_planner(plan, failover, cluster)
        except Exception:
            # An earlier verdict of viable must not outlive a planner that fails.
            self._withdraw_result(failover, _PLANNING_FAILED)
            raise
        seconds = self.clock.monotonic() - started
        self._state.get(failover).plan_seconds = seconds
        plan_duration.record(seconds)
        return result

    async def _call_planner(self, plan: PlanFunction[T], failover: Failover, cluster: "PlannerCaches") -> T:
        now = self.clock.now()
        services = self._state.snapshot_services(failover)
        steered_pods = self._state.list_steered_pods()
        capacity = cluster.snapshot_capacity(failover, services.scales, now, steered_pods)
        return await asyncio.to_thread(plan, failover, services, capacity, now)

    async def _read_raised_templates(self, failover: Failover, cluster: "PlannerCaches") -> None:
        raised = policy.list_raised_scales(failover, self._state.list_scales(failover))
        await cluster.read_templates(raised, _MAX_ENGAGED_READ_WAIT_SECONDS)

    def _list_capped_scales(self, failover: Failover) -> list[ServiceScale]:
        return [scale for scale in self._scales if policy.is_cap(scale.spec.intents.get(failover.intent_name))]

    def _withdraw_result(self, failover: Failover, message: str) -> None:
        self._state.get(failover).raise_steps.record_standby_plan(failover, StepNeed.POSSIBLE)
        self._state.publish_result(failover, PlannerResult(viability=_build_unknown_verdict(message)))

    async def _run_planner_caches(self) -> None:
        """Open the planner's caches, and add Karpenter's whenever it is installed."""
        # Importing numpy on the event loop would delay a Failover that is created active.
        caches_class = await asyncio.to_thread(_import_planner)
        cluster = caches_class(self._factory)
        subscribed: set[Informer[Any]] = set()
        while True:
            with suppress(ApiError):
                await cluster.discover_karpenter()
            self._state.planner_caches = cluster
            for informer in set(cluster.informers) - subscribed:
                subscribed.add(informer)
                informer.subscribe(self._on_cluster_change)
                self._enqueue_all()
            await self.clock.sleep(_REDISCOVER_SECONDS)

    def _compute_delay(self, failover: Failover) -> float:
        memory = self._state.get(failover)
        if policy.is_in_standby(failover):
            delay = _STANDBY_DELAY
        elif memory.is_waiting_for_pods:
            delay = _WAITING_FOR_PODS_DELAY
        else:
            delay = _ENGAGED_DELAY
        return max(delay.min_seconds, delay.duration_factor * memory.plan_seconds)

    def _enqueue_all(self) -> None:
        for failover in self._failovers:
            self.enqueue(failover.metadata.key)

    def _on_cluster_change(self, _: Key, old: object, new: object) -> None:
        if not self.is_leading or old == new:
            return
        for failover in self._failovers:
            priority = _STANDBY_PRIORITY if failover.status.phase is Phase.STANDBY else _ENGAGED_PRIORITY
            self.enqueue(failover.metadata.key, priority, self._compute_delay(failover))

    def _on_failover(self, key: Key, old: Failover | None, new: Failover | None) -> None:
        if new is None:
            return
        if self._planner_task is None:
            self._planner_task = self._factory.start("failover planner's caches", self._run_planner_caches())
        if old is None or _collect_plan_inputs(old) != _collect_plan_inputs(new):
            self.enqueue(key)


def _describe_broken_cache(unhealthy: list[Informer[Any]]) -> str | None:
    """Name a cache that has been broken for too long, if there is one."""
    for informer in unhealthy:
        if informer.seconds_broken > _MAX_BROKEN_SECONDS:
            return f"cannot read {informer.resource}: {informer.error}"
    return None


def _build_unknown_verdict(message: str) -> Viability:
    return Viability(Verdict.UNKNOWN, FailoverReason.CLUSTER_UNREADABLE, message)


def _import_planner() -> "type[PlannerCaches]":
    from servicescale.failover.planning import from_cluster, planner  # noqa: F401

    return from_cluster.PlannerCaches


def _collect_plan_inputs(failover: Failover) -> object:
    """Return everything about a Failover that its plan depends on."""
    status = failover.status
    failback_percent = status.failback.floor_percent if status.failback else None
    return failover.metadata.stamp, failover.metadata.finalizers, status.phase, status.shed_steering, failback_percent
