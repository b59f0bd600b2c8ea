"""The capacity controller's plan for each phase. Each is pure, and slow enough to belong on a thread."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from servicescale.api.failover import Capacity, Failover, FailoverPlan, Verdict
from servicescale.api.keys import Key
from servicescale.api.wording import pluralize
from servicescale.failover.floors import FloorOrder
from servicescale.failover.planning import raise_order, restore, steering, viability
from servicescale.failover.planning.assumptions import AssumedPlan, assess_under, get_assumptions
from servicescale.failover.planning.causes import find_wait_causes
from servicescale.failover.planning.current_step import find_current_step
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.refusals import compute_admitted_shed
from servicescale.failover.planning.snapshot import CapacitySnapshot, PlanInput
from servicescale.failover.planning.tier_order import order_raise
from servicescale.failover.reasons import FailoverReason
from servicescale.failover.results import PlannerResult, StepNeed, StepProgress, Viability, WaitCause
from servicescale.failover.services import ServiceSnapshot
from servicescale.workloads.refs import WorkloadRef

# The status must stay well within etcd's limit on one object.
_MAX_WORKLOADS_LISTED = 4000
_MAX_ISSUES_NAMED = 3


@dataclass(frozen=True, slots=True)
class OutstandingPods:
    """What has been ordered of each service, has reached its workload, and has yet to happen."""

    to_remove: Mapping[Key, int]
    to_create: Mapping[Key, int]
    is_raise_waiting: bool
    """Whether a raised pod exists and has no node, or has been refused, as by a quota that a shed should free."""


@dataclass(frozen=True, slots=True)
class ShedDecision:
    capacity: Capacity
    """For the status, where the node controllers read it."""
    caps: Mapping[Key, int]
    """The caps that must move, down or up."""
    floors: Mapping[Key, FloorOrder]
    """The floors that must move."""
    outstanding: OutstandingPods
    wait_causes: Mapping[Key, WaitCause]
    pods_to_mark: Mapping[WorkloadRef, Counter[str]]
    """As in `steering.count_pods_to_mark`. Empty without steering."""
    has_room: bool
    """Whether the existing nodes hold every raised pod after the shed, if the pods are packed."""
    steps: StepProgress

    @property
    def has_orders(self) -> bool:
        return bool(self.caps or self.floors)


def plan_standby(
    failover: Failover, services: ServiceSnapshot, capacity: CapacitySnapshot, now: datetime
) -> PlannerResult:
    assumed = assess_under(PlanInput(failover, services, capacity), get_assumptions(failover), now)
    plan = assumed.report.summarize(now)
    verdict = _describe_fit(plan) if plan.viable else _describe_blockers(assumed.report)
    if assumed.lost_zone:
        verdict = verdict._replace(message=f"without zone {assumed.lost_zone}, {verdict.message}")
    if get_assumptions(failover).at == "Peak":
        verdict = verdict._replace(message=f"at the peak, {verdict.message}")
    return PlannerResult(plan=plan, viability=verdict, step_need=_forecast_step_need(failover, assumed))


def assess_active(
    failover: Failover, services: ServiceSnapshot, capacity: CapacitySnapshot, now: datetime
) -> Viability:
    """Return the verdict on what is left to do. Its message has no figures, which would change with every pod."""
    report = viability.assess_viability(FailoverDemand(failover, services, capacity, now))
    if not report.is_viable:
        return _describe_blockers(report)
    return Viability(Verdict.VIABLE, FailoverReason.FITS, "the raised tiers fit")


def plan_active(
    failover: Failover, services: ServiceSnapshot, capacity: CapacitySnapshot, now: datetime, *, may_restore: bool
) -> ShedDecision:
    admitted = compute_admitted_shed(FailoverDemand(failover, services, capacity, now), capacity.changing)
    step = find_current_step(admitted)
    ordered = order_raise(step.admitted, step.waiting)
    # The pods that a tier has given back are still needed: nodes are launched for them, and no shed tier comes first.
    demand = admitted.demand
    status = Capacity(observed_generation=failover.metadata.generation, changed_at=now.replace(microsecond=0))
    caps = ordered.shed.caps
    if demand.unscheduled_raised:
        status = replace(status, needed=_compute_needed(demand), freeing=_compute_freeing(demand))
    elif may_restore:
        caps = restore.compute_restored_caps(demand)
    wait_causes = {**find_wait_causes(demand), **ordered.wait_causes}
    to_mark = steering.count_pods_to_mark(ordered.demand, ordered.shed) if failover.status.shed_steering else {}
    outstanding = _count_outstanding(ordered.demand)
    has_room = not admitted.shed.unplaced and not demand.refused
    return ShedDecision(status, caps, ordered.floors, outstanding, wait_causes, to_mark, has_room, step.progress)


def plan_failback(
    failover: Failover, services: ServiceSnapshot, capacity: CapacitySnapshot, now: datetime
) -> PlannerResult:
    step = failover.status.failback
    if step is None:
        return PlannerResult()
    demand = FailoverDemand(failover, services, capacity, now)
    return PlannerResult(failback_capacity=restore.compute_failback_capacity(demand, step.floor_percent))


def _forecast_step_need(failover: Failover, assumed: AssumedPlan) -> StepNeed:
    if not raise_order.allows_steps(assumed.demand):
        return StepNeed.NEVER
    is_as_it_is = not assumed.lost_zone and get_assumptions(failover).at != "Peak"
    fits_at_once = assumed.report.is_viable and not assumed.report.has_steps
    if not is_as_it_is or not fits_at_once:
        return StepNeed.POSSIBLE
    # An incident can switch the way of shedding with no new plan in Standby, so the forecast must hold for both.
    switched = compute_admitted_shed(assumed.demand.switch_shedding()).demand
    return StepNeed.POSSIBLE if raise_order.find_steps(switched) else StepNeed.NOT_WITH_THESE_RULES


def _describe_fit(plan: FailoverPlan) -> Viability:
    raised = pluralize(plan.raised_replicas, "more pod")
    launched = pluralize(plan.nodes_to_launch, "node")
    message = f"{raised} would fit, with {plan.shed_replicas} shed and {launched} launched"
    return Viability(Verdict.VIABLE, FailoverReason.FITS, message)


def _describe_blockers(report: viability.ViabilityReport) -> Viability:
    blockers = [issue for issue in report.issues if issue.is_blocking]
    parts = [f"{issue.subject}: {issue.message}" for issue in blockers[:_MAX_ISSUES_NAMED]]
    if len(blockers) > _MAX_ISSUES_NAMED:
        parts.append(f"and {len(blockers) - _MAX_ISSUES_NAMED} more")
    return Viability(report.verdict, blockers[0].kind, "; ".join(parts))


def _count_outstanding(demand: FailoverDemand) -> OutstandingPods:
    to_remove = {}
    to_create = {}
    for service in demand.services:
        is_applied = service.scale.is_observed and demand.failover.intent_name in service.scale.spec.intents
        if service.is_stuck or service.is_waiting or not is_applied:
            continue
        if service.is_raised and service.workload not in demand.raise_limits:
            if missing := demand.count_pod_change(service, service.goal):
                to_create[service.key] = missing
        elif (excess := demand.scheduled.count_scheduled(service.workload) - service.count) > 0:
            to_remove[service.key] = excess
    has_pending_raised = any(service.workload in demand.pending for service in demand.raised)
    has_refused_raised = any(key in demand.snapshot.creation_failures for key in to_create)
    return OutstandingPods(to_remove, to_create, has_pending_raised or has_refused_raised)


def _compute_needed(demand: FailoverDemand) -> dict[str, int]:
    short_workloads = {group.key for group in demand.unscheduled_raised}
    short = [service for service in demand.raised if service.workload in short_workloads]
    most_critical = short[:_MAX_WORKLOADS_LISTED]
    return _sum_goals_by_name(demand, most_critical, demand.count_existing)


def _compute_freeing(demand: FailoverDemand) -> dict[str, int]:
    count_scheduled = demand.scheduled.count_scheduled
    movable = [service for service in demand.sheddable if not service.is_stuck and not service.is_overdue]
    freeing = [service for service in movable if count_scheduled(service.workload) > service.goal]
    least_critical = freeing[-_MAX_WORKLOADS_LISTED:]
    return _sum_goals_by_name(demand, least_critical, count_scheduled)


def _sum_goals_by_name(
    demand: FailoverDemand, services: Sequence[PlannedService], count_pods: Callable[[WorkloadRef], int]
) -> dict[str, int]:
    """The keys of `status.capacity` have no kind, and are compared with the pods of every workload of that name.

    So each total holds the goals of `services`, and the present pods of any other kind with the same name.
    """
    totals: dict[Key, int] = {}
    for service in services:
        totals[service.workload.key] = totals.get(service.workload.key, 0) + demand.count_attainable(service)
    listed = {service.workload for service in services}
    for workload in {*demand.scheduled.workloads, *demand.pending} - listed:
        if workload.key in totals:
            totals[workload.key] += count_pods(workload)
    return {str(key): total for key, total in totals.items()}
