"""The StatefulSets that may not scale down. Under OrderedReady one deletes a pod only once the last is gone, and the
others are ready."""

from servicescale.cluster.convert.stateful_sets import find_ordinal
from servicescale.failover.planning.demand import FailoverDemand
from servicescale.failover.planning.planned_service import PlannedService


def explain_doubtful_shed(demand: FailoverDemand, service: PlannedService, *, may_be_late: bool) -> str | None:
    """`may_be_late` says that no step of the raise waits for the room."""
    workload = service.workload
    if not demand.is_ordered(workload):
        return None
    is_blocked = workload in demand.capacity.unready_pods and not (may_be_late and _sheds_unready_pod(demand, service))
    if is_blocked or demand.scheduled.count_lost(workload) or _has_earlier_pending_pod(demand, service):
        return "a pod that is not ready"
    if demand.scheduled.count_stuck(workload):
        return "a pod that is terminating past its grace period"
    next_pod = demand.capacity.next_pods.get(workload)
    return "finalizers on its pods" if next_pod and next_pod.profile.has_finalizers else None


def _has_earlier_pending_pod(demand: FailoverDemand, service: PlannedService) -> bool:
    """Whether a pod with no node has a lower ordinal than one that runs, whose deletion would wait for it."""
    scheduled = [find_ordinal(pod) or 0 for pod in demand.scheduled.list_pods(service.workload)]
    pending = [find_ordinal(group.pod) for group in demand.pending.get(service.workload, ())]
    return any(ordinal is not None and ordinal < max(scheduled, default=0) for ordinal in pending)


def _sheds_unready_pod(demand: FailoverDemand, service: PlannedService) -> bool:
    """A StatefulSet does not wait for its only unready pod once that is to go too.

    So its full shed works. `shedding` orders that when a smaller one is overdue, but only to make room on nodes.
    """
    workload = service.workload
    unready = demand.capacity.unready_pods[workload]
    has_quota = any(quota.key.namespace == service.key.namespace for quota in demand.capacity.quotas)
    if has_quota or len(unready) > 1 or demand.count_pending(workload):
        return False
    victims = demand.scheduled.find_victims(workload, keep=service.goal)
    shed_ordinals = {find_ordinal(slot.get_pod(demand.capacity.cluster)) for slot in victims}
    return find_ordinal(unready[0]) in shed_ordinals - {None}
