"""What stands in a failover's way besides room, and what its owner should know beforehand."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from servicescale.api.keys import Key
from servicescale.api.scale import PEAK_WINDOW, ServiceScale
from servicescale.api.wording import pluralize
from servicescale.cluster.convert.pods import describe_other_scheduler
from servicescale.cluster.convert.stateful_sets import is_stateful_set
from servicescale.eviction.pdb import Pdb
from servicescale.failover import notices, policy
from servicescale.failover.planning.causes import describe_lost_pods
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.quota_usage import PodCountChange, describe_refusals
from servicescale.failover.planning.refusals import explain_limit_range_refusal
from servicescale.failover.reasons import PlanIssueKind
from servicescale.runtime import resources
from servicescale.workloads.refs import WorkloadRef

# An object of these kinds affects only the pods of its own namespace.
_NAMESPACE_BOUND_KINDS = (
    resources.RESOURCE_QUOTAS.kind,
    resources.LIMIT_RANGES.kind,
    resources.PVCS.kind,
    resources.VERTICAL_SCALES.kind,
)
# Present counts are well below the peak at this share of it, since the margin of a 1.3x fleet is then used up.
_MAX_PERCENT_OF_PEAK = 75


class PlanIssue(NamedTuple):
    kind: PlanIssueKind
    subject: str
    message: str
    is_blocking: bool = False
    """Whether pods of the raised tiers may not run because of it."""


def find_issues(demand: FailoverDemand, after: Mapping[Key, int]) -> Iterator[PlanIssue]:
    """`after` is the planned count of each service."""
    yield from _check_unreadable(demand)
    for service in demand.services:
        yield from _check_service(demand, service)
    yield from _check_unmodelled(demand)
    if not demand.raised:
        name = demand.failover.metadata.name
        yield PlanIssue(PlanIssueKind.NOTHING_RAISED, name, "it selects no ServiceScale in a raised tier")
    yield from _check_peak(demand)
    yield from _check_peak_history(demand)
    for notice in notices.list_warnings(demand.failover, demand.snapshot):
        yield PlanIssue(notice.kind, str(notice.service), notice.message)
    yield from _check_quotas(demand, after)
    yield from _check_pdbs(demand, after)
    for scale in sorted(demand.snapshot.scales, key=lambda scale: scale.metadata.key):
        if scale.metadata.key in demand.capacity.unknown_counts:
            message = "the files give no count for it; add a base intent, `replicas` or its autoscaler"
            yield PlanIssue(PlanIssueKind.NO_BASE, str(scale.metadata.key), message, is_blocking=True)
        elif issue := _explain_left_out(demand, scale):
            yield issue


def _check_unreadable(demand: FailoverDemand) -> Iterator[PlanIssue]:
    raised_namespaces = {service.key.namespace for service in demand.raised}
    for kind, key, cause in demand.capacity.unreadable:
        if kind not in _NAMESPACE_BOUND_KINDS or key.namespace in raised_namespaces:
            message = f"this {kind} cannot be read: {cause}"
            yield PlanIssue(PlanIssueKind.UNREADABLE_OBJECT, str(key), message, is_blocking=True)


def _check_peak(demand: FailoverDemand) -> Iterator[PlanIssue]:
    raised = [service.scale for service in demand.raised]
    already_named = {service.key for service in demand.raised if _check_template(demand, service)}
    for key in sorted(set(demand.capacity.unknown_sizes) - already_named):
        message = "it would have more pods at its peak, and its pod template cannot be read"
        yield PlanIssue(PlanIssueKind.UNKNOWN_SIZE, str(key), message, is_blocking=True)
    for subject, scales in (("the raised tiers", raised), ("the services", demand.governing.values())):
        present = 0
        peak = 0
        for scale in scales:
            if not scale.spec.suspend:
                count = policy.find_normal_count(scale) or 0
                present += count
                peak += max(count, policy.find_peak(scale))
        if peak and present * 100 <= peak * _MAX_PERCENT_OF_PEAK:
            message = f"{subject} run {pluralize(present, 'pod')}, and {peak} at their peak; plan with --at peak"
            yield PlanIssue(PlanIssueKind.BELOW_PEAK, demand.failover.metadata.name, message)
            return


def _check_peak_history(demand: FailoverDemand) -> Iterator[PlanIssue]:
    """An autoscaled service that has not been followed for a week may not have had its peak yet."""
    failover = demand.failover
    is_at_peak = failover.spec.viability is not None and failover.spec.viability.at == "Peak"
    peak_tiers = {tier for rule in failover.spec.scale_up if rule.of == "Peak" for tier in rule.tiers}
    doubtful = []
    for scale in demand.governing.values():
        is_peak_used = is_at_peak or scale.spec.tier in peak_tiers
        is_autoscaled = scale.metadata.key in demand.snapshot.autoscalers.by_service
        if is_peak_used and is_autoscaled and not _has_known_peak(scale, demand.now):
            doubtful.append(scale)
    for scale in sorted(doubtful, key=lambda scale: scale.rank):
        message = "it is autoscaled, and its peak is of less than seven days; declare one in spec.peakReplicas"
        yield PlanIssue(PlanIssueKind.SHORT_HISTORY, str(scale.metadata.key), message)


def _has_known_peak(scale: ServiceScale, now: datetime) -> bool:
    if scale.spec.peak_replicas is not None:
        return True
    # Manifests from Git have no status.
    if scale.status.peak_replicas is None:
        return False
    created = scale.metadata.creation_timestamp
    return created is None or now >= created + PEAK_WINDOW


def _check_unmodelled(demand: FailoverDemand) -> Iterable[PlanIssue]:
    """Name what the planner does not model of the raised pods that lack a node, once for each workload."""
    issues = []
    for group in demand.unscheduled_raised:
        name = str(group.key.key)
        for feature in group.pod.unsupported:
            message = f"no node can be promised to its pods: {feature}"
            issues.append(PlanIssue(PlanIssueKind.NOT_MODELLED, name, message, is_blocking=True))
        if group.pod.scheduler:
            issues.append(PlanIssue(PlanIssueKind.OTHER_SCHEDULER, name, describe_other_scheduler(group.pod)))
    return dict.fromkeys(issues)


def _check_service(demand: FailoverDemand, service: PlannedService) -> Iterator[PlanIssue]:
    name = str(service.key)
    spec = service.scale.spec
    goal = service.goal
    is_below_floor = service.is_raised and goal < service.limit
    if service.is_stuck:
        cause = f"its count will not change: {service.stuck_reason}"
        yield PlanIssue(PlanIssueKind.STUCK, name, cause, is_blocking=is_below_floor)
        return
    if message := policy.describe_override(goal, service.decided_by, service.limit, is_floor=service.is_raised):
        yield PlanIssue(PlanIssueKind.OVERRIDDEN, name, message, is_blocking=is_below_floor)
    if not service.is_raised:
        return
    if refusal := explain_limit_range_refusal(demand, service):
        yield PlanIssue(PlanIssueKind.LIMIT_RANGE, name, refusal, is_blocking=True)
    lost = demand.scheduled.count_lost(service.workload)
    if lost and is_stateful_set(service.workload):
        message = f"{describe_lost_pods(lost)}, and a StatefulSet replaces no pod until it is gone"
        yield PlanIssue(PlanIssueKind.LOST_PODS, name, message, is_blocking=True)
    if obstacle := _explain_doubtful_raise(demand, service):
        message = f"a StatefulSet with {obstacle} may not scale up"
        yield PlanIssue(PlanIssueKind.NOT_MODELLED, name, message, is_blocking=True)
    if service.base == 1 and goal > 1 and spec.failover_max_replicas is None:
        message = f"it runs a single replica and would get {goal}; if it must be alone, set failoverMaxReplicas"
        yield PlanIssue(PlanIssueKind.SINGLE_REPLICA, name, message)
    if issue := _check_template(demand, service):
        yield issue


def _check_template(demand: FailoverDemand, service: PlannedService) -> PlanIssue | None:
    """A next pod that lacks what its template says may fit where the real one does not, and the reverse."""
    has_next_pod = service.workload in demand.capacity.next_pods
    cause = demand.capacity.unread_templates.get(service.workload)
    if (has_next_pod and not cause) or not demand.count_uncreated(service.workload, service.goal):
        return None
    message = f"the pod template of {service.scale.spec.target_ref} cannot be read"
    if cause:
        message += f": {cause}"
    if has_next_pod:
        return PlanIssue(PlanIssueKind.UNREADABLE_OBJECT, str(service.key), message, is_blocking=True)
    return PlanIssue(PlanIssueKind.UNKNOWN_SIZE, str(service.key), f"it has no pod, and {message}", is_blocking=True)


def _explain_doubtful_raise(demand: FailoverDemand, service: PlannedService) -> str | None:
    """OrderedReady waits for every pod. During a raise an unready pod is normal, so that counts only in Standby."""
    workload = service.workload
    # Under Parallel too, a pod is replaced only once its name is free.
    if is_stateful_set(workload) and demand.scheduled.count_stuck(workload):
        return "a pod that is terminating past its grace period"
    if not demand.is_ordered(workload) or not policy.is_in_standby(demand.failover):
        return None
    is_held_up = service.goal > service.count and workload in demand.capacity.unready_pods
    return "a pod that is not ready" if is_held_up else None


def _explain_left_out(demand: FailoverDemand, scale: ServiceScale) -> PlanIssue | None:
    """Return why a selected ServiceScale is not in the plan, unless the rules mean to leave it alone."""
    failover = demand.failover
    if not policy.is_selected(failover, scale, demand.snapshot.get_namespace_labels(scale)):
        return None
    name = str(scale.metadata.key)
    if scale.spec.tier is None:
        return PlanIssue(PlanIssueKind.NO_TIER, name, "it has no tier, so it is neither raised nor shed")
    rule = policy.find_tier_rule(failover, scale.spec.tier)
    if rule is None:
        return None
    governing = demand.governing.get(WorkloadRef.of_target(scale))
    if governing and governing.metadata.key != scale.metadata.key:
        message = f"it has no effect, because ServiceScale {governing.metadata.name} governs {scale.spec.target_ref}"
        return PlanIssue(PlanIssueKind.STUCK, name, message)
    if policy.find_base(failover, scale) is None:
        message = "its normal count is not known, so it is left alone"
        return PlanIssue(PlanIssueKind.NO_BASE, name, message, is_blocking=rule.is_floor)
    return None


def _check_quotas(demand: FailoverDemand, after: Mapping[Key, int]) -> Iterator[PlanIssue]:
    limited_namespaces = {quota.key.namespace for quota in demand.capacity.quotas}
    changes: defaultdict[str, list[PodCountChange]] = defaultdict(list)
    for service in demand.services:
        namespace = service.key.namespace
        next_pod = demand.capacity.next_pods.get(service.workload)
        if namespace in limited_namespaces and next_pod:
            existing = demand.count_existing(service.workload)
            added = demand.count_pod_change(service, after[service.key])
            changes[namespace].append(PodCountChange(service.workload, next_pod, existing, added))
    for quota in demand.capacity.quotas:
        for message in describe_refusals(quota, changes[quota.key.namespace], demand.capacity.references):
            yield PlanIssue(PlanIssueKind.RESOURCE_QUOTA, str(quota.key), message, is_blocking=True)


def _check_pdbs(demand: FailoverDemand, after: Mapping[Key, int]) -> Iterator[PlanIssue]:
    """Scaling down ignores PodDisruptionBudgets, so the plan can only warn."""
    pdbs = [pdb for pdb in demand.capacity.pdbs if pdb.has_limit]
    if not pdbs:
        return
    index = _ServicesByLabel(demand)
    for pdb in pdbs:
        covered = index.find_covered(pdb)
        pods_before = sum(service.count for service in covered)
        pods_after = sum(after[service.key] for service in covered)
        desired_healthy = pdb.budget.desired_healthy(pods_before)
        if pods_after < min(pods_before, desired_healthy):
            first_shed = next(service for service in covered if after[service.key] < service.count)
            message = (
                f"the shed leaves {pluralize(pods_after, 'pod')}, and PodDisruptionBudget {pdb.key} asks for "
                f"{desired_healthy}; scaling down ignores it"
            )
            yield PlanIssue(PlanIssueKind.BELOW_BUDGET, str(first_shed.key), message)


class _ServicesByLabel:
    """Most selectors name a label value, which spares trying every service of a namespace on every PDB."""

    def __init__(self, demand: FailoverDemand) -> None:
        self._next_pods = demand.capacity.next_pods
        self._by_namespace: defaultdict[str, list[PlannedService]] = defaultdict(list)
        self._by_label: defaultdict[tuple[str, str, str], list[PlannedService]] = defaultdict(list)
        for service in demand.services:
            if next_pod := self._next_pods.get(service.workload):
                self._by_namespace[service.key.namespace].append(service)
                for name, value in next_pod.pod.labels.items():
                    self._by_label[service.key.namespace, name, value].append(service)

    def find_covered(self, pdb: Pdb) -> list[PlannedService]:
        if pdb.selector is None:
            return []
        namespace = pdb.key.namespace
        candidates = self._by_namespace[namespace]
        for name, value in (pdb.selector.match_labels or {}).items():
            candidates = min(candidates, self._by_label[namespace, name, value], key=len)
        return [
            service for service in candidates if pdb.covers(namespace, self._next_pods[service.workload].pod.labels)
        ]
