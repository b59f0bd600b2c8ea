"""What there is room to give back: during a failover, and in each step of the failback."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from nodepack import Cluster, pack
from nodepack import Workload as PodGroup
from nodepack.rehearsal import PodSlot, remove_pods
from servicescale.api.failover import FailbackProgress, Failover
from servicescale.api.keys import Key
from servicescale.api.model import TIERS
from servicescale.api.scale import FAILOVER_PRIORITY, Intent
from servicescale.failover import policy
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.planned_service import PlannedService
from servicescale.failover.planning.quota_allocation import QuotaRoom
from servicescale.failover.results import FailbackCapacity

# Each service's pods are offered to the packer in so many parts, so that a tier's services share scarce room.
_PARTS_PER_SERVICE = 4
_BEFORE_ALL_TIERS = -1
_PAST_ALL_TIERS = len(TIERS)


class _Restorable(NamedTuple):
    service: PlannedService
    missing: int
    """How many pods it would gain with its cap at its base."""
    admitted: int
    """How many of those its quotas have room for."""


class _StepPods(NamedTuple):
    """The pods that one failback step moves."""

    leaving: list[PodSlot]
    returning: list[PodGroup]
    """Each has its tier as its key."""


def compute_restored_caps(demand: FailoverDemand) -> dict[Key, int]:
    """Return higher caps for the services that may come back and have room, most critical first."""
    restorable = _list_restorable(demand)
    if demand.unscheduled_raised or not restorable:
        return {}
    restored_early = []
    others = []
    for entry in restorable:
        if policy.is_restored_early(demand.failover, entry.service.tier):
            restored_early.append(entry)
        else:
            others.append(entry)
    cluster = _select_restore_nodes(demand)
    # Only `WhenCapacityAllows` tiers may launch nodes. Other tiers are restored once no more of those pods fit.
    placed = _place_restored_pods(demand, restored_early, cluster)
    if not placed:
        placed = _place_restored_pods(demand, others, replace(cluster, pools=()))
    caps = {}
    for service, missing, _ in restorable:
        if count := placed[service.key]:
            caps[service.key] = service.base if count == missing else service.count + count
    return caps


def _list_restorable(demand: FailoverDemand) -> list[_Restorable]:
    failover = demand.failover
    # An edit may leave more shed than the new rules need, so for a while after one every tier may come back.
    may_all_return = _is_recently_edited(failover, demand.now) and not policy.sheds_all(failover)
    # A restored pod would take the quota that a refused pod of a raised tier is waiting for.
    refusing_namespaces = {workload.key.namespace for workload in demand.refused}
    quota_room = _compute_quota_room(demand)
    restorable = []
    for service in demand.sheddable:
        if service.key.namespace in refusing_namespaces:
            continue
        if service.count >= service.base or service.is_stuck or service.workload not in demand.capacity.next_pods:
            continue
        if may_all_return or policy.is_restored_early(failover, service.tier):
            cap_at_base = Intent(max_replicas=service.base, priority=FAILOVER_PRIORITY)
            restored_count = demand.resolve_with(service.scale, cap_at_base).replicas or 0
            missing = max(0, restored_count - service.count)
            if admitted := quota_room.take(service, service.count, missing):
                restorable.append(_Restorable(service, missing, admitted))
    return restorable


def _compute_quota_room(demand: FailoverDemand) -> QuotaRoom:
    """The pods that the shed tiers have yet to create under their present caps come first."""
    room = QuotaRoom(demand)
    for service in demand.sheddable:
        uncreated = demand.count_uncreated(service.workload, service.count)
        if uncreated and service.workload in demand.capacity.next_pods:
            room.take(service, demand.count_existing(service.workload), uncreated)
    return room


def _is_recently_edited(failover: Failover, now: datetime) -> bool:
    """An edit of an engaged Failover moves `engagedAt`, and leaves `activatedAt`."""
    status = failover.status
    if status.activated_at is None or status.engaged_at is None or status.engaged_at <= status.activated_at:
        return False
    return now < status.engaged_at + timedelta(seconds=failover.spec.progress_deadline_seconds)


def _select_restore_nodes(demand: FailoverDemand) -> Cluster:
    capacity = demand.capacity
    if not policy.sheds_all(demand.failover):
        return capacity.cluster
    # `shedding: All` asks to keep free the room that there was, so only nodes that came later count.
    activated_at = demand.failover.status.activated_at or demand.now
    earlier_nodes = [name for name, created in capacity.node_created_at.items() if created < activated_at]
    return capacity.cluster.without_nodes(earlier_nodes)


def _place_restored_pods(demand: FailoverDemand, restorable: Sequence[_Restorable], cluster: Cluster) -> Counter[Key]:
    """Return how many more pods of each service have a place, after the pods that are already waiting for one."""
    if not restorable:
        return Counter()
    sheddable = {service.workload for service in demand.sheddable}
    waiting = [group for group in demand.capacity.pending if group.key not in sheddable]
    for service in demand.sheddable:
        waiting += demand.list_unscheduled(service.workload, service.count)
    groups = [_prioritize(replace(group, key=None), _BEFORE_ALL_TIERS) for group in waiting]
    for part in reversed(range(_PARTS_PER_SERVICE)):
        for service, _, admitted in restorable:
            pod = demand.capacity.next_pods[service.workload].pod
            count = (admitted + part) // _PARTS_PER_SERVICE
            groups.append(_prioritize(PodGroup(str(service.key), pod, count, key=service.key), service.tier))

    plan = pack(groups, cluster, preferences=False, thorough=False)
    placed: Counter[Key] = Counter()
    for counts in (*plan.existing_by_key.values(), *(node.pods_by_key for node in plan.new_nodes)):
        placed.update({key: count for key, count in counts.items() if key is not None})
    return placed


def compute_failback_capacity(demand: FailoverDemand, percent: int) -> FailbackCapacity:
    """Find which tiers have room for their caps to move `percent` of the way back."""
    cluster = demand.capacity.cluster
    without_pools = replace(cluster, pools=())
    step = _list_step_pods(demand, percent)
    first_without_room = _find_first_tier_without_room(step.returning, remove_pods(without_pools, step.leaving))
    if first_without_room != _PAST_ALL_TIERS and cluster.pools:
        # A node is worth launching only if the last step would need one too.
        last_step = _list_step_pods(demand, 100)
        after_last_step = remove_pods(without_pools, last_step.leaving)
        if _find_first_tier_without_room(last_step.returning, after_last_step) != _PAST_ALL_TIERS:
            first_without_room = _find_first_tier_without_room(step.returning, remove_pods(cluster, step.leaving))
    # Pods that came back too early would be pending, and an autoscaler would buy nodes for them.
    first_awaiting_room = _PAST_ALL_TIERS
    if step.leaving:
        first_awaiting_room = _find_first_tier_without_room(step.returning, without_pools)
    return FailbackCapacity(percent, first_without_room, first_awaiting_room)


def _list_step_pods(demand: FailoverDemand, percent: int) -> _StepPods:
    failover = demand.failover
    nodes = demand.capacity.cluster.nodes
    step = FailbackProgress(floor_percent=percent, cap_percent=percent, step_time=demand.now)
    raised = {service.workload for service in demand.raised}
    blocked = {entry.service for entry in failover.status.blocked}
    leaving = [slot for slot in demand.scheduled.terminating if nodes[slot.node].pods[slot.entry].key in raised]
    returning = []
    for workload, scale in demand.governing.items():
        intent = scale.spec.intents.get(failover.intent_name)
        is_capped = policy.is_cap(intent)
        if not is_capped and workload not in raised:
            continue
        if demand.find_stuck_reason(scale) or str(scale.metadata.key) in blocked:
            continue
        count = demand.resolve_with(scale, policy.compute_failback_intent(intent, step)).replicas or 0
        if is_capped:
            tier = policy.get_tier(scale)
            for group in demand.list_unscheduled(workload, count):
                returning.append(_prioritize(replace(group, key=tier), tier))
        else:
            leaving += demand.scheduled.find_victims(workload, keep=count)
    return _StepPods(leaving, returning)


def _find_first_tier_without_room(returning: Sequence[PodGroup], cluster: Cluster) -> int:
    plan = pack(returning, cluster, preferences=False, thorough=False)
    tiers: list[int] = [unschedulable.key for unschedulable in plan.unschedulable]
    return min(tiers, default=_PAST_ALL_TIERS)


def _prioritize(group: PodGroup, tier: int) -> PodGroup:
    """Have the packer serve lower tiers first. A feature that it cannot model must not keep a service shed."""
    return replace(group, pod=replace(group.pod, priority=-tier, unsupported=()))
